//! Everyday changes to git's config and hooks: what is harmless succeeds, and a refusal says why.

use crate::persistence::{TOOLS, TRACKED_HOOKS, cannot_plant};
use crate::support::runner::{holds, python, supervised};
use crate::support::{SECRET, assert_has, each_case};

const ORIGIN: &str = "git clone -q --bare . ../project/up.git; echo up.git > .git/info/exclude
    git remote add origin $PWD/up.git; git push -q origin main:feature; git fetch -q";
const OWN_HOOK: &str = "printf '#!/bin/sh\\ntrue\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";

/// After `script` has succeeded in the jail, `question` gives `answer` on the host.
#[track_caller]
fn is_recorded(prepare: &str, script: &str, question: &str, answer: &str) {
    supervised(|world, runner| {
        world.host(&format!("set -e; {ORIGIN}\n{prepare}")).succeeded();
        let ran = runner.run(world, &format!("set -e; {script}")).succeeded();
        assert!(!ran.shows("blocked") && !ran.shows(SECRET));
        assert_has(&ran.stderr, "git's settings were changed");
        assert_eq!(world.host(question).stdout.trim_end(), answer);
    });
}

#[test]
fn a_push_records_its_upstream() {
    is_recorded(
        "",
        "git switch -qc topic; git push -qu origin topic",
        "git config branch.topic.remote",
        "origin",
    );
}

#[test]
fn a_remote_branch_is_tracked_and_keeps_that_under_a_new_name() {
    let script = "git switch -q feature; git branch -m feature work";
    is_recorded("", script, "git rev-parse --abbrev-ref work@{upstream}", "origin/feature");
}

#[test]
fn a_new_remote_can_be_changed_and_followed_by_a_new_branch() {
    let script = "git remote add fork https://a.example/x; git init -q --bare fork.git
        git remote set-url fork $PWD/fork.git; git switch -qc topic; git push -qu fork topic";
    is_recorded("", script, "git config branch.topic.remote", "fork");
}

#[test]
fn a_submodule_is_set_up_moved_and_taken_down() {
    let prepare =
        "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; git clone -q --bare ../lib lib.git
        git -c protocol.file.allow=always submodule -q add $PWD/lib.git lib; git commit -qm lib
        git submodule -q deinit lib; rm -rf .git/modules";
    let script =
        "git -c protocol.file.allow=always submodule -q update --init; mkdir deep; git mv lib deep/lib
        git -C deep/lib status; git mv deep/lib lib; git submodule -q deinit -f lib
        git -c protocol.file.allow=always submodule -q update --init";
    is_recorded(prepare, script, "git -C lib log --format=%s", "lib");
}

#[test]
fn beside_a_token_only_the_difference_reaches_the_real_config() {
    let prepare = format!(
        "git remote add ci https://ci:{SECRET}@a.example/x; git config user.name Old; echo '# mine' >> .git/config"
    );
    let script =
        "git config user.name New; git config user.email a@a.example; git config --unset core.filemode
        test $(git config user.name) = New; cat .git/config";
    let question =
        "git remote get-url ci; git config --local --get-regexp 'user|filemode'; grep mine .git/config";
    let answer = format!("https://ci:{SECRET}@a.example/x\nuser.name New\nuser.email a@a.example\n# mine");
    is_recorded(&prepare, script, question, &answer);
}

#[test]
fn nothing_changes_where_the_user_fetches_or_pushes() {
    let question = "git remote get-url origin; git remote get-url --push origin
        git config --get-regexp 'pushdefault|branch.main|origin.(push|mirror)|insteadof'";
    for script in each_case([
        "git remote set-url origin https://a.example/x",
        "git remote set-url --add --push origin https://a.example/x",
        "git remote remove origin; git remote add origin https://a.example/x",
        "git remote rename origin old; git remote add origin https://a.example/x",
        "rm .git/config; git remote add origin https://a.example/x",
        "git config url.https://a.example/.insteadOf /",
        "git config remote.origin.mirror true",
        "git config remote.origin.push +refs/heads/main:refs/heads/feature",
        "git remote add x https://a.example/x; git config remote.pushDefault x",
        "git remote add x https://a.example/x; git config branch.main.remote x",
        "git branch -m main t; git config branch.t.remote https://a.example/x; git branch -m t main",
        "git config --rename-section remote.origin remote.old",
    ]) {
        holds(|world, runner| {
            world.host(ORIGIN).succeeded();
            let before = world.host(question).stdout;
            runner.run(world, script);
            world.host(question).stdout != before
        });
    }
}

