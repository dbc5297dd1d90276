//! Starts jails on the first backend that works, and runs short jobs of the broker's own in them.

use std::io::{Read, Write, pipe};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use autohand_sandbox::{Backend, Command, Exit, Jail, Launch, Policy, Program, Reads, Streams};

use super::environment::Variables;
use super::remedy;
use crate::base::programs::TrustedPrograms;

#[derive(Clone)]
pub struct Launcher {
    pub backends: &'static [Backend],
    pub programs: TrustedPrograms,
    /// What flags, settings and profiles ask for, without the guard's rules.
    pub policy: Policy,
    pub env: Variables,
}

/// No backend could start a jail.
#[derive(Debug, thiserror::Error)]
#[error("no jail, so nothing runs (promise `closed`):\n  {}", .reasons.join("\n  "))]
pub struct NoJail {
    reasons: Vec<String>,
    /// None works on this machine. Otherwise one works, and has failed with this policy.
    pub lacks_backend: bool,
}

impl NoJail {
    pub fn reasons(&self) -> String {
        self.reasons.join(" ")
    }
}

impl Launcher {
    /// See [`Jail::launch`].
    pub fn launch(&self) -> Option<Launch> {
        Jail::launch(*self.backends.first()?, &self.policy, &|name| self.programs.find(name))
    }

    pub fn start(&self, policy: &Policy) -> Result<(Backend, Jail), NoJail> {
        self.start_from(None, policy)
    }

    pub fn start_from(&self, mut early: Option<Launch>, policy: &Policy) -> Result<(Backend, Jail), NoJail> {
        let (mut reasons, mut lacks_backend) = (Vec::new(), true);
        for backend in self.backends {
            match Jail::start(*backend, policy, &|name| self.programs.find(name), early.take()) {
                Ok(jail) => return Ok((*backend, jail)),
                Err(autohand_sandbox::Error::Unavailable { backend, cause }) => {
                    let remedy = remedy::for_this_machine(&cause);
                    reasons.push(format!("{backend} cannot start a jail: {cause}. {remedy}"));
                }
                Err(error) => {
                    reasons.push(format!("{:#}", anyhow::Error::new(error)));
                    lacks_backend = false;
                }
            }
        }
        Err(NoJail { reasons, lacks_backend })
    }
}

pub struct HelperCommand<'a> {
    pub program: Program,
    pub directory: &'a Path,
    pub env: Variables,
    pub input: &'a [u8],
    pub timeout: Duration,
    pub reads: Reads,
}

const MAX_OUTPUT_BYTES: u64 = 512 << 20;

impl HelperCommand<'_> {
    /// What the job printed on stdout, if it succeeded.
    pub fn run_in(self, jail: &Jail) -> Result<Vec<u8>> {
        let ((stdin, mut feed), (output, stdout), (errors, stderr)) = (pipe()?, pipe()?, pipe()?);
        let streams = Streams { stdin: stdin.into(), stdout: stdout.into(), stderr: stderr.into() };
        let Self { program, directory, env, input, timeout, reads } = self;
        let process = jail.spawn(Command { program, directory: directory.into(), env, streams, reads })?;
        std::thread::scope(|threads| {
            threads.spawn(move || feed.write_all(input));
            let readers = [output, errors].map(|pipe| {
                threads.spawn(|| {
                    let mut bytes = Vec::new();
                    pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes)
                })
            });
            let exit = process.wait(timeout);
            process.kill_tree();
            let [Ok(output), Ok(errors)] = readers.map(|reader| reader.join()) else {
                bail!("cannot read its output")
            };
            let Some(exit) = exit? else { bail!("it took more than {} s", timeout.as_secs()) };
            ensure!(
                exit == Exit::Code(0),
                "status {}: {:.500}",
                exit.code(),
                String::from_utf8_lossy(&errors?).trim()
            );
            Ok(output?)
        })
    }
}
