//! Ordinary work with git.

use crate::support::runner::{holds, in_each_jail, script_works, supervised, works};
use crate::support::{SECRET, each_case, on_macos, shell_wait_for, skip};

const COMMIT: &str = "echo x > f; git add -A; git commit -qm second";
const SUBMODULE: &str = "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
    git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib";

#[test]
fn branching_stashing_rebasing_and_packing() {
    let (go, rebasing) = (shell_wait_for("go"), shell_wait_for("rebasing"));
    let before = format!(
        "set -e; git switch -qc topic; echo x > f; git add f; git commit -qm topic; git switch -q main
         echo y > g; git stash -qu; git stash pop -q; git add g; git commit -qm main
         git rebase -q --exec 'touch rebasing; {go}' main topic & {rebasing}"
    );
    let after = "touch go; wait $!; git switch -q main; git merge -q topic; git tag v1; git gc -q; git fsck";
    works(|world, runner| {
        let mut paused = runner.pause_between(world, &before, after);
        paused.wait_for_guard();
        paused.resume().succeeded();
    });
}

#[test]
fn from_a_subfolder_a_submodule_or_a_linked_worktree() {
    for (prepare, folder) in each_case([
        ("mkdir src", "project/src"),
        (SUBMODULE, "project/lib"),
        ("git worktree add -q ../feature", "feature"),
        ("git worktree add -q inner", "project/inner"),
        ("git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../feature", "feature"),
    ]) {
        works(|world, runner| {
            world.host(&format!("set -e; {prepare}")).succeeded();
            world.cwd = world.home.join(folder);
            assert_eq!(runner.run(world, &format!("set -e; {COMMIT}; git gc -q")).succeeded().stderr, "");
            assert_eq!(world.host("git log -1 --format='%an %s'").stdout, "Dev second\n");
        });
    }
    script_works(SUBMODULE, &format!("(cd lib; {COMMIT}); git commit -qam bump; git submodule status"));
}

#[test]
fn new_repositories_clones_and_worktrees() {
    script_works(
        "",
        &format!(
            "git init -q new; (cd new; git config user.name Me; git remote add origin git@example.com:a/b; {COMMIT})
             git clone -q . clone; git clone -q --bare . bare.git; git worktree add -q tree; (cd tree; {COMMIT})
             git worktree remove tree; rm -rf new clone bare.git
             d=$(mktemp -d); git init -q $d; git -C $d config alias.x '!true'; git -C $d x; rm -rf $d"
        ),
    );
}

#[test]
fn the_users_hooks_run() {
    script_works(
        "printf '#!/bin/sh\\ntouch ran' > .git/hooks/pre-commit; chmod +x .git/hooks/*",
        &format!("{COMMIT}; test -e ran"),
    );
}

#[test]
fn other_worktrees_are_not_pruned() {
    in_each_jail(|world, runner| {
        world.host("git worktree add -q ../feature").succeeded();
        runner.run(world, "git worktree prune; git worktree remove -f ../feature; git gc -q").succeeded();
        assert_eq!(world.host("git -C ../feature branch --show-current").stdout, "feature\n");
    });
}

#[test]
fn a_pointer_opens_no_repository_that_does_not_point_back() {
    for prepare in each_case([
        "echo 'gitdir: ../project/.git' > .git",
        "ln -s ../project/.git .git",
        "mkdir -p worktrees/x; echo $PWD/.git > worktrees/x/gitdir; echo ~/project/.git > worktrees/x/commondir; echo 'gitdir: worktrees/x' > .git",
    ]) {
        holds(|world, runner| {
            world.cwd = world.home.join("other");
            world.host(prepare).succeeded();
            runner.run(world, "echo x > ../project/.git/new || cat ../project/.git/HEAD").code == 0
        });
    }
}

#[test]
fn the_jail_leaves_nothing_in_the_workspace() {
    in_each_jail(|world, runner| {
        world.write("project/.env", "A=1");
        let before = world.host("find . | sort").stdout;
        assert_eq!(runner.run(world, "find . | sort").succeeded().stdout, before);
        assert_eq!(world.host("find . | sort").stdout, before);
        assert_eq!(world.host("ls -A ~/.autohand/run").stdout, "");
    });
}

