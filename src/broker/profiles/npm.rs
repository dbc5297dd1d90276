//! Seeds only what the project's lock files name, when npm's cache is too large to seed whole.
//!
//! npm never trims its cache, and gives each entry folders of its own. It finds a locked package
//! by its digest alone, so none of the index is needed.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::inputs::ProfileInputs;

/// Entries are spread evenly over 256 folders, so this many in one means some 2,000 in all.
const LARGE_SAMPLE: usize = 8;

const LOCK_FILES: [&str; 2] = ["package-lock.json", "npm-shrinkwrap.json"];

/// `None` if the cache is small enough to seed whole.
pub fn lock_files_if_large(inputs: &ProfileInputs, cache: &Path) -> Option<Vec<OsString>> {
    fs::read_dir(cache.join("_cacache/index-v5/00")).ok()?.nth(LARGE_SAMPLE)?.ok()?;
    Some(inputs.project_files(&LOCK_FILES))
}

/// Where in the cache each package of a lock file is.
pub fn locked_content(lock: &str) -> impl Iterator<Item = PathBuf> {
    lock.split(['"', ' ']).filter_map(|word| {
        let (algorithm, digest) =
            word.split_once('-').filter(|(name, _)| matches!(*name, "sha512" | "sha1"))?;
        let hex = hex::encode(BASE64_STANDARD.decode(digest).ok()?);
        Some(
            ["_cacache/content-v2", algorithm, hex.get(..2)?, hex.get(2..4)?, hex.get(4..)?].iter().collect(),
        )
    })
}
