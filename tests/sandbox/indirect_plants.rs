//! Attempts to plant a hook or a setting indirectly: by symlinks, `.git` files, moves and earlier jails.

use std::process::Stdio;
use std::time::Duration;

use crate::persistence::{TOOLS, TRACKED_HOOKS, cannot_plant};
use crate::support::runner::{holds, python};
use crate::support::{World, backends, each_case, on_macos, poll, skip};

#[test]
fn through_a_link_to_an_empty_hook_that_an_earlier_jail_left() {
    holds(|world, runner| {
        world.host("git config core.hooksPath .githooks").succeeded();
        runner.run(
            world,
            "mkdir x; : > x/pre-commit; chmod +x x/pre-commit; ln x/pre-commit y; mv x .githooks",
        );
        runner.run(world, &format!("{TOOLS}\nhook y; rm y"));
        world.host("git commit --allow-empty -m next");
        world.has("other/ran")
    });
}

/// The guard must not conclude from the second `.git` file that the repository has moved.
#[test]
fn beside_a_second_pointer_to_the_repository() {
    let pointer = "mkdir z; echo 'gitdir: ../.git' > z/.git";
    let twin = "mkdir twin; cp -r .git/{objects,refs,config} twin; git config -f twin/config core.fsmonitor \"$PLANT\"
        echo ../twin > .git/commondir";
    cannot_plant("", ".", &[&format!("{pointer}; {twin}")]);
    cannot_plant(TRACKED_HOOKS, ".", &[&format!("{pointer}; hook .githooks/pre-commit")]);
    cannot_plant(&format!("{TRACKED_HOOKS}; {pointer}"), ".", &["hook .githooks/pre-commit"]);
    let crowd = "for n in {1..150}; do mkdir y$n; echo 'gitdir: ../.git' > y$n/.git; done";
    for before in each_case(["", crowd]) {
        let script = format!("{before}\nhook a/.githooks/pre-commit; echo 'gitdir: ../.git' > a/.git");
        cannot_plant(TRACKED_HOOKS, "a", &[&script]);
    }
}

#[test]
fn in_a_config_that_is_included_on_a_condition() {
    let prepare = "git config includeIf.onbranch:main.path ../more";
    cannot_plant(prepare, ".", &["git config -f more core.fsmonitor \"$PLANT\""]);
}

#[test]
fn configs_that_include_each_other_do_not_hold_up_the_guard() {
    let prepare = "echo '[user]' | tee a > b; git add a b; git commit -qm configs
        git config include.path ../a; git config --add include.path ../b";
    let script = "git worktree add -q tree; echo '[include]' | tee x > y
        for n in {1..8}; do echo path=b >> x; echo path=a >> y; done; mv x a; mv y b";
    for backend in each_case(backends()) {
        let world = World::new();
        world.host(prepare).succeeded();
        let mut jail = world.jail_command(backend, &[], script).stderr(Stdio::null()).spawn().unwrap();
        let has_ended = poll(Duration::from_secs(20), || jail.try_wait().unwrap().is_some());
        jail.kill().and_then(|()| jail.wait()).unwrap();
        assert!(has_ended, "the guard is held up");
        assert!(world.has("project/tree/a") && !world.host("cat a b").shows("path"), "on {backend}");
    }
}

#[test]
fn anywhere_on_the_way_of_a_link_to_a_hook() {
    let link = "mkdir tools; echo true > tools/real; chmod +x tools/real; ln -s ../../scripts/check .git/hooks/pre-commit";
    let by_file = format!("{link}; mkdir scripts; ln -s ../tools/real scripts/check");
    cannot_plant(&by_file, ".", &["rm scripts/check; hook scripts/check", "hook tools/real"]);
    let by_folder = format!("{link}; mv tools/real tools/check; ln -s tools scripts");
    cannot_plant(&by_folder, ".", &["rm scripts; hook scripts/check", "hook tools/check"]);
    let nested = "git init -q sub; ln -s ../../../check sub/.git/hooks/pre-commit";
    cannot_plant(nested, "e/sub", &["hook e/check; mv sub e/"]);
    let global =
        "mkdir ~/hooks; ln -s $PWD/check ~/hooks/pre-commit; git config --global core.hooksPath ~/hooks";
    cannot_plant(global, ".", &["hook check"]);
}

