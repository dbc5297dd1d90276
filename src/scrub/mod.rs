//! Configs that mix settings with tokens, rewritten without the tokens.
//!
//! A scrubber parses its input and writes a new file from what it understood. Comments and unknown
//! syntax therefore never reach the jail, and a file that does not parse yields nothing at all.

pub mod git;
pub mod secret;

/// No real config comes near this size.
pub const MAX_CONFIG_BYTES: usize = 4 << 20;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The messages never quote the file, since the line at fault may hold the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {problem}")]
    Syntax { line: usize, problem: &'static str },
    #[error("it is larger than {} MiB", MAX_CONFIG_BYTES >> 20)]
    TooLarge,
}

impl Error {
    fn at(input: &[u8], offset: usize, problem: &'static str) -> Self {
        let line = 1 + input.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self::Syntax { line, problem }
    }
}

/// The checks that every format shares. Returns the input less its byte order mark.
fn body(input: &[u8]) -> Result<&[u8], Error> {
    if input.len() > MAX_CONFIG_BYTES {
        return Err(Error::TooLarge);
    }
    match memchr::memchr(0, input) {
        Some(offset) => Err(Error::at(input, offset, "a NUL byte; save the file as UTF-8")),
        None => Ok(input.strip_prefix(BYTE_ORDER_MARK).unwrap_or(input)),
    }
}
