//! Git's config files.

mod syntax;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use syntax::{parse, retain, write};

use super::secret;
use crate::base::files;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConfigEntry {
    /// In lower case.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    /// In lower case.
    pub key: String,
    /// `None` for a key without `=`, which git reads as true.
    pub value: Option<Vec<u8>>,
}

impl ConfigEntry {
    /// `section` and `key` must be in lower case.
    pub fn new(section: &str, key: &str, value: impl Into<Vec<u8>>) -> Self {
        Self { section: section.into(), subsection: None, key: key.into(), value: Some(value.into()) }
    }

    /// `name` is as `git config` takes it.
    pub fn named(name: &str, value: impl Into<Vec<u8>>) -> Option<Self> {
        let (header, key) = name.rsplit_once('.')?;
        let (section, subsection) =
            header.split_once('.').map_or((header, None), |(a, b)| (a, Some(b.into())));
        Some(Self {
            subsection,
            ..Self::new(&section.to_ascii_lowercase(), &key.to_ascii_lowercase(), value)
        })
    }

    /// Whether this is `section.key`, with no subsection.
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.key == key
    }

    /// The remote's name, if this entry sets a remote's URL.
    pub fn remote(&self) -> Option<&[u8]> {
        self.subsection.as_deref().filter(|_| self.section == "remote" && self.key.ends_with("url"))
    }

    /// Whether the section is one of git's own, as opposed to one where another tool keeps anything it likes.
    pub fn is_understood(&self) -> bool {
        OWN_SECTIONS.split_ascii_whitespace().any(|section| section == self.section)
    }
}

/// Reads a config, following no symlink. `None` if it cannot be read or parsed.
pub fn read(config: &Path) -> Option<Vec<ConfigEntry>> {
    parse(&files::read(config).ok()?).ok()
}

/// Whether git reads the value as false.
pub fn is_false(value: &[u8]) -> bool {
    ["false", "no", "off", "0", ""].iter().any(|it| value.eq_ignore_ascii_case(it.as_bytes()))
}

/// Adds `entries` to those that `GIT_CONFIG_COUNT` gives git.
pub fn add_to_variables(entries: &[ConfigEntry], env: &mut BTreeMap<OsString, OsString>) {
    const COUNT: &str = "GIT_CONFIG_COUNT";
    let earlier =
        env.get(OsStr::new(COUNT)).and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0_usize);
    env.insert(COUNT.into(), (earlier + entries.len()).to_string().into());
    for (index, ConfigEntry { section, subsection, key, value }) in (earlier..).zip(entries) {
        let parts = [Some(section.as_bytes()), subsection.as_deref(), Some(key.as_bytes())];
        let name = Vec::from_iter(parts.into_iter().flatten()).join(&b'.');
        env.insert(format!("GIT_CONFIG_KEY_{index}").into(), OsStr::from_bytes(&name).into());
        env.insert(
            format!("GIT_CONFIG_VALUE_{index}").into(),
            OsStr::from_bytes(value.as_deref().unwrap_or_default()).into(),
        );
    }
}

/// The pattern for `includeIf` that matches `folder`.
pub fn literal_pattern(folder: &Path) -> Vec<u8> {
    let escaped = |&byte: &u8| match byte {
        // A section's name cannot hold one.
        b'\n' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    };
    folder.as_os_str().as_bytes().iter().flat_map(escaped).collect()
}

/// Includes `config` in the repositories whose git folder matches `pattern`.
pub fn include_in_git_folder(pattern: &[u8], config: &Path) -> ConfigEntry {
    let include = ConfigEntry::new("includeif", "path", config.as_os_str().as_bytes());
    ConfigEntry { subsection: Some([b"gitdir:", pattern].concat()), ..include }
}

const OWN_SECTIONS: &str = "add advice alias am apply attr author bisect blame branch checkout clean clone \
    color column commit commitgraph committer core diff difftool extensions feature fetch filter format fsck \
    gc gpg grep help hook http i18n include includeif index init interactive lfs log mailmap maintenance merge \
    mergetool notes pack pager pretty protocol pull push rebase receive remote remotes repack rerere revert \
    safe sequence sparse splitindex ssh stash status submodule tag trailer transfer uploadpack url user \
    versionsort worktree";

/// Sections that hold login settings.
const LOGIN_SECTIONS: [&str; 3] = ["credential", "imap", "sendemail"];

/// Drops or cleans whatever can hold a token. A config without one comes back unchanged.
pub fn scrub(entries: &[ConfigEntry]) -> Vec<ConfigEntry> {
    entries.iter().filter_map(scrub_entry).collect()
}

fn scrub_entry(entry: &ConfigEntry) -> Option<ConfigEntry> {
    let key = entry.key.as_bytes();
    let is_boolean = entry.value.as_deref().is_none_or(|value| matches!(value, b"true" | b"false"));
    if LOGIN_SECTIONS.contains(&entry.section.as_str()) || (secret::is_secret_name(key) && !is_boolean) {
        return None;
    }
    let clean = |name: &[u8], text: &Option<Vec<u8>>| match text {
        Some(text) => secret::clean_value(name, text).map(Some),
        None => Some(None),
    };
    let (subsection, value) = (clean(b"", &entry.subsection)?, clean(key, &entry.value)?);
    let suspect = key.ends_with(b"key")
        || secret::is_secret_name(entry.section.as_bytes())
        || value.as_deref().is_some_and(secret::looks_generated);
    (entry.is_understood() || !suspect).then(|| ConfigEntry { subsection, value, ..entry.clone() })
}
