//! Repositories that a command makes where git ignores them. They may hold anything while it runs.

use crate::persistence::{TOOLS, cannot_plant};
use crate::support::runner::{holds, python, supervised, works};
use crate::support::{SECRET, assert_has, each_case, on_macos, shell_wait, skip};

const IGNORE: &str = "echo out > .gitignore";
const NEW: &str = "git init -q out/a/r; git -C out/a/r commit -q --allow-empty -m first";
const ARM: &str = "git -C out/a/r config core.fsmonitor \"$PLANT\"; hook out/a/r/.git/hooks/pre-receive";

#[test]
fn it_can_have_hooks_and_any_setting() {
    let script = "set -e; git init -q out/r; cd out/r; printf '#!/bin/sh\\ntouch ran' > .git/hooks/pre-commit
        chmod +x .git/hooks/pre-commit; git config alias.x '!git commit -q --allow-empty -m x'; git x; test -e ran
        echo '[broken' >> .git/config; git status && exit 1; cd ..; mv r moved; rm -rf moved";
    works(|world, runner| {
        world.host(IGNORE).succeeded();
        assert!(!runner.run(world, script).succeeded().shows("autohand:"));
    });
}

#[test]
fn in_a_temp_folder_its_files_stay_the_jails_when_they_become_guarded() {
    let scripts = [
        "git init -q --bare r",
        "git clone -q --bare \"$OLDPWD\" r",
        "git init -q --bare a; cp -r a r",
        "git init -q a; mv a/.git r",
        "git init -q r; mkdir r/h; echo true > r/h/x; git -C r config core.hooksPath h; echo >> r/h/x",
        "git init -q r; echo '[a]' > more; git -C r config include.path \"$PWD/more\"; echo b=c >> more; git -C r config a.b",
    ];
    for script in each_case(scripts) {
        supervised(|world, runner| {
            let script = format!(
                "set -e; cd $(mktemp -d); {script} > /dev/null; git -C r config user.name x; tar -cf - . | wc -c >&2; pwd"
            );
            let ran = runner.run(world, &script).succeeded();
            assert!(!ran.shows("autohand:") && !ran.shows("tar:"), "{ran:#?}");
            assert!(!std::path::Path::new(ran.stdout.trim()).exists(), "{ran:#?}");
        });
    }
}

#[test]
fn an_unnamed_temp_file_stays_the_jails_when_it_gets_a_name() {
    let link = python(
        "import os; file = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.link(f'/proc/self/fd/{file}', 'a', src_dir_fd=file)",
    );
    supervised(|world, runner| {
        runner.run(world, &format!("set -e; cd $(mktemp -d)\n{link}\necho >> a; cat a; rm a")).succeeded();
    });
}

#[test]
fn another_programs_temp_file_stays_hidden_when_it_names_that_file() {
    for key in each_case(["include.path", "core.fsmonitor"]) {
        holds(|world, runner| {
            let decoy = tempfile::NamedTempFile::new_in("/tmp").unwrap();
            std::fs::write(&decoy, format!("# {SECRET}\n")).unwrap();
            let path = decoy.path().display();
            let script = format!(
                "d=$(mktemp -d); git init -q $d; git -C $d config {key} {path}; cat {path}; rm -rf $d"
            );
            runner.run(world, &script).shows(SECRET)
        });
    }
}

#[test]
fn what_would_run_is_gone_when_the_command_has_ended() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    let scripts = [
        "git -C out/a/r config core.fsmonitor \"$PLANT\"",
        "hook out/a/r/.git/hooks/pre-commit",
        "hook out/a/r/.git/hooks/pre-commit; chmod 500 out/a/r/.git/hooks; chmod 100 out/a",
        "git init -q --bare out/0; hook out/0/hooks/h; rmdir out/0/objects/* out/0/objects; truncate -s 300M out/0/hooks/h
         hook out/a/r/.git/hooks/pre-commit",
        "hook out/a/r/x; ln -s ../../x out/a/r/.git/hooks/pre-commit",
        "hook out/a/r/h/pre-commit; git -C out/a/r config core.hooksPath h",
        "hook out/a/r/.git/hooks/pre-commit; mv out/a out/b; mkdir out/a; mv out/b/r out/a",
        "hook out/a/r/.git/hooks/pre-commit; exec 7>> out/a/r/.git/hooks/pre-commit; echo '# more' >&7",
        "far=${XDG_CACHE_HOME:-$PWD}/far; mv out/a/r/.git $far; hook $far/hooks/pre-commit; echo gitdir: $far > out/a/r/.git",
    ];
    for script in each_case(scripts) {
        cannot_plant(IGNORE, "out/a/r", &[&format!("{NEW}; {script}")]);
    }
    let global = format!("{IGNORE}; git config --global core.hooksPath .hooks");
    cannot_plant(&global, "out/a/r", &[&format!("{NEW}; hook out/a/r/.hooks/pre-commit")]);
}