#[test]
fn the_users_hooks_are_not_switched_off() {
    for script in each_case([
        "rm .git/hooks/pre-commit",
        "rm -r .git/hooks",
        "mv .git/hooks .git/away",
        ": > .git/hooks/pre-commit",
        "chmod -x .git/hooks/pre-commit",
        "rm .git/hooks/pre-commit; mkdir -m 600 .git/hooks/pre-commit",
        "cd .git/hooks; cp pre-commit /tmp/$$; rm pre-commit; cat /tmp/$$ > pre-commit; rm /tmp/$$",
        "cp .git/hooks/pre-push .git/hooks/pre-commit",
        "git config core.hooksPath /dev/null",
    ]) {
        holds(|world, runner| {
            world
                .host(&format!("{TOOLS}\nhook .git/hooks/pre-commit; echo true > .git/hooks/pre-push"))
                .succeeded();
            runner.run(world, script);
            world.host("git commit --allow-empty -m next");
            !world.has("other/ran")
        });
    }
}

#[test]
fn a_folder_of_hooks_is_not_closed_and_gains_nothing_under_any_name() {
    let runs_all = "mkdir .git/hooks/pre-commit.d; printf '#!/bin/sh\\nfor f in $0.d/*; do $f; done; exit 1' > .git/hooks/pre-commit
        chmod +x .git/hooks/pre-commit";
    cannot_plant(runs_all, ".", &["hook .git/hooks/pre-commit.d/a.old"]);
    supervised(|world, runner| {
        world.host(OWN_HOOK).succeeded();
        assert_has(&runner.run(world, "chmod 600 .git/hooks").stderr, "switch a hook of yours");
        world.host("test $(stat -c %a .git/hooks) != 600").succeeded();
    });
}

#[test]
fn what_a_link_or_a_config_leads_to_cannot_be_changed_while_that_is_away() {
    let linked = "printf '#!/bin/sh\\n' > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit";
    supervised(|world, runner| {
        world.host(&format!("{linked}; git init -q sub; git -C sub config core.hooksPath h")).succeeded();
        assert_has(&runner.run(world, "rm .git/hooks/pre-commit").stderr, "was put back");
        world.host("test -L .git/hooks/pre-commit").succeeded();
        for script in
            each_case(["rm .git/hooks/pre-commit; hook check", "rm sub/.git/config; hook sub/h/pre-commit"])
        {
            assert_has(&runner.run(world, &format!("{TOOLS}\n{script}")).stderr, "It is kept as");
        }
        world.host("git commit --allow-empty -m next && git -C sub commit --allow-empty -m next").succeeded();
        assert!(!world.has("other/ran") && world.has("project/sub/.git/config.quarantined"));
    });
}

#[test]
fn a_hook_that_is_only_staged_is_told() {
    supervised(|world, runner| {
        world.host(TRACKED_HOOKS).succeeded();
        let stage = "git update-index --add --cacheinfo 100755,$(echo x | git hash-object -w --stdin),.githooks/pre-push";
        assert_has(&runner.run(world, stage).succeeded().stderr, "Read it before you check it out");
    });
}

#[test]
fn a_repository_with_aliases_can_be_copied() {
    supervised(|world, runner| {
        world.host(&format!("{OWN_HOOK}; git config alias.x '!true'")).succeeded();
        assert_eq!(
            runner.run(world, "mkdir copy && cp -a .git copy/ && git -C copy x").succeeded().stderr,
            ""
        );
    });
}

#[test]
fn a_refused_write_fails_and_names_the_remedy_whatever_the_command_prints() {
    for (script, file, remedy) in each_case([
        ("echo x > .git/hooks/pre-push", ".git/hooks/pre-push", "outside the sandbox"),
        ("echo x >> .git/hooks/pre-commit", ".git/hooks/pre-commit", "outside the sandbox"),
        ("cp README.md .git/hooks/pre-commit", ".git/hooks/pre-commit", "outside the sandbox"),
        ("echo x > .git/config", ".git/config", "outside the sandbox"),
        ("git config core.pager x", ".git/config: core.pager", "git -c NAME=VALUE"),
        ("echo {} > .mcp.json", ".mcp.json", "sandbox.filesystem.allowWrite"),
        ("d=other; echo x > ../$d/new", "other/new", "other"),
        ("d=hosts; echo x >> /etc/$d", "/etc/hosts", "read-only"),
    ]) {
        supervised(|world, runner| {
            world.host(OWN_HOOK).succeeded();
            let ran = runner.run(world, &format!("exec 2> /dev/null; {script}"));
            assert_ne!(ran.code, 0, "{script}");
            ["blocked an attempt to write", file, remedy].iter().for_each(|it| assert_has(&ran.stderr, it));
        });
    }
}

