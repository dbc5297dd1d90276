//! How much of a project's settings applies: what tightens always, the rest once it is trusted.

mod guard_inputs;
mod record;
mod restrictions;

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context, Result};

use self::guard_inputs::may_break_the_guard;
use self::record::{RecordFile, TrustRecord};
use self::restrictions::{Tightening, restrict};
use super::project::{LocalFile, ProjectFiles};
use super::rule::Matcher;
use super::{Config, Setting, UserFile};
use crate::base::host::Host;
use crate::broker::Workspace;
use crate::broker::settings::{SandboxFlags, SandboxSettings};

const MAX_NAMES_IN_NOTICE: usize = 12;

/// The settings for a run in `workspace`, and the notices about the project's settings.
pub fn settings(host: &Host, workspace: &Workspace, flags: &SandboxFlags) -> Result<(Config, Vec<String>)> {
    let project = Project::read(host, workspace, flags.config.as_deref())?;
    let about_auto_mode = "this project's `autoMode` is ignored: it counts only in your own config";
    let about_auto_mode = project.files.has_auto_mode.then(|| about_auto_mode.to_owned());
    let about_servers = project.servers_problem().map(String::from);
    let (mut config, mut notices) = match (flags.trust_project, project.is_trusted()) {
        (true, _) => (project.user.with(&project.files.settings)?, project.files.notices),
        (_, true) => project.with_trust()?,
        _ => project.without_trust()?,
    };
    notices.extend(about_auto_mode);
    config.notices.extend(about_servers);
    Ok((config, notices))
}

/// Adds what the user has approved to the project's local settings, and trusts only these: content that was
/// trusted stays so, and content that was not does not become so. No jail may be running, or its
/// guard could take the change for the jail's and undo it.
pub fn save_approvals(host: &Host, workspace: &Path, approvals: &[Setting]) -> Result<()> {
    let mut file = LocalFile::open(workspace)?;
    let before = file.files()?.digest;
    file.add(approvals)?;
    let after = file.files()?.digest;
    // The record comes first and keeps the old digest, so a crash between the two writes loses no trust.
    RecordFile::of(host, workspace).update(|record| record.add_approvals(approvals, &before, &after))?;
    file.save()
}

/// Makes the project's settings untrusted, and keeps their restrictions. Returns whether anything had been trusted.
pub fn revoke(host: &Host, workspace: &Workspace) -> Result<bool> {
    let file = RecordFile::of(host, &workspace.root);
    let before = file.read()?;
    file.update(TrustRecord::revoke)?;
    Ok(file.read()? != before)
}

/// A project's settings as they were at one reading, so that what is shown is what gets trusted.
pub struct Project<'a> {
    host: &'a Host,
    workspace: &'a Workspace,
    user: UserFile,
    files: ProjectFiles,
    record_file: RecordFile,
    record: TrustRecord,
}

/// What trusting the content would change.
pub struct Review {
    /// These would start to apply.
    pub loosening: Vec<Setting>,
    /// The files no longer have these restrictions, which would stop applying.
    pub removed: Vec<Setting>,
    /// These tighten, or change nothing, beside the user's config as it is now.
    pub others: Vec<Setting>,
}

impl<'a> Project<'a> {
    /// Also records the restrictions that it finds, before any jail can remove them.
    pub fn read(host: &'a Host, workspace: &'a Workspace, config_file: Option<&Path>) -> Result<Self> {
        let (user, files) = (UserFile::read(host, config_file)?, ProjectFiles::read(&workspace.root)?);
        let record_file = RecordFile::of(host, &workspace.root);
        let project = Self { host, workspace, user, files, record: record_file.read()?, record_file };
        let is_trusted = project.is_trusted();
        let seen = project.restrictions(is_trusted)?;
        project.record_file.update(|record| record.remember(&seen, is_trusted))?;
        Ok(project)
    }

    pub fn servers_problem(&self) -> Option<&str> {
        self.files.servers_problem.as_deref()
    }

    pub fn is_trusted(&self) -> bool {
        self.record.trusts(&self.files.digest)
    }

    pub fn review(&self) -> Result<Review> {
        let mut config = self.user.with(&[])?;
        let mut review = Review { loosening: Vec::new(), removed: self.removed(), others: Vec::new() };
        for setting in &self.files.settings {
            let loosens = self.apply_untrusted(&mut config, setting)?.loosens;
            if loosens { &mut review.loosening } else { &mut review.others }.push(setting.clone());
        }
        Ok(review)
    }

    /// Forgets only the restrictions that the review listed: another run may have seen more since.
    pub fn trust(&self) -> Result<()> {
        let (removed, restrictions) = (self.removed(), self.restrictions(true)?);
        self.record_file.update(|record| {
            record.trust(&self.files.digest);
            record.forget(&removed);
            record.remember(&restrictions, true);
        })
    }

