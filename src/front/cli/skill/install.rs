//! `autohand skill add`, `update` and `remove`.

use anyhow::{Context, Result, bail, ensure};

use super::approve;
use super::workspace::workspace_jail;
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::base::stop::Stop;
use crate::broker::settings::SandboxFlags;
use crate::broker::{Broker, Workspace};
use crate::front::cli::stdio::{show, tell};
use crate::toolbox::skills::file_ops::{SkillFileOp, SkillFiles};
use crate::toolbox::skills::{
    Approval, Bundle, Fetched, Fetcher, Installed, Pin, Pins, SkillDir, SkillSource, check_name,
    project_skill_dir, user_skill_dir,
};

const MAX_CHANGED_LINES: usize = 2000;

#[derive(clap::Args)]
pub struct AddArgs {
    /// A git repository, and a branch, a tag or a whole commit id [default: main]
    #[arg(value_name = "URL[@REF]")]
    url: String,
    /// The skill's folder inside that repository
    #[arg(long, value_name = "DIR", default_value = "")]
    path: String,
    /// The name to install it under [default: that of the folder, or of the repository]
    #[arg(long)]
    name: Option<String>,
    /// Every skill of the repository, or of the folder that --path names
    #[arg(long, conflicts_with = "name")]
    all: bool,
    #[command(flatten)]
    flags: InstallFlags,
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    /// The name that it was installed under [default: all of them]
    name: Option<String>,
    #[command(flatten)]
    flags: InstallFlags,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The name that it was installed under
    name: String,
    #[command(flatten)]
    flags: InstallFlags,
}

#[derive(clap::Args)]
struct InstallFlags {
    /// Your own skills, not the project's
    #[arg(short, long)]
    global: bool,
    /// Approve what the skill asks for, without the question
    #[arg(short, long)]
    yes: bool,
    /// Discard the changes that were made to its files
    #[arg(long)]
    force: bool,
}

struct Installer<'a> {
    host: &'a Host,
    flags: &'a InstallFlags,
    jail: Option<Broker>,
    skill_dir: SkillDir,
}

impl<'a> Installer<'a> {
    fn new(host: &'a Host, flags: &'a InstallFlags) -> Result<Self> {
        if flags.global {
            return Ok(Self { host, flags, jail: None, skill_dir: user_skill_dir(host) });
        }
        let workspace = Workspace::resolve(&SandboxFlags::default(), host)
            .context("there is no project here; --global is for your own skills")?;
        Ok(Self {
            host,
            flags,
            jail: workspace_jail(host, SandboxFlags::default())?,
            skill_dir: project_skill_dir(&workspace.root),
        })
    }

    /// The installer for the project's skills if they include `name`, and else for the user's.
    fn holding(host: &'a Host, flags: &'a InstallFlags, name: &str) -> Result<(Self, Pin)> {
        let has_project = !flags.global && Workspace::resolve(&SandboxFlags::default(), host).is_ok();
        let project = has_project.then(|| Self::new(host, flags)).transpose()?;
        for installer in
            project.into_iter().chain([Self { host, flags, jail: None, skill_dir: user_skill_dir(host) }])
        {
            if let Some(pin) = installer.pins()?.remove(name) {
                return Ok((installer, pin));
            }
            let folder = installer.skill_dir.skills().join(name);
            ensure!(
                !folder.exists(),
                "{} was not installed by `skill add`, so it is left alone",
                folder.display()
            );
        }
        bail!("no skill was installed under the name {name:?}; `autohand skill list` shows each one's folder")
    }