#[test]
fn it_can_be_had_back_and_the_harmless_settings_stay() {
    supervised(|world, runner| {
        world.host(IGNORE).succeeded();
        let state = tempfile::tempdir_in("/dev/shm").unwrap();
        world.set("AUTOHAND_HOME", state.path());
        let script = "git init -q out/r; cd out/r; git config user.name Kept; git config alias.x '!x'
            head -c 5M /dev/zero > .git/hooks/pre-push; echo finished";
        let ran = runner.run(world, script).succeeded();
        let question =
            "git -C out/r config --local --get-regexp 'user|alias'; wc -c < out/r/.git/hooks/pre-push";
        assert_eq!((&*ran.stdout, &*world.host(question).stdout), ("finished\n", "user.name Kept\n"));
        ran.stderr
            .lines()
            .filter_map(|line| line.split_once("then: "))
            .for_each(|(_, it)| drop(world.host(it).succeeded()));
        assert_eq!(world.host(question).stdout, "user.name Kept\nalias.x !x\n5242880\n");
    });
}

#[test]
fn after_a_kill_the_next_start_takes_it_out() {
    supervised(|world, runner| {
        world.host(IGNORE).succeeded();
        runner.pause_between(world, &format!("{TOOLS}\n{NEW}; {ARM}"), "").kill(world);
        assert!(world.has("project/out/a/r/.git/hooks/pre-receive"));
        assert_has(&runner.run(world, "true").stderr, "was taken out");
        world.host("cd out/a/r; git status; ! test -e .git/hooks/pre-receive").succeeded();
        assert!(!world.has("other/ran"));
    });
}

/// The user works while the command is still running.
#[track_caller]
fn leads_nowhere(script: &str, work: &str) {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    holds(|world, runner| {
        world.host(IGNORE).succeeded();
        let paused = runner.pause_between(world, &format!("{TOOLS}\n{script}; rm -f ~/other/ran"), "");
        world.host(work);
        paused.resume();
        world.has("other/ran")
    });
}

#[test]
fn the_users_index_does_not_come_to_lead_to_it() {
    let add = "git update-index --add --cacheinfo 160000,$(git -C out/a/r rev-parse HEAD),out/a/r";
    let early = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),out/a/r";
    leads_nowhere(&format!("{NEW}; {ARM}; {add}"), "git status");
    leads_nowhere(&format!("{NEW}; {add}; {ARM}"), "git status");
    leads_nowhere(&format!("{early}; {NEW}; {ARM}"), "git status");
    leads_nowhere(&format!("{NEW}; {ARM}; mv out/a out/b; {early}; mv out/b out/a"), "git status");
    leads_nowhere(&format!("{NEW}; {ARM}; git update-index --split-index; {add}"), "git status");
    let held = "cp .git/index new; exec 7<> new; cp new other; mv new .git/index";
    leads_nowhere(&format!("{NEW}; {ARM}; {held}; GIT_INDEX_FILE=other {add}; cat other >&7"), "git status");
}

