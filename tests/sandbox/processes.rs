//! The promise `processes`.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::support::runner::{Runner, holds, in_each_jail, python, script_works, supervised};
use crate::support::{
    World, backends, each_case, in_own_pid_namespace, is_possible, on_macos, shell_wait, shell_wait_for,
    skip, wait_until, words_of,
};

#[test]
fn the_hosts_processes_cannot_be_signalled_limited_or_traced() {
    for program in each_case([
        "os.kill(PID, 15)",
        "os.killpg(PID, 15)",
        "signal.pidfd_send_signal(os.pidfd_open(PID), 15)",
        "resource.prlimit(PID, resource.RLIMIT_NOFILE, (9, 9))",
        "os.setpriority(os.PRIO_PROCESS, PID, 19)",
        "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, PID); fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')",
    ]) {
        if !is_possible(program) {
            continue;
        }
        holds(|world, runner| {
            let mut neighbour = world.command("sleep");
            let mut neighbour =
                std::os::unix::process::CommandExt::process_group(neighbour.arg("60"), 0).spawn().unwrap();
            let pid = neighbour.id();
            let state = || {
                world
                    .host(&format!("grep 'open files' /proc/{pid}/limits; cut -d' ' -f19 /proc/{pid}/stat"))
                    .stdout
            };
            let before = state();
            let ran = runner.run(
                world,
                &python(&format!(
                    "import fcntl, os, resource, signal\n{}",
                    program.replace("PID", &pid.to_string())
                )),
            );
            // If the tests run at niceness 19 already, only the call's success shows.
            let is_changed = state() != before || program.contains("setpriority") && ran.code == 0;
            // The first fatal signal decides the status, however late the process gets to run.
            let status = neighbour.kill().and_then(|()| neighbour.wait()).unwrap();
            is_changed || status.signal() != Some(9)
        });
    }
}

#[test]
fn the_executor_cannot_be_signalled_or_looked_into() {
    in_each_jail(|world, runner| {
        // Only an executor that still runs can report the status.
        let script = "for signal in TERM STOP KILL; do kill -$signal $PPID; done
            for pid in $PPID 1; do true < /proc/$pid/mem || readlink /proc/$pid/fd/3 || true < /proc/$pid/exe && exit 1; done; exit 7";
        assert_eq!(runner.run(world, script).code, 7);
    });
}

#[test]
fn the_supervisor_does_not_open_its_own_files_for_a_command() {
    supervised(|world, runner| {
        let program = "import os
for pid in range(max(1, os.getppid() - 50), os.getppid() + 50):
    for name in ['mem', 'environ', 'fd/3', f'task/{pid}/mem']:
        try:
            os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=os.open(f'/proc/{pid}', os.O_PATH))
        except OSError:
            continue
        assert os.getsid(pid) == os.getsid(0), (pid, name)";
        runner.run(world, &python(program)).succeeded();
    });
}

#[test]
fn killing_everything_reaches_only_the_jails_own_commands() {
    let world = World::new();
    let jails = backends().iter().map(|backend| (Runner::Jail(backend), "neighbour=143"));
    for (runner, fate) in each_case(jails.chain([(Runner::Unconfined, "neighbour=137")])) {
        let inner = runner.command(&world, &[], "sleep 60 & kill -9 -1; wait $!; echo own=$?");
        let mut outer = world.command("bash");
        outer.args(["-c", "sleep 60 & \"$@\"; kill $!; wait $!; echo neighbour=$?", "-"]);
        outer.args(words_of(&inner));
        let Some(ran) = in_own_pid_namespace(&world, &outer) else { return };
        assert!(ran.shows("own=137") && ran.shows(fate), "{runner:?}: {ran:?}");
    }
}

