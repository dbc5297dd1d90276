//! Records what the user has approved for each skill. A record is for one content in one folder.
//! No jail can write it, so neither a repository nor a lock file can supply one.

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
    /// All that its scripts may do, beside what the content asks for.
    #[serde(default)]
    granted: serde_json::Value,
    #[serde(default)]
    trusted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Granted {
    pub access: RequestedAccess,
    /// The user takes the content as their own.
    pub is_trusted: bool,
}

impl Granted {
    pub fn with(self, more: &Self) -> Self {
        Self { access: self.access.with(&more.access), is_trusted: self.is_trusted || more.is_trusted }
    }
}

pub struct Approval {
    file: PathBuf,
    folder: String,
}

/// What a skill may have now.
pub enum ApprovalState {
    AsksNothing,
    Unapproved,
    /// What it asks for is read from the approved content itself.
    Approved(Granted, Bundle),
}

impl ApprovalState {
    pub fn of(skill: &Skill, host: &Host, skill_files: SkillFiles<'_>) -> Self {
        let crlf = skill.pin.as_ref().map_or(&[][..], |pin| &pin.crlf);
        let approved = || {
            let (hash, granted) = Approval::of(&skill.folder, host).read()?;
            let content = skill.on_disk(skill_files).ok()?.as_hashed(&hash, crlf)?;
            // The instructions that were read earlier must be the approved ones too.
            let manifest =
                content.manifest(&skill.folder_name()).ok().filter(|it| it.body == skill.manifest.body)?;
            Some(Self::Approved(
                Granted { access: manifest.requested_access, is_trusted: false }.with(&granted),
                content,
            ))
        };
        let asks_nothing = skill.manifest.requested_access.is_empty();
        approved().unwrap_or(if asks_nothing { Self::AsksNothing } else { Self::Unapproved })
    }

    pub fn granted(&self) -> Granted {
        match self {
            Self::Approved(granted, _) => granted.clone(),
            Self::AsksNothing | Self::Unapproved => Granted::default(),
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

    /// `None` if there is no approval for `content`.
    pub fn for_content(&self, content: &Bundle) -> Option<Granted> {
        self.read().filter(|(hash, _)| *hash == content.hash()).map(|(_, granted)| granted)
    }

    pub fn exists(&self) -> bool {
        self.read().is_some()
    }

    /// With the hash of the approved content.
    fn read(&self) -> Option<(String, Granted)> {
        let json = files::read(&self.file.canonicalize().ok()?).ok()?;
        let ApprovalRecord { version, folder, hash, granted, trusted } =
            serde_json::from_slice(&json).ok()?;
        let granted = Granted { access: RequestedAccess::parse(&granted).ok()?, is_trusted: trusted };
        (version == VERSION && folder == self.folder).then_some((hash, granted))
    }

    /// Approves what `content` asks for, and adds `more` to what it has been granted.
    pub fn give(&self, content: &Bundle, more: &Granted) -> Result<()> {
        let folder = self.file.with_file_name("");
        let Granted { access, is_trusted } = self.for_content(content).unwrap_or_default().with(more);
        let (hash, granted) = (content.hash(), access.to_value());
        RequestedAccess::parse(&granted)?;
        let record = ApprovalRecord {
            version: VERSION,
            folder: self.folder.clone(),
            hash,
            granted,
            trusted: is_trusted,
        };
        let write = || -> Result<()> {
            files::create_private(&folder)?;
            let draft = files::draft_in(&folder, &serde_json::to_vec_pretty(&record)?)?;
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
