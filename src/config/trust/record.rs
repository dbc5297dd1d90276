//! What autohand remembers of one workspace's settings, in `trust/` under its home.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::files;
use crate::base::host::Host;
use crate::config::Setting;

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustRecord {
    version: u32,
    /// For a person who looks through the records. The file's name is what counts.
    workspace: String,
    /// The digest of the content that the user trusts.
    trusted: Option<String>,
    /// The digests of that content after the user's own approvals were added to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    extended: Vec<String>,
    /// Allow rules and grants that the user has given in answer to a question. Each applies while the files have it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    approvals: Vec<Setting>,
    /// Every restriction that has applied since the user last trusted the project, oldest first.
    restrictions: Vec<Restriction>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Restriction {
    #[serde(flatten)]
    setting: Setting,
    /// It was part of trusted content, so it applies even if it would otherwise need trust.
    approved: bool,
}

impl TrustRecord {
    pub fn trusts(&self, digest: &[u8]) -> bool {
        self.trusted.iter().chain(&self.extended).any(|trusted| *trusted == hex::encode(digest))
    }

    pub fn trust(&mut self, digest: &[u8]) {
        (self.trusted, self.extended) = (Some(hex::encode(digest)), Vec::new());
    }

    pub fn revoke(&mut self) {
        (self.trusted, self.extended, self.approvals) = Default::default();
    }

    /// The content `before` is about to become `after`, by gaining these approvals and nothing else.
    pub fn add_approvals(&mut self, approvals: &[Setting], before: &[u8], after: &[u8]) {
        if self.trusts(before) && !self.trusts(after) {
            self.extended.push(hex::encode(after));
        }
        self.approvals.retain(|known| !approvals.contains(known));
        self.approvals.extend_from_slice(approvals);
    }

    pub fn is_approval(&self, setting: &Setting) -> bool {
        self.approvals.contains(setting)
    }

    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.restrictions.iter().map(|kept| &kept.setting)
    }

    pub fn forget(&mut self, settings: &[Setting]) {
        self.restrictions.retain(|kept| !settings.contains(&kept.setting));
    }

    pub fn approves(&self, setting: &Setting) -> bool {
        self.restrictions.iter().any(|kept| kept.approved && kept.setting == *setting)
    }

    pub fn remember(&mut self, settings: &[Setting], approved: bool) {
        for setting in settings {
            match self.restrictions.iter_mut().find(|kept| kept.setting == *setting) {
                Some(kept) => kept.approved |= approved,
                None => self.restrictions.push(Restriction { setting: setting.clone(), approved }),
            }
        }
    }
}

pub struct RecordFile {
    folder: PathBuf,
    path: PathBuf,
    blank: TrustRecord,
}

impl RecordFile {
    pub fn of(host: &Host, workspace: &Path) -> Self {
        let folder = host.autohand_home.join("trust");
        let name = hex::encode(Sha256::digest(workspace.as_os_str().as_encoded_bytes()));
        let workspace = workspace.to_string_lossy().into_owned();
        let blank = TrustRecord {
            version: VERSION,
            workspace,
            trusted: None,
            extended: Vec::new(),
            approvals: Vec::new(),
            restrictions: Vec::new(),
        };
        Self { path: folder.join(format!("{name}.json")), folder, blank }
    }

    /// A record that cannot be read is an error, since it may hold restrictions.
    pub fn read(&self) -> Result<TrustRecord> {
        let record = match self.path.metadata() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(self.blank.clone());
            }
            Ok(found) if !found.is_file() => Err(anyhow!("it is not a regular file")),
            _ => fs::read(&self.path).map_err(Into::into).and_then(|bytes| parse(&bytes)),
        };
        record.with_context(|| {
            format!("cannot use the trust record {} (remove it to start afresh)", self.path.display())
        })
    }

    /// Writes only if `change` changes something.
    pub fn update(&self, change: impl Fn(&mut TrustRecord)) -> Result<()> {
        let before = self.read()?;
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return Ok(());
        }
        self.rewrite(change).with_context(|| {
            let folder = self.folder.display();
            format!("cannot record the project's settings in {folder} (AUTOHAND_HOME can name another place)")
        })
    }

    fn rewrite(&self, change: impl Fn(&mut TrustRecord)) -> Result<()> {
        files::create_private(&self.folder)?;
        // Runs take turns, or one could drop what another has just recorded. Some network file
        // systems have no locks.
        let folder = File::open(&self.folder)?;
        let _ = folder.lock();
        let mut record = self.read()?;
        change(&mut record);

        let file = files::draft_in(&self.folder, &serde_json::to_vec_pretty(&record)?)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }
}

fn parse(bytes: &[u8]) -> Result<TrustRecord> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let Header { version } = serde_json::from_slice(bytes)?;
    files::check_format_version(version, VERSION)?;
    Ok(serde_json::from_slice(bytes)?)
}
