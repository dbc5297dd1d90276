//! Digests, for naming and comparing files.

use std::path::Path;

use sha2::{Digest, Sha256};

/// A digest that is short enough for a file name.
pub fn of_path(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8])
}

/// For telling whether a text has changed.
pub fn number_of(text: &str) -> u64 {
    Sha256::digest(text)[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Reads CRLF as LF, so that a committed file and its checkout have the same digest.
pub fn of_blob(blob: &[u8]) -> String {
    let mut hasher = Sha256::new();
    for line in blob.split_inclusive(|byte| *byte == b'\n') {
        line.strip_suffix(b"\r\n")
            .map_or([line, b""], |text| [text, b"\n"])
            .iter()
            .for_each(|it| hasher.update(it));
    }
    hex::encode(hasher.finalize())
}
