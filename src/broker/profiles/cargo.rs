//! Whether cargo can work offline in a home that it cannot write.
//!
//! That is worth knowing because a dependency's path is part of its fingerprint: with any other
//! `CARGO_HOME`, the host and the jail would each rebuild all that the other left in `target/`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use super::files;
use super::inputs::ProfileInputs;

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
        !needs_checkout && !locked_packages(&lock).any(|package| packed.contains(&package))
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

/// `NAME-VERSION` of each package. Cargo writes the two on consecutive lines, and a full parse
/// would take longer than the rest of the start.
fn locked_packages(lock: &str) -> impl Iterator<Item = OsString> {
    lock.lines().zip(lock.lines().skip(1)).filter_map(|(first, second)| {
        let (name, version) = (first.strip_prefix("name = ")?, second.strip_prefix("version = ")?);
        Some(format!("{}-{}", name.trim_matches('"'), version.trim_matches('"')).into())
    })
}
