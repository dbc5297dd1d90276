//! A skill's whole content, in memory: what is hashed, approved, installed and run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::manifest::{self, Manifest};
use crate::base::files;

const MAX_FILES: usize = 2000;
pub const MAX_BYTES: u64 = 20 << 20;
const MAX_FOLDERS: usize = 10_000;
const MAX_DEPTH: usize = 16;
const MAX_PATH_BYTES: usize = 4096;
const MAX_LINK_STEPS: usize = 8;
const MAX_LINK_BYTES: usize = 1024;
/// Programs leave these behind. They are no part of the content, and are never run with it.
const IGNORED_NAMES: [&str; 3] = [".git", ".DS_Store", "__pycache__"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BundleEntry {
    File {
        #[serde(with = "in_base64")]
        bytes: Vec<u8>,
        is_executable: bool,
    },
    Link(String),
}

/// Always within the maximum sizes, with plain relative paths, and with no symlink that leads outside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, BundleEntry>")]
pub struct Bundle(BTreeMap<String, BundleEntry>);

/// Refuses what is too large before it has been read.
#[derive(Default)]
pub struct SizeCounter {
    files: usize,
    bytes: u64,
}

impl SizeCounter {
    pub fn add(&mut self, bytes: u64) -> Result<()> {
        (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(bytes));
        ensure!(self.files <= MAX_FILES, "it has more than {MAX_FILES} files, which is the limit");
        ensure!(self.bytes <= MAX_BYTES, "it is larger than {} MiB, which is the limit", MAX_BYTES >> 20);
        Ok(())
    }
}

pub fn is_ignored(path: &str) -> bool {
    path.split('/').any(|name| IGNORED_NAMES.iter().any(|ignored| name.eq_ignore_ascii_case(ignored)))
}

impl TryFrom<BTreeMap<String, BundleEntry>> for Bundle {
    type Error = anyhow::Error;

    fn try_from(entries: BTreeMap<String, BundleEntry>) -> Result<Self> {
        let (bundle, mut counter) = (Self(entries), SizeCounter::default());
        // On some file systems, `A/x` would be written through the link `a`.
        let mut folded = std::collections::HashSet::new();
        for path in bundle.0.keys() {
            ensure!(
                path.len() <= MAX_PATH_BYTES,
                "the path {path:.100}... is longer than {MAX_PATH_BYTES} bytes"
            );
            ensure!(path.matches('/').count() < MAX_DEPTH, "{path:?} is more than {MAX_DEPTH} folders deep");
            ensure!(
                folded.insert(path.to_lowercase()),
                "{path:?} differs from another name only in letter case"
            );
        }
        for (path, entry) in &bundle.0 {
            counter.add(entry.bytes().len() as u64)?;
            let is_plain =
                path.split('/').all(|name| !matches!(name, "" | "." | "..")) && !path.contains('\0');
            let is_below_a_file =
                path.match_indices('/').any(|(end, _)| folded.contains(&path[..end].to_lowercase()));
            ensure!(is_plain && !is_below_a_file && !is_ignored(path), "{path:?} is not a plain path");
        }
        let links = bundle.links();
        for (path, _) in bundle.0.iter().filter(|(_, entry)| matches!(entry, BundleEntry::Link(_))) {
            ensure!(resolve(path, &links).is_some(), "the link {path:?} leaves the skill's folder");
        }
        Ok(bundle)
    }
}

impl BundleEntry {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::File { bytes, .. } => bytes,
            Self::Link(target) => target.as_bytes(),
        }
    }

    /// Whether it is text in which every line ends as a checkout with `core.autocrlf` ends it.
    fn has_crlf(&self) -> bool {
        let Self::File { bytes, .. } = self else { return false };
        let mut ends = memchr::memchr_iter(b'\n', bytes).peekable();
        !bytes.contains(&0) && ends.peek().is_some() && ends.all(|end| bytes[..end].ends_with(b"\r"))
    }
}