    fn skill_files(&self) -> SkillFiles<'_> {
        SkillFiles(self.jail.as_ref())
    }

    fn pins(&self) -> Result<Pins> {
        SkillFileOp::Pins(self.skill_dir.clone()).run(self.skill_files())
    }

    fn fetch(&self, source: &SkillSource) -> Result<Fetched<'a>> {
        let here = Workspace::resolve(&SandboxFlags::default(), self.host).map(|workspace| workspace.root);
        let git = TrustedPrograms::new(self.host, here.into_iter().collect())
            .find("git")
            .context("there is no git on PATH")?;
        Fetcher::fetch(&git, self.host, source, &Stop::default())
    }

    fn fetch_and_install(&self, name: &str, source: SkillSource) -> Result<()> {
        check_name(name).context("choose a name with --name")?;
        let fetched = self.fetch(&source).with_context(|| format!("cannot install {name}"))?;
        self.install(name, source, &fetched)
    }

    fn install(&self, name: &str, source: SkillSource, fetched: &Fetched<'_>) -> Result<()> {
        let (refused, Fetched { git, commit }) = (|| format!("cannot install {name}"), fetched);
        check_name(name).with_context(refused)?;
        let (commit, bundle) = (commit.clone(), fetched.skill(&source).with_context(refused)?);
        bundle.manifest(name).with_context(refused)?;

        let folder = self.skill_dir.skills().join(name);
        let old = self.pins()?.remove(name);
        let before = SkillFileOp::Pack(folder.clone()).run::<Bundle>(self.skill_files()).ok();
        let before = before.map(|found| old.as_ref().and_then(|old| old.content_in(&found)).unwrap_or(found));
        let origin = format!("{} at {commit:.12}", source.url);
        if let Some(old) = old.filter(|old| old.commit != commit && before.is_none()) {
            tell(&format!(
                "{name} was pinned to {0}, and is not there; add it with @{0} for that version",
                old.commit
            ));
        }
        let pin = Pin::new(source, commit, &bundle);
        let operation = SkillFileOp::Install {
            skill_dir: self.skill_dir.clone(),
            name: name.into(),
            bundle: bundle.clone(),
            pin,
            force: self.flags.force,
        };
        match operation.run(self.skill_files())? {
            Installed::New => show(&format!("Installed {name} from {origin} in {}\n", folder.display()))?,
            Installed::Already => show(&format!("{name} is up to date with {origin}\n"))?,
            Installed::Replaced => {
                let changes =
                    before.map(|before| git.difference(&before, &bundle)).transpose()?.unwrap_or_default();
                show(&format!("{}Updated {name} to {origin}\n", shortened(&changes)))?;
            }
        }
        approve::after_install(self.host, name, &folder, &bundle, self.flags.yes)
    }
}

fn shortened(changes: &str) -> String {
    let mut lines = changes.lines();
    let shown: String = lines.by_ref().take(MAX_CHANGED_LINES).map(|line| format!("{line:.500}\n")).collect();
    match lines.count() {
        0 => shown,
        more => format!("{shown}[... {more} more lines; read the files before you approve anything]\n"),
    }
}

pub fn add(host: &Host, AddArgs { url, path, name, all, flags }: &AddArgs) -> Result<()> {
    let (source, installer) = (SkillSource::parse(url, path)?, Installer::new(host, flags)?);
    if !all {
        return installer.fetch_and_install(name.as_deref().unwrap_or(source.name()), source.clone());
    }
    let fetched = installer.fetch(&source)?;
    let sources = fetched.skills_in(&source)?;
    ensure!(!sources.is_empty(), "there is no SKILL.md in {}", source.url);
    let outcomes = sources.iter().map(|source| installer.install(source.name(), source.clone(), &fetched));
    tell_failures(outcomes, "installed")
}

/// One failure does not keep the other skills from being `done`.
fn tell_failures(outcomes: impl Iterator<Item = Result<()>>, done: &str) -> Result<()> {
    let failed = outcomes.filter_map(Result::err).inspect(|error| tell(&format!("{error:#}"))).count();
    ensure!(failed == 0, "{failed} could not be {done}");
    Ok(())
}

pub fn update(host: &Host, UpdateArgs { name, flags }: &UpdateArgs) -> Result<()> {
    if let Some(name) = name {
        let (installer, pin) = Installer::holding(host, flags, name)?;
        return installer.fetch_and_install(name, pin.source);
    }
    let installer = Installer::new(host, flags)?;
    let pins = installer.pins()?;
    if pins.is_empty() {
        tell(&format!("no skill was installed in {}", installer.skill_dir.skills().display()));
    }
    tell_failures(
        pins.into_iter().map(|(name, pin)| installer.fetch_and_install(&name, pin.source)),
        "updated",
    )
}

pub fn remove(host: &Host, RemoveArgs { name, flags }: &RemoveArgs) -> Result<()> {
    let (installer, _) = Installer::holding(host, flags, name)?;
    SkillFileOp::Remove { skill_dir: installer.skill_dir.clone(), name: name.clone(), force: flags.force }
        .run::<()>(installer.skill_files())?;
    let folder = installer.skill_dir.skills().join(name);
    Approval::of(&folder, host).revoke()?;
    Ok(show(&format!("Removed {}\n", folder.display()))?)
}