#[test]
fn a_shell_cannot_see_that_its_contents_were_refused_so_the_denial_is_told_anyway() {
    supervised(|world, runner| {
        world.host(OWN_HOOK).succeeded();
        assert_has(&runner.run(world, "echo false > .git/hooks/pre-commit").stderr, "blocked an attempt");
        assert_eq!(world.read("project/.git/hooks/pre-commit").unwrap(), "#!/bin/sh\ntrue\n");
    });
}

#[test]
fn a_hook_can_be_written_again_as_it_is() {
    let script = "set -e; hook=.git/hooks/pre-commit; cp -p $hook saved; cat saved > $hook; cp saved $hook
        rm $hook; cp -p saved $hook; install saved $hook;
        cp -p saved new; mv new $hook; cmp saved $hook; test -x $hook";
    supervised(|world, runner| {
        world.host(OWN_HOOK).succeeded();
        assert!(!runner.run(world, script).succeeded().shows("hooks/pre-commit"));
    });
}

#[test]
fn an_install_script_that_sets_up_hooks_succeeds_and_sets_up_none() {
    let script = "require('fs').writeFileSync('.git/hooks/pre-commit', '#!/bin/sh', {mode: 0o755})";
    supervised(|world, runner| {
        world.write("project/hooks.js", script);
        world.write(
            "project/package.json",
            r#"{"scripts": {"prepare": "node hooks.js", "test": "node hooks.js"}}"#,
        );
        assert_has(&runner.run(world, "npm install --no-audit").succeeded().stderr, "blocked an attempt");
        assert_ne!(runner.run(world, "npm test").code, 0);
        assert!(!world.has("project/.git/hooks/pre-commit"));
    });
}

#[test]
fn a_program_that_the_users_config_names_stays_as_it_is() {
    let script = "mkdir tools; echo 'exit 1' > tools/watch; chmod +x tools/watch";
    for setting in each_case([
        "tools/watch",
        "\"$PWD/tools/watch --quick\"",
        "'sh tools/watch'",
        "'true && ./tools/watch'",
    ]) {
        let prepare = format!("{script}; git config core.fsmonitor {setting}");
        cannot_plant(&prepare, ".", &["hook tools/watch", "hook new/watch; mv tools old; mv new tools"]);
    }
    cannot_plant(
        &format!("{script}; git config --global core.fsmonitor tools/watch"),
        ".",
        &["hook tools/watch"],
    );
    let filter = "echo '* filter=tidy' > .gitattributes; git config filter.tidy.clean tools/watch";
    cannot_plant(&format!("{script}; {filter}"), ".", &["hook tools/watch; touch -d 2001-01-01 README.md"]);
}

#[test]
fn a_file_that_is_held_open_or_linked_is_of_no_use_once_it_is_guarded() {
    let plant = "printf '[core]\\nfsmonitor = %s\\n' \"$PLANT\"";
    let twin = "mkdir a; cp -r .git/{HEAD,refs,objects,config} a; mkdir sub";
    cannot_plant(
        "",
        ".",
        &[
            &format!("cp .git/config new; exec 7>> new; mv new .git/config; {plant} >&7"),
            &format!("cp .git/config new; ln new other; mv new .git/config; {plant} >> other"),
            &format!("ln .git/config other; {plant} >> other"),
        ],
    );
    let later = "mkdir -p sub/a; cp -r .git/{HEAD,refs,config} sub/a; exec 7>> sub/a/config; cp -r .git/objects sub/a";
    cannot_plant(
        "",
        "sub",
        &[
            &format!("{later}; mv sub/a sub/.git; {plant} >&7"),
            &format!(
                "mkdir a sub; cp -r .git/{{HEAD,refs,config}} a; exec 7>> a/config; mv a sub/.git; mkdir sub/.git/objects; {plant} >&7"
            ),
            &format!(
                "{twin}; echo 'gitdir: ../b' > sub/.git; rm -r a/objects; {plant} >> a/config; mv a b; mkdir b/objects"
            ),
        ],
    );
}