impl Bundle {
    /// Follows no link below `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let top = folder.canonicalize()?;
        let (mut entries, mut counter, mut pending) =
            (BTreeMap::new(), SizeCounter::default(), vec![String::new()]);
        let mut folders = 0;
        while let Some(prefix) = pending.pop() {
            for found in fs::read_dir(top.join(&prefix))? {
                let found = found?;
                let name = found.file_name().into_string().ok().context("it has a name that is not UTF-8")?;
                let (path, metadata) = (format!("{prefix}{name}"), found.metadata()?);
                if is_ignored(&name) {
                    continue;
                } else if metadata.is_dir() {
                    folders += 1;
                    ensure!(
                        folders <= MAX_FOLDERS,
                        "it has more than {MAX_FOLDERS} folders, which is the limit"
                    );
                    ensure!(
                        prefix.matches('/').count() < MAX_DEPTH,
                        "{path:?} is more than {MAX_DEPTH} folders deep"
                    );
                    pending.push(path + "/");
                    continue;
                }
                counter.add(metadata.len())?;
                let entry = if metadata.is_symlink() {
                    BundleEntry::Link(found.path().read_link()?.to_string_lossy().into_owned())
                } else {
                    let bytes =
                        files::read_nofollow(&found.path(), MAX_BYTES).with_context(|| path.clone())?;
                    BundleEntry::File { bytes, is_executable: metadata.permissions().mode() & 0o100 != 0 }
                };
                entries.insert(path, entry);
            }
        }
        entries.try_into()
    }

    /// `folder` must be new and empty. Links come last, so that nothing is written through one.
    pub fn write(&self, folder: &Path) -> Result<()> {
        for path in self.0.keys() {
            folder.join(path).parent().into_iter().try_for_each(fs::create_dir_all)?;
        }
        for (path, entry) in &self.0 {
            match entry {
                BundleEntry::File { bytes, is_executable } => {
                    let mode = if *is_executable { 0o777 } else { 0o666 };
                    File::options()
                        .write(true)
                        .create_new(true)
                        .mode(mode)
                        .open(folder.join(path))?
                        .write_all(bytes)?;
                }
                BundleEntry::Link(target) => std::os::unix::fs::symlink(target, folder.join(path))?,
            }
        }
        Ok(())
    }

    pub fn hash(&self) -> String {
        let mut hasher = Sha256::new();
        for (path, entry) in &self.0 {
            let kind = match entry {
                BundleEntry::File { is_executable: true, .. } => "program",
                BundleEntry::File { .. } => "file",
                BundleEntry::Link(_) => "link",
            };
            hasher.update(format!("{kind} {} {path}\0", entry.bytes().len()));
            hasher.update(entry.bytes());
        }
        format!("sha256:{}", hex::encode(hasher.finalize()))
    }

    pub fn paths_with_crlf(&self) -> Vec<String> {
        self.0.iter().filter(|(_, entry)| entry.has_crlf()).map(|(path, _)| path.clone()).collect()
    }

    /// The content that has `hash`, if this bundle is that content or a CRLF checkout of it. `crlf` are the
    /// files that had CRLF line ends originally.
    ///
    /// A line end can change what a script does, so the caller must run the returned content, not `self`.
    pub fn as_hashed(&self, hash: &str, crlf: &[String]) -> Option<Self> {
        let mut content = self.clone();
        if content.hash() == hash {
            return Some(content);
        }
        for (_, entry) in content.0.iter_mut().filter(|(path, it)| it.has_crlf() && !crlf.contains(path)) {
            let BundleEntry::File { bytes, .. } = entry else { continue };
            let is_kept = |at: &usize| !bytes[*at..].starts_with(b"\r\n");
            *bytes = (0..bytes.len()).filter(is_kept).map(|at| bytes[at]).collect();
        }
        (content.hash() == hash).then_some(content)
    }

    pub fn manifest(&self, folder_name: &str) -> Result<Manifest> {
        let name = self.0.keys().find(|path| path.eq_ignore_ascii_case(manifest::FILE_NAME));
        let Some(bytes) = name.and_then(|name| self.file(name)) else {
            let others = self
                .paths()
                .filter_map(|path| path.strip_suffix("/SKILL.md"))
                .take(20)
                .collect::<Vec<_>>()
                .join(", ");
            ensure!(others.is_empty(), "it has no SKILL.md; choose one of its skills with --path: {others}");
            bail!("it has no {}", manifest::FILE_NAME)
        };
        ensure!(
            bytes.len() as u64 <= manifest::MAX_BYTES,
            "its {} is larger than 256 KiB",
            manifest::FILE_NAME
        );
        Manifest::parse(&String::from_utf8_lossy(bytes), folder_name).context(manifest::FILE_NAME)
    }

    /// Authors keep their own keys in the likes of `.env`.
    pub fn without_hidden_files(mut self) -> Self {
        self.0.retain(|path, _| !path.split('/').any(|name| name.starts_with('.')));
        self
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn file(&self, path: &str) -> Option<&[u8]> {
        self.0.get(&resolve(path, &self.links())?).map(BundleEntry::bytes)
    }

    /// Each link's target, by its path in lower case.
    fn links(&self) -> BTreeMap<String, &str> {
        let links = self.0.iter().filter_map(|(path, entry)| match entry {
            BundleEntry::Link(target) => Some((path.to_lowercase(), target.as_str())),
            BundleEntry::File { .. } => None,
        });
        links.collect()
    }
}

