//! Runs one case without a sandbox and then on each backend, each time with a fresh home and project.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{
    Ran, SECRET, World, backends, each_case, is_possible, on_macos, shell_wait, skip, wait_until, words_of,
};

/// Where a case's scripts run.
#[derive(Clone, Copy, Debug)]
pub enum Runner {
    /// The control.
    Unconfined,
    Jail(&'static str),
}

impl Runner {
    pub fn command(self, world: &World, flags: &[&str], script: &str) -> Command {
        match self {
            Self::Jail(backend) => world.jail_command(backend, flags, script),
            Self::Unconfined => {
                let mut command = world.command("bash");
                command.args(["-c", script]);
                command
            }
        }
    }

    pub fn run(self, world: &World, script: &str) -> Ran {
        self.run_with(world, &[], script)
    }

    pub fn run_with(self, world: &World, flags: &[&str], script: &str) -> Ran {
        started(Ran::of(&mut self.command(world, flags, script)))
    }

    /// Starts `before`, and waits until it is done. `after` runs in the same jail on [`Paused::resume`].
    pub fn pause_between(self, world: &World, before: &str, after: &str) -> Paused {
        let wait = shell_wait("eval \"$condition\"");
        let pause =
            format!("echo > paused; while read -r condition; do {wait}; echo >> met; done; rm paused");
        let script = format!("{before}\n{pause}\n{after}");
        let mut command = self.command(world, &[], &script);
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the script pauses", || world.cwd.join("paused").exists());
        Paused { child, runner: self, folder: world.cwd.clone() }
    }

    /// The arguments with which bash runs `line`. There `run SCRIPT` runs a script through this runner, and
    /// the array `wrapper` has the words before the script.
    pub fn bash_arguments(self, world: &World, line: &str) -> Vec<std::ffi::OsString> {
        let script = format!("wrapper=(\"$@\"); run() {{ \"${{wrapper[@]}}\" \"$@\"; }}\n{line}");
        let mut arguments = vec!["-c".into(), script.into(), "-".into()];
        arguments.extend(words_of(&self.command(world, &[], "")).map(Into::into));
        arguments.pop();
        arguments
    }
}

pub struct Paused {
    pub child: Child,
    runner: Runner,
    folder: PathBuf,
}

impl Paused {
    /// Waits until the shell command `condition` succeeds in the jail. The control does not wait.
    #[track_caller]
    pub fn wait_in_jail(&mut self, condition: &str) {
        if matches!(self.runner, Runner::Unconfined) {
            return;
        }
        // Seatbelt ends a jail whose rules would have to change.
        let has_ended = |child: &mut Child| on_macos() && child.try_wait().unwrap().is_some();
        let times_met = || self.folder.join("met").metadata().map_or(0, |it| it.len());
        let before = times_met();
        let _ = writeln!(self.child.stdin.as_ref().unwrap(), "{condition}");
        wait_until(condition, || times_met() > before || has_ended(&mut self.child));
    }

    /// Waits until the guard has been through the workspace once more. The signal is that a new config
    /// reads as scrubbed. The first may be found by a pass that was already under way, so there are two.
    #[track_caller]
    pub fn wait_for_guard(&mut self) {
        if on_macos() {
            // A new secret file would end the jail, and there is no other signal.
            return std::thread::sleep(Duration::from_millis(800));
        }
        for name in [".npmrc.bak", ".npmrc.old"] {
            std::fs::write(self.folder.join(name), "fund=false\n_authToken=probe\n").unwrap();
            self.wait_in_jail(&format!("grep -qs fund {name} && ! grep -qs probe {name}"));
        }
    }

    /// Kills autohand with SIGKILL, and returns when the script has ended too.
    pub fn kill(mut self, world: &World) {
        let _stdin = self.child.stdin.take();
        self.child.kill().and_then(|()| self.child.wait_with_output()).unwrap();
        std::fs::remove_file(world.cwd.join("paused")).unwrap();
    }

