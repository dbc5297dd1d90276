//! Signs a commit or a tag with the user's key, as their git would.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Call;
use super::process::{Invocation, input};
use super::remotes::{Remotes, text_of};
use super::wire::{ObjectId, Reply};
use crate::base::programs::TrustedPrograms;
use crate::base::scrub::git::ConfigEntry;

const MAX_BYTES: u64 = 4 << 20;

/// The user's settings for signing, from when the jail started.
pub struct Signer {
    is_ssh: bool,
    program: String,
    key: Option<String>,
    home: PathBuf,
}

impl Signer {
    pub fn new(user_config: &[ConfigEntry], remotes: &Remotes) -> Self {
        let value = |name: &str| {
            let wanted = ConfigEntry::named(name, "")?;
            let is_it = |it: &&ConfigEntry| {
                (&it.section, &it.subsection, &it.key) == (&wanted.section, &wanted.subsection, &wanted.key)
            };
            user_config.iter().chain(&remotes.config).rfind(is_it).and_then(text_of)
        };
        let format = value("gpg.format").unwrap_or("openpgp");
        let usual = match format {
            "ssh" => "ssh-keygen",
            "x509" => "gpgsm",
            _ => value("gpg.program").unwrap_or("gpg"),
        };
        let key = value("user.signingkey").or(value("user.email").filter(|_| format != "ssh"));
        Self {
            is_ssh: format == "ssh",
            program: value(&format!("gpg.{format}.program")).unwrap_or(usual).into(),
            key: key.map(String::from),
            home: remotes.spec.host().home.clone(),
        }
    }

    /// The program and the key, or what is wrong with the settings.
    pub fn resolve(&self, programs: &TrustedPrograms) -> Result<(PathBuf, &str)> {
        let by_path =
            Some(PathBuf::from(&self.program)).filter(|it| it.is_absolute() && !programs.jail_can_change(it));
        let program = by_path.or_else(|| programs.find(&self.program));
        let program =
            program.with_context(|| format!("{} is missing, or the sandbox can write it", self.program))?;
        Ok((program, self.key.as_deref().context("git's user.signingkey is not set")?))
    }
}

impl Call<'_> {
    pub(super) fn sign(&mut self) -> Result<Reply> {
        let git = &self.service.git;
        let signer = git.signer.as_ref().context("signing is not granted; set sandbox.git.sign")?;
        let mut object = Vec::new();
        self.body()?.take(MAX_BYTES + 1).read_to_end(&mut object)?;
        ensure!(
            object.len() as u64 <= MAX_BYTES && is_commit_or_tag(&object),
            "only a commit or a tag of up to 4 MiB is signed"
        );
        let ((program, key), folder) =
            (signer.resolve(&git.launcher.programs)?, tempfile::tempdir_in(&git.run)?);
        let run = |arguments: &[&str], input| {
            let invocation = Invocation {
                program: &program,
                arguments,
                directory: folder.path(),
                env: self.users_variables()?,
                input,
            };
            invocation.run(self.outside()?, self.client, None)?.output()
        };
        if !signer.is_ssh {
            return run(&["--status-fd=2", "-bsau", key], input(object)).map(Reply::Signature);
        }
        let (mut arguments, file) = (
            vec!["-Y", "sign", "-n", "git", "-f"],
            crate::base::files::anchored(Path::new(key), Path::new(""), &signer.home),
        );
        match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(key)) {
            Some(public) => {
                std::fs::write(folder.path().join("key.pub"), public)?;
                arguments.extend(["key.pub", "-U"]);
            }
            None if file.is_relative() || git.launcher.programs.jail_can_change(&file) => {
                bail!("user.signingkey must name a file by its full path, where the sandbox cannot write")
            }
            None => arguments.extend(file.to_str()),
        }
        std::fs::write(folder.path().join("object"), object)?;
        run(&[&arguments[..], &["object"]].concat(), input(""))?;
        Ok(Reply::Signature(std::fs::read_to_string(folder.path().join("object.sig"))?))
    }
}

/// The same key may sign releases, mail or a push certificate.
fn is_commit_or_tag(object: &[u8]) -> bool {
    let head =
        object.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty()).map(String::from_utf8_lossy);
    let head = Vec::from_iter(head);
    let fields = Vec::from_iter(head.iter().map(|line| line.split_once(' ').unwrap_or_default()));
    let starts_with_id = fields.first().is_some_and(|(_, id)| ObjectId::try_from((*id).to_owned()).is_ok());
    let names = Vec::from_iter(fields.iter().map(|(name, _)| *name).filter(|name| *name != "parent"));
    starts_with_id
        && (names.starts_with(&["tree", "author", "committer"])
            || names.starts_with(&["object", "type", "tag", "tagger"]))
}
