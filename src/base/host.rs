//! The user's environment and home folders, read once and passed around so that tests need no globals.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files;

#[derive(Clone)]
pub struct Host {
    pub env: BTreeMap<OsString, OsString>,
    pub home: PathBuf,
    /// Where autohand keeps its settings and state.
    pub autohand_home: PathBuf,
}

impl Host {
    pub fn current() -> Result<Self> {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let home = home.context("cannot tell where the home folder is: set HOME to an absolute path")?;
        let mut host =
            Self { env: std::env::vars_os().collect(), autohand_home: home.join(".autohand"), home };
        if let Some(folder) = host.var("AUTOHAND_HOME") {
            host.autohand_home = std::path::absolute(folder).context("cannot resolve AUTOHAND_HOME")?;
        }
        Ok(host)
    }

    /// A variable that is set and not empty.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// Like [`Self::var`], as trimmed text.
    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.var(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Whether a variable says yes. `0` and `false` do not.
    pub fn is_on(&self, name: &str) -> bool {
        self.text(name).is_some_and(|text| ["1", "true", "yes", "on"].contains(&text.to_lowercase().as_str()))
    }

    /// `written`, with the home folder in place of a leading `~`.
    pub fn expand(&self, written: &str) -> PathBuf {
        files::anchored(written.as_ref(), Path::new(""), &self.home)
    }

    /// A folder in autohand's home that only the user can enter. It is created if need be.
    pub fn private_folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.autohand_home.join(name);
        files::create_private(&folder).map(|()| folder)
    }
}
