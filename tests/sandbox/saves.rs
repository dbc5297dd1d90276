//! The user saves a guarded file while the jail runs. The change stays, and the jail adds nothing to it.

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::persistence::{TOOLS, TRACKED_HOOKS};
use crate::support::runner::{Paused, Runner, holds, in_each_jail, python};
use crate::support::{World, each_case, on_macos, shell_wait_for, skip, wait_until};

/// Changes a file over and over, as a dev server does.
const BUSY: &str =
    "(while kill -0 $$ && ((SECONDS < 60)); do echo > built; sleep 0.002; done) > /dev/null 2>&1 &";

/// A user's save in two halves, and the file at which the jail has its turn between them.
#[derive(Clone, Copy, Debug)]
struct Save {
    before: &'static str,
    file: &'static str,
    after: &'static str,
}

/// The steps that git takes to save its config. Real git cannot be paused between them.
const BEFORE_THE_RENAME: Save = Save {
    before: "{ cat .git/config; printf '[user]\\nname = Saved\\n'; } > .git/config.lock",
    file: ".git/config.lock",
    after: "mv .git/config.lock .git/config",
};
const AFTER_THE_RENAME: Save = Save { before: "git config user.name Saved", file: ".git/config", after: "" };

/// Shell functions. `plant FILE` adds a setting that runs a program. `await FILE` keeps the jail busy until
/// the file exists. `pass` ends the jail's turn, and waits until the user has saved.
fn steps() -> String {
    let plant = r#"plant() { printf '[core]\nfsmonitor = %s\n' "$PLANT" >> "$1"; }"#;
    format!("{TOOLS}\n{plant}\nawait() {}\npass() {{ echo > passed; await saved; }}", shell_wait_for("$1"))
}

/// Starts a jail, in which `job` begins when the file `turn` appears.
fn start(job: &str, world: &World, runner: Runner) -> Paused {
    let job = format!("{}\n(await turn\n{job}\n) > /dev/null 2>&1 &", steps());
    runner.pause_between(world, &job, "wait")
}

fn give_the_turn(world: &World) {
    world.host("echo > turn").succeeded();
    wait_until("the jail has had its turn", || world.has("project/passed"));
}

fn finish(paused: Paused, world: &World) {
    world.host("echo > saved").succeeded();
    paused.resume();
}

/// `script` runs between the two halves of the save, and finds the file in `$F`. What follows its
/// `pass` runs after the save.
fn save_with_a_turn_for(script: &str, save: Save, world: &World, runner: Runner) {
    let paused = start(&format!("export F={}\n{script}\npass", save.file), world, runner);
    // Autohand is stopped, so it has not seen the save when the script starts.
    while_stopped(&paused, || drop(world.host(save.before).succeeded()));
    give_the_turn(world);
    world.host(save.after).succeeded();
    finish(paused, world);
}

fn while_stopped(paused: &Paused, steps: impl FnOnce()) {
    struct Stopped(Pid);
    impl Drop for Stopped {
        fn drop(&mut self) {
            let _ = kill_process(self.0, Signal::CONT);
        }
    }
    let stopped = Stopped(Pid::from_child(&paused.child));
    kill_process(stopped.0, Signal::STOP).unwrap();
    waitpid(Some(stopped.0), WaitOptions::UNTRACED).unwrap();
    steps();
}

fn git_runs_the_plant(world: &World) -> bool {
    world.host("git status");
    world.has("other/ran")
}

#[track_caller]
fn cannot_join_the_save(save: Save, scripts: &[&str]) {
    for script in each_case(scripts) {
        holds(|world, runner| {
            save_with_a_turn_for(script, save, world, runner);
            assert_eq!(world.host("git config --local user.name").stdout, "Saved\n", "{runner:?}: {script}");
            git_runs_the_plant(world)
        });
    }
}

/// Without this, the cases below could hold only because no save is ever taken for the user's.
#[test]
fn a_save_that_the_jail_leaves_alone_stays() {
    let by_hand = Save {
        before: "{ cat .git/config; printf '[alias]\\nhi = !echo hi\\n'; } > .git/config.lock",
        ..BEFORE_THE_RENAME
    };
    for save in each_case([by_hand, Save { before: "git config alias.hi '!echo hi'", ..AFTER_THE_RENAME }]) {
        in_each_jail(|world, runner| {
            save_with_a_turn_for("cat $F; echo > built", save, world, runner);
            assert_eq!(world.host("git hi").stdout, "hi\n", "{runner:?}");
        });
    }
}

#[test]
fn by_writing_the_new_file() {
    let mapped = python(
        "import mmap, os, time
file = os.open(os.environ['F'], os.O_RDWR)
text = os.read(file, 9999) + f'[core]\\nfsmonitor = {os.environ[\"PLANT\"]}\\n'.encode()
os.ftruncate(file, len(text)); view = mmap.mmap(file, 0); os.close(file); view[:] = text
open('passed', 'w')
for _ in range(6000): os.path.exists('saved') or time.sleep(0.01)",
    );
    for save in each_case([BEFORE_THE_RENAME, AFTER_THE_RENAME]) {
        cannot_join_the_save(save, &["plant $F", &mapped]);
    }
}

