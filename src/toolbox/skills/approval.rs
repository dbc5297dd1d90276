//! Records which skills' requested access the user has approved. A record is for one content in one folder.
//! No jail can write it, so neither a repository nor a lock file can supply one.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::bundle::Bundle;
use super::catalog::Skill;
use super::file_ops::SkillFiles;
use super::manifest::RequestedAccess;
use crate::base::host::Host;
use crate::base::resolve::ResolvedPath;
use crate::base::{digest, files};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct ApprovalRecord {
    version: u32,
    folder: String,
    hash: String,
}

pub struct Approval {
    file: PathBuf,
    folder: String,
}

/// What a skill may have now.
pub enum ApprovalState {
    AsksNothing,
    Unapproved,
    /// The access is read from the approved content itself.
    Approved(RequestedAccess, Bundle),
}

impl ApprovalState {
    pub fn of(skill: &Skill, host: &Host, skill_files: SkillFiles<'_>) -> Self {
        if skill.manifest.requested_access.is_empty() {
            return Self::AsksNothing;
        }
        let crlf = skill.pin.as_ref().map_or(&[][..], |pin| &pin.crlf);
        let hash = Approval::of(&skill.folder, host).hash();
        let content = hash.and_then(|hash| skill.on_disk(skill_files).ok()?.as_hashed(&hash, crlf));
        let approved =
            content.and_then(|content| Some((content.manifest(&skill.folder_name()).ok()?, content)));
        match approved {
            // The instructions that were read earlier must be the approved ones too.
            Some((manifest, content)) if manifest.body == skill.manifest.body => {
                Self::Approved(manifest.requested_access, content)
            }
            _ => Self::Unapproved,
        }
    }

    pub fn granted(&self) -> RequestedAccess {
        match self {
            Self::Approved(requested_access, _) => requested_access.clone(),
            Self::AsksNothing | Self::Unapproved => RequestedAccess::default(),
        }
    }
}

impl Approval {
    pub fn of(folder: &Path, host: &Host) -> Self {
        // Follows only the symlinks on the way to autohand's home: a project's symlink could lead to a
        // folder that has an approval.
        let folder = ResolvedPath::following(folder, &|link| host.autohand_home.starts_with(link))
            .map_or(folder.into(), |route| route.end);
        let file =
            host.autohand_home.join("skill-approvals").join(format!("{}.json", digest::of_path(&folder)));
        Self { file, folder: folder.to_string_lossy().into_owned() }
    }

    pub fn covers(&self, content: &Bundle) -> bool {
        self.hash() == Some(content.hash())
    }

    /// The hash of the approved content.
    fn hash(&self) -> Option<String> {
        let json = files::read(&self.file.canonicalize().ok()?).ok()?;
        let ApprovalRecord { version, folder, hash } = serde_json::from_slice(&json).ok()?;
        (version == VERSION && folder == self.folder).then_some(hash)
    }

    pub fn give(&self, content: &Bundle) -> Result<()> {
        let folder = self.file.with_file_name("");
        let record = ApprovalRecord { version: VERSION, folder: self.folder.clone(), hash: content.hash() };
        let write = || -> Result<()> {
            files::create_private(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(&serde_json::to_vec_pretty(&record)?)?;
            Ok(draft.persist(&self.file).map(drop)?)
        };
        write().with_context(|| format!("cannot record the approval in {}", self.file.display()))
    }

    pub fn revoke(&self) -> Result<()> {
        match std::fs::remove_file(&self.file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.file.display())),
        }
    }
}
