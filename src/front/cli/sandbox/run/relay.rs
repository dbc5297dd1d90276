//! The command's standard streams. A pipe is passed in directly. The descriptor of a file or a socket would
//! give the jail access to something outside it, so its bytes are copied through a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use autohand_sandbox::Terminal;

use crate::broker::{Stream, Streams};
use crate::front::output::ignore_closed_pipe;

#[derive(Default)]
pub struct Relays {
    outputs: Vec<JoinHandle<io::Result<()>>>,
    input: Option<FileInput>,
}

struct FileInput {
    file: File,
    unread: PipeReader,
    is_stopped: Arc<AtomicBool>,
}

impl Relays {
    pub fn start(terminal: Option<Terminal>) -> io::Result<(Streams, Self)> {
        let mut relays = Self::default();
        let direct = |fd: BorrowedFd<'_>| match terminal {
            Some(terminal) if fd.is_terminal() => Some(Ok(Stream::Terminal(terminal))),
            _ => Stream::accepts(fd).then(|| fd.try_clone_to_owned().map(Stream::Pipe)),
        };
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let input = direct(stdin.as_fd()).unwrap_or_else(|| relays.copy_from(own(stdin.as_fd())?))?;
        let output = direct(stdout.as_fd()).unwrap_or_else(|| relays.copy_to(own(stdout.as_fd())?))?;
        let errors = direct(stderr.as_fd()).unwrap_or_else(|| match &output {
            // Through two pipes, `> log 2>&1` would lose the order of its lines.
            Stream::Pipe(pipe) if file_id(stdout.as_fd())? == file_id(stderr.as_fd())? => {
                pipe.try_clone().map(Stream::Pipe)
            }
            _ => relays.copy_to(own(stderr.as_fd())?),
        })?;
        Ok((Streams { stdin: input, stdout: output, stderr: errors }, relays))
    }

    fn copy_to(&mut self, mut file: File) -> io::Result<Stream> {
        let (mut reader, writer) = io::pipe()?;
        // If the reader has left, the command gets EPIPE from its own pipe.
        self.outputs.push(thread::spawn(move || {
            // Given a pipe, `copy` would splice. That writes at the offset which the file had when the wait began,
            // over what others have written since.
            let reader: &mut dyn Read = &mut reader;
            ignore_closed_pipe(io::copy(reader, &mut file).map(drop))
        }));
        Ok(writer.into())
    }

    fn copy_from(&mut self, mut file: File) -> io::Result<Stream> {
        let (reader, mut writer) = io::pipe()?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        if file.metadata()?.is_file() {
            let (file, unread) = (file.try_clone()?, reader.try_clone()?);
            self.input = Some(FileInput { file, unread, is_stopped: Arc::clone(&is_stopped) });
        }
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while !is_stopped.load(Ordering::SeqCst) {
                match file.read(&mut buffer) {
                    Ok(length @ 1..) if writer.write_all(&buffer[..length]).is_ok() => {}
                    _ => break,
                }
            }
        });
        Ok(reader.into())
    }

    /// Call it when the jail has ended.
    pub fn finish(self) -> io::Result<()> {
        // In `while read line; do ...; done < list`, what the command left is for the next reader.
        if let Some(FileInput { mut file, mut unread, is_stopped }) = self.input {
            is_stopped.store(true, Ordering::SeqCst);
            let _ =
                io::copy(&mut unread, &mut io::sink()).and_then(|bytes| file.seek_relative(-(bytes as i64)));
        }
        let copied: Vec<_> = self.outputs.into_iter().filter_map(|relay| relay.join().ok()).collect();
        copied.into_iter().collect()
    }
}

fn own(fd: BorrowedFd<'_>) -> io::Result<File> {
    fd.try_clone_to_owned().map(File::from)
}

fn file_id(fd: BorrowedFd<'_>) -> io::Result<(u64, u64)> {
    own(fd)?.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}