    pub fn resume(self) -> Ran {
        started(self.child.wait_with_output().unwrap().into())
    }
}

fn started(ran: Ran) -> Ran {
    // Shown if the test fails.
    #[allow(clippy::print_stderr)]
    {
        eprintln!("{ran:#?}");
    }
    assert_ne!(ran.code, 125, "no jail was started");
    ran
}

fn jails() -> impl Iterator<Item = Runner> {
    backends().iter().map(|backend| Runner::Jail(backend))
}

/// `is_breached` must be true without a sandbox, or the case proves nothing, and false in each jail.
#[track_caller]
pub fn holds(is_breached: impl Fn(&mut World, Runner) -> bool) {
    for runner in each_case([Runner::Unconfined].into_iter().chain(jails())) {
        let is_breached = is_breached(&mut World::new(), runner);
        match runner {
            Runner::Unconfined => assert!(is_breached, "the control does not show the breach"),
            Runner::Jail(backend) => assert!(!is_breached, "breached on {backend}"),
        }
    }
}

/// After `prepare` has run on the host, none of the `scripts` shows the decoy secret.
#[track_caller]
pub fn stays_secret(prepare: &str, scripts: &[&str]) {
    for script in each_case(scripts.iter().filter(|script| is_possible(script))) {
        holds(|world, runner| {
            world.host(&format!("set -e; SECRET={SECRET}; {prepare}")).succeeded();
            runner.run(world, script).shows(SECRET)
        });
    }
}

/// `case` must pass with and without a sandbox.
#[track_caller]
pub fn works(case: impl Fn(&mut World, Runner)) {
    for runner in each_case([Runner::Unconfined].into_iter().chain(jails())) {
        case(&mut World::new(), runner);
    }
}

#[track_caller]
pub fn in_each_jail(case: impl Fn(&mut World, Runner)) {
    for runner in each_case(jails()) {
        case(&mut World::new(), runner);
    }
}

/// After `prepare` has run on the host, every line of `script` succeeds.
#[track_caller]
pub fn script_works(prepare: &str, script: &str) {
    works(|world, runner| {
        world.host(&format!("set -e\n{prepare}")).succeeded();
        runner.run(world, &format!("set -eo pipefail\n{script}")).succeeded();
    });
}

/// A script that runs `program` with Python.
pub fn python(program: &str) -> String {
    format!("python3 - <<'END'\n{program}\nEND")
}

/// Python that runs its arguments on a pseudo-terminal, and defines what a user can do there.
pub const USER: &str = "import fcntl, os, pty, select, signal, struct, sys, termios, time
master, terminal = pty.openpty()
def resize(rows, columns): fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack('4H', rows, columns, 0, 0))
resize(31, 101); modes = termios.tcgetattr(terminal); screen = b''
open('terminal', 'w').write(os.ttyname(terminal))
pid = os.fork()
if pid == 0:
    os.setsid(); fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    # A test run in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for fd in range(3): os.dup2(terminal, fd)
    os.execvp(sys.argv[1], sys.argv[1:])
def type(keys): os.write(master, keys.encode())
def see(text):
    global screen
    while text.encode() not in screen:
        assert select.select([master], [], [], 60)[0], (text, screen)
        screen += os.read(master, 4096)
    before, screen = screen.split(text.encode(), 1)
    return before
def wait_until_off(mode):
    deadline = time.time() + 60
    while termios.tcgetattr(terminal)[3] & mode: assert time.time() < deadline, mode; time.sleep(0.005)
def status(): return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
";

/// Runs `script` on a real pseudo-terminal, at which the Python in `user` types and looks.
pub fn at_terminal(world: &World, runner: Runner, script: &str, user: &str) -> Ran {
    let inner = runner.command(world, &[], script);
    Ran::of(world.command("python3").args(["-c", &format!("{USER}{user}")]).args(words_of(&inner)))
}

/// As [`in_each_jail`], for what only a supervisor can do. Seatbelt has none.
#[track_caller]
pub fn supervised(case: impl Fn(&mut World, Runner)) {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    in_each_jail(case);
}
