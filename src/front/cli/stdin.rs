//! Text from autohand's own stdin, up to a maximum size.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, ensure};

const MAX_BYTES: u64 = crate::protocol::Draft::MAX_BYTES as u64;

pub fn read_all() -> Result<String> {
    read(|input, bytes| input.read_to_end(bytes), "stdin is larger")
}

/// Empty at the end of the input.
pub fn read_line() -> Result<String> {
    read(|input, bytes| input.read_until(b'\n', bytes), "a line of stdin is longer")
}

fn read(fill: fn(&mut dyn BufRead, &mut Vec<u8>) -> io::Result<usize>, excess: &str) -> Result<String> {
    let mut bytes = Vec::new();
    fill(&mut io::stdin().lock().take(MAX_BYTES + 1), &mut bytes).context("cannot read stdin")?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{excess} than 1 MiB");
    String::from_utf8(bytes).ok().context("stdin is not UTF-8 text")
}