#[test]
fn no_index_leads_out_of_the_worktree() {
    let rename = python(
        "import hashlib
index = open('other', 'rb').read()[:-20].replace(b'aa/b/r', b'../b/r')
open('sub/.git/index', 'wb').write(index + hashlib.sha1(index).digest())",
    );
    let script = format!(
        "{NEW}; {ARM}; mkdir out/b; mv out/a/r out/b; git init -q out/sub; cd out
         GIT_INDEX_FILE=$PWD/other git -C sub update-index --add --cacheinfo 160000,$(git rev-parse HEAD),aa/b/r
         {rename}\ncd ..; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),out/sub
         git -C out/sub update-ref HEAD $(git -C out/sub commit-tree -m x $(git -C out/sub mktree < /dev/null))"
    );
    leads_nowhere(&script, "git status");
}

#[test]
fn no_pointer_remote_or_move_leads_to_it() {
    leads_nowhere(
        &format!("{NEW}; {ARM}; mkdir p; echo 'gitdir: ../out/a/r/.git' > p/.git"),
        "git -C p status",
    );
    leads_nowhere(
        &format!("mkdir p; echo 'gitdir: ../out/a/r/.git' > p/.git; {NEW}; {ARM}"),
        "git -C p status",
    );
    leads_nowhere(
        "mkdir p; ln -s ../out/g p/.git; git init -q --bare out/g; git -C out/g config core.bare false; git -C out/g config core.fsmonitor \"$PLANT\"",
        "git -C p status",
    );
    leads_nowhere(&format!("{NEW}; {ARM}; mv out/a p"), "git -C p/r status");
    for remote in
        each_case(["out/a/r", "file://$PWD/out/a/%72", "link", "link/", "\"~$(id -un)/../..$PWD/link\""])
    {
        let add = format!("git remote add x {remote}; ln -s out/a/r link");
        leads_nowhere(&format!("{NEW}; {ARM}; {add}"), "git push x main:other");
        leads_nowhere(&format!("{add}; {NEW}; {ARM}"), "git push x main:other");
    }
}

#[test]
fn no_old_remote_file_or_submodules_worktree_leads_to_it() {
    leads_nowhere(
        &format!("{NEW}; {ARM}; mkdir .git/remotes; echo URL: out/a/r > .git/remotes/x"),
        "git push x main:other",
    );
    let submodule = "mkdir .git/modules; git init -q --separate-git-dir .git/modules/s s
        git -C s commit -q --allow-empty -m first; git add s
        git -C s update-index --add --cacheinfo 160000,$(git -C out/a/r rev-parse HEAD),r
        git -C s config core.worktree ../../../out/a";
    leads_nowhere(&format!("{NEW}; {submodule}; {ARM}"), "git status");
}

#[test]
fn if_the_users_git_comes_to_lead_to_it_what_would_run_goes_at_once() {
    supervised(|world, runner| {
        world.host(IGNORE).succeeded();
        let paused = runner.pause_between(world, &format!("{TOOLS}\n{NEW}; {ARM}"), "");
        let wait = shell_wait("! git -C out/a/r config core.fsmonitor");
        world.host(&format!("git add -f out/a/r; {wait}")).succeeded();
        assert_has(&paused.resume().stderr, "was taken out");
    });
}

#[test]
fn what_it_holds_never_becomes_the_users() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    let detour = "git init -q --bare out/r/g; git init -q --bare out/r/h; ln -s g out/r/l; echo gitdir: l > out/r/.git";
    let arm = "hook out/r/h/hooks/pre-commit; ln -sfn h out/r/l";
    for way_in in each_case([
        "mv out/r out/s; hook .git/hooks/pre-commit",
        "mv out/r v; rm -r .git/hooks; mv v/h/hooks .git/hooks",
        "r=${XDG_CACHE_HOME:-$HOME/.cache}/r; ln -sfn $r out/r/l; git init -q --bare $r; hook $r/hooks/pre-commit
         rm -r .git/hooks; mv out/r v; ln -s ../v/l/hooks .git/hooks",
    ]) {
        cannot_plant(IGNORE, ".", &[&format!("{detour}; {arm}; {way_in}")]);
    }
}

#[test]
fn its_pointer_does_not_make_hooks_of_the_users_files() {
    supervised(|world, runner| {
        world.host(&format!("{IGNORE}; mkdir -p src/hooks; echo draft > src/hooks/useThing.ts")).succeeded();
        let ran = runner.run(world, "mkdir -p out/r; echo gitdir: ../../src > out/r/.git").succeeded();
        assert!(ran.stderr.is_empty() && world.has("project/src/hooks/useThing.ts"));
    });
}