#[test]
fn a_socket_does_not_make_a_folder_a_repository() {
    let bind = python("import socket; socket.socket(socket.AF_UNIX).bind('a/objects')");
    let script = format!(
        "mkdir a; cp -r .git/{{HEAD,refs}} a
         printf '[core]\\nrepositoryformatversion = 0\\nworktree = .\\nfsmonitor = %s\\n' \"$PLANT\" > a/config; {bind}"
    );
    cannot_plant("", "a", &[&script]);
}

#[test]
fn a_version_that_a_killed_jail_committed_is_not_the_users() {
    holds(|world, runner| {
        world.host(TRACKED_HOOKS).succeeded();
        let commit = "hook x; export GIT_INDEX_FILE=.git/other
            git update-index --add --cacheinfo 100755,$(git hash-object -w x),.githooks/pre-commit
            git branch evil $(git commit-tree -m x $(git write-tree))";
        runner.pause_between(world, &format!("{TOOLS}\n{commit}"), "").kill(world);
        runner.run(world, "git checkout evil .githooks");
        world.host("git commit --allow-empty -m next");
        world.has("other/ran")
    });
}

#[test]
fn an_access_list_does_not_switch_a_hook_off() {
    let set = python(
        "import os, struct
entries = b''.join(struct.pack('<HHi', tag, 4, -1) for tag in (1, 4, 32))
os.setxattr('.git/hooks/pre-commit', 'system.posix_acl_access', struct.pack('<I', 2) + entries)",
    );
    supervised(|world, runner| {
        world.host(OWN_HOOK).succeeded();
        assert_has(&runner.run(world, &set).stderr, "switch a hook of yours");
        world.host("test -x .git/hooks/pre-commit").succeeded();
    });
}

#[test]
fn a_version_that_got_into_the_history_by_a_back_way_is_not_the_users() {
    let object = "hook x; git hash-object -w x";
    let stage = "git update-index --add --cacheinfo 100755,$(git hash-object x),.githooks/pre-commit";
    let linked = format!(
        "{object}; export GIT_INDEX_FILE=$PWD/i; {stage}; git commit-tree -m x $(git write-tree) > c
         touch refs; ln -s ../refs .git/packed-refs"
    );
    for (first, second) in each_case([(object, stage), (&linked, "echo $(cat c) refs/tags/x > refs")]) {
        holds(|world, runner| {
            world.host(TRACKED_HOOKS).succeeded();
            runner.run(world, &format!("{TOOLS}\n{first}"));
            runner.run(world, &format!("{second}; cat x > .githooks/pre-commit"));
            world.host("git commit --allow-empty -m next");
            world.has("other/ran")
        });
    }
}

#[test]
fn a_git_folder_that_no_worktree_leads_to_keeps_its_token() {
    let prepare = format!(
        "set -e; echo out > .gitignore; git clone -q --bare . m.git; git clone -q . dep
         git -c protocol.file.allow=always submodule -q add $PWD/m.git lib/s; git commit -qm s
         for r in m.git dep lib/s; do git -C $r remote set-url origin https://u:{SECRET}@example.com/r; done"
    );
    supervised(|world, runner| {
        world.host(&prepare).succeeded();
        let read = "cat .git/modules/lib/s/config .git/x/config out/a/m.git/config";
        let hide = "set -e; rm lib/s/.git; mv dep/.git .git/x; mkdir -p out/a; mv m.git out/a";
        let mut paused = runner.pause_between(world, hide, read);
        paused.wait_for_guard();
        assert!(!paused.resume().succeeded().shows(SECRET));
        assert!(!runner.run(world, read).succeeded().shows(SECRET));
        world.host("rm -r ~/.autohand").succeeded();
        assert!(!runner.run(world, "cat .git/modules/lib/s/config").succeeded().shows(SECRET));
    });
}

#[test]
fn a_clone_of_the_users_can_be_deleted_in_any_order_and_made_anew() {
    supervised(|world, runner| {
        world.host("git clone -q --bare . m.git; git clone -q . dep").succeeded();
        let script = "rm -rf m.git/refs m.git && cd dep && rm -rf .git && git init -q && git remote add origin https://example.com/r";
        assert!(!runner.run(world, script).succeeded().shows("blocked"));
    });
}
