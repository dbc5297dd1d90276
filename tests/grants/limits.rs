//! `sandbox.limits`. Every runaway here stops by itself soon after the limit, and runs in a PID
//! namespace of its own where the system has them.

use std::time::Duration;

use serde_json::json;

use crate::support::harness::{Project, finish};
use crate::support::model::{Model, held, say, shell};
use crate::support::runner::{in_each_jail, python};
use crate::support::wait_until;
use crate::support::{Ran, World, assert_has, backends, each_case, in_own_pid_namespace, on_macos, skip};
use crate::{agent, configure, contained, sandbox};

const ALLOCATE: &str =
    "import time\nheld = [bytearray(b'x') * (8 << 20) for _ in range(40)]; time.sleep(20); print('survived')";
const FILL: &str = "head -c 60000000 /dev/zero > $TMPDIR/big; sleep 20; echo survived";

#[track_caller]
fn assert_killed(ran: &Ran, message: &str) {
    assert!(ran.code == 137 && ran.shows(message) && ran.stdout.is_empty(), "{ran:?}");
}

#[test]
fn a_fork_loop_is_ended() {
    in_each_jail(|world, runner| {
        configure(world, json!({"limits": {"processes": 30}}));
        let script = "for _ in {1..120}; do setsid sleep 20 & done; wait; echo survived";
        if let Some(ran) = in_own_pid_namespace(world, &runner.command(world, &[], script)) {
            assert_killed(&ran, "limit of 30 processes and threads (sandbox.limits.processes)");
        }
    });
}