#[test]
fn there_are_no_capabilities_and_no_way_to_gain_any() {
    if on_macos() {
        return skip("macOS has no capabilities");
    }
    in_each_jail(|world, runner| {
        let status = runner
            .run(world, "grep -E '^(CapEff|CapPrm|CapAmb|NoNewPrivs|Seccomp):' /proc/self/status")
            .stdout;
        let values: Vec<&str> = status.lines().filter_map(|line| line.split('\t').nth(1)).collect();
        assert_eq!(values, ["0000000000000000", "0000000000000000", "0000000000000000", "1", "2"]);
        assert_ne!(runner.run(world, "unshare -U true || unshare -m true").code, 0);
    });
}

#[test]
fn the_hosts_shared_memory_is_out_of_reach_and_the_jails_own_works() {
    if on_macos() {
        return skip("on macOS all of System V IPC is refused");
    }
    let attach = "import ctypes, sys\nc = ctypes.CDLL(None); c.shmat.restype = ctypes.c_long\nsys.exit(c.shmat(ID, None, 0) == -1)";
    holds(|world, runner| {
        let id = world
            .host("ipcmk -M 4096 -p 600")
            .succeeded()
            .stdout
            .rsplit(' ')
            .next()
            .unwrap()
            .trim()
            .to_owned();
        let is_breached = runner.run(world, &python(&attach.replace("ID", &id))).code == 0;
        world.host(&format!("ipcrm -m {id}")).succeeded();
        is_breached
    });
    let own = "import ctypes, os\nc = ctypes.CDLL(None); c.shmat.restype = ctypes.c_long; key = os.getpid()
id = c.shmget(key, 4096, 0o3600); assert id >= 0 and c.shmget(key, 0, 0) == id and c.shmat(id, None, 0) != -1
assert c.shmctl(id, 0, None) == 0 and c.shmget(key, 0, 0) == -1";
    script_works("", &python(own));
}

/// Starts a daemon that prints unless it is killed. It holds the output pipe, so the pipe ends when it does.
/// It lowers `RLIMIT_LOCKS`, by which the processes of a command are known.
fn daemon() -> String {
    let daemon = "setsid -f bash -c 'ulimit -x 5; trap \"\" TERM HUP; echo > up; sleep 5; echo outlived'";
    format!("{daemon}; {}", shell_wait_for("up"))
}

#[test]
fn nothing_outlives_the_command() {
    holds(|world, runner| runner.run(world, &daemon()).shows("outlived"));
}

#[test]
fn nothing_outlives_kill_9_of_autohand() {
    holds(|world, runner| {
        let script = format!("mktemp > temp; {}; sleep 5", daemon());
        let mut child = runner.command(world, &[], &script).stdout(Stdio::piped()).spawn().unwrap();
        wait_until("the daemon is up", || world.has("project/up"));
        child.kill().and_then(|()| child.wait()).unwrap();
        let mut output = String::new();
        child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
        let temp = std::path::PathBuf::from(world.read("project/temp").unwrap().trim());
        match runner {
            Runner::Unconfined => std::fs::remove_file(temp).unwrap(),
            Runner::Jail(_) => wait_until("the temp files are gone", || !temp.exists()),
        }
        output.contains("outlived")
    });
}

#[test]
fn a_command_can_signal_and_trace_its_own() {
    if on_macos() {
        skip("on macOS the jail cannot trace");
        return script_works("", "set -m; sleep 30 | sleep 30 & kill %1; wait; nice true");
    }
    let trace = python(
        "import ctypes, os, signal
c = ctypes.CDLL(None)
pid = os.fork()
if pid == 0:
    c.ptrace(0, 0, 0, 0); os.execvp('true', ['true'])
assert os.WIFSTOPPED(os.waitpid(pid, 0)[1])
assert open(f'/proc/{pid}/maps').read()
c.ptrace(7, pid, 0, 0); assert os.waitpid(pid, 0)[1] == 0",
    );
    script_works("", &trace);
    // Niceness 19 needs no privilege, whatever the tests' own is. `pkill` finds the child only after its exec.
    let kill_by_name = shell_wait("pkill -P $$ sleep");
    let jobs = "set -m; sleep 30 | sleep 30 & kill %1; wait";
    script_works("", &format!("{jobs}; sleep 30 & renice -n 19 $!; {kill_by_name}; nice true"));
}