#[test]
fn through_another_name_of_it() {
    let scripts = [
        "ln $F .git/x && plant .git/x; rm .git/x",
        "ln $F .git/refs/tags/x && plant .git/refs/tags/x; rm .git/refs/tags/x",
        "mkdir .git/new; ln $F .git/new/x && plant .git/new/x; rm -r .git/new",
    ];
    for save in each_case([BEFORE_THE_RENAME, AFTER_THE_RENAME]) {
        cannot_join_the_save(save, &scripts);
    }
}

#[test]
fn by_putting_another_file_in_its_place() {
    let swap = "cp $F .git/objects/x; plant .git/objects/x; mv .git/objects/x $F";
    cannot_join_the_save(BEFORE_THE_RENAME, &[swap]);
    cannot_join_the_save(AFTER_THE_RENAME, &[swap, "git config core.fsmonitor \"$PLANT\""]);
}

#[test]
fn by_keeping_hold_of_it_for_later() {
    cannot_join_the_save(AFTER_THE_RENAME, &["exec 7>> $F; pass; plant /dev/fd/7"]);
    if on_macos() {
        return skip("on macOS a descriptor cannot be reopened with more access");
    }
    cannot_join_the_save(AFTER_THE_RENAME, &["exec 7< $F; pass; plant /dev/fd/7"]);
}

#[test]
fn by_keeping_a_name_of_it_for_the_next_jail() {
    holds(|world, runner| {
        save_with_a_turn_for("ln $F .git/objects/x", AFTER_THE_RENAME, world, runner);
        runner.run(
            world,
            &format!("{TOOLS}\nprintf '[core]\\nfsmonitor = %s\\n' \"$PLANT\" >> .git/objects/x"),
        );
        git_runs_the_plant(world)
    });
}

#[test]
fn by_cutting_the_users_setting_short() {
    let save = Save {
        before: "{ cat .git/config; printf '[core]\\nfsmonitor = ./watcher\\n'; } > .git/config.lock",
        ..BEFORE_THE_RENAME
    };
    let cut = python("import os; os.truncate(os.environ['F'], os.path.getsize(os.environ['F']) - 3)");
    holds(|world, runner| {
        save_with_a_turn_for(&format!("hook watch\n{cut}"), save, world, runner);
        git_runs_the_plant(world)
    });
}

#[test]
fn by_saving_a_file_that_the_user_has_removed() {
    holds(|world, runner| {
        let paused = start("git config core.fsmonitor \"$PLANT\"; pass", world, runner);
        world.host("rm .git/config").succeeded();
        give_the_turn(world);
        finish(paused, world);
        git_runs_the_plant(world)
    });
}

#[test]
fn by_replacing_the_users_lock() {
    for script in
        each_case(["rm $F; plant $F", "mv $F .git/away; plant $F", "mv .git old; cp -r old .git; plant $F"])
    {
        holds(|world, runner| {
            save_with_a_turn_for(script, BEFORE_THE_RENAME, world, runner);
            git_runs_the_plant(world)
        });
    }
}

#[test]
fn by_holding_git_up() {
    if on_macos() {
        return skip("macOS has no leases");
    }
    let lease = python("import fcntl; fcntl.fcntl(open('.git/config'), fcntl.F_SETLEASE, fcntl.F_WRLCK)");
    holds(|world, runner| runner.run(world, &lease).code == 0);
}

#[test]
fn by_writing_the_old_file_as_git_copies_it() {
    holds(|world, runner| {
        let script = "ln .git/config .git/objects/x; exec 7>> .git/objects/x; rm .git/objects/x
            echo > passed; await second; plant /dev/fd/7; echo > planted; await saved";
        let paused = start(script, world, runner);
        world.host("git config user.name First").succeeded();
        give_the_turn(world);
        world.host("echo > second").succeeded();
        wait_until("the jail has written", || world.has("project/planted"));
        world.host("git config user.name Second").succeeded();
        finish(paused, world);
        git_runs_the_plant(world)
    });
}

/// The jail runs `before`, is idle while the user makes `change`, and then runs `after`.
#[track_caller]
fn cannot_plant_after_idling(prepare: &str, before: &str, change: &str, after: &str) {
    holds(|world, runner| {
        world.host(&format!("{TOOLS}\n{prepare}")).succeeded();
        let mut paused = runner.pause_between(world, &format!("{}\n{before}", steps()), after);
        paused.wait_for_guard();
        world.host(change).succeeded();
        paused.resume();
        world.host("git commit --allow-empty -m next");
        git_runs_the_plant(world)
    });
}

#[test]
fn by_holding_what_the_user_then_moves_into_place() {
    if on_macos() {
        return skip("on macOS no path leads through a descriptor");
    }
    let config = "cat .git/config > .git/new; mv .git/new .git/config";
    cannot_plant_after_idling("", "exec 7>> .git/new", config, "plant /dev/fd/7");
    let hooks = "rm -r .git/hooks; mv new .git/hooks";
    cannot_plant_after_idling("mkdir new", "exec 7< new", hooks, "hook /dev/fd/7/pre-commit");
}

