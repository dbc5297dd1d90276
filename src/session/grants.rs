//! Widens the session's jail when a person says so, and again when the session is resumed.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Session, Settings};
use crate::agent::{GivenGrant, SessionEntry};
use crate::broker::JailSpec;
use crate::broker::explain::Ruling;
use crate::broker::settings::NetworkMode;
use crate::config::{Mode, Setting};
use crate::protocol::{Detail, Event, GrantAnswer, GrantQuestion, Observer, SessionGrant};
use crate::toolbox::skills::file_ops::SkillFiles;
use crate::toolbox::skills::{Approval, ApprovalState, Granted, RequestedAccess};
use crate::undo::work_area::WorkArea;

const MAX_QUESTIONS_AT_ONCE: usize = 3;

impl Session {
    /// Between two replies: sets the mode that the model has asked for, and offers what would lift `denials`.
    pub(super) fn adjust_jail(
        &mut self,
        wanted_mode: Option<Mode>,
        denials: &[Ruling],
        task: &str,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let had_jobs = self.has_running_jobs();
        wanted_mode.map(|mode| self.set_mode(mode, observer)).transpose()?;
        let given = self.offer_grants(denials, observer)?;
        self.require_jail()?;
        // The checkpoint so far does not cover what has only now become writable.
        if wanted_mode.is_some() || given.iter().any(|grant| grant.written_path().is_some()) {
            self.begin_checkpoint(task, observer)?;
        }
        self.start_servers(observer)?;
        if wanted_mode.is_some() || !given.is_empty() {
            observer.observe(Event::Detail(Detail::Changed {
                mode: self.mode().to_string(),
                jail: self.jail.broker.status(),
            }));
            observer
                .observe(Event::Detail(Detail::DenialsAndJobs { denials: Vec::new(), jobs: self.jobs() }));
        }
        let granted =
            given.iter().map(|grant| format!("the user lets the sandbox {grant}; try again what it blocked"));
        let ended = (had_jobs && !self.has_running_jobs() && (wanted_mode.is_some() || !given.is_empty()))
            .then(|| "the sandbox was replaced, which has ended your background jobs".into());
        granted.chain(ended).try_for_each(|text| self.agent.conversation.record(SessionEntry::Note { text }))
    }

    /// Asks the person, if there is one, about what would lift `denials`. Returns what was granted.
    pub fn offer_grants(
        &mut self,
        denials: &[Ruling],
        observer: &mut dyn Observer,
    ) -> Result<Vec<SessionGrant>> {
        let (mut given, stop) = (Vec::new(), self.jail.stop.clone());
        for question in self.grant_questions(denials) {
            let grant = question.grant.clone();
            let answer =
                self.toolbox.authorizer.consult(&stop, |person| person.ask_about_grant(question, &stop));
            stop.check()?;
            if answer != GrantAnswer::No {
                match self.widen(&grant, answer == GrantAnswer::Always, observer) {
                    Ok(()) => given.push(grant),
                    Err(error) => observer.notice(&format!("the jail stays as it was: {error:#}")),
                }
            }
        }
        Ok(given)
    }

    fn has_running_jobs(&self) -> bool {
        self.jobs().iter().any(|job| job.is_running())
    }

    fn grant_questions(&self, denials: &[Ruling]) -> Vec<GrantQuestion> {
        let mut questions: Vec<GrantQuestion> = Vec::new();
        for ruling in denials.iter().filter(|_| self.mode() != Mode::Unrestricted) {
            let Some(grant) = ruling.grant.as_ref().and_then(SessionGrant::of) else { continue };
            let is_futile = self.mode().is_read_only() && grant.writes();
            if !is_futile && questions.iter().all(|asked| asked.grant != grant) {
                let (can_save, ends_jobs) =
                    (self.setting_for(&grant).is_some(), grant.ends_jobs() && self.has_running_jobs());
                questions.push(GrantQuestion {
                    grant,
                    caveat: ruling.caveat,
                    can_save,
                    ends_jobs,
                    untrusted_skill: self.untrusted_skill().map(String::from),
                });
            }
        }
        questions.truncate(MAX_QUESTIONS_AT_ONCE);
        questions
    }