    fn with_trust(self) -> Result<(Config, Vec<String>)> {
        let mut config = self.user.with(&self.files.settings)?;
        let notices = self.tighten(&mut config, &self.removed())?;
        Ok((config, [self.files.notices, notices].concat()))
    }

    fn without_trust(self) -> Result<(Config, Vec<String>)> {
        // Oldest first, so that a new value has to be within those that applied before it.
        let mut settings: Vec<Setting> = self.record.settings().cloned().collect();
        let is_new = |setting: &&Setting| !self.record.settings().any(|known| known == *setting);
        settings.extend(self.files.settings.iter().filter(is_new).cloned());
        let mut config = self.user.with(&[])?;
        let notices = self.tighten(&mut config, &settings)?;
        Ok((config, notices))
    }

    /// Applies what needs no trust, and returns the notices about the rest.
    fn tighten(&self, config: &mut Config, settings: &[Setting]) -> Result<Vec<String>> {
        let (mut ignored, mut kept) = (Vec::new(), Vec::new());
        for setting in settings {
            let Tightening { tightened, loosens } = self.apply_untrusted(config, setting)?;
            match self.files.settings.contains(setting) {
                true if loosens => ignored.push(setting.name()),
                false if tightened => kept.push(setting.to_string()),
                _ => {}
            }
        }
        Ok(ignored_notice(ignored).into_iter().chain(kept_notice(kept)).collect())
    }

    /// The settings in the files that tighten the user's.
    fn restrictions(&self, is_trusted: bool) -> Result<Vec<Setting>> {
        let apply = |config: &mut Config, setting| match is_trusted {
            true => Ok(restrict(config, setting)?),
            false => self.apply_untrusted(config, setting),
        };
        let mut restrictions = Vec::new();
        for setting in &self.files.settings {
            // Each is tried alone, since a setting that a stricter one overrides matters once the stricter is removed.
            if apply(&mut self.user.with(&[])?, setting)?.tightened {
                restrictions.push(setting.clone());
            }
        }
        Ok(restrictions)
    }

    fn removed(&self) -> Vec<Setting> {
        self.record.settings().filter(|setting| !self.files.settings.contains(setting)).cloned().collect()
    }

    fn apply_untrusted(&self, config: &mut Config, setting: &Setting) -> Result<Tightening> {
        if self.record.is_approval(setting) {
            let Config { sandbox: SandboxSettings { filesystem, network, devices, .. }, permissions, .. } =
                config;
            match setting.key()[..] {
                [.., "allowRead"] => filesystem.allow_read.extend(setting.value::<Vec<_>>()?),
                [.., "allowWrite"] => filesystem.allow_write.extend(setting.value::<Vec<_>>()?),
                [.., "devices"] => devices.extend(setting.value::<Vec<_>>()?),
                [.., "unixSockets"] => network.unix_sockets.extend(setting.value::<Vec<_>>()?),
                [.., "allowedDomains"] => network.allowed_domains.extend(setting.value::<Vec<_>>()?),
                [.., "hostPorts"] => network.host_ports.extend(setting.value::<Vec<NonZeroU16>>()?),
                [.., "publishPorts"] => network.publish_ports.extend(setting.value::<Vec<NonZeroU16>>()?),
                _ => permissions.whitelist.extend(setting.value::<[Matcher; 1]>()?),
            }
            return Ok(Tightening { tightened: false, loosens: false });
        }
        if !self.record.approves(setting) && may_break_the_guard(setting, self.host, self.workspace) {
            return Ok(Tightening::NEEDS_TRUST);
        }
        let outcome =
            restrict(config, setting).with_context(|| format!("cannot apply the project's {setting}"))?;
        // Otherwise a project could get a run with no jail, by a rule that keeps the jail from starting.
        config.sandbox.fail_if_unavailable |= outcome.tightened && setting.key().starts_with(&["sandbox"]);
        Ok(outcome)
    }
}

fn ignored_notice(names: Vec<String>) -> Option<String> {
    let names = listed(names)?;
    Some(format!(
        "this project's settings are not trusted, so these are ignored: {names}. Run `autohand trust` to review them"
    ))
}

fn kept_notice(settings: Vec<String>) -> Option<String> {
    let settings = listed(settings)?;
    Some(format!(
        "this project's settings no longer have these restrictions, which apply until `autohand trust` drops them: \
         {settings}"
    ))
}

fn listed(names: Vec<String>) -> Option<String> {
    let mut names = Vec::from_iter(BTreeSet::from_iter(names));
    if names.len() > MAX_NAMES_IN_NOTICE {
        let rest = names.drain(MAX_NAMES_IN_NOTICE..).count();
        names.push(format!("and {rest} more"));
    }
    (!names.is_empty()).then(|| names.join(", "))
}
