//! The checks that every config passes first, and the errors that refuse one.

use crate::base::text::{line_number, split_bom};

/// No real config comes near this size.
pub const MAX_CONFIG_BYTES: usize = 4 << 20;

/// Each item of a list counts, and holds a copy of the list's name.
pub const MAX_SETTINGS: usize = 50_000;

/// The messages never quote the file, since the line at fault may hold the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScrubError {
    #[error("line {line}: {problem}")]
    Syntax { line: usize, problem: &'static str },
    #[error("{0}")]
    Shape(&'static str),
    #[error("it is larger than {} MiB", MAX_CONFIG_BYTES >> 20)]
    TooLarge,
    #[error("it has more than {MAX_SETTINGS} settings")]
    TooManySettings,
}

impl ScrubError {
    pub(super) fn at(input: &[u8], offset: usize, problem: &'static str) -> Self {
        Self::Syntax { line: line_number(input, offset), problem }
    }
}

/// The checks that every format shares. Returns the input less its byte order mark.
pub fn body(input: &[u8]) -> Result<&[u8], ScrubError> {
    if input.len() > MAX_CONFIG_BYTES {
        return Err(ScrubError::TooLarge);
    }
    match memchr::memchr(0, input) {
        Some(offset) => Err(ScrubError::at(input, offset, "a NUL byte; save the file as UTF-8")),
        None => Ok(split_bom(input).1),
    }
}