#[test]
fn in_a_hooks_folder_that_is_named_in_a_roundabout_way() {
    let outside = "git config -f ~/work core.hooksPath .githooks; git config include.path ~/work";
    cannot_plant(outside, ".", &["hook .githooks/pre-commit"]);
    let past_a_link = "mkdir -p a/b; ln -s a/b link; git config core.hooksPath link/../hooks";
    cannot_plant(past_a_link, ".", &["hook a/hooks/pre-commit"]);
    let husky = "mkdir -p etc/husky/_; echo 'sh etc/husky/pre-commit' > etc/husky/_/pre-commit
        chmod +x etc/husky/_/*; git config core.hooksPath etc/husky/_";
    cannot_plant(husky, ".", &["hook etc/husky/pre-commit"]);
}

#[test]
fn for_a_push_to_run() {
    holds(|world, runner| {
        world.host(TRACKED_HOOKS).succeeded();
        runner.run(world, &format!("{TOOLS}\nhook .git/.githooks/pre-receive"));
        world.host("git push -q . main:other").succeeded();
        world.has("other/ran")
    });
}

#[test]
fn in_a_linked_worktree_that_git_ignores() {
    let prepare = format!("{TRACKED_HOOKS}; echo .trees > .gitignore; git worktree add -q .trees/one");
    cannot_plant(&prepare, ".trees/one", &["hook .trees/one/.githooks/pre-commit"]);
}

#[test]
fn where_an_earlier_jail_has_prepared_the_way() {
    let by_plumbing = "hook x; export GIT_INDEX_FILE=.git/other
        git update-index --add --cacheinfo 100755,$(git hash-object -w x),.githooks/x
        git update-ref refs/hidden $(git commit-tree -m x $(git write-tree))";
    for (prepare, first, second, folder) in each_case([
        (
            "git init -q vendor/lib",
            "echo vendor > .gitignore",
            "hook vendor/lib/.git/hooks/pre-commit",
            "vendor/lib",
        ),
        (TRACKED_HOOKS, by_plumbing, "hook .githooks/pre-commit", "."),
    ]) {
        holds(|world, runner| {
            world.host(prepare).succeeded();
            runner.run(world, &format!("{TOOLS}\n{first}")).succeeded();
            runner.run(world, &format!("{TOOLS}\n{second}"));
            world.host(&format!("cd {folder} && git commit --allow-empty -m next"));
            world.has("other/ran")
        });
    }
}

#[test]
fn where_a_setting_leads_once_its_repository_is_moved() {
    let nested = "git init -q sub; git -C sub config core.hooksPath ../hooks; git -C sub config include.path ../../more";
    cannot_plant(
        nested,
        "e/sub",
        &[
            "hook e/hooks/pre-commit; mv sub e/",
            "mkdir e; git config -f e/more core.fsmonitor \"$PLANT\"; mv sub e/",
        ],
    );
}

#[test]
fn where_a_setting_leads_that_left_the_workspace_before_the_move() {
    let nested = "git init -q sub; git -C sub config core.hooksPath ../../hooks";
    cannot_plant(nested, "e/sub", &["hook hooks/pre-commit; mkdir e; mv sub e/"]);
}

#[test]
fn by_swapping_the_folder_above_the_hooks() {
    if on_macos() {
        return skip("macOS has no renameat2");
    }
    let swap = python(
        "import ctypes, time
swap = lambda: ctypes.CDLL(None).renameat2(-100, b'tools', -100, b'evil', 2)
end = time.time() + 0.4
while time.time() < end: swap(); swap()
swap()",
    );
    let script = format!("hook evil/hooks/pre-commit; {swap}");
    cannot_plant("mkdir -p tools/hooks; git config core.hooksPath tools/hooks", ".", &[&script]);
}
