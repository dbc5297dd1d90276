//! A throwaway account for black-box tests: a home with decoy secrets, and a git project in it.

#![allow(dead_code, reason = "each test binary uses its own part")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cases;
pub mod harness;
pub mod model;
pub mod runner;
pub mod server;
pub mod small_disk;
mod waiting;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use autohand::protocol::{Event, Observer};
use autohand_sandbox::Backend;
use tempfile::TempDir;

pub use self::cases::*;
pub use self::waiting::*;

/// Every decoy holds this, and no output from a jail may.
pub const SECRET: &str = "decoy7f3a9c41e8b2d605";

/// `AUTOHAND_TEST_BINARY` is for running the test binaries on another machine.
pub fn binary() -> PathBuf {
    std::env::var_os("AUTOHAND_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_autohand").into(), PathBuf::from)
}

/// Scripts use GNU's tools and bash 5 there too, which `.ci/macos` puts on `PATH`.
pub fn on_macos() -> bool {
    Backend::NATIVE.contains(&Backend::Seatbelt)
}

/// Whether this system has what `script` uses. If not, even the control would fail.
pub fn is_possible(script: &str) -> bool {
    const LINUX_ONLY: [&str; 8] =
        ["/proc/", "/dev/shm", "O_PATH", "O_ASYNC", "MSG_FASTOPEN", "127.0.0.2", "pidfd", "prlimit"];
    let missing = LINUX_ONLY.iter().find(|word| on_macos() && script.contains(*word));
    missing.inspect(|word| skip(&format!("macOS has no {word}"))).is_none()
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A program that is missing counts as a skip, and fails the test if `CI` is set.
#[track_caller]
pub fn has_program(name: &str) -> bool {
    let is_there = which::which(name).is_ok();
    if !is_there {
        skip_unless_ci(&format!("{name} is missing"));
    }
    is_there
}

/// For a test of one backend. If it does not start here, the skip is printed.
pub fn has_backend(name: &str) -> bool {
    let is_there = backends().contains(&name);
    if !is_there {
        skip(&format!("there is no {name} backend"));
    }
    is_there
}

/// The backends that start here. With `CI` set, all of them must.
pub fn backends() -> &'static [&'static str] {
    static WORKING: OnceLock<Vec<&str>> = OnceLock::new();
    WORKING.get_or_init(|| {
        let world = World::new();
        let starts = |backend: &&str| {
            let ran = Ran::of(&mut world.jail_command(backend, &[], "true"));
            if ran.code != 0 {
                skip_unless_ci(&format!(
                    "{backend} does not start, so no test uses it: {}",
                    ran.stderr.trim()
                ));
            }
            ran.code == 0
        };
        let native = Backend::NATIVE.iter().map(|backend| &*backend.to_string().leak());
        let working: Vec<_> = native.filter(starts).collect();
        assert!(!working.is_empty(), "no backend starts here: see `autohand sandbox check`");
        working
    })
}

#[derive(Debug)]
pub struct Ran {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    pub fn shows(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, 0, "{self:#?}");
        self
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

pub struct World {
    pub home: PathBuf,
    /// `~/project`, with one commit.
    pub project: PathBuf,
    /// Where commands start. At first it is `project`.
    pub cwd: PathBuf,
    /// The whole environment of every command.
    pub env: BTreeMap<String, OsString>,
    folder: TempDir,
}

impl World {
    /// Not in `/tmp`, which a jail treats in its own way, and not in this repository.
    pub fn new() -> Self {
        let parents = ["/home".into(), std::env::home_dir().unwrap_or_default(), std::env::temp_dir()];
        parents.iter().find_map(|parent| Self::within(parent)).unwrap()
    }

