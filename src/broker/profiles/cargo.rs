//! What a project needs of cargo's home, and whether cargo can work offline in one that it cannot write.
//!
//! The latter is worth knowing because a dependency's path is part of its fingerprint: with any other
//! `CARGO_HOME`, the host and the jail would each rebuild all that the other left in `target/`.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use super::files;
use super::inputs::ProfileInputs;

const MOST_SEEDED_WHOLE: usize = 1000;

/// Cargo unpacks a download on first use, and again after it has cleaned up unused sources.
pub fn is_unpacked(inputs: &ProfileInputs, home: &Path) -> bool {
    let checkouts = home.join("git/checkouts");
    let mut packed = HashSet::new();
    for registry in names(&home.join("registry/cache")) {
        let sources: HashSet<OsString> = names(&home.join("registry/src").join(&registry)).collect();
        let archives = names(&home.join("registry/cache").join(&registry));
        let packages = archives.filter_map(|archive| Path::new(&archive).file_stem().map(OsString::from));
        packed.extend(packages.filter(|package| !sources.contains(package)));
    }
    let lacks_checkout = names(&home.join("git/db")).any(|db| names(&checkouts.join(db)).next().is_none());
    if packed.is_empty() && !lacks_checkout {
        return true;
    }
    // What only other projects use does not matter.
    lock_file(inputs).is_some_and(|lock| {
        let needs_checkout = lacks_checkout && lock.contains("source = \"git+");
        !needs_checkout
            && !locked_packages(&lock)
                .any(|(name, version)| packed.contains(OsStr::new(&format!("{name}-{version}"))))
    })
}

fn names(folder: &Path) -> impl Iterator<Item = OsString> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name())
}

fn lock_file(inputs: &ProfileInputs) -> Option<String> {
    let bytes =
        inputs.folders_upward().find_map(|folder| files::read(inputs, &folder.join("Cargo.lock")).ok());
    String::from_utf8(bytes?).ok()
}

/// Names and versions. Cargo writes the two on consecutive lines, and a full parse would take longer than the rest
/// of the start.
fn locked_packages(lock: &str) -> impl Iterator<Item = (&str, &str)> {
    lock.lines().zip(lock.lines().skip(1)).filter_map(|(first, second)| {
        let (name, version) = (first.strip_prefix("name = ")?, second.strip_prefix("version = ")?);
        Some((name.trim_matches('"'), version.trim_matches('"')))
    })
}

/// `None` if there are none, or if the home is small enough to seed whole.
pub fn lock_files_if_large(inputs: &ProfileInputs, home: &Path) -> Option<Vec<OsString>> {
    let cache = home.join("registry/cache");
    names(&cache).flat_map(|registry| names(&cache.join(registry))).nth(MOST_SEEDED_WHOLE)?;
    Some(inputs.project_files(&["Cargo.lock"])).filter(|locks| !locks.is_empty())
}

/// The parts of a home that lock files name.
#[derive(Default)]
pub struct Locked {
    /// Each as `NAME-VERSION`.
    packages: HashSet<String>,
    /// The files of an index, and their folders.
    entries: HashSet<PathBuf>,
    repositories: HashSet<String>,
}

impl Locked {
    pub fn by(locks: &str) -> Self {
        let mut locked = Self::default();
        for (name, version) in locked_packages(locks).filter(|(name, _)| name.is_ascii()) {
            locked.packages.insert(format!("{name}-{version}"));
            let entry = match name.len() {
                length @ ..3 => format!("{length}/{name}"),
                3 => format!("3/{}/{name}", &name[..1]),
                _ => format!("{}/{}/{name}", &name[..2], &name[2..4]),
            };
            locked.entries.extend(Path::new(&entry.to_lowercase()).ancestors().map(PathBuf::from));
        }
        let urls = locks.split("\"git+").skip(1).filter_map(|rest| rest.split(['?', '#', '"']).next());
        let names = urls.filter_map(|url| url.trim_end_matches('/').rsplit('/').next());
        locked.repositories.extend(names.map(|name| name.trim_end_matches(".git").to_lowercase()));
        locked
    }

    /// `path` starts at the home.
    pub fn needs(&self, path: &Path) -> bool {
        match Vec::from_iter(path.iter().filter_map(OsStr::to_str))[..] {
            ["registry", "cache" | "src", _, name] => self.packages.contains(name.trim_end_matches(".crate")),
            ["registry", "index", _, ".cache", ref rest @ ..] => {
                self.entries.contains(&PathBuf::from_iter(rest))
            }
            ["git", _, name] => name
                .rsplit_once('-')
                .is_some_and(|(name, _)| self.repositories.contains(&name.to_lowercase())),
            _ => true,
        }
    }
}
