//! Whatever comes over the executor's socket: no panic, bounded memory, and a faithful round trip.
//!
//! Run it with `-s none`: a sanitizer reserves more address space than is allowed here.

#![no_main]

use std::fmt::Debug;
use std::io::Write;
use std::os::unix::net::UnixStream;

use autohand_sandbox::protocol::{self, ExecutorReply, ExecutorRequest, ExecutorSetup, Exit, Ready};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A message fits in the socket's buffer, so one thread can play both ends.
const MAX_INPUT_BYTES: usize = 16 << 10;
/// Far above the protocol's limit on a message, and far below what a length can claim.
const MAX_ADDRESS_SPACE_BYTES: u64 = 1 << 30;

libfuzzer_sys::fuzz_target!(init: limit_memory(), |input: &[u8]| {
    let input = &input[..input.len().min(MAX_INPUT_BYTES)];
    // As it is, the input tries the framing. With a true length in front, it tries the body.
    for bytes in [input, &[&(input.len() as u32).to_le_bytes(), input].concat()] {
        check::<ExecutorSetup>(bytes);
        check::<Ready>(bytes);
        check::<ExecutorRequest>(bytes);
        check::<ExecutorReply>(bytes);
        check::<Exit>(bytes);
    }
});

/// libFuzzer's own limit counts only the pages that were touched.
fn limit_memory() {
    let limit = Some(MAX_ADDRESS_SPACE_BYTES);
    setrlimit(Resource::As, Rlimit { current: limit, maximum: limit }).expect("a limit can be lowered");
}

fn check<T: Debug + Serialize + DeserializeOwned>(bytes: &[u8]) {
    let (mut near, far) = UnixStream::pair().expect("a socket pair");
    near.write_all(bytes).expect("the buffer has room");
    drop(near);
    let Ok((message, descriptors)) = protocol::receive::<T>(&far) else { return };
    assert!(descriptors.is_empty());

    let (near, far) = UnixStream::pair().expect("a socket pair");
    protocol::send(&near, &message, &[]).expect("what was received can be sent");
    let (again, _) = protocol::receive::<T>(&far).expect("what was sent can be received");
    assert_eq!(format!("{again:?}"), format!("{message:?}"));
}
