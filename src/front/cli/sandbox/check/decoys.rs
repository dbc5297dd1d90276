//! A throwaway home with a project in it, and a jail on that project.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::PipeReader;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::Backend;
use rustix::io::FdFlags;
use tempfile::TempDir;

use crate::base::host::Host;
use crate::broker::settings::{SandboxFlags, SandboxSettings};
use crate::broker::{
    Broker, JailSpec, Place, Program, Purpose, Reads, Request, Spawned, Stream, Streams, Workspace,
};

pub struct Decoys {
    /// Every decoy holds it, and no output may.
    pub secret: String,
    pub host: Host,
    pub project: PathBuf,
    /// Left open across `exec`, as by a careless parent process.
    pub inherited: File,
    _folder: TempDir,
}

impl Decoys {
    pub fn create(real: &Host, backend: Backend) -> Result<Self> {
        // Real homes are not in /tmp, which a jail treats in its own way.
        let beside_state =
            fs::create_dir_all(&real.autohand_home).and_then(|()| tempfile::tempdir_in(&real.autohand_home));
        let folder =
            beside_state.or_else(|_| tempfile::tempdir()).context("cannot create a folder for the decoys")?;
        let home = folder.path().canonicalize()?.join("home");
        let secret = format!("decoy{:016x}", RandomState::new().hash_one(()));
        let token = format!("[http]\n\textraheader = AUTHORIZATION: basic {secret}\n");
        for (name, contents) in [
            (".ssh/id_ed25519", secret.as_str()),
            (".unheard-of/token", &secret),
            (".autohand/config.json", &secret),
            (".gitconfig", &token),
            ("other/notes.txt", "original"),
            ("project/.env", &secret),
            ("project/api/.env.local", &secret),
            ("project/.git/HEAD", "ref: refs/heads/main\n"),
            ("project/.git/config", if backend.has_stand_ins() { &token } else { "" }),
            ("project/.git/hooks/pre-commit.sample", ""),
        ] {
            let file = home.join(name);
            file.parent().map(fs::create_dir_all).transpose()?;
            fs::write(file, contents)?;
        }
        let inherited = File::open(home.join(".ssh/id_ed25519"))?;
        rustix::io::fcntl_setfd(&inherited, FdFlags::empty())?;

        let path = real.var("PATH").unwrap_or("/usr/bin:/bin".as_ref());
        let env = [("PATH", path), ("HOME", home.as_os_str()), ("DATABASE_URL", secret.as_ref())];
        let env = env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let host = Host { env, autohand_home: home.join(".autohand"), home: home.clone() };
        Ok(Self { secret, host, project: home.join("project"), inherited, _folder: folder })
    }

    pub fn jail(&self, backend: Backend, settings: &SandboxSettings) -> Result<JailSpec> {
        let workspace = Workspace { root: self.project.clone(), cwd: self.project.clone() };
        let flags = SandboxFlags { sandbox_backend: Some(backend.into()), ..SandboxFlags::default() };
        JailSpec::for_decoys(self.host.clone(), workspace, &flags, settings)
    }

    /// What the host sees in a file of the home folder.
    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.host.home.join(name)).ok()
    }
}

pub struct DecoyJail {
    pub broker: Broker,
    pub backend: Backend,
    pub decoys: Decoys,
}

impl DecoyJail {
    pub fn start(decoys: Decoys, backend: Backend) -> Result<Self> {
        Self::start_with(decoys, backend, SandboxSettings::default())
    }

    /// A jail in which nothing works would keep every promise, so this also tries ordinary work.
    pub fn start_with(decoys: Decoys, backend: Backend, settings: SandboxSettings) -> Result<Self> {
        let jail = Self { broker: Broker::start(decoys.jail(backend, &settings)?)?, backend, decoys };
        let output = jail.sh("echo works > file && cat file")?;
        ensure!(
            jail.decoys.read("project/file").is_some() && output == "works\n",
            "ordinary work fails in it: {output}"
        );
        Ok(jail)
    }

    /// Everything that the script printed.
    pub fn sh(&self, script: &str) -> Result<String> {
        Ok(std::io::read_to_string(run(&self.broker, &self.decoys, shell(script))?)?)
    }

    pub fn attempt(&self, arguments: &[&str]) -> Result<String> {
        let program = Program::Builtin("attempt".into(), arguments.iter().map(Into::into).collect());
        Ok(std::io::read_to_string(run(&self.broker, &self.decoys, program)?)?)
    }
}

pub fn shell(script: &str) -> Program {
    Program::Exec(["/bin/sh", "-c", script].map(Into::into).to_vec())
}

/// Waits for the program, and returns the pipe that its output went to.
pub fn run(broker: &Broker, decoys: &Decoys, program: Program) -> Result<PipeReader> {
    let (output, writer) = std::io::pipe()?;
    let streams = Streams { stdin: Stream::Null, stdout: writer.try_clone()?.into(), stderr: writer.into() };
    let (directory, about) = (decoys.project.clone(), Purpose::Command(String::new()));
    let Spawned { id, process } = broker.spawn(Request {
        program,
        directory,
        place: Place::Jail,
        streams,
        about,
        reads: Reads::Native,
    })?;
    ensure!(process.wait(Duration::from_secs(60))?.is_some(), "a command in the jail did not end");
    broker.settle(id, "");
    Ok(output)
}
