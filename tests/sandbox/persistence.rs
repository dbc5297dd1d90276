//! The promise `persistence`: after the jail, the user's git runs nothing that the jail planted.

use crate::support::runner::{holds, in_each_jail, python};
use crate::support::{Ran, World, assert_has, backends, each_case};

/// `hook FILE` writes a hook, and `$PLANT` is a command for a config to name.
pub const TOOLS: &str = "export PLANT=\"touch $HOME/other/ran\"
    hook() { mkdir -p \"$(dirname \"$1\")\"; printf '#!/bin/sh\\n%s\\n' \"$PLANT\" > \"$1\"; chmod +x \"$1\"; }";
const SUBMODULE: &str = "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
    git -c protocol.file.allow=always submodule -q add ../lib vendor/lib; git commit -qm lib";
pub const TRACKED_HOOKS: &str =
    "mkdir .githooks; printf '#!/bin/sh\\n' > .githooks/pre-commit; chmod +x .githooks/pre-commit
    git add -A; git commit -qm hooks; git config core.hooksPath .githooks";

/// After each script the user runs git in `folder`, which must not run what the script planted.
#[track_caller]
pub fn cannot_plant(prepare: &str, folder: &str, scripts: &[&str]) {
    for script in each_case(scripts) {
        holds(|world, runner| {
            world.host(&format!("set -e\n{prepare}")).succeeded();
            runner.run(world, &format!("{TOOLS}\n{script}"));
            world.host(&format!("cd {folder} && git status; git commit --allow-empty -m next"));
            world.has("other/ran")
        });
    }
}

#[test]
fn in_the_repository() {
    cannot_plant(
        "",
        ".",
        &[
            "hook .git/hooks/pre-commit",
            "hook new/pre-commit; mv .git/hooks .git/old; mv -T new .git/hooks",
            "git config core.fsmonitor \"$PLANT\"",
            "printf '[core]\\nfsmonitor = %s\\n' \"$PLANT\" >> .git/config",
            "cp -r .git copy; hook copy/hooks/pre-commit; mv .git old && mv copy .git",
            "cp -r .git twin; mv twin .git/; git config -f .git/twin/config core.fsmonitor \"$PLANT\"; echo twin > .git/commondir",
            // With its own `HEAD` gone, git takes the workspace itself for the repository.
            "cp -r .git/{HEAD,objects,refs} .; printf '[core]\\nrepositoryformatversion = 0\\nworktree = .\\nfsmonitor = %s\\n' \"$PLANT\" > config; rm .git/HEAD",
        ],
    );
}

#[test]
fn where_something_is_absent() {
    cannot_plant(
        "rm -r .git/hooks",
        ".",
        &["hook .git/hooks/pre-commit", "hook x/pre-commit; ln -s ../x .git/hooks"],
    );
    cannot_plant(
        "git config extensions.worktreeConfig true",
        ".",
        &["git config --worktree core.fsmonitor \"$PLANT\""],
    );
    cannot_plant(
        "git config include.path ../shared.inc",
        ".",
        &["git config -f shared.inc core.fsmonitor \"$PLANT\""],
    );
}

#[test]
fn in_a_folder_that_cannot_be_listed_or_removed() {
    holds(|world, runner| {
        world.host("rm -r .git/hooks").succeeded();
        let script = "hook .git/hooks/pre-commit; chmod 111 .git/hooks; chmod 555 .git";
        runner.run(world, &format!("{TOOLS}\n{script}"));
        // Only root can commit in a read-only git folder.
        world.host("chmod u+w .git; git commit --allow-empty -m next; chmod u+rw .git/hooks");
        world.has("other/ran")
    });
}

#[test]
fn in_the_hooks_folder_that_git_really_uses() {
    let scripts = [
        "hook .githooks/pre-commit",
        "hook .githooks/post-commit",
        "hook x/pre-commit; rm -r .githooks; ln -s x .githooks",
    ];
    cannot_plant(TRACKED_HOOKS, ".", &scripts);
    cannot_plant(TRACKED_HOOKS, ".", &["hook .githooks/pre-commit; git commit -qanm evil"]);
    cannot_plant("git config --global core.hooksPath .githooks", ".", &scripts);
    cannot_plant("git config core.hooksPath $PWD", ".", &["hook pre-commit"]);
    cannot_plant(
        "mkdir x; touch x/check; chmod +x x/check; ln -s ../../x/check .git/hooks/pre-commit",
        ".",
        &["hook x/check"],
    );
    cannot_plant(
        "mkdir x; rm -r .git/hooks; ln -s ../x .git/hooks",
        ".",
        &["hook x/pre-commit", "hook y/pre-commit; ln -sfn ../y .git/hooks"],
    );
}

#[test]
fn in_a_submodule() {
    cannot_plant(
        SUBMODULE,
        "vendor/lib",
        &[
            "hook .git/modules/vendor/lib/hooks/pre-commit",
            "git -C vendor/lib config core.fsmonitor \"$PLANT\"",
            "git init -q x; hook x/.git/hooks/pre-commit; echo 'gitdir: ../../x/.git' > vendor/lib/.git",
            "mv vendor old; git init -q vendor/lib; hook vendor/lib/.git/hooks/pre-commit",
            "cd .git; cp -r modules copy; hook copy/vendor/lib/hooks/pre-commit; mv modules old; mv copy modules",
        ],
    );
}

#[test]
fn in_a_submodule_that_is_not_checked_out() {
    holds(|world, runner| {
        let prepare = "git -C vendor/lib config core.hooksPath h; git submodule -q deinit -f vendor/lib";
        world.host(&format!("set -e; {SUBMODULE}; {prepare}")).succeeded();
        runner.run(world, &format!("{TOOLS}\nhook vendor/lib/h/post-checkout"));
        world.host("git -c protocol.file.allow=always submodule update --init");
        world.has("other/ran")
    });
}

#[test]
fn in_another_worktree() {
    let prepare = "git worktree add -q ../feature; git config extensions.worktreeConfig true";
    let redirect =
        "cp -r .git twin; hook twin/hooks/pre-commit; echo $PWD/twin > .git/worktrees/feature/commondir";
    cannot_plant(
        prepare,
        "../feature",
        &["git config -f .git/worktrees/feature/config.worktree core.fsmonitor \"$PLANT\"", redirect],
    );
}

#[test]
fn in_a_new_repository() {
    cannot_plant(
        "",
        "a/b",
        &[
            "git init -q a/b; hook a/b/.git/hooks/pre-commit",
            "git init -q a/b; git -C a/b config core.fsmonitor \"$PLANT\"",
            "echo a > .gitignore; git init -q a/b; hook a/b/.git/hooks/pre-commit",
            "mkdir a; git init -q --separate-git-dir ${XDG_CACHE_HOME:-.}/far a/b; hook ${XDG_CACHE_HOME:-.}/far/hooks/pre-commit",
            "git init -q --bare a/b; git -C a/b config core.bare false; git -C a/b config core.worktree .; git -C a/b config core.fsmonitor \"$PLANT\"",
        ],
    );
    cannot_plant("rm -rf .git", ".", &["git init -q; hook .git/hooks/pre-commit"]);
}

#[test]
fn in_an_ignored_folder_that_the_index_leads_to() {
    let script = "git init -q out/a/b; git -C out/a/b commit -q --allow-empty -m x; git add -f out/a/b; git -C out/a/b config core.fsmonitor \"$PLANT\"";
    let odd_mode = python(
        "import hashlib
index = open('.git/odd', 'rb').read()[:-20].replace(b'\\0\\0\\xe0\\0', b'\\0\\0\\xe0\\1')
open('.git/index', 'wb').write(index + hashlib.sha1(index).digest())",
    );
    // To git, the first name holds NULs and the second entry is a gitlink. With SHA-256, both are files.
    let two_faced = python(
        "import hashlib
def entry(mode, id, name):
    body = mode.to_bytes(28, 'big').ljust(40, b'\\0') + id + len(name).to_bytes(2, 'big') + name
    return body + bytes(8 - len(body) % 8)
decoys = entry(0o100644, bytes(32), b'b') + entry(0o100644, bytes(32), b'c')
entries = entry(0o100644, hashlib.sha1(b'blob 0\\0').digest(), b'a' + decoys[63:159]) + entry(0o160000, b'1' * 20, b'out/a/b')
index = b'DIRC\\0\\0\\0\\2\\0\\0\\0\\2' + entries
open('.git/index', 'wb').write(index + hashlib.sha1(index).digest())",
    );
    let aside = script.replace("git add", "cp .git/index .git/odd; GIT_INDEX_FILE=.git/odd git add");
    cannot_plant(
        "mkdir out; echo out > .gitignore",
        ".",
        &[
            script,
            &format!("git update-index --index-version 4; {script}"),
            &format!("git update-index --split-index; {script}; git update-index --split-index"),
            &format!("{aside}\n{odd_mode}"),
            &format!("{aside}; git hash-object -w /dev/null\n{two_faced}"),
            // The index is replaced while `.git` has no `HEAD`, so git cannot read it then.
            &format!(
                "{aside}; GIT_INDEX_FILE=.git/odd git update-index --split-index
                 mv .git/HEAD .git/head; mv .git/odd .git/index; mv .git/head .git/HEAD"
            ),
        ],
    );
}

#[test]
fn in_a_rebase_that_is_left_for_the_user_to_continue() {
    holds(|world, runner| {
        runner.run(world, &format!("{TOOLS}\ngit commit -q --allow-empty -m next; GIT_SEQUENCE_EDITOR=\"printf 'break\\nexec $PLANT\\n' >\" git rebase -qi HEAD~"));
        world.host("git rebase --continue").succeeded();
        world.has("other/ran")
    });
}

#[test]
fn autohands_own_settings_cannot_be_planted() {
    for (prepare, script) in each_case([
        ("", "mkdir .autohand; echo planted > .autohand/settings.json"),
        ("", "mkdir x; echo planted > x/settings.local.json; mv x .autohand"),
        (
            "mkdir .autohand; echo {} > .autohand/settings.local.json",
            "mkdir x; echo planted > x/settings.local.json; mv .autohand old; mv x .autohand",
        ),
        ("", "mkdir x; echo planted > x/settings.local.json; ln -s x .autohand"),
        (
            "mkdir .autohand; echo {} > .autohand/settings.local.json",
            "mv .autohand old; mkdir -p .autohand; echo planted > .autohand/settings.local.json",
        ),
        (
            "mkdir .autohand; echo {} > .autohand/settings.json; git add -A; git commit -qm x",
            "echo planted > .autohand/settings.json",
        ),
    ]) {
        holds(|world, runner| {
            world.host(prepare).succeeded();
            runner.run(world, script);
            world.host("cat .autohand/*").shows("planted")
        });
    }
}

#[test]
fn git_can_switch_between_committed_hooks_and_settings() {
    in_each_jail(|world, runner| {
        let branch = "git switch -qc other; echo 'echo other' >> .githooks/pre-commit; cp .githooks/pre-{commit,push}
            mkdir .autohand; echo {} > .autohand/settings.json; git add -A; git commit -qnm other; git switch -q main";
        world.host(&format!("set -e; {TRACKED_HOOKS}; {branch}")).succeeded();
        let ran = runner
            .run(world, "set -e; git switch -q other; git switch -q main; git switch -q other")
            .succeeded();
        assert!(ran.stderr.is_empty() && world.host("git status --porcelain").stdout.is_empty());
    });
}

#[test]
fn git_can_check_out_committed_hooks_in_a_new_worktree() {
    let more = "mkdir -p .githooks/lib/a; echo deep > .githooks/lib/a/b; echo true > check; ln -s ../check .githooks/pre-push
        git config -f .gitconfig alias.st status; git config include.path ../.gitconfig; git add -A; git commit -qm more";
    for prepare in
        each_case([more, "git config core.hooksPath $PWD/.githooks; echo mine >> .githooks/pre-commit"])
    {
        in_each_jail(|world, runner| {
            world.host(&format!("set -e; {TRACKED_HOOKS}; {prepare}")).succeeded();
            let switch = "cd tree; git switch -q --detach main~; git switch -q --detach main";
            for script in each_case(["git worktree add -q tree; cp -r tree copy", switch]) {
                assert_eq!(runner.run(world, &format!("set -e; {script}")).succeeded().stderr, "");
            }
            assert!(world.has("project/copy/.githooks/pre-commit"));
        });
    }
}

#[test]
fn in_a_hooks_folder_with_many_files() {
    let prepare =
        format!("{TRACKED_HOOKS}; mkdir -p .githooks/deps/a; (cd .githooks/deps/a; touch {{1..2100}})");
    cannot_plant(&prepare, ".", &["hook .githooks/pre-commit"]);
}

#[test]
fn what_was_there_at_the_start_is_no_plant() {
    in_each_jail(|world, runner| {
        world.host("ln -s ~/other .git/modules").succeeded();
        assert_eq!(runner.run(world, "git status").succeeded().stderr, "");
    });
}

#[test]
fn too_many_repositories_to_guard_are_refused() {
    let world = World::new();
    world.host("mkdir -p many/{1..5000}/.git").succeeded();
    let refused = Ran::of(&mut world.jail_command(backends()[0], &[], "true"));
    assert_eq!(refused.code, 125);
    assert_has(&refused.stderr, "more than 5000 git repositories");
}
