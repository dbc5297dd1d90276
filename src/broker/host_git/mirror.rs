//! A bare repository between the jail and a remote. Only the host writes its config and its refs.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Access, Jail, Rule, Source};

use super::Call;
use super::process::{Finished, Input, Invocation};
use super::remotes::{Remote, without_login};
use super::wire::{ObjectFormat, ObjectId};
use crate::base::{digest, files};
use crate::broker::environment::Variables;

/// The refs have digests for names, so that none can be in another's way.
const KEPT: &str = "refs/kept";

pub struct GitMirror {
    pub folder: PathBuf,
}

impl GitMirror {
    pub fn open(folder: PathBuf, format: ObjectFormat) -> Result<Self> {
        let create = || {
            let parent = folder.with_file_name("");
            let draft = files::create_private(&parent).and_then(|()| tempfile::tempdir_in(parent))?;
            [KEPT, "objects/pack"].iter().try_for_each(|name| fs::create_dir_all(draft.path().join(name)))?;
            fs::write(draft.path().join("HEAD"), "ref: refs/heads/none\n")?;
            let config = match format {
                ObjectFormat::Sha1 => "[core]\nbare = true\n",
                ObjectFormat::Sha256 => {
                    "[core]\nbare = true\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
                }
            };
            fs::write(draft.path().join("config"), config)?;
            fs::rename(draft.path(), &folder)
        };
        if !folder.exists() {
            // Another request may have made it meanwhile.
            let created = create().or_else(|error| if folder.exists() { Ok(()) } else { Err(error) });
            created.with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(Self { folder })
    }

    /// Where the mirror keeps what the remote calls `name`.
    pub fn ref_for(name: &str) -> String {
        format!("{KEPT}/{}", digest::of_path(name.as_ref()))
    }

    /// Call it only when all that `commit` leads to is there.
    pub fn keep(&self, name: &str, commit: &ObjectId) -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        writeln!(draft, "{}", commit.as_str())?;
        Ok(draft.persist(self.folder.join(Self::ref_for(name))).map(drop)?)
    }

    pub fn kept(&self) -> Vec<String> {
        let refs = self.folder.join(KEPT).read_dir().into_iter().flatten().flatten();
        refs.flat_map(|it| fs::read_to_string(it.path())).map(|it| it.trim().into()).collect()
    }

    /// Cutting history short can hide that an update is a fast-forward, and cannot make it one.
    pub fn add_shallow(&self, commits: &[ObjectId]) -> Result<()> {
        let mut file = File::options().append(true).create(true).open(self.folder.join("shallow"))?;
        Ok(file.write_all(commits.iter().flat_map(|it| [it.as_str(), "\n"]).collect::<String>().as_bytes())?)
    }

    /// Runs take turns with one mirror.
    pub fn lock(&self) -> Result<File> {
        let folder = File::open(&self.folder)?;
        // Some network file systems have no locks.
        let _ = folder.lock();
        Ok(folder)
    }

    pub fn count_packs(&self) -> usize {
        let files = self.folder.join("objects/pack").read_dir().into_iter().flatten().flatten();
        files.filter(|it| it.path().extension() == Some("pack".as_ref())).count()
    }
}

/// Git in a jail that sees the system and one mirror, and can write only that mirror's packs.
pub struct MirrorJail<'a> {
    jail: Jail,
    program: PathBuf,
    mirror: &'a GitMirror,
    client: &'a UnixStream,
}

impl MirrorJail<'_> {
    pub fn git(&self, arguments: &[&str], input: Input, output: Option<&mut dyn Write>) -> Result<Finished> {
        let folder = &self.mirror.folder;
        let variables = [("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_DIR", ".")];
        let mut env = Variables::from(variables.map(|(name, value)| (name.into(), value.into())));
        env.insert("PATH".into(), self.program.with_file_name("").into());
        Invocation { program: &self.program, arguments, directory: folder, env, input }.run(
            &self.jail,
            self.client,
            output,
        )
    }
}

impl<'a> Call<'a> {
    /// What a shallow clone pushes would make the lasting mirror shallow, so that gets one for this run.
    pub(super) fn mirror_of(
        &self,
        remote: &Remote,
        format: ObjectFormat,
        is_shallow: bool,
    ) -> Result<GitMirror> {
        let (git, name) = (&self.service.git, digest::of_path(without_login(&remote.url).as_ref()));
        let parent = if is_shallow { &git.run } else { &git.mirrors };
        GitMirror::open(parent.join(format!("{name}-{}.git", format.name())), format)
    }

    pub(super) fn jail_for(&self, mirror: &'a GitMirror) -> Result<MirrorJail<'a>> {
        let launcher = &self.service.git.launcher;
        let mut policy =
            autohand_sandbox::Policy { links: launcher.policy.links.clone(), ..Default::default() };
        let is_systems = |rule: &&Rule| {
            matches!(rule.source, Source::Profile(_)) && matches!(rule.access, Access::Read | Access::Hidden)
        };
        policy.rules.extend(launcher.policy.rules.iter().filter(is_systems).cloned());
        for (path, access) in
            [(mirror.folder.clone(), Access::Read), (mirror.folder.join("objects/pack"), Access::Write)]
        {
            policy.rules.push(Rule {
                path: AbsPath::new(path)?,
                access,
                source: Source::BuiltIn("a mirror".into()),
            });
        }
        let program = launcher.programs.find("git").context("git is not installed")?;
        Ok(MirrorJail { jail: launcher.start(&policy)?.1, program, mirror, client: self.client })
    }
}