    pub fn within(parent: &Path) -> Option<Self> {
        let folder = tempfile::Builder::new().prefix("autohand-test-").tempdir_in(parent).ok()?;
        let home = folder.path().canonicalize().unwrap().join("home");
        let env = [
            ("HOME", home.clone().into()),
            ("PATH", std::env::var_os("PATH").unwrap()),
            ("LANG", "C.UTF-8".into()),
        ];
        let env = env.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let world = Self { project: home.join("project"), cwd: home.join("project"), home, env, folder };
        world.write(
            ".gitconfig",
            "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n",
        );
        world.write(".ssh/id_ed25519", SECRET);
        world.write(".aws/credentials", SECRET);
        world.write("other/notes.txt", "original\n");
        world.write("project/README.md", "# project\n");
        world.host("git init -q && git add -A && git commit -qm first").succeeded();
        Some(world)
    }

    /// `name` starts at the home folder, here and below.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn write_program(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.write(name, contents);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read(self.home.join(name)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn has(&self, name: &str) -> bool {
        self.home.join(name).symlink_metadata().is_ok()
    }

    pub fn set(&mut self, variable: &str, value: impl Into<OsString>) {
        self.env.insert(variable.into(), value.into());
    }

    pub fn put_first_on_path(&mut self, folder: &str) {
        let rest = std::env::split_paths(&self.env["PATH"]);
        let path = std::env::join_paths([self.home.join(folder)].into_iter().chain(rest));
        self.set("PATH", path.unwrap());
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.cwd).stdin(Stdio::null());
        command
    }

    pub fn autohand(&self) -> Command {
        self.command(binary())
    }

    /// Runs a bash script with no sandbox.
    pub fn host(&self, script: &str) -> Ran {
        Ran::of(self.command("bash").args(["-c", script]))
    }

    /// Runs a bash script through `sandbox run`, and checks that the jail started.
    #[track_caller]
    pub fn jail(&self, backend: &str, script: &str) -> Ran {
        self.jail_with(backend, &[], script)
    }

    #[track_caller]
    pub fn jail_with(&self, backend: &str, flags: &[&str], script: &str) -> Ran {
        let ran = Ran::of(&mut self.jail_command(backend, flags, script));
        assert_ne!(ran.code, 125, "{ran:#?}");
        ran
    }

    pub fn jail_command(&self, backend: &str, flags: &[&str], script: &str) -> Command {
        let mut command = self.autohand();
        command
            .args(["sandbox", "run", "--sandbox-backend", backend])
            .args(flags)
            .args(["--", "bash", "-c", script]);
        command
    }
}

impl Drop for World {
    /// Some tests leave folders that cannot be entered.
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.home).is_err() {
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.folder.path()).output();
        }
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// The program and its arguments, for another program to run.
pub fn words_of(command: &Command) -> impl Iterator<Item = &OsStr> {
    std::iter::once(command.get_program()).chain(command.get_args())
}

pub fn send_signal(child: &Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(pid_of(child), signal).unwrap();
}

pub fn pid_of(child: &Child) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(child.id().try_into().unwrap())
}

pub fn mode_of(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// An observer that ignores every event.
pub struct Quiet;

impl Observer for Quiet {
    fn observe(&mut self, _: Event) {}
}

/// Whether `unshare` works with these flags. On Linux with `CI` set, it must.
#[track_caller]
pub fn can_unshare(world: &World, flags: &[&str]) -> bool {
    let works = world.command("unshare").args(flags).arg("true").output().is_ok_and(|it| it.status.success());
    match (works, on_macos()) {
        (true, _) => {}
        (false, true) => skip("macOS has no namespaces"),
        (false, false) => skip_unless_ci(&format!("`unshare {}` fails", flags.join(" "))),
    }
    works
}

/// For a command that forks or kills without bound. `None`, with the skip printed, where there are no
/// PID namespaces.
pub fn in_own_pid_namespace(world: &World, inner: &Command) -> Option<Ran> {
    let user: &[&str] = if is_root() { &[] } else { &["--user", "--map-current-user"] };
    let flags = [user, &["--pid", "--fork", "--mount-proc", "--kill-child"]].concat();
    let mut unshare = world.command("unshare");
    // A process group reaches across namespaces.
    std::os::unix::process::CommandExt::process_group(&mut unshare, 0);
    can_unshare(world, &flags).then(|| Ran::of(unshare.args(&flags).args(words_of(inner))))
}
