//! Replaces and ends the session's jail.

use anyhow::{Result, ensure};

use super::{JailState, Session};
use crate::broker::{JailSpec, Narrowing, Widening};
use crate::config::{Mode, Setting, trust};
use crate::protocol::Observer;

impl Session {
    /// Starts a fresh jail if the workspace becomes read-only or writable, which ends background jobs.
    pub fn set_mode(&mut self, mode: Mode, observer: &mut dyn Observer) -> Result<()> {
        if self.jail.broker.backend().is_none() {
            mode.refuse_without_jail()?;
        }
        super::options::refuse_if_forbidden(mode, self.jail.broker.spec())?;
        let classifier = self.settings.classifier(mode, self.endpoint(), &self.jail.stop)?;
        if self.jail_state != JailState::running_in(mode) {
            self.end_jail(observer);
            self.jail.restart(&self.spec_in(mode)?, observer)?;
            self.jail_state = JailState::running_in(mode);
        }
        self.count_usage();
        self.toolbox.authorizer.set_mode(mode, classifier);
        self.announce(observer);
        Ok(())
    }

    /// What a person can switch to. `restricted` and `unrestricted` are among them only if that is the mode now.
    pub fn offered_modes(&self) -> Vec<Mode> {
        let config = &self.settings.config;
        let has_auto = config.disable_auto_mode.is_none() && !config.project_disables_auto_mode;
        let mut modes = vec![Mode::Interactive, Mode::AcceptEdits];
        modes.extend(has_auto.then_some(Mode::Auto));
        modes.extend(self.jail.broker.backend().map(|_| Mode::Plan));
        modes.extend(Some(self.mode()).filter(|mode| !modes.contains(mode)));
        modes
    }

    pub(super) fn replace_jail(&mut self, spec: &JailSpec, observer: &mut dyn Observer) -> Result<()> {
        self.end_jail(observer);
        self.restart_jail(spec, observer)?;
        self.prompt_is_for = None;
        self.announce(observer);
        Ok(())
    }

    pub(super) fn restart_jail(&mut self, spec: &JailSpec, observer: &mut dyn Observer) -> Result<()> {
        self.jail.restart(spec, observer)?;
        self.jail_state = JailState::running_in(self.mode());
        Ok(())
    }

    /// The current jail's spec, made read-only or writable to suit `mode`.
    pub(super) fn spec_in(&self, mode: Mode) -> Result<JailSpec> {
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
        let grants = std::mem::take(&mut self.unsaved_grants);
        let names = Vec::from_iter(rules.iter().cloned().chain(grants.iter().map(ToString::to_string)));
        if !names.is_empty() {
            let approvals = Vec::from_iter(rules.iter().map(|rule| Setting::approval(rule)).chain(grants));
            let saved =
                trust::save_approvals(&self.settings.options.host, &self.settings.workspace.root, &approvals);
            observer.notice(&match saved {
                Ok(()) => {
                    format!("always allowed now, in .autohand/settings.local.json: {}", names.join(", "))
                }
                Err(error) => format!("the approvals were not saved: {error:#}"),
            });
        }
    }
}
