//! Git writes the URL of `git pull URL` into the reflog, with any token in it. The supervisor blanks such
//! logins as the logs are read. This tells whether there is one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use autohand_sandbox::AbsPath;
use autohand_sandbox::secrets::has_login;

use crate::base::files::FileStamp;

/// Every pull or fetch changes one of these, so the other logs need no look until then.
const SIGNS: [&str; 2] = ["logs/HEAD", "FETCH_HEAD"];

#[derive(Default)]
pub struct Reflogs {
    /// Each git folder, with its [`SIGNS`] when it was last searched.
    git_folders: BTreeMap<PathBuf, Option<[Option<FileStamp>; 2]>>,
    clean: HashMap<PathBuf, FileStamp>,
    with_login: Option<PathBuf>,
}

impl Reflogs {
    pub fn cover(&mut self, git_folders: BTreeSet<PathBuf>) {
        self.git_folders.retain(|folder, _| git_folders.contains(folder));
        git_folders.into_iter().for_each(|folder| _ = self.git_folders.entry(folder).or_default());
    }

    pub fn folders(&self) -> Vec<AbsPath> {
        self.git_folders.keys().flat_map(|folder| AbsPath::new(folder.join("logs"))).collect()
    }

    /// A log that has held a login in this run.
    pub fn with_login(&mut self) -> Option<&Path> {
        for (folder, searched) in self.git_folders.iter_mut() {
            let signs = Some(SIGNS.map(|name| FileStamp::of(&folder.join(name))));
            if self.with_login.is_some() || std::mem::replace(searched, signs) == signs {
                continue;
            }
            let logs =
                ignore::WalkBuilder::new(folder.join("logs")).standard_filters(false).build().flatten();
            for log in
                logs.filter(|it| it.file_type().is_some_and(|kind| kind.is_file())).map(|it| it.into_path())
            {
                match FileStamp::of(&log).filter(|stamp| self.clean.get(&log) != Some(stamp)) {
                    Some(_) if has_login(&log) => self.with_login = Some(log),
                    Some(stamp) => _ = self.clean.insert(log, stamp),
                    None => {}
                }
            }
        }
        self.with_login.as_deref()
    }

    /// For a backend that can show a log only whole. Git cannot commit without it.
    pub fn refuse_login(&mut self) -> Result<()> {
        let Some(log) = self.with_login() else { return Ok(()) };
        bail!(
            "{} holds a URL with a login. Seatbelt cannot show it to the jail without that, so nothing runs \
             (promise `secrets`). Take those lines out of the reflog with `git reflog delete`",
            log.display()
        )
    }
}
