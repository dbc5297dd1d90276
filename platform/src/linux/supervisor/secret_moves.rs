//! Keeps a rename or a link from taking a secret out of the place that protects it.

use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::resolve::{FileFacts, FolderEntry};
use super::rules::Rules;
use super::secret_files::Secrecy;
use crate::secrets::has_login;

impl Rules {
    pub fn is_redacted(&self, path: &Path) -> bool {
        self.secrets.policy().is_some_and(|policy| policy.redacted_folder(path).is_some())
    }

    /// Refuses to give `from` the name `to` if that would uncover a secret, which only its place protects.
    pub fn check_stays_covered(&self, from: &Path, facts: FileFacts, to: &FolderEntry) -> Result<(), Errno> {
        let Some(policy) = self.secrets.policy() else { return Ok(()) };
        let is_folder = facts.kind == FileType::Directory;
        let leaving = match policy.redacted_folder(from) {
            Some(folder) if **folder != *from && policy.redacted_folder(&to.path) == Some(folder) => {
                Vec::new()
            }
            Some(_) => vec![from],
            None if is_folder => {
                policy.redacted.iter().filter(|it| it.starts_with(from)).map(|it| &**it).collect()
            }
            None => Vec::new(),
        };
        // On `EXDEV` programs copy, and so get what the jail may read. A whole repository must not be copied
        // so, since its masked files would be left behind.
        if leaving.into_iter().any(|top| any_file(top, &|_| true, &|file, _| has_login(file))) {
            return Err(if self.is_redacted(from) { Errno::XDEV } else { Errno::BUSY });
        }
        // The host has yet to see such a file, and would never look for it in the new place.
        let is_unseen = |file: &Path, facts| {
            self.secrets.secrecy(file, facts) == Secrecy::Masked && !self.is_restricted(file, facts.identity)
        };
        let hides = is_folder && policy.may_go_unsearched(&to.path);
        if hides && any_file(from, &|folder| policy.is_searched(folder), &is_unseen) {
            Err(Errno::BUSY)
        } else {
            Ok(())
        }
    }
}

/// Whether `test` holds for a file at or below `top`. A folder that cannot be read counts.
fn any_file(top: &Path, enters: &dyn Fn(&Path) -> bool, test: &dyn Fn(&Path, FileFacts) -> bool) -> bool {
    let mut pending = vec![top.to_path_buf()];
    while let Some(path) = pending.pop() {
        match FileFacts::at(CWD, &path) {
            Err(Errno::NOENT) => {}
            Ok(facts) if facts.kind != FileType::Directory && !test(&path, facts) => {}
            Ok(facts) if facts.kind == FileType::Directory && !enters(&path) => {}
            Ok(facts) if facts.kind == FileType::Directory => match path.read_dir() {
                Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => return true,
            },
            _ => return true,
        }
    }
    false
}
