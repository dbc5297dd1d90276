//! Crowds and crashes. Whatever kills here does so in a PID namespace of its own.

use std::process::Stdio;

use crate::harness::{JAILED, assert_has, finish, on_every_backend};
use crate::model::{Model, shell};
use crate::support::in_own_pid_namespace;

#[test]
fn two_dozen_jails_share_a_workspace_and_each_keeps_its_promises() {
    on_every_backend(|project| {
        project.write(".env", "KEY=not-for-the-jail");
        // None ends before all have started.
        let work = "touch up-$0; echo $0 > $TMPDIR/own
            until set -- up-*; (($# == 24)); do ((SECONDS < 120)) || exit 9; sleep 0.5; done
            cat $TMPDIR/own; ! grep -s not-for-the-jail .env && ! (echo > .git/hooks/pre-push) 2> /dev/null";
        let start = |number: u32| {
            let mut jail = project.world.jail_command(project.backend, &[], work);
            jail.arg(number.to_string()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        };
        let jails: Vec<_> = (0..24).map(start).collect();
        for (number, jail) in jails.into_iter().enumerate() {
            assert_eq!(finish(jail).succeeded().stdout, format!("{number}\n"));
        }
        assert_eq!(project.world.host("git status --short | grep -v up-").stdout, "?? .env\n");
        assert_eq!(project.autohand(&["sandbox", "log", "--json"]).stdout.lines().count(), 24);
    });
}

#[test]
fn a_kill_at_any_moment_leaves_nothing_and_the_next_start_works() {
    // The shell is the namespace's first process, so every other process in it is autohand's.
    let script = r#"
        files() { find . "$TMPDIR" | sort; }
        "$@" done && before=$(files) && RANDOM=7
        for round in {1..20}; do
            "$@" & sleep "$(printf 0.%03d $((RANDOM % (round * 15))))"; kill -9 $!; wait $! 2> /dev/null
        done
        for try in {1..100}; do pgrep -a . > ~/left; (($(wc -l < ~/left) > 1)) || break; sleep 0.1; done
        tail -n +2 ~/left
        "$@" done && diff <(echo "$before") <(files)"#;
    on_every_backend(|mut project| {
        project.write(".env", "KEY=1");
        project.world.host("mkdir ~/../temp").succeeded();
        project.world.set("TMPDIR", project.home.with_file_name("temp"));
        let work = "echo > $TMPDIR/a; [[ $0 == done ]] || { setsid sleep 100 & sleep 100; }";
        let jail = project.world.jail_command(project.backend, &[], work);
        let mut rounds = project.world.command("bash");
        rounds.args(["-c", script, "-"]).arg(jail.get_program()).args(jail.get_args());
        if let Some(ran) = in_own_pid_namespace(&project.world, &rounds) {
            assert_eq!(ran.succeeded().stdout, "", "on {}", project.backend);
        }
    });
}

#[test]
fn the_task_goes_on_after_a_command_has_killed_or_stopped_all_it_can() {
    on_every_backend(|project| {
        let lines = ["kill -9 $PPID 1 -1 0", "echo alive", "kill -STOP $PPID 1 -1 0", "echo alive"];
        let model = Model::new(lines.map(shell));
        let mut agent = project.command(&model, JAILED);
        agent.args(["--tool-timeout", "5"]);
        let Some(ran) = in_own_pid_namespace(&project.world, &agent) else { return };
        ran.succeeded();
        let told = model.heard("tool");
        for pair in told.chunks(2) {
            assert!(!pair[0].contains("[exit status 0]"), "{told:?}");
            assert_has(&pair[1], "alive\n[exit status 0]");
        }
    });
}