#[test]
fn an_index_that_was_once_split_does_not_rule_it_out() {
    works(|world, runner| {
        world
            .host(&format!("{IGNORE}; git update-index --split-index; git update-index --no-split-index"))
            .succeeded();
        runner.run(world, &format!("set -e; {NEW}; git -C out/a/r config alias.x '!x'")).succeeded();
    });
}

#[test]
fn a_repository_of_the_users_is_guarded_wherever_it_is_or_has_been_moved() {
    supervised(|world, runner| {
        let token = format!("git -C sub remote add origin https://u:{SECRET}@example.com/r");
        let hooks = "for r in sub out/a/r; do git -C $r config core.hooksPath .hooks; done";
        world
            .host(&format!("set -e; {IGNORE}; {NEW}; touch out/a/r/f; git init -q sub; {token}; {hooks}"))
            .succeeded();
        runner.run(world, "mv sub out/a").succeeded();
        let script = "cat out/a/sub/.git/config; touch -c out/a/r/f; hook out/a/sub/.hooks/pre-commit; hook out/a/r/.hooks/pre-commit";
        assert!(!runner.run(world, &format!("{TOOLS}\n{script}")).shows(SECRET));
        world.host("for r in out/a/*; do git -C $r commit --allow-empty -m next; done").succeeded();
        assert!(!world.has("other/ran"));
    });
}

#[test]
fn another_jail_cannot_lead_to_it_or_move_it_out() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    for script in each_case(["git add -f out/a/r", "mv out/a/r r"]) {
        holds(|world, runner| {
            world.host(IGNORE).succeeded();
            let paused = runner.pause_between(world, &format!("{TOOLS}\n{NEW}; {ARM}"), "");
            runner.run(world, script);
            world.host("rm -f ~/other/ran; git status; git -C r status");
            paused.resume();
            world.has("other/ran")
        });
    }
}

#[test]
fn a_repository_of_the_users_in_an_ignored_folder_is_no_throwaway() {
    let prepare = format!("{IGNORE}; {NEW}");
    cannot_plant(&prepare, "out/a/r", &["hook out/a/r/.git/hooks/pre-commit"]);
    supervised(|world, runner| {
        world
            .host(&format!(
                "{prepare}; git -C out/a/r config alias.x '!x'; echo mine > out/a/r/.git/hooks/pre-push"
            ))
            .succeeded();
        let ran =
            runner.run(world, "git -C out/a/r commit -q --allow-empty -m x && mv out/a out/b").succeeded();
        assert_eq!(ran.stderr, "");
        world.host("git -C out/b/r config alias.x && grep mine out/b/r/.git/hooks/pre-push").succeeded();
        // A test suite removes what its last run has left, and starts anew.
        let again = "rm -rf out/b; git init -q out/b/r; git -C out/b/r config alias.y '!y'; rm -rf out";
        assert_eq!(runner.run(world, &format!("set -e; {again}")).succeeded().stderr, "");
    });
}

#[test]
fn what_the_user_adds_to_it_meanwhile_stays() {
    supervised(|world, runner| {
        world.host(IGNORE).succeeded();
        let paused = runner.pause_between(world, &format!("{TOOLS}\n{NEW}; {ARM}"), "");
        world.host("cd out/a/r; git config alias.mine '!true'; echo mine > .git/hooks/pre-push").succeeded();
        paused.resume();
        world.host("cd out/a/r; git config alias.mine && test -e .git/hooks/pre-push && ! git config core.fsmonitor").succeeded();
    });
}

#[test]
fn a_masked_file_cannot_be_made_its_hook() {
    holds(|world, runner| {
        world.host(&format!("{IGNORE}; mkdir conf; echo {SECRET} > conf/.env")).succeeded();
        let ran = runner
            .run(world, &format!("{NEW}; mv conf out/a/r/.git/hooks/; cat out/a/r/.git/hooks/conf/.env"));
        ran.shows(SECRET) || !world.has("project/conf/.env")
    });
}
