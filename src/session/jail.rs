//! Replaces and ends the session's jail.

use anyhow::{Result, ensure};

use super::{JailState, Session, SessionGrant};
use crate::broker::{JailSpec, Narrowing, Widening};
use crate::config::{Mode, Setting, trust};
use crate::protocol::Observer;
use crate::toolbox::skills::file_ops::SkillFiles;
use crate::toolbox::skills::{Approval, ApprovalState, Granted, RequestedAccess};

impl Session {
    /// Starts a fresh jail if the workspace becomes read-only or writable, which ends background jobs.
    pub fn set_mode(&mut self, mode: Mode, observer: &mut dyn Observer) -> Result<()> {
        if self.jail.broker.backend().is_none() {
            mode.refuse_without_jail()?;
        }
        let classifier = self.settings.classifier(mode, self.endpoint(), &self.jail.stop)?;
        if self.jail_state != JailState::running_in(mode) {
            self.end_jail(observer);
            self.jail.restart(&self.spec_in(mode)?, observer)?;
            self.jail_state = JailState::running_in(mode);
        }
        self.prompt_is_stale |= mode.is_read_only() || self.mode().is_read_only();
        self.count_usage();
        self.toolbox.authorizer.set_mode(mode, classifier);
        self.announce(observer);
        Ok(())
    }

    /// Most grants need a wider jail, which ends background jobs. If that fails, the jail is as narrow as before.
    pub fn widen(&mut self, grant: &SessionGrant, observer: &mut dyn Observer) -> Result<()> {
        ensure!(self.jail.broker.backend().is_some(), "there is no sandbox to widen");
        let narrow = self.spec_in(self.mode())?;
        let wide = grant.added_to(&narrow)?;
        match grant {
            SessionGrant::SkillWrites(name) => return self.let_skill_write(name),
            SessionGrant::PublishPort(_) => {
                self.jail.broker.adjust_to(&wide)?;
                self.jail.broker.take_notices().iter().for_each(|notice| observer.notice(notice));
                return Ok(());
            }
            _ => {}
        }
        let widened = self.replace_jail(&wide, observer).and_then(|()| match grant {
            SessionGrant::WriteFolder(path) | SessionGrant::WriteFile(path) => {
                self.work_area.cover(path, self.jail.broker.spec())
            }
            _ => Ok(()),
        });
        widened.or_else(|error| self.replace_jail(&narrow, observer).and(Err(error)))
    }

    fn let_skill_write(&self, name: &str) -> Result<()> {
        let (skill, broker) = (self.toolbox.skills.catalog.get(name)?, &self.jail.broker);
        let (host, files) = (broker.spec().host(), SkillFiles(Some(broker)));
        let is_unapproved = matches!(ApprovalState::of(skill, host, files), ApprovalState::Unapproved);
        ensure!(!is_unapproved, "{name} asks for more; see it with `autohand skill approve {name} --write`");
        let access = RequestedAccess { write: true, ..RequestedAccess::default() };
        Approval::of(&skill.folder, host).give(&skill.content(files)?, &Granted { access, is_trusted: false })
    }

    fn replace_jail(&mut self, spec: &JailSpec, observer: &mut dyn Observer) -> Result<()> {
        self.end_jail(observer);
        self.jail.restart(spec, observer)?;
        self.jail_state = JailState::running_in(self.mode());
        self.prompt_is_stale = true;
        self.announce(observer);
        Ok(())
    }

    /// The current jail's spec, made read-only or writable to suit `mode`.
    fn spec_in(&self, mode: Mode) -> Result<JailSpec> {
        let spec = self.jail.broker.spec();
        if mode.is_read_only() {
            spec.narrow([Narrowing::ReadOnly])
        } else {
            spec.widen([Widening::Writable])
        }
    }

    pub(super) fn require_jail(&self) -> Result<()> {
        ensure!(self.jail_state != JailState::Ended, "no jail is running; set the mode again to start one");
        Ok(())
    }

    pub(super) fn end_jail(&mut self, observer: &mut dyn Observer) {
        self.toolbox.servers.stop().iter().for_each(|notice| observer.notice(notice));
        self.jail.broker.close().iter().for_each(|notice| observer.notice(notice));
        self.jail_state = JailState::Ended;
        self.toolbox.jobs.forget();
        self.save_approvals(observer);
    }

    /// Call it only while no jail runs: a command could race the write, or the guard could take it for the
    /// jail's and revert it.
    fn save_approvals(&mut self, observer: &mut dyn Observer) {
        let rules = self.toolbox.authorizer.take_unsaved();
        if !rules.is_empty() {
            let approvals: Vec<_> = rules.iter().map(|rule| Setting::approval(rule)).collect();
            let saved =
                trust::save_approvals(&self.settings.options.host, &self.settings.workspace.root, &approvals);
            observer.notice(&match saved {
                Ok(()) => {
                    format!("always allowed now, in .autohand/settings.local.json: {}", rules.join(", "))
                }
                Err(error) => format!("the approvals were not saved: {error:#}"),
            });
        }
    }
}
