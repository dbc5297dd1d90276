//! What the helper in the jail and the host say to each other: on each connection one line of JSON each way, and
//! after either a stream of bytes.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The commit or the tag follows.
    Sign,
    ForRemote(NamedRemote, Operation),
}

/// The jail's claim. It only chooses among the user's remotes.
#[derive(Clone, Serialize, Deserialize)]
pub struct NamedRemote {
    pub name: String,
    pub url: String,
    pub is_submodule: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Operation {
    /// Whether the host is the way to this remote.
    Find,
    List,
    /// Brings these refs or objects into the mirror.
    Fetch {
        names: Vec<RefName>,
        format: ObjectFormat,
    },
    /// Joins the connection to `git upload-pack` in the mirror.
    Upload {
        format: ObjectFormat,
    },
    ListForPush {
        format: ObjectFormat,
        is_shallow: bool,
    },
    /// A pack follows.
    Push(Push),
    /// The object follows the reply.
    GetLfs {
        id: ObjectId,
        size: u64,
    },
    /// The object follows.
    PutLfs {
        id: ObjectId,
    },
}

impl Operation {
    pub fn is_for_push(&self) -> bool {
        matches!(self, Self::ListForPush { .. } | Self::Push(_) | Self::PutLfs { .. })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Push {
    pub updates: Vec<Update>,
    pub format: ObjectFormat,
    /// The commits whose parents a shallow clone lacks.
    pub shallow: Vec<ObjectId>,
    pub is_dry_run: bool,
    pub is_atomic: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Update {
    pub name: RefName,
    /// `None` deletes it.
    pub new: Option<ObjectId>,
    pub may_force: bool,
    /// What `--force-with-lease` expects the remote to have.
    pub lease: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Found(bool),
    /// As `git ls-remote --symref` prints them.
    Refs(String),
    ForPush {
        /// `None` where the jail may not read the remote.
        refs: Option<BTreeMap<String, String>>,
        /// The commits that the mirror has, with all that they lead to.
        mirrored: Vec<String>,
    },
    Pushed {
        /// For each update, what it replaced or why it failed.
        results: Vec<Result<Option<String>, String>>,
        /// What the remote has printed.
        messages: String,
    },
    Signature(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectFormat {
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub fn of(id: &str) -> Self {
        if id.len() == 64 { Self::Sha256 } else { Self::Sha1 }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Sha1 { "sha1" } else { "sha256" }
    }
}

/// Hexadecimal, so it is neither an option nor a path.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ObjectId(String);

impl TryFrom<String> for ObjectId {
    type Error = io::Error;

    fn try_from(text: String) -> io::Result<Self> {
        let is_valid =
            matches!(text.len(), 40 | 64) && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        is_valid.then_some(Self(text)).ok_or_else(|| io::Error::other("that is no object's id"))
    }
}

/// A full name, `HEAD` or an object's id. So it is no option, and nothing in it has a meaning in a refspec.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RefName(String);

impl TryFrom<String> for RefName {
    type Error = io::Error;

    fn try_from(text: String) -> io::Result<Self> {
        let is_special = |it: char| it.is_control() || " ~^:?*[\\".contains(it);
        let is_full = text.starts_with("refs/") && !text.contains(is_special) && !text.contains("..");
        let is_valid =
            text.len() <= 1024 && (is_full || text == "HEAD" || ObjectId::try_from(text.clone()).is_ok());
        is_valid.then_some(Self(text)).ok_or_else(|| io::Error::other("that is no ref's full name"))
    }
}

impl ObjectId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl RefName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&[serde_json::to_vec(message)?, b"\n".into()].concat())
}

pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refs_name_is_never_an_option_or_a_refspec() {
        let is_valid = |text: &str| RefName::try_from(text.to_owned()).is_ok();
        assert!(is_valid("refs/heads/--mirror") && is_valid("HEAD") && is_valid(&"a".repeat(40)));
        for text in [
            "--mirror",
            "main",
            "+refs/heads/a",
            "refs/heads/*",
            "refs/heads/a:refs/heads/b",
            "refs/heads/a/../b",
            "refs/a\nrefs/b",
        ] {
            assert!(!is_valid(text), "{text}");
        }
    }
}
