//! The name of saved contents: their SHA-256.

use std::fmt;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ObjectId(pub [u8; 32]);

impl ObjectId {
    pub fn of(contents: &[u8]) -> Self {
        Self(Sha256::digest(contents).into())
    }
}

/// Passes `from` to `write` in chunks. Returns its id and its length.
pub fn copy_and_hash(
    mut from: impl Read,
    write: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    is_cancelled: &dyn Fn() -> bool,
) -> io::Result<(ObjectId, u64)> {
    let (mut hash, mut size, mut chunk) = (Sha256::new(), 0, Vec::new());
    while from.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        if is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        hash.update(&chunk);
        write(&chunk)?;
        size += chunk.len() as u64;
        chunk.clear();
    }
    Ok((ObjectId(hash.finalize().into()), size))
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self).or(Err("not a SHA-256"))
    }
}
