//! Git's config files.

mod syntax;

pub use syntax::{parse, retain, write};

use super::secret;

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
