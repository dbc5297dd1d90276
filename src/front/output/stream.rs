//! Stdout or stderr, written so that a reader who never reads cannot keep a run from ending.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::base::stop::{Stop, TICK};

/// How long a slow reader is still awaited once the run must stop.
const GRACE: Duration = Duration::from_secs(2);

pub struct OutputStream {
    texts: Sender<String>,
    written: Receiver<io::Result<()>>,
    stop: Stop,
    /// The first write error, other than a closed pipe.
    pub failure: Option<io::Error>,
}

impl OutputStream {
    pub fn new(mut out: impl Write + Send + 'static, stop: &Stop) -> Self {
        let ((texts, to_write), (report, written)) = (mpsc::channel::<String>(), mpsc::channel());
        let mut write =
            move |text: String| report.send(out.write_all(text.as_bytes()).and_then(|()| out.flush()));
        let failure =
            std::thread::Builder::new().spawn(move || to_write.into_iter().try_for_each(&mut write)).err();
        Self { texts, written, stop: stop.clone(), failure }
    }

    /// Returns when the text is out, so that the two streams keep their order.
    pub fn write(&mut self, text: &str) {
        if self.failure.is_none() && self.texts.send(text.into()).is_ok() {
            self.failure = ignore_closed_pipe(self.await_writer()).err();
        }
    }

    fn await_writer(&self) -> io::Result<()> {
        let mut stopped_at = None;
        loop {
            match self.written.recv_timeout(TICK) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) if self.stop.check().is_ok() => {}
                Err(RecvTimeoutError::Timeout)
                    if stopped_at.get_or_insert_with(Instant::now).elapsed() < GRACE => {}
                Err(_) => return Err(io::Error::other("nothing reads it")),
            }
        }
    }
}

/// A reader that has closed its end of the pipe, as `head` does, is no error.
pub fn ignore_closed_pipe(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
