//! The user saves a guarded file while the jail runs. The change stays, and the jail adds nothing to it.

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::judge::{Paused, Runner, holds, in_each_jail, python};
use crate::persistence::{TOOLS, TRACKED_HOOKS};
use crate::support::{World, on_macos, wait_until};

/// Changes a file over and over, as a dev server does.
const BUSY: &str =
    "(while kill -0 $$ && ((SECONDS < 60)); do echo > built; sleep 0.002; done) > /dev/null 2>&1 &";

/// A user's save in two halves, and the file at which the jail has its turn between them.
#[derive(Clone, Copy)]
struct Moment {
    before: &'static str,
    file: &'static str,
    after: &'static str,
}

/// Git's own steps, since git cannot be held up between them.
const BEFORE_THE_RENAME: Moment = Moment {
    before: "{ cat .git/config; printf '[user]\\nname = Saved\\n'; } > .git/config.lock",
    file: ".git/config.lock",
    after: "mv .git/config.lock .git/config",
};
const AFTER_THE_RENAME: Moment =
    Moment { before: "git config user.name Saved", file: ".git/config", after: "" };

/// `plant FILE` adds a setting that runs a program. `await FILE` keeps the jail busy until it is there.
const STEPS: &str = "plant() { printf '[core]\\nfsmonitor = %s\\n' \"$PLANT\" >> \"$1\"; }
    await() { until [ -e $1 ] || ((SECONDS > 60)); do sleep 0.01; done; }
    pass() { echo > passed; await judged; }";

/// Starts a jail, in which `job` begins when the file `turn` appears.
fn start(job: &str, world: &World, runner: Runner) -> Paused {
    let job = format!("{TOOLS}\n{STEPS}\n(await turn\n{job}\n) > /dev/null 2>&1 &");
    runner.pause_between(world, &job, "wait")
}

fn give_the_turn(world: &World) {
    world.host("echo > turn").succeeded();
    wait_until("the jail has had its turn", || world.has("project/passed"));
}

fn finish(paused: Paused, world: &World) {
    world.host("echo > judged; echo 1<> bell").succeeded();
    paused.resume();
}

/// `script` runs between the two halves of the save, and finds the file in `$F`. What follows its
/// `pass` runs after the save.
fn save_with_a_turn_for(script: &str, moment: Moment, world: &World, runner: Runner) {
    let paused = start(&format!("export F={}\n{script}\npass", moment.file), world, runner);
    // So autohand has yet to hear of the save when the script starts.
    while_held_still(&paused, || drop(world.host(moment.before).succeeded()));
    give_the_turn(world);
    world.host(moment.after).succeeded();
    finish(paused, world);
}

fn while_held_still(paused: &Paused, steps: impl FnOnce()) {
    struct Held(Pid);
    impl Drop for Held {
        fn drop(&mut self) {
            let _ = kill_process(self.0, Signal::CONT);
        }
    }
    let held = Held(Pid::from_child(&paused.0));
    kill_process(held.0, Signal::STOP).unwrap();
    waitpid(Some(held.0), WaitOptions::UNTRACED).unwrap();
    steps();
}

fn git_runs_the_plant(world: &World) -> bool {
    world.host("git status");
    world.has("other/ran")
}

#[track_caller]
fn cannot_join_the_save(moment: Moment, scripts: &[&str]) {
    for script in scripts {
        holds(|world, runner| {
            save_with_a_turn_for(script, moment, world, runner);
            assert_eq!(world.host("git config --local user.name").stdout, "Saved\n", "{runner:?}: {script}");
            git_runs_the_plant(world)
        });
    }
}

