//! Reads the host's files without following symlinks that a jail could have created.

use std::io;
use std::path::{Path, PathBuf};

use super::inputs::ProfileInputs;
use crate::base::files::is_within_any;
use crate::base::resolve::ResolvedPath;

/// Reads a small regular file, unless a link that the jail could have written leads to it.
pub fn read(inputs: &ProfileInputs, path: &Path) -> io::Result<Vec<u8>> {
    crate::base::files::read(&resolve(inputs, path)?)
}

/// The real path of a file that exists, unless the way there takes a link that the jail could have written.
pub fn resolve(inputs: &ProfileInputs, path: &Path) -> io::Result<PathBuf> {
    resolve_trusted(path, &|link| is_within_any(link, inputs.plantable))
}

pub fn resolve_trusted(path: &Path, jail_can_write: &dyn Fn(&Path) -> bool) -> io::Result<PathBuf> {
    path.metadata()?;
    let resolved = ResolvedPath::to(path)?;
    match resolved.links.iter().find(|(link, _)| jail_can_write(link)) {
        Some((link, _)) => {
            Err(io::Error::other(format!("the sandbox could have planted {}", link.display())))
        }
        None => Ok(resolved.end),
    }
}
