//! The settings that editors and agents run by themselves, as the profiles list them.

use std::ffi::OsStr;
use std::path::Path;

/// Relative paths. One that starts with `!` is an exception to the others.
#[derive(Clone, Debug, Default)]
pub struct GuardedSettings(pub Vec<String>);

impl GuardedSettings {
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|path| !path.starts_with('!'))
    }

    /// The first component of each path.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.paths().filter_map(|path| path.split('/').next())
    }

    pub fn has_name(&self, name: &OsStr) -> bool {
        self.names().any(|known| name.eq_ignore_ascii_case(known))
    }

    pub fn exempts(&self, path: &Path) -> bool {
        self.0.iter().filter_map(|it| it.strip_prefix('!')).any(|exempt| path.ends_with(exempt))
    }

    /// Whether `path` is a guarded path or lies below one, at any depth of the tree.
    pub fn holds(&self, path: &Path) -> bool {
        let mut above = path.ancestors().take_while(|it| !self.exempts(it));
        above.any(|it| self.paths().any(|guarded| it.ends_with(guarded)))
    }
}
