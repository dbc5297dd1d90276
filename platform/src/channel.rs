//! The host's end of the executor's control socket.

use std::io;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::Error;
use crate::protocol::{self, ExecutorReply, ExecutorRequest};

/// The executor and the supervisor answer at once, so one that is silent this long is gone.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Channel(Mutex<UnixStream>);

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(Mutex::new(socket))
    }

    pub fn close(&self) {
        let _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).shutdown(Shutdown::Both);
    }

    pub fn call(
        &self,
        request: &ExecutorRequest,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(ExecutorReply, Vec<OwnedFd>), Error> {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let reply = match protocol::send(&socket, request, fds) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                return Err(Error::Spawn(error.to_string()));
            }
            sent => sent.and_then(|()| protocol::receive(&socket)),
        };
        reply.map_err(|error| {
            // A late reply must not be mistaken for the reply to the next request.
            let _ = socket.shutdown(Shutdown::Both);
            Error::Ended(error)
        })
    }
}
