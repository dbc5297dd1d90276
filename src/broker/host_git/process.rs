//! Runs one program for a request, and ends it if the client leaves.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use autohand_sandbox::{Command, Exit, Jail, Program, Reads, Streams};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::broker::environment::Variables;

const MAX_OUTPUT_BYTES: usize = 48 << 20;
const MAX_ERROR_BYTES: usize = 16 << 10;

pub type Input = Box<dyn Read + Send>;

pub fn input(bytes: impl Into<Vec<u8>>) -> Input {
    Box::new(io::Cursor::new(bytes.into()))
}

pub struct Invocation<'a> {
    pub program: &'a Path,
    pub arguments: &'a [&'a str],
    pub directory: &'a Path,
    pub env: Variables,
    pub input: Input,
}

#[derive(Default)]
pub struct Finished {
    pub succeeded: bool,
    /// Empty if it went elsewhere.
    pub output: String,
    pub errors: String,
}

impl Finished {
    /// The error is what the program has printed.
    pub fn output(self) -> Result<String> {
        ensure!(self.succeeded, "{}", self.errors.trim());
        Ok(self.output)
    }
}

impl Invocation<'_> {
    /// Does not wait for the pipes to close: ssh and gpg leave daemons that keep them open.
    pub fn run(
        self,
        executor: &Jail,
        client: &UnixStream,
        mut output: Option<&mut dyn Write>,
    ) -> Result<Finished> {
        let Self { program, arguments, directory, env, mut input } = self;
        let ((stdin, mut feed), (from_stdout, stdout), (from_stderr, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let words = [program.into()].into_iter().chain(arguments.iter().map(Into::into)).collect();
        let streams = Streams { stdin: stdin.into(), stdout: stdout.into(), stderr: stderr.into() };
        let command = Command {
            program: Program::Exec(words),
            directory: directory.into(),
            env,
            streams,
            reads: Reads::Native,
        };
        let process = executor.spawn(command)?;
        std::thread::Builder::new().spawn(move || io::copy(&mut input, &mut feed))?;

        let (mut pipes, mut kept): ([Option<PipeReader>; 2], [Vec<u8>; 2]) =
            ([Some(from_stdout), Some(from_stderr)], Default::default());
        let (mut buffer, mut exit) = (vec![0; 1 << 16], None);
        loop {
            let mut sources =
                vec![PollFd::new(client, PollFlags::empty()), PollFd::new(&process, PollFlags::IN)];
            sources.extend(pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            let _ = rustix::event::poll(&mut sources, exit.map(|_| Timespec::default()).as_ref());
            let ready = Vec::from_iter(sources.iter().map(|source| !source.revents().is_empty()));
            if ready[0] || kept[0].len() > MAX_OUTPUT_BYTES {
                process.kill_tree();
                bail!("git was stopped, or has printed more than {} MiB", MAX_OUTPUT_BYTES >> 20);
            } else if exit.is_some() && !ready[2..].contains(&true) {
                break;
            }
            let open = pipes.iter_mut().enumerate().filter(|(_, pipe)| pipe.is_some());
            for ((index, pipe), _) in open.zip(&ready[2..]).filter(|(_, is_ready)| **is_ready) {
                let length = pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))?;
                pipe.take_if(|_| length == 0);
                match &mut output {
                    Some(output) if index == 0 => output.write_all(&buffer[..length])?,
                    _ if index == 1 && kept[1].len() > MAX_ERROR_BYTES => {}
                    _ => kept[index].extend(&buffer[..length]),
                }
            }
            exit = process.wait(Duration::ZERO)?;
        }
        let [output, errors] = kept.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Finished { succeeded: exit == Some(Exit::Code(0)), output, errors })
    }
}

pub fn has_left(client: &UnixStream) -> bool {
    rustix::event::poll(&mut [PollFd::new(client, PollFlags::empty())], Some(&Timespec::default())) != Ok(0)
}