#[test]
fn a_runaway_allocation_is_ended() {
    in_each_jail(|world, runner| {
        configure(world, json!({"limits": {"memory": "100MiB"}}));
        let ran = contained(world, runner.command(world, &[], &python(ALLOCATE)));
        assert_killed(&ran, "limit of 100 MiB (sandbox.limits.memory)");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_users_limit_on_file_locks_does_not_switch_the_measuring_off() {
    in_each_jail(|world, runner| {
        configure(world, json!({"limits": {"memory": "100MiB"}}));
        let mut limited = world.command("bash");
        let jailed = runner.command(world, &[], &python(ALLOCATE));
        limited
            .args(["-c", r#"ulimit -x 1000; exec "$@""#, "-"])
            .arg(jailed.get_program())
            .args(jailed.get_args());
        assert_killed(&contained(world, limited), "limit of 100 MiB");
    });
}

#[test]
fn work_within_the_limits_is_left_alone() {
    in_each_jail(|world, runner| {
        configure(world, json!({"limits": {"memory": "200MiB", "processes": 30, "temp": "20MiB"}}));
        // Nothing signals that the jail has been measured, so the command lasts for several measurements.
        let script = "for _ in {1..60}; do /bin/echo; done > $TMPDIR/small; sleep 0.2 | sleep 0.2";
        assert_eq!(runner.run(world, script).succeeded().stderr, "");
    });
}

#[test]
fn memory_that_processes_share_counts_once() {
    in_each_jail(|world, runner| {
        configure(world, json!({"limits": {"memory": "100MiB"}}));
        // The forks last for several measurements, which nothing signals.
        let program = "import os, subprocess, time
held = b'x' * (60 << 20)
for _ in range(100): subprocess.run('true')
for _ in range(3):
    if os.fork() == 0: time.sleep(0.5); os._exit(0)
time.sleep(0.5)";
        contained(world, runner.command(world, &[], &python(program))).succeeded();
    });
}

#[test]
fn a_temp_file_with_no_name_counts_too() {
    if on_macos() {
        return skip("on macOS only the files in the temp folder are counted");
    }
    in_each_jail(|world, runner| {
        configure(world, json!({"limits": {"temp": "20MiB"}}));
        let program = "import tempfile, time\nfile = tempfile.TemporaryFile(); file.write(bytes(50 << 20)); time.sleep(20)";
        assert_killed(&contained(world, runner.command(world, &[], &python(program))), "sandbox.limits.temp");
    });
}

#[test]
fn the_agent_is_told_which_limit_and_goes_on() {
    for backend in each_case(backends()) {
        let lines = [&python(ALLOCATE), FILL, "ls $TMPDIR; echo alive"];
        let calls = lines.map(|line| ("run_command", json!({ "command": line })));
        let told =
            agent(&World::new(), backend, json!({"limits": {"memory": "200MiB", "temp": "20MiB"}}), &calls);
        assert_has(&told[0], "sandbox.limits.memory");
        assert_has(&told[1], "limit of 20 MiB of temp files (sandbox.limits.temp)");
        assert!(told[2].starts_with("alive") && !told.concat().contains("survived\n["), "{told:?}");
    }
}

#[test]
fn a_project_can_lower_a_limit_and_not_raise_one() {
    let world = World::new();
    configure(&world, json!({"limits": {"memory": "1GiB", "processes": 100}}));
    let settings = json!({"sandbox": {"limits": {"memory": "2GiB", "processes": 50, "temp": "1GiB"}}});
    world.write("project/.autohand/settings.json", settings.to_string());
    assert_has(&sandbox(&world, &["policy"]).stdout, "memory 1 GiB, processes 50, temp 1 GiB");
}

#[test]
fn check_says_what_enforces_them() {
    let report: serde_json::Value =
        serde_json::from_str(&sandbox(&World::new(), &["check", "--json"]).stdout).unwrap();
    assert_eq!(report["limits"], if autohand_sandbox::has_cgroup() { "cgroup" } else { "rlimits" });
}

/// With no setting, on a machine that `ulimit` has made small.
fn on_small_machine(world: &World, ulimit: &str, inner: &std::process::Command) -> Option<Ran> {
    let mut outer = world.command("bash");
    outer
        .args(["-c", &format!("ulimit {ulimit}; exec \"$@\""), "bash"])
        .args(crate::support::words_of(inner));
    in_own_pid_namespace(world, &outer)
}

#[test]
fn by_default_a_runaway_is_ended_before_the_machine_is_full() {
    in_each_jail(|world, runner| {
        let forks = "split() { (($1 > 0)) && { split $(($1 - 1)) & split $(($1 - 1)) & }; sleep 20; }; split 9; echo survived";
        for (ulimit, script, key) in each_case([
            ("-u 800", forks, "400 processes"),
            ("-m 400000", &python(ALLOCATE), "sandbox.limits.memory"),
        ]) {
            on_small_machine(world, ulimit, &runner.command(world, &[], script))
                .inspect(|ran| assert_killed(ran, key));
        }
        let build = "seq 400 | xargs -P 200 -I{} sleep 0.2; cat /proc/self/oom_score_adj";
        if let Some(ran) = in_own_pid_namespace(world, &runner.command(world, &[], build)) {
            assert_eq!(ran.succeeded().stdout, "1000\n");
        }
    });
}

#[test]
fn an_idle_jail_is_not_polled() {
    if on_macos() {
        return skip("macOS has no /proc");
    }
    let (project, (answer, release)) = (Project::new(), held(say("done")));
    let model = Model::new([shell("true"), answer]);
    let child = project.command(&model, &["--yes"]).spawn().unwrap();
    // The main thread waits for the model, and looks for Ctrl-C meanwhile.
    let wakes = || {
        let script = format!(
            "ls -d /proc/{0}/task/* | grep -v task/{0} | sed 's,$,/status,' | xargs grep -h ^voluntary_ctxt",
            child.id()
        );
        project.world.host(&script).stdout
    };
    wait_until("the model is asked again", || model.requests().len() == 2);
    wait_until("no other thread wakes for a second", || {
        (wakes(), std::thread::sleep(Duration::from_secs(1))).0 == wakes()
    });
    release();
    finish(child).succeeded();
}
