//! The exit codes that several commands share.

pub const FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const UNVERIFIED: u8 = 3;
/// For `sandbox run` and `skill run`, whose other codes are the command's own.
pub const NO_JAIL: u8 = 125;
