//! Moving bytes, and noticing when none move.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::limits::BUFFER_BYTES;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Copies both ways until both have ended. When one side stops sending, the other is told and may go on.
pub async fn relay(mut client: impl Duplex, mut server: impl Duplex) -> io::Result<()> {
    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}

/// A client's connection, which notes when it was last read or written.
pub struct Watched {
    stream: TcpStream,
    last_used: watch::Sender<Instant>,
}

pub struct Activity(watch::Receiver<Instant>);

impl Activity {
    pub async fn idle_for(self, limit: Duration) {
        let deadline = || *self.0.borrow() + limit;
        while Instant::now() < deadline() {
            sleep_until(deadline()).await;
        }
    }
}

impl Watched {
    pub fn new(stream: TcpStream) -> (Self, Activity) {
        let (last_used, activity) = watch::channel(Instant::now());
        (Self { stream, last_used }, Activity(activity))
    }

    /// Completes if the client hangs up with nothing left to read.
    pub async fn abandoned(&self) {
        if let Ok(1..) = self.stream.peek(&mut [0]).await {
            std::future::pending().await
        }
    }

    fn recording_use<T>(&mut self, operation: impl FnOnce(Pin<&mut TcpStream>) -> Poll<T>) -> Poll<T> {
        let progress = operation(Pin::new(&mut self.stream));
        if progress.is_ready() {
            self.last_used.send_replace(Instant::now());
        }
        progress
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.recording_use(|stream| stream.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.recording_use(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.recording_use(|stream| stream.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