/// Where `path` leads, as the kernel would follow it. `None` if it leaves the bundle on the way.
fn resolve<'a>(path: &'a str, links: &BTreeMap<String, &'a str>) -> Option<String> {
    let (mut reached, mut ahead, mut steps) = (Vec::new(), Vec::from_iter(path.rsplit('/')), 0);
    while let Some(name) = ahead.pop() {
        match name {
            "" | "." => continue,
            ".." => _ = reached.pop()?,
            _ => reached.push(name),
        }
        // No link lies deeper.
        let link = (reached.len() <= MAX_DEPTH).then(|| links.get(&reached.join("/").to_lowercase()));
        if let Some(target) = link.flatten() {
            steps += 1;
            if steps > MAX_LINK_STEPS || target.starts_with('/') || target.len() > MAX_LINK_BYTES {
                return None;
            }
            reached.pop();
            ahead.extend(target.rsplit('/'));
        }
    }
    Some(reached.join("/"))
}

mod in_base64 {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(input)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn file() -> BundleEntry {
        BundleEntry::File { bytes: b"x".into(), is_executable: false }
    }

    #[test]
    fn a_path_that_could_write_elsewhere_is_refused() {
        for path in ["../a", "/a", "a//b", "d/./b", ".GIT/config", "f/x", "F/x", "F"] {
            let entries =
                BTreeMap::from([("f".into(), BundleEntry::Link("d".into())), (path.into(), file())]);
            assert!(Bundle::try_from(entries).is_err(), "{path}");
        }
    }

    #[test]
    fn content_past_a_limit_is_refused_with_that_limit() {
        let links =
            |count| Vec::from_iter((0..count).map(|it| (format!("{it}"), BundleEntry::Link("f".into()))));
        assert!(Bundle::try_from(BTreeMap::from_iter(links(MAX_FILES))).is_ok());
        for (entries, limit) in [
            (links(MAX_FILES + 1), "2000 files"),
            (vec![("d/".repeat(MAX_DEPTH) + "f", file())], "16 folders deep"),
            (vec![("d/".repeat(1 << 20), file())], "4096 bytes"),
        ] {
            let error = Bundle::try_from(BTreeMap::from_iter(entries)).unwrap_err().to_string();
            assert!(error.contains(limit), "{error}");
        }
        let scratch = tempfile::tempdir().unwrap();
        (0..=MAX_FOLDERS).for_each(|name| fs::create_dir(scratch.path().join(name.to_string())).unwrap());
        assert!(Bundle::read(scratch.path()).unwrap_err().to_string().contains("10000 folders"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn accepted_links_stay_inside_on_a_real_file_system(
            targets in prop::collection::vec(prop::collection::vec(prop::sample::select(["..", ".", "d", "x", "y", "f"].as_slice()), 1..4), 3),
        ) {
            let links = ["x", "y", "d/x"].into_iter().zip(targets).map(|(link, target)| (link.into(), BundleEntry::Link(target.join("/"))));
            let Ok(bundle) = Bundle::try_from(links.chain([("d/f".into(), file())]).collect::<BTreeMap<_, _>>()) else { return Ok(()) };
            let scratch = tempfile::tempdir().unwrap();
            let top = scratch.path().canonicalize().unwrap();
            bundle.write(&top).unwrap();
            for real in bundle.paths().filter_map(|path| top.join(path).canonicalize().ok()) {
                prop_assert!(real.starts_with(&top));
            }
            prop_assert_eq!(Bundle::read(&top).unwrap().hash(), bundle.hash());
        }
    }
}
