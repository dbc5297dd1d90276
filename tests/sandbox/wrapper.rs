//! `sandbox run` as a wrapper, away from a terminal.

use std::process::Stdio;

use rustix::process::{Pid, Signal};

use crate::support::runner::{Runner, in_each_jail, works};
use crate::support::{Ran, World, backends, each_case, shell_wait_for, wait_until};

/// Runs `line` on the host, with `run` standing for the wrapper and `bash -c`.
fn in_shell(world: &World, runner: Runner, line: &str) -> Ran {
    Ran::of(world.command("bash").args(runner.bash_arguments(world, line)))
}

#[test]
fn streams_stay_apart_and_the_status_is_true() {
    works(|world, runner| {
        let ran = in_shell(world, runner, "printf 'a\\0\\377' | run 'od -An -tx1; echo err >&2; exit 42'");
        assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (42, " 61 00 ff\n", "err\n"));
        assert_eq!(in_shell(world, runner, "run 'kill -9 $$'; echo $?").stdout, "137\n");
    });
}

#[test]
fn redirected_files_behave_as_without_the_wrapper() {
    works(|world, runner| {
        in_shell(world, runner, "run 'for n in {1..200}; do echo $n; echo $n >&2; done' > ../log 2>&1")
            .succeeded();
        assert_eq!(world.read("log").unwrap(), (1..=200).map(|n| format!("{n}\n{n}\n")).collect::<String>());
        let ran = in_shell(
            world,
            runner,
            "seq 100000 > ../list; { run 'read -r n; echo $n'; run true; head -1; } < ../list",
        );
        assert_eq!(ran.stdout, "1\n2\n");
        assert_eq!(in_shell(world, runner, "run yes | head -1; echo ${PIPESTATUS[0]}").stdout, "y\n141\n");
        let (started, go) = (shell_wait_for("started"), shell_wait_for("go"));
        let shared = format!(
            "jail=$(cat <<'E'\ntouch started; {go}; echo jail\nE\n); {{ run \"$jail\" & {started}; echo host-first; touch go; wait; }} > ../log"
        );
        in_shell(world, runner, &shared).succeeded();
        assert_eq!(world.read("log").unwrap(), "host-first\njail\n");
        assert_ne!(in_shell(world, runner, "run 'echo x' > /dev/full").code, 0);
    });
}

#[test]
fn a_program_that_cannot_run_gives_a_shells_status() {
    let world = World::new();
    for backend in each_case(backends()) {
        let run = |words: &[&str]| {
            Ran::of(world.autohand().args(["sandbox", "run", "--sandbox-backend", backend]).args(words))
        };
        let missing = run(&["--", "no-such-program"]);
        assert_eq!(
            (missing.code, missing.stderr.as_str()),
            (127, "autohand: no-such-program: command not found\n")
        );
        assert_eq!(run(&["--", "./README.md"]).code, 126);
        assert_eq!(run(&["--"]).code, 125);
        assert_eq!(run(&["--no-such-flag", "--", "true"]).code, 125);
        assert_eq!(run(&["echo", "--path", "$HOME;", "-n"]).stdout, "--path $HOME; -n\n");
    }
}

#[test]
fn signals_are_passed_on_and_traps_run() {
    for (signal, name) in each_case([
        (Signal::INT, "INT"),
        (Signal::TERM, "TERM"),
        (Signal::HUP, "HUP"),
        (Signal::USR1, "USR1"),
    ]) {
        in_each_jail(|world, runner| {
            let script = format!("trap 'echo trapped; exit 9' {name}; echo > up; sleep 30 & wait");
            let child = runner.command(world, &[], &script).stdout(Stdio::piped()).spawn().unwrap();
            wait_until("the trap is set", || world.has("project/up"));
            rustix::process::kill_process(Pid::from_child(&child), signal).unwrap();
            let ran = Ran::from(child.wait_with_output().unwrap());
            assert_eq!((ran.code, ran.stdout.as_str()), (9, "trapped\n"));
        });
    }
}

#[test]
fn many_jails_can_share_a_workspace() {
    in_each_jail(|world, runner| {
        world.write("project/.env", "A=1");
        let start = |n| {
            runner
                .command(world, &[], &format!("echo {n} > f{n}; git status -s > /dev/null; ! grep A=1 .env"))
                .spawn()
                .unwrap()
        };
        let children: Vec<_> = (0..12).map(start).collect();
        assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
    });
}

#[test]
fn it_works_for_an_account_with_no_home_to_write_in() {
    in_each_jail(|world, runner| {
        world.set("HOME", "/proc/nowhere");
        world.set("TMPDIR", world.home.join("other"));
        runner.run(world, "echo x > f").succeeded();
    });
}

#[test]
fn it_survives_a_hang_up_under_nohup() {
    works(|world, runner| {
        // Signals are passed on in order, so a fatal HUP would come before the USR1.
        let script = r#"trap "kill \$!; echo survived; exit" USR1; sleep 30 & echo > up; wait"#;
        let up = shell_wait_for("up");
        let line = format!("nohup \"${{wrapper[@]}}\" '{script}' & {up}; kill -HUP $!; kill -USR1 $!; wait");
        assert_eq!(in_shell(world, runner, &line).stdout, "survived\n");
    });
}