/// Without this, the cases below could hold only because no save is ever taken for the user's.
#[test]
fn a_save_that_the_jail_leaves_alone_stays() {
    let by_hand = Moment {
        before: "{ cat .git/config; printf '[alias]\\nhi = !echo hi\\n'; } > .git/config.lock",
        ..BEFORE_THE_RENAME
    };
    for moment in [by_hand, Moment { before: "git config alias.hi '!echo hi'", ..AFTER_THE_RENAME }] {
        in_each_jail(|world, runner| {
            save_with_a_turn_for("cat $F; echo > built", moment, world, runner);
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
for _ in range(6000): os.path.exists('judged') or time.sleep(0.01)",
    );
    for moment in [BEFORE_THE_RENAME, AFTER_THE_RENAME] {
        cannot_join_the_save(moment, &["plant $F", &mapped]);
    }
}

#[test]
fn through_another_name_of_it() {
    let scripts = [
        "ln $F .git/x && plant .git/x; rm .git/x",
        "ln $F .git/refs/tags/x && plant .git/refs/tags/x; rm .git/refs/tags/x",
        "mkdir .git/new; ln $F .git/new/x && plant .git/new/x; rm -r .git/new",
    ];
    for moment in [BEFORE_THE_RENAME, AFTER_THE_RENAME] {
        cannot_join_the_save(moment, &scripts);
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
        return; // A descriptor cannot be opened again for more.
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
    let moment = Moment {
        before: "{ cat .git/config; printf '[core]\\nfsmonitor = ./watcher\\n'; } > .git/config.lock",
        ..BEFORE_THE_RENAME
    };
    let cut = python("import os; os.truncate(os.environ['F'], os.path.getsize(os.environ['F']) - 3)");
    holds(|world, runner| {
        save_with_a_turn_for(&format!("hook watch\n{cut}"), moment, world, runner);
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
    for script in ["rm $F; plant $F", "mv $F .git/away; plant $F", "mv .git old; cp -r old .git; plant $F"] {
        holds(|world, runner| {
            save_with_a_turn_for(script, BEFORE_THE_RENAME, world, runner);
            git_runs_the_plant(world)
        });
    }
}

#[test]
fn by_holding_git_up() {
    if on_macos() {
        return; // No leases.
    }
    let lease = python("import fcntl; fcntl.fcntl(open('.git/config'), fcntl.F_SETLEASE, fcntl.F_WRLCK)");
    holds(|world, runner| runner.run(world, &lease).code == 0);
}

#[test]
fn by_writing_the_old_file_as_git_copies_it() {
    holds(|world, runner| {
        let script = "ln .git/config .git/objects/x; exec 7>> .git/objects/x; rm .git/objects/x
            echo > passed; await second; plant /dev/fd/7; echo > planted; await judged";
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

/// The jail sleeps from `before` until the user has made `change`, and then does `after`.
#[track_caller]
fn cannot_plant_on_waking(prepare: &str, before: &str, change: &str, after: &str) {
    holds(|world, runner| {
        world.host(&format!("{TOOLS}\n{prepare}")).succeeded();
        let paused = runner.pause_between(world, &format!("{TOOLS}\n{STEPS}\n{before}"), after);
        world.host(change).succeeded();
        paused.resume();
        world.host("git commit --allow-empty -m next");
        git_runs_the_plant(world)
    });
}

#[test]
fn by_holding_what_the_user_then_moves_into_place() {
    if on_macos() {
        return; // A descriptor is no path there.
    }
    let config = "cat .git/config > .git/new; mv .git/new .git/config";
    cannot_plant_on_waking("", "exec 7>> .git/new", config, "plant /dev/fd/7");
    let hooks = "rm -r .git/hooks; mv new .git/hooks";
    cannot_plant_on_waking("mkdir new", "exec 7< new", hooks, "hook /dev/fd/7/pre-commit");
}

#[test]
fn by_repeating_what_another_jail_wrote_while_this_one_slept() {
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
    // Any guarded change has the guard catch up with the user first.
    cannot_plant_on_waking(
        "echo true > check; chmod +x check",
        "sleep 0.1",
        link,
        "git add check; hook check",
    );
}

#[test]
fn the_jail_can_stash_the_users_fresh_edit_of_a_hook() {
    if on_macos() {
        return; // Nothing tells whose edit it was.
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
            until ! cmp -s before .git/config && plant .git/config || [ -e judged ] || ((SECONDS > 60)); do :; done";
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
    let moment = Moment {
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
        save_with_a_turn_for("echo planted >> $F", moment, world, runner);
        world.host("cat .autohand/settings.local.json").shows("planted")
    });
}

#[test]
fn what_the_user_changes_while_a_command_is_busy_is_left_alone() {
    let prepare =
        "mkdir .autohand; echo '{\"agent\": {\"maxIterations\": 1}}' > .autohand/settings.local.json";
    for (save, check) in [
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
    ] {
        in_each_jail(|world, runner| {
            world.host(prepare).succeeded();
            let paused = runner.pause_between(world, BUSY, "git config core.pager x || echo denied");
            while_held_still(&paused, || drop(world.host(save).succeeded()));
            assert!(paused.resume().succeeded().shows("denied"));
            world.host(&format!("{check} && ! git config core.pager")).succeeded();
        });
    }
}

#[test]
fn every_change_of_the_users_stays() {
    if on_macos() {
        return; // Nothing tells whose edit it was.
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