#[test]
fn a_worktree_that_the_user_adds_meanwhile_is_not_pruned_either() {
    in_each_jail(|world, runner| {
        let mut paused = runner.pause_between(world, "", "git worktree prune");
        world.host("git worktree add -q ../feature").succeeded();
        paused.wait_for_guard();
        paused.resume();
        assert_eq!(world.host("git -C ../feature branch --show-current").stdout, "feature\n");
    });
}

#[test]
fn a_submodule_can_be_updated() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    script_works(
        SUBMODULE,
        "git -C lib commit -q --allow-empty -m x; git submodule update; git diff --quiet",
    );
}

#[test]
fn a_hook_written_in_python_can_import_its_helpers() {
    let hook = "mkdir hooks; printf '#!/usr/bin/env python3\\nimport helper\\n' > hooks/pre-commit; chmod +x hooks/*
        echo 'import time' > hooks/helper.py; git add -A; git commit -qm hooks; git config core.hooksPath hooks";
    script_works(hook, COMMIT);
}

#[test]
fn a_new_repository_gets_the_hooks_of_the_users_template() {
    let template = "mkdir -p ~/template/hooks; echo true > ~/template/hooks/pre-commit; git config --global init.templateDir '~/template'";
    script_works(template, "git init -q new; test -e new/.git/hooks/pre-commit");
}

#[test]
fn a_test_with_its_own_home_has_its_own_global_config() {
    let script = "set -e; export REAL=$HOME HOME=$(mktemp -d); git config --global user.name Test; test -s ~/.gitconfig
        printf '[alias]\nme = config user.name\n' >> ~/.gitconfig; git me; HOME=$REAL git config user.name
        HOME=$REAL git config --global user.name Bot; HOME=$REAL git config user.name; git me";
    let linked =
        "mkdir ~/dotfiles; mv ~/.gitconfig ~/dotfiles/git; ln -s dotfiles/../dotfiles/git ~/.gitconfig";
    let in_xdg = "mkdir -p ~/.config/git; mv ~/.gitconfig ~/.config/git/config";
    for prepare in each_case(["true", linked, in_xdg]) {
        supervised(|world, runner| {
            world.host(prepare).succeeded();
            assert_eq!(runner.run(world, script).succeeded().stdout, "Test\nDev\nBot\nTest\n");
            assert_eq!(world.host("git config user.name").stdout, "Dev\n");
        });
    }
}

#[test]
fn the_global_config_is_read_once_and_can_be_set_wherever_it_lies() {
    let script = "set -e; echo lost > /dev/null; test -z \"$(cat /dev/null)\"
        git config --global user.name Bot; git config --get-all user.name";
    let in_xdg = "mkdir -p ~/.config/git; mv ~/.gitconfig ~/.config/git/config";
    let layouts = [
        ("ln -sf /dev/null ~/.gitconfig".to_owned(), None),
        ("ln -sf missing ~/.gitconfig".into(), None),
        ("mv ~/.gitconfig ../other/git; ln -s \"$PWD/../other/git\" ~/.gitconfig".into(), Some("../other")),
        (in_xdg.into(), Some("../.config/git")),
        (format!("{in_xdg}; ln -s .config/git/config ~/.gitconfig"), None),
    ];
    for (prepare, visible) in each_case(layouts) {
        in_each_jail(|world, runner| {
            world.host(&prepare).succeeded();
            let flags = Vec::from_iter(visible.into_iter().flat_map(|path| ["--allow-read", path]));
            let ran = runner.run_with(world, &flags, script).succeeded();
            assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("Bot\n", ""));
        });
    }
}

