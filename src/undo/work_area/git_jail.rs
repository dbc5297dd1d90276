//! Runs git for autohand itself. Git runs what the repository's config names, so it gets an offline jail.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};

use crate::base::stop::TICK;
use crate::broker::guard::RUN_NOTHING;
use crate::broker::{
    Broker, Exit, JailSpec, Narrowing, Place, Program, Purpose, Reads, Request, Spawned, Streams,
};
use crate::undo::checkpoint::Waiting;

const MAX_STDERR_BYTES: u64 = 2000;

pub struct GitJail {
    broker: Broker,
    /// Git, and the options that keep it from running hooks.
    git: Vec<OsString>,
    /// For the log.
    purpose: &'static str,
}

impl GitJail {
    pub fn start(spec: &JailSpec, purpose: &'static str) -> Result<Self> {
        let broker =
            Broker::start(spec.narrow([Narrowing::OnlyDomains(Vec::new()), Narrowing::TrustedPath])?)?;
        let git = broker.trusted_program("git").context("there is no git on PATH")?;
        Ok(Self {
            broker,
            git: [git.into()].into_iter().chain(RUN_NOTHING.map(Into::into)).collect(),
            purpose,
        })
    }

    /// The error is what git has printed.
    pub fn git(&self, arguments: &[&OsStr], waiting: &mut Waiting<'_>) -> Result<()> {
        let words = self.git.iter().cloned().chain(arguments.iter().map(Into::into)).collect();
        self.run(words, None, waiting)
    }

    /// Runs a shell script, whose arguments are `arguments` and then the words that run git. `files` are its input
    /// and its output.
    pub fn script(
        &self,
        script: &str,
        arguments: &[&OsStr],
        files: (File, File),
        waiting: &mut Waiting<'_>,
    ) -> Result<()> {
        let start = [script.as_ref(), self.purpose.as_ref()].into_iter().chain(arguments.iter().copied());
        let words = [self.broker.shell(), start.map(OsString::from).collect(), self.git.clone()].concat();
        self.run(words, Some(files), waiting)
    }

    fn run(
        &self,
        words: Vec<OsString>,
        files: Option<(File, File)>,
        waiting: &mut Waiting<'_>,
    ) -> Result<()> {
        let (mut error_output, stderr) = io::pipe()?;
        let (mut streams, mut copying) = (Streams { stderr: stderr.into(), ..Streams::default() }, None);
        if let Some((mut input, mut output)) = files {
            let ((stdin, mut to), (mut from, stdout)) = (io::pipe()?, io::pipe()?);
            (streams.stdin, streams.stdout) = (stdin.into(), stdout.into());
            std::thread::spawn(move || io::copy(&mut input, &mut to));
            copying = Some(std::thread::spawn(move || io::copy(&mut from, &mut output)));
        }
        let Spawned { id, process } = self.broker.spawn(Request {
            reads: Reads::Native,
            program: Program::Exec(words),
            directory: self.broker.spec().workspace().root.clone(),
            place: Place::Jail,
            streams,
            about: Purpose::Command(self.purpose.into()),
        })?;
        let reader = std::thread::spawn(move || {
            let mut start = Vec::new();
            let _ = error_output.by_ref().take(MAX_STDERR_BYTES).read_to_end(&mut start);
            let _ = io::copy(&mut error_output, &mut io::sink());
            start
        });
        let exit = loop {
            waiting.check()?;
            if let Some(exit) = process.wait(TICK)? {
                break exit;
            }
        };
        process.kill_tree();
        self.broker.settle(id, "").notices.iter().for_each(|notice| waiting.output.notice(notice));
        ensure!(
            exit == Exit::Code(0),
            "{}",
            String::from_utf8_lossy(&reader.join().unwrap_or_default()).trim()
        );
        copying.and_then(|copying| copying.join().ok()).transpose()?;
        Ok(())
    }
}
