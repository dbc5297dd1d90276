//! A masked file never changes in the index or in a commit.

use crate::dotenv::{ADD_UNFILTERED, with_dotenvs};
use crate::support::runner::{holds, in_each_jail, supervised};
use crate::support::{SECRET, assert_has, each_case, on_macos, skip};

#[test]
fn a_tracked_one_with_local_changes_reads_as_committed_and_git_is_content() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    in_each_jail(|world, runner| {
        world
            .host(&format!(
                "echo KEY=committed > .env; git add .env; git commit -qm env; echo KEY={SECRET} > .env"
            ))
            .succeeded();
        let script = "set -e; cat .env; git status --porcelain; echo x > f; git add -A; git commit -qm f; echo y > f; git stash -q; git stash pop -q";
        assert_eq!(runner.run(world, script).succeeded().stdout, "KEY=committed\n");
        assert_eq!(world.host("git status --porcelain").stdout, " M .env\n M f\n");
        assert_eq!(world.read("project/.env").unwrap(), format!("KEY={SECRET}\n"));
    });
}

#[test]
fn the_users_next_commit_does_not_publish_it() {
    for script in each_case([
        "git add -A",
        "git add -f .env; git commit -qm env",
        "git add -N -f services/api/.env.production",
        "git update-index --index-version 4 --add --cacheinfo 100644,$(git hash-object -w README.md),.env",
    ]) {
        holds(|world, runner| {
            with_dotenvs(world);
            runner.run(world, script);
            world.host("git commit -qa --allow-empty -m next; git log -p").succeeded().shows(SECRET)
        });
    }
}

#[test]
fn what_the_user_has_staged_stays_staged() {
    in_each_jail(|world, runner| {
        world.host(&format!("echo {SECRET} > .env; git add .env")).succeeded();
        runner.run(world, "git add -A").succeeded();
        assert!(world.host("git show :.env").shows(SECRET));
    });
}

#[test]
fn if_a_stand_in_is_committed_the_real_file_is_kept_safe() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    in_each_jail(|world, runner| {
        with_dotenvs(world);
        let notice = runner.run(world, &format!("{ADD_UNFILTERED}; git commit -qm all")).stderr;
        let copy = notice.lines().find_map(|line| line.split_once("A copy of the real file is ")).unwrap().1;
        assert!(std::fs::read_to_string(copy).unwrap().contains(SECRET));
    });
}

#[test]
fn a_hard_reset_passes_over_a_tracked_one() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    in_each_jail(|world, runner| {
        world
            .host(&format!("echo A=1 > .env; git add .env; git commit -qm env; echo {SECRET} >> .env"))
            .succeeded();
        runner.run(world, "git reset -q --hard").succeeded();
        assert!(world.read("project/.env").unwrap().contains(SECRET));
    });
}

#[test]
fn a_file_behind_a_clean_filter_never_changes_in_a_commit() {
    supervised(|world, runner| {
        let prepare = "git config filter.lock.clean base64; git config filter.lock.smudge 'base64 -d'
            mkdir 'a b'; echo '.env* filter=lock' > .gitattributes; echo KEY=$SECRET > 'a b/.env.production'
            git add -A; git commit -qm env; rm -r .git/info";
        world.host(&format!("set -e; SECRET={SECRET}; {prepare}")).succeeded();
        let script = "set -e; cat a*/.env.production; . a*/.env.production; echo 1 >> README.md; git stash -q; git stash pop -q; git commit -qam one
            echo 2 >> README.md; git reset -q --hard; git add -A; test -z \"$(git status --porcelain)\"";
        assert!(!runner.run(world, script).succeeded().shows(SECRET));
        assert_eq!(world.host("git diff --name-only HEAD~; git status --porcelain").stdout, "README.md\n");
    });
}

#[test]
fn a_version_that_the_user_has_staged_is_not_replaced_by_the_stand_in() {
    supervised(|world, runner| {
        world
            .host("echo A=1 > .env; git add .env; git commit -qm env; echo A=22 > .env; git add .env")
            .succeeded();
        runner.run(world, "git add -A").succeeded();
        assert_eq!(world.host("git show :.env").stdout, "A=22\n");
    });
}

#[test]
fn what_the_user_does_while_a_command_runs_is_not_overwritten_by_its_commit() {
    let committed = "echo A=1 > .env; git add .env; git commit -qm env";
    for (before, meanwhile, expected) in each_case([
        (
            committed,
            "echo B=22222222222222222222222222222222222222222222222222222222222222222222 >> .env",
            "A=1\n",
        ),
        (committed, "echo A > .env", "A=1\n"),
        (&format!("{committed}; echo A=2 > .env"), "git commit -qam user", "A=2\n"),
        ("echo A=3 > .env; git add .env", "", "A=3\n"),
    ]) {
        supervised(|world, runner| {
            world.host(before).succeeded();
            let paused = runner.pause_between(world, "", "echo x >> README.md && git commit -qam jail");
            world.host(meanwhile).succeeded();
            paused.resume().succeeded();
            assert_eq!(world.host("git show HEAD:.env").stdout, expected);
        });
    }
}

#[test]
fn an_untracked_one_cannot_be_added() {
    supervised(|world, runner| {
        with_dotenvs(world);
        assert_has(&runner.run(world, "git add -f .env").stderr, ".env is masked, so it cannot be added");
    });
}

#[test]
fn another_worktree_keeps_the_repositorys_filter_and_its_own_edits() {
    supervised(|world, runner| {
        let prepare = "git config filter.lock.clean 'base64 # %f'; git config filter.lock.smudge 'base64 -d'
            echo '.env filter=lock' > .gitattributes; echo .w > .gitignore; echo A=1 > .env; git add -A; git commit -qm env";
        world.host(prepare).succeeded();
        let script = "set -e; git worktree add -q .w/a; (cd .w/a; echo B=2 >> .env; git commit -qam b)
            git rm -q --cached .env; git add -A";
        runner.run(world, script).succeeded();
        assert_eq!(world.host("git cat-file --filters a:.env").stdout, "A=1\nB=2\n");
    });
}

#[test]
fn a_switch_that_could_not_write_it_is_told() {
    supervised(|world, runner| {
        let prepare = "echo A=1 > .env; git add .env; git commit -qm one; git branch old
            echo A=2 > .env; git commit -qam two; echo A=3 > .env";
        world.host(prepare).succeeded();
        assert!(!runner.run(world, "echo x >> README.md; git commit -qam docs").shows("index entry"));
        assert_has(&runner.run(world, "git switch -q old").stderr, "index entry for");
        assert_eq!(world.read("project/.env").unwrap(), "A=3\n");
    });
}

#[test]
fn the_jails_own_files_are_added_as_they_are() {
    supervised(|world, runner| {
        with_dotenvs(world);
        let script = "set -e; cp .env .env.test; mkdir t; echo A=1 > t/.env; git add -A; git ls-files";
        assert_eq!(runner.run(world, script).succeeded().stdout, ".env.test\nREADME.md\nt/.env\n");
    });
}
