//! Collects a process's output in bounded memory.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const READ_BYTES: usize = 64 << 10;
/// Enough to empty the largest pipe that Linux hands out by default.
const READS_TO_DRAIN: usize = 16;

/// How much of a text is kept whole, besides its end.
const MAX_UNCUT_BYTES: usize = 4 << 20;

/// The start and the end of a text of any length.
#[derive(Debug)]
pub struct Clipped {
    max_bytes: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: u64,
    /// The start of what was cut.
    middle: Vec<u8>,
    /// What has not been shown live. Once this is full, new output is not added to it.
    unshown: Vec<u8>,
}

impl Clipped {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            head: Vec::new(),
            tail: VecDeque::new(),
            cut: 0,
            middle: Vec::new(),
            unshown: Vec::new(),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.unshown.len() < READ_BYTES {
            self.unshown.extend_from_slice(bytes);
        }
        // The end gets the larger share: that is where results and errors are.
        let head_limit = self.max_bytes / 3;
        let (start, rest) = bytes.split_at(bytes.len().min(head_limit - self.head.len()));
        self.head.extend_from_slice(start);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.max_bytes - head_limit);
        self.middle.extend(self.tail.drain(..excess).take(MAX_UNCUT_BYTES - self.middle.len()));
        self.cut += excess as u64;
    }

    pub fn into_text(self) -> String {
        self.joined(&[])
    }

    /// As much as was kept. `None` if [`Self::into_text`] has it all.
    pub fn uncut(&self) -> Option<String> {
        (self.cut > 0).then(|| self.joined(&self.middle))
    }

    fn joined(&self, middle: &[u8]) -> String {
        let cut = self.cut - middle.len() as u64;
        let gap = if cut > 0 { format!("\n[... {cut} bytes cut here ...]\n") } else { String::new() };
        let (tail, end) = self.tail.as_slices();
        String::from_utf8_lossy(&[&self.head, middle, gap.as_bytes(), tail, end].concat()).into_owned()
    }
}

/// A pipe that a thread keeps empty until its last writer is gone, so that a daemon which
/// outlives its command neither blocks nor dies of SIGPIPE.
pub struct Capture(Arc<CapturedPipe>);

struct CapturedPipe {
    pipe: PipeReader,
    output: Mutex<Clipped>,
}

impl Capture {
    pub fn start(max_bytes: usize) -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        Ok((Self::of(pipe.into(), max_bytes)?, writer))
    }

    /// `source` is the end of a pipe, or the master side of a terminal.
    pub fn of(source: OwnedFd, max_bytes: usize) -> io::Result<Self> {
        let pipe = PipeReader::from(source);
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let shared = Arc::new(CapturedPipe { pipe, output: Mutex::new(Clipped::new(max_bytes)) });
        let pump = Arc::clone(&shared);
        std::thread::Builder::new().spawn(move || {
            loop {
                _ = poll(&mut [PollFd::new(pump.pipe.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
                if pump.read_into(&mut pump.lock()) == Flow::Closed {
                    break;
                }
            }
        })?;
        Ok(Self(shared))
    }

    /// The whole lines that have arrived since the last call. `take` still returns them.
    pub fn peek_lines(&self) -> String {
        let unshown = &mut self.drained().unshown;
        let end = memchr::memrchr(b'\n', unshown).map_or(0, |last| last + 1);
        let lines = String::from_utf8_lossy(&unshown[..end]).into_owned();
        unshown.drain(..if unshown.len() < READ_BYTES { end } else { unshown.len() });
        lines
    }

    /// All that was written since the last call. It does not wait for the pipe to close.
    pub fn take(&self) -> String {
        self.take_clipped().into_text()
    }

    pub fn take_clipped(&self) -> Clipped {
        let mut output = self.drained();
        let fresh = Clipped::new(output.max_bytes);
        std::mem::replace(&mut *output, fresh)
    }

    /// How many bytes `take` would account for.
    pub fn length(&self) -> u64 {
        let output = self.drained();
        (output.head.len() + output.tail.len()) as u64 + output.cut
    }

    /// The thread may not yet have read what a command wrote just before it ended.
    fn drained(&self) -> MutexGuard<'_, Clipped> {
        let mut output = self.0.lock();
        for _ in 0..READS_TO_DRAIN {
            if self.0.read_into(&mut output) != Flow::More {
                break;
            }
        }
        output
    }
}

#[derive(PartialEq)]
enum Flow {
    More,
    Empty,
    Closed,
}

impl CapturedPipe {
    fn lock(&self) -> MutexGuard<'_, Clipped> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reading under the lock keeps the two readers' bytes in order.
    fn read_into(&self, output: &mut Clipped) -> Flow {
        let mut buffer = [0; READ_BYTES];
        match (&self.pipe).read(&mut buffer) {
            Ok(0) => Flow::Closed,
            Ok(count) => {
                output.push(&buffer[..count]);
                Flow::More
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Flow::More,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Flow::Empty,
            Err(_) => Flow::Closed,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn long_output_keeps_its_head_and_tail_and_counts_the_rest() {
        let mut clipped = Clipped::new(9);
        ["ab", "cdefghijk", "lmnop"].iter().for_each(|piece| clipped.push(piece.as_bytes()));
        assert_eq!(clipped.into_text(), "abc\n[... 7 bytes cut here ...]\nklmnop");
    }

    #[test]
    fn a_letter_across_head_and_tail_survives_when_nothing_is_cut() {
        let mut clipped = Clipped::new(9);
        clipped.push("aa€€".as_bytes());
        assert_eq!(clipped.into_text(), "aa€€");
    }

    #[test]
    fn output_is_complete_while_the_pipe_is_still_open() {
        let (capture, mut writer) = Capture::start(100).unwrap();
        for text in ["first", "second"] {
            writer.write_all(text.as_bytes()).unwrap();
            assert_eq!(capture.take(), text);
        }
    }
}