    /// `None` if no setting would give a later session this grant.
    fn setting_for(&self, grant: &SessionGrant) -> Option<Setting> {
        let is_offline = self.settings.config.sandbox.network.mode == NetworkMode::Off;
        let (key, entry) =
            grant.as_setting().filter(|_| !(is_offline && matches!(grant, SessionGrant::Domain(_))))?;
        Some(Setting::entry(key, entry))
    }

    /// Most grants need a wider jail, which ends background jobs. If that fails, the jail is as narrow as before.
    pub fn widen(
        &mut self,
        grant: &SessionGrant,
        for_always: bool,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        ensure!(self.jail.broker.backend().is_some(), "there is no sandbox to widen");
        let narrow = self.spec_in(self.mode())?;
        let wide = grant.added_to(&narrow)?;
        match grant {
            SessionGrant::SkillWrites(name) => {
                self.let_skill_write(name)?;
                observer.observe(Event::Detail(Detail::Granted(grant.clone())));
                return Ok(());
            }
            SessionGrant::PublishPort(_) => {
                self.jail.broker.adjust_to(&wide)?;
                self.jail.broker.take_notices().iter().for_each(|notice| observer.notice(notice));
            }
            _ => {
                let widened = self
                    .replace_jail(&wide, observer)
                    .and_then(|()| cover(&mut self.work_area, grant, &wide));
                widened.or_else(|error| self.replace_jail(&narrow, observer).and(Err(error)))?;
            }
        }
        observer.observe(Event::Detail(Detail::Granted(grant.clone())));
        self.unsaved_grants.extend(self.setting_for(grant).filter(|_| for_always));
        self.agent
            .conversation
            .record(SessionEntry::Grant(GivenGrant { grant: grant.clone(), leads_to: leads_to(grant) }))
    }

    fn let_skill_write(&self, name: &str) -> Result<()> {
        let (skill, broker) = (self.toolbox.skills.catalog.get(name)?, &self.jail.broker);
        let (host, files) = (broker.spec().host(), SkillFiles(Some(broker)));
        let is_unapproved = matches!(ApprovalState::of(skill, host, files), ApprovalState::Unapproved);
        ensure!(!is_unapproved, "{name} asks for more; see it with `autohand skill approve {name} --write`");
        let access = RequestedAccess { write: true, ..RequestedAccess::default() };
        Approval::of(&skill.folder, host).give(&skill.content(files)?, &Granted { access, is_trusted: false })
    }
}

/// `spec` with the grants that a resumed session had. One that no longer fits is left out, with a notice.
pub(super) fn with_earlier(
    mut spec: JailSpec,
    grants: &[GivenGrant],
    settings: &Settings,
    work_area: &mut WorkArea,
    observer: &mut dyn Observer,
) -> JailSpec {
    let is_kept_offline = settings.options.sandbox.sandbox_network == Some(NetworkMode::Off);
    for GivenGrant { grant, leads_to: led_to } in grants {
        let mut widen = || {
            ensure!(!(is_kept_offline && grant.opens_network()), "--sandbox-network is off");
            ensure!(leads_to(grant) == *led_to, "the path leads somewhere else now");
            let wide = grant.added_to(&spec)?;
            cover(work_area, grant, &wide).map(|()| wide)
        };
        match widen() {
            Ok(wide) => {
                if !(spec.is_read_only() && grant.writes()) {
                    observer.notice(&format!("as you allowed earlier in this session, the jail can {grant}"));
                }
                spec = wide;
            }
            Err(error) => observer.notice(&format!("the jail can no longer {grant}: {error:#}")),
        }
    }
    spec
}

fn leads_to(grant: &SessionGrant) -> Option<PathBuf> {
    grant.path()?.canonicalize().ok()
}

fn cover(work_area: &mut WorkArea, grant: &SessionGrant, wide: &JailSpec) -> Result<()> {
    grant.written_path().map_or(Ok(()), |path| work_area.cover(path, wide))
}
