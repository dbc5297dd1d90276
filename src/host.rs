//! The user's side of the machine, read once and passed around so that tests need no globals.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result};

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
}