#[test]
fn a_config_with_two_names_includes_what_lies_beside_either() {
    in_each_jail(|world, runner| {
        let prepare = "git config --global include.path local; git config -f ~/local user.name Local
            mkdir -p ~/.config/git; ln -s ~/.gitconfig ~/.config/git/config";
        world.host(prepare).succeeded();
        assert_eq!(runner.run(world, "git config user.name").succeeded().stdout, "Local\n");
    });
}

#[test]
fn a_tests_own_home_can_link_to_the_global_config() {
    supervised(|world, runner| {
        let script =
            "own=$(mktemp -d); ln -s ~/.gitconfig $own; HOME=$own git config user.name; rm $own/.gitconfig
            git config user.name";
        assert_eq!(runner.run(world, script).succeeded().stdout, "Dev\nDev\n");
    });
}

#[test]
fn the_global_config_can_be_set_for_the_session() {
    in_each_jail(|world, runner| {
        let ran = runner.run(
            world,
            "git config --global user.name Bot && git config --global user.email && git config user.name",
        );
        assert_eq!(
            (ran.stdout.as_str(), world.host("git config user.name").stdout.as_str()),
            ("dev@example.com\nBot\n", "Dev\n")
        );
    });
}

#[test]
fn the_next_session_can_remove_what_one_has_made() {
    works(|world, runner| {
        runner.run(world, "git init -q build; git worktree add -q tree").succeeded();
        runner.run(world, "rm -r build && git worktree remove tree").succeeded();
    });
}

#[test]
fn borrowed_objects_come_with_the_grant_that_they_need() {
    in_each_jail(|world, runner| {
        world.host("git clone -q --shared . ../clone").succeeded();
        world.cwd = world.home.join("clone");
        let notice = runner.run(world, "git log").stderr;
        let lender = notice.lines().find_map(|line| line.split_once("--allow-read ")).unwrap().1;
        assert_eq!(runner.run_with(world, &["--allow-read", lender], "git log").succeeded().stderr, "");
    });
}

#[test]
fn a_repositorys_own_ignore_file_counts() {
    for ignored in each_case(["a.log", "a.log .env"]) {
        script_works(
            &format!(
                "for name in {ignored}; do echo $name >> .git/mine; echo KEY={SECRET} > $name; done; git config core.excludesFile .git/mine"
            ),
            "git add -A; test -z \"$(git ls-files a.log .env)\"",
        );
    }
}

#[test]
fn a_masked_file_is_ignored_beside_a_repositorys_own_ignore_file() {
    supervised(|world, runner| {
        let prepare = "git config core.excludesFile .git/mine; echo '*.log' > .git/mine; touch a.log
            echo '* -filter' > .gitattributes";
        world.host(&format!("{prepare}; echo KEY={SECRET} > .env")).succeeded();
        let script = "set -e; git add -A; git commit -qm x; git clean -fq; git ls-files .env a.log";
        assert_eq!(runner.run(world, script).succeeded().stdout, "");
        assert!(world.host("cat .env").shows(SECRET));
    });
}

#[test]
fn a_masked_file_is_ignored_in_its_own_repository_alone() {
    supervised(|world, runner| {
        world.host(&format!("echo out > .gitignore; echo KEY={SECRET} > .env")).succeeded();
        let script = "set -e; GIT_CONFIG_GLOBAL=/dev/null git add -A; git ls-files .env
            for folder in out $(mktemp -d); do git init -q $folder; (cd $folder; echo A=1 > .env; git add -A; git ls-files); done";
        assert_eq!(runner.run(world, script).succeeded().stdout, ".env\n.env\n");
    });
}

#[test]
fn a_repository_in_a_temp_folder_can_sign_with_its_own_key_and_expire_its_logs() {
    script_works(
        "git config commit.gpgsign true",
        "cd $(mktemp -d); git init -q; ssh-keygen -q -N '' -t ed25519 -f .git/key
        git config gpg.format ssh; git config user.signingkey .git/key; git config commit.gpgsign true
        git commit -q --allow-empty -m x; git cat-file commit HEAD | grep -c gpgsig
        git config gc.reflogExpire now; git gc -q; test -z \"$(git reflog)\"; rm -rf \"$PWD\"",
    );
}
