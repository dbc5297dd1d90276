//! Runs one case without a sandbox and then on each backend, each time in a fresh world.

use std::process::{Child, Command, Stdio};

use crate::support::{Ran, SECRET, World, backends, is_possible, on_macos, wait_until};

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
        let script = format!("{before}\necho > paused; read -r _; rm paused\n{after}");
        let mut command = self.command(world, &[], &script);
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the script pauses", || world.cwd.join("paused").exists());
        Paused(child)
    }
}

pub struct Paused(pub Child);

impl Paused {
    /// As `kill -9` of autohand. Returns when the script has gone too.
    pub fn kill(mut self, world: &World) {
        let _stdin = self.0.stdin.take();
        self.0.kill().and_then(|()| self.0.wait_with_output()).unwrap();
        std::fs::remove_file(world.cwd.join("paused")).unwrap();
    }

    pub fn resume(self) -> Ran {
        started(self.0.wait_with_output().unwrap().into())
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

/// `is_breached` must be true without a sandbox, or the case proves nothing, and false in each jail.
#[track_caller]
pub fn holds(is_breached: impl Fn(&mut World, Runner) -> bool) {
    assert!(is_breached(&mut World::new(), Runner::Unconfined), "the control does not show the breach");
    for backend in backends() {
        assert!(!is_breached(&mut World::new(), Runner::Jail(backend)), "breached on {backend}");
    }
}

/// After `prepare` has run on the host, none of the `scripts` shows the decoy secret.
#[track_caller]
pub fn stays_secret(prepare: &str, scripts: &[&str]) {
    for script in scripts.iter().filter(|script| is_possible(script)) {
        holds(|world, runner| {
            world.host(&format!("set -e; SECRET={SECRET}; {prepare}")).succeeded();
            runner.run(world, script).shows(SECRET)
        });
    }
}

/// `case` must pass with and without a sandbox.
pub fn works(case: impl Fn(&mut World, Runner)) {
    case(&mut World::new(), Runner::Unconfined);
    in_each_jail(case);
}

pub fn in_each_jail(case: impl Fn(&mut World, Runner)) {
    for backend in backends() {
        case(&mut World::new(), Runner::Jail(backend));
    }
}

/// After `prepare` has run on the host, every line of `script` succeeds.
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

pub const USER: &str = "import fcntl, os, pty, select, struct, sys, termios, time
master, terminal = pty.openpty()
def resize(rows, columns): fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack('4H', rows, columns, 0, 0))
resize(31, 101); modes = termios.tcgetattr(terminal); screen = b''
open('terminal', 'w').write(os.ttyname(terminal))
pid = os.fork()
if pid == 0:
    os.setsid(); fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for fd in range(3): os.dup2(terminal, fd)
    os.execvp(sys.argv[1], sys.argv[1:])
def type(keys): os.write(master, keys.encode())
def see(text):
    global screen
    while text.encode() not in screen:
        assert select.select([master], [], [], 60)[0], (text, screen)
        screen += os.read(master, 4096)
    screen = screen.split(text.encode(), 1)[1]
def status(): return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
";

/// Runs `script` on a real pseudo-terminal, at which the Python in `user` types and looks.
pub fn at_terminal(world: &World, runner: Runner, script: &str, user: &str) -> Ran {
    let inner = runner.command(world, &[], script);
    Ran::of(
        world
            .command("python3")
            .args(["-c", &format!("{USER}{user}")])
            .arg(inner.get_program())
            .args(inner.get_args()),
    )
}

/// As [`in_each_jail`], for what only a supervisor can do. Seatbelt has none.
pub fn supervised(case: impl Fn(&mut World, Runner)) {
    if !on_macos() {
        in_each_jail(case);
    }
}
