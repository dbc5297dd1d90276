//! Takes a credential out of a reply that repeats it. The length stays, so no header needs to change.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame};

pub fn overwrite(bytes: &mut [u8], secrets: &[Vec<u8>]) {
    let places = |secret: &Vec<u8>| {
        Vec::from_iter(memchr::memmem::find_iter(bytes, secret).map(|at| at..at + secret.len()))
    };
    for place in Vec::from_iter(secrets.iter().flat_map(places)) {
        bytes[place].fill(b'*');
    }
}

/// Holds back only what may be the start of a secret, so that a stream of events is not delayed.
pub struct Scrubbed<B> {
    /// `None` once it has ended.
    body: Option<B>,
    secrets: Arc<[Vec<u8>]>,
    held: Vec<u8>,
}

impl<B> Scrubbed<B> {
    pub fn new(body: B, secrets: Arc<[Vec<u8>]>) -> Self {
        Self { body: Some(body), secrets, held: Vec::new() }
    }

    fn pass(&mut self, more: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.held, more].concat();
        overwrite(&mut bytes, &self.secrets);
        let longest = self.secrets.iter().map(Vec::len).max().unwrap_or_default();
        let starts_secret = |at: &usize| self.secrets.iter().any(|secret| secret.starts_with(&bytes[*at..]));
        let end =
            (bytes.len().saturating_sub(longest)..bytes.len()).find(starts_secret).unwrap_or(bytes.len());
        self.held = bytes.split_off(end);
        bytes
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Scrubbed<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        while let Some(body) = &mut self.body {
            let bytes = match ready!(Pin::new(body).poll_frame(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.pass(&data),
                // Trailers are dropped.
                Some(Err(_)) => continue,
                None => {
                    self.body = None;
                    std::mem::take(&mut self.held)
                }
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
        }
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_the_reply_is_cut() {
        let reply = b"a sesame, se sesame sesam";
        for size in 1..reply.len() {
            let mut scrubbed = Scrubbed::new((), [b"sesame".to_vec()].into());
            let passed = Vec::from_iter(reply.chunks(size).flat_map(|chunk| scrubbed.pass(chunk)));
            assert_eq!([passed, scrubbed.held].concat(), b"a ******, se ****** sesam", "chunks of {size}");
        }
    }
}
