//! Tells the user, at the jail's first commit, what git does on the host and silently leaves out in the jail.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use autohand_sandbox::Policy;

use super::workspace::GitFolders;
use crate::base::scrub::git::{self, ConfigEntry};
use crate::base::wildcard;

/// Each commit writes one of these.
const SIGNS: [&str; 2] = ["COMMIT_EDITMSG", "logs/HEAD"];

pub struct CommitNotices {
    git: GitFolders,
    /// The user's own config, if the jail cannot sign.
    unsigned_config: Option<Vec<ConfigEntry>>,
    stamps: [Option<(i64, i64)>; 2],
}

impl CommitNotices {
    pub fn new(git: GitFolders, user_config: &[ConfigEntry], can_sign: bool) -> Self {
        Self { stamps: stamps(&git.own), git, unsigned_config: (!can_sign).then(|| user_config.into()) }
    }

    pub fn are_due(&self) -> bool {
        stamps(&self.git.own) != self.stamps
    }

    pub fn notices(self, policy: &Policy) -> Vec<String> {
        let own = git::read(&self.git.common.join("config"));
        let config =
            self.unsigned_config.map(|user| [user, own.unwrap_or_default()].concat()).unwrap_or_default();
        let signs = config.iter().rfind(|entry| entry.is("commit", "gpgsign"));
        let unsigned = signs.filter(|entry| !entry.value.as_deref().is_some_and(git::is_false)).map(|_| {
            "commits made in the sandbox are not signed, since it has no key. Sign them with `git commit --amend \
             --no-edit` or `git rebase --force-rebase`, or set sandbox.git.sign"
                .to_owned()
        });
        let hidden = wildcard::expand(&self.git.common, "hooks/*").into_iter().filter_map(|hook| {
            let target = hook.canonicalize().ok().filter(|it| !policy.can_read(it).is_allowed())?;
            Some(format!(
                "git does not run {} in the sandbox, since it leads to a hidden file. To allow it: --allow-read {}",
                hook.display(),
                target.display()
            ))
        });
        unsigned.into_iter().chain(hidden).collect()
    }
}

fn stamps(git_folder: &Path) -> [Option<(i64, i64)>; 2] {
    SIGNS.map(|name| git_folder.join(name).symlink_metadata().ok().map(|it| (it.mtime(), it.mtime_nsec())))
}