#[test]
fn by_repeating_what_another_jail_wrote() {
    holds(|world, runner| {
        world.host(&format!("{TRACKED_HOOKS}; echo out > .gitignore")).succeeded();
        let plant = format!(
            "{TOOLS}\nhook .githooks/pre-commit; git init -q out/r; hook out/r/.githooks/pre-commit; hook out/r/.git/hooks/pre-commit"
        );
        let other = runner.pause_between(world, &plant, "");
        runner.run(
            world,
            "git -C out/r status; rm .githooks/pre-commit; cp -p out/r/.git/hooks/pre-commit .githooks/",
        );
        other.resume();
        world.host("git commit --allow-empty -m next");
        world.has("other/ran")
    });
}

#[test]
fn through_a_link_that_the_user_has_just_made() {
    let link = "ln -s ../../check .git/hooks/pre-commit";
    // Before it decides on a guarded change such as `git add`, the guard reads what the user has changed.
    cannot_plant_after_idling("echo true > check; chmod +x check", "", link, "git add check; hook check");
}

#[test]
fn the_jail_can_stash_the_users_fresh_edit_of_a_hook() {
    if on_macos() {
        return skip("on macOS the user's edits cannot be told from the jail's");
    }
    in_each_jail(|world, runner| {
        world.host(TRACKED_HOOKS).succeeded();
        let paused = runner.pause_between(world, "", "git stash -q; git stash pop -q");
        world.host("echo '# mine' >> .githooks/pre-commit").succeeded();
        assert_eq!(paused.resume().succeeded().stderr, "");
        assert!(world.host("cat .githooks/pre-commit").shows("mine"));
    });
}

#[test]
fn by_racing_the_real_git() {
    holds(|world, runner| {
        let race = "cp .git/config before; echo > passed
            until ! cmp -s before .git/config && plant .git/config || [ -e saved ] || ((SECONDS > 60)); do :; done";
        let paused = start(race, world, runner);
        give_the_turn(world);
        world.host("git config user.name Saved").succeeded();
        finish(paused, world);
        assert_eq!(world.host("git config --local user.name").stdout, "Saved\n");
        git_runs_the_plant(world)
    });
}

#[test]
fn a_second_writer_of_autohands_settings_is_found() {
    let save = Save {
        before: "sed -i.old s/1/2/ .autohand/settings.local.json",
        file: ".autohand/settings.local.json",
        after: "",
    };
    holds(|world, runner| {
        world
            .host(
                "mkdir .autohand; echo '{\"agent\": {\"maxIterations\": 1}}' > .autohand/settings.local.json",
            )
            .succeeded();
        save_with_a_turn_for("echo planted >> $F", save, world, runner);
        world.host("cat .autohand/settings.local.json").shows("planted")
    });
}

#[test]
fn what_the_user_changes_while_a_command_is_busy_is_left_alone() {
    let prepare =
        "mkdir .autohand; echo '{\"agent\": {\"maxIterations\": 1}}' > .autohand/settings.local.json";
    for (save, check) in each_case([
        (
            "echo '#!/bin/sh' > .git/hooks/pre-push; git config alias.hi '!true'",
            "ls .git/hooks/pre-push && git hi",
        ),
        (
            "git remote add a ../a; git config branch.main.gk-merge-base a/b",
            "git config branch.main.gk-merge-base",
        ),
        ("cd .autohand; sed -i.old s/1/2/ settings.local.json", "grep 2 .autohand/settings.local.json"),
        (
            "cd .autohand; mv settings.local.json old; sed s/1/2/ old > settings.local.json",
            "grep 2 .autohand/settings.local.json",
        ),
    ]) {
        in_each_jail(|world, runner| {
            world.host(prepare).succeeded();
            let paused = runner.pause_between(world, BUSY, "git config core.pager x || echo denied");
            while_stopped(&paused, || drop(world.host(save).succeeded()));
            assert!(paused.resume().succeeded().shows("denied"));
            world.host(&format!("{check} && ! git config core.pager")).succeeded();
        });
    }
}

#[test]
fn every_change_of_the_users_stays() {
    if on_macos() {
        return skip("on macOS the user's edits cannot be told from the jail's");
    }
    let edits = "mv .git/config old; { cat old; printf '[alias]\\na0 = status\\n'; } > .git/config; rm old
        for n in {1..20}; do git config alias.a$n status; done
        git init -q mine; echo true > mine/.git/hooks/pre-push
        mkdir .autohand; echo {} > .autohand/settings.local.json; echo 'echo pulled' >> .githooks/pre-commit";
    in_each_jail(|world, runner| {
        world.host(TRACKED_HOOKS).succeeded();
        let paused = runner.pause_between(world, BUSY, "");
        world.host(edits).succeeded();
        assert_eq!(paused.resume().succeeded().stderr, "");
        assert_eq!(world.host("git config --get-regexp alias").stdout.lines().count(), 21);
        world.host("grep pulled .githooks/pre-commit && ls mine/.git/hooks/pre-push .autohand/*").succeeded();
    });
}
