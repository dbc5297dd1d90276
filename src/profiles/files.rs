//! Careful reads of the host's files.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::OFlag;

use super::Context;
use crate::scrub::MAX_CONFIG_BYTES;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Reads a regular file, stopping one byte past the size limit. A FIFO in its place cannot block.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Like [`read`], but refuses to follow a link that the jail could have written.
pub fn read_unless_redirected(context: &Context, path: &Path) -> io::Result<Vec<u8>> {
    read(&resolve(context, path)?)
}

/// The real path, unless the way there takes a link that the jail could have written.
pub fn resolve(context: &Context, path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    let mut rest = path.to_owned();
    let mut links = 0;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(real) };
        let mut next = parts.as_path().to_owned();
        match part {
            Component::ParentDir => drop(real.pop()),
            _ => real.push(part),
        }
        if matches!(part, Component::Normal(_)) && fs::symlink_metadata(&real)?.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err(nix::errno::Errno::ELOOP.into());
            }
            if context.jail_can_write(&real) {
                return Err(io::Error::other(format!("the sandbox could have planted {}", real.display())));
            }
            next = fs::read_link(&real)?.join(next);
            real.pop();
        }
        rest = next;
    }
}

/// `Path::starts_with` for paths in normal form, at a fraction of the cost.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(folder.as_os_str().as_encoded_bytes());
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}
