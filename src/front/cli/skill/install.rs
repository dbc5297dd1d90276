//! `autohand skill add`, `update`, `remove` and `approve`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::workspace::{discover, workspace_jail};
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::broker::settings::SandboxFlags;
use crate::broker::{Broker, Workspace};
use crate::front::cli::stdio::{can_ask, confirm, show, tell};
use crate::toolbox::skills::file_ops::{SkillFileOp, SkillFiles};
use crate::toolbox::skills::{
    Approval, ApprovalState, Bundle, Fetcher, Installed, Pin, Pins, SkillDir, SkillSource, check_name,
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

    fn install(&self, name: &str, source: SkillSource) -> Result<()> {
        check_name(name).context("choose a name with --name")?;
        let here = Workspace::resolve(&SandboxFlags::default(), self.host).map(|workspace| workspace.root);
        let git = TrustedPrograms::new(self.host, here.into_iter().collect())
            .find("git")
            .context("there is no git on PATH")?;
        let refused = || format!("cannot install {name}");
        let git = Fetcher::new(git, self.host).with_context(refused)?;
        let (commit, bundle) = git.fetch(&source).with_context(refused)?;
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
        seek_approval(self.host, name, &folder, &bundle, self.flags.yes).map(drop)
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

/// Says whether the skill now has all that it asks for.
fn seek_approval(host: &Host, name: &str, folder: &Path, content: &Bundle, yes: bool) -> Result<bool> {
    let (requested_access, approval) = (content.manifest(name)?.requested_access, Approval::of(folder, host));
    if requested_access.is_empty() || approval.covers(content) {
        return Ok(true);
    }
    show(&format!("{name} asks that its scripts may\n{requested_access}"))?;
    if !(yes || can_ask(host) && confirm("Approve that, for this content?")?) {
        tell(&format!(
            "nothing is approved, so {name} runs without it; `autohand skill approve {name}` asks again"
        ));
        return Ok(false);
    }
    approval.give(content)?;
    show("Approved, until its files change.\n")?;
    Ok(true)
}

pub fn add(host: &Host, AddArgs { url, path, name, flags }: &AddArgs) -> Result<()> {
    let source = SkillSource::parse(url, path)?;
    Installer::new(host, flags)?.install(name.as_deref().unwrap_or(source.name()), source.clone())
}

pub fn update(host: &Host, UpdateArgs { name, flags }: &UpdateArgs) -> Result<()> {
    if let Some(name) = name {
        let (installer, pin) = Installer::holding(host, flags, name)?;
        return installer.install(name, pin.source);
    }
    let installer = Installer::new(host, flags)?;
    let pins = installer.pins()?;
    if pins.is_empty() {
        tell(&format!("no skill was installed in {}", installer.skill_dir.skills().display()));
    }
    let failures = pins.into_iter().filter_map(|(name, pin)| installer.install(&name, pin.source).err());
    let failed = failures.inspect(|error| tell(&format!("{error:#}"))).count();
    ensure!(failed == 0, "{failed} could not be updated");
    Ok(())
}

pub fn remove(host: &Host, RemoveArgs { name, flags }: &RemoveArgs) -> Result<()> {
    let (installer, _) = Installer::holding(host, flags, name)?;
    SkillFileOp::Remove { skill_dir: installer.skill_dir.clone(), name: name.clone(), force: flags.force }
        .run::<()>(installer.skill_files())?;
    let folder = installer.skill_dir.skills().join(name);
    Approval::of(&folder, host).revoke()?;
    Ok(show(&format!("Removed {}\n", folder.display()))?)
}

/// Exits with 1 if the user declines.
pub fn approve(host: &Host, name: &str, yes: bool, revoke: bool) -> Result<u8> {
    let jail = workspace_jail(host, SandboxFlags::default())?;
    let skill_files = SkillFiles(jail.as_ref());
    let catalog = discover(host, skill_files);
    let skill = catalog.get(name)?;
    if revoke {
        Approval::of(&skill.folder, host).revoke()?;
        show(&format!("{name} has no approval now.\n"))?;
        return Ok(0);
    }
    if skill.is_changed(skill_files) {
        tell(&format!("{} has been changed since it was installed", skill.folder.display()));
    }
    if !matches!(ApprovalState::of(skill, host, skill_files), ApprovalState::Unapproved) {
        show(&format!("{name} has all that it asks for.\n"))?;
        return Ok(0);
    }
    let content = skill.content(skill_files)?;
    Ok((!seek_approval(host, name, &skill.folder, &content, yes)?).into())
}
