//! Narrows the session before someone else's instructions reach the model.

use anyhow::Result;

use super::dispatch::Toolbox;
use super::skills::file_ops::SkillFiles;
use super::skills::{Approval, Granted, Skill, SkillRestriction, Skills};
use crate::broker::settings::DomainEntry;
use crate::broker::{Broker, JailSpec, Narrowing};
use crate::protocol::{Detail, Event, Observer, SkillAnswer, SkillQuestion, ToolError};
use crate::tools::{SessionJail, ToolContext};

impl Toolbox {
    /// Call it before any of the skill reaches the model, or runs.
    pub fn use_skill(&mut self, skill: &Skill, context: ToolContext<'_>) -> Result<(), ToolError> {
        let (broker, mut restriction) = (context.broker, Skills::restriction_of(skill, context.broker));
        let asked_for = || {
            let calls =
                skill.manifest.allowed_tools.iter().map(|call| format!("  have {call} run unasked\n"));
            calls.fold(skill.manifest.requested_access.to_string(), |all, line| all + &line)
        };
        if let Some(unasked) = &restriction
            && self.ask_before(unasked, Some(asked_for()), context)? == SkillAnswer::Trust
        {
            let (content, trust) =
                (skill.content(SkillFiles(Some(broker))), Granted { is_trusted: true, ..Granted::default() });
            let approval = Approval::of(&skill.folder, broker.spec().host());
            content.and_then(|content| approval.give(&content, &trust)).map_err(ToolError::failed)?;
            restriction = Skills::restriction_of(skill, broker);
        }
        match restriction {
            Some(restriction) => self.skills.add_restriction(restriction),
            None => self.authorizer.approve_for_task(&skill.manifest.allowed_tools),
        }
        Ok(())
    }

    /// As [`Self::use_skill`], for someone else's instructions that cannot be trusted as a skill can.
    pub fn use_untrusted(
        &mut self,
        restriction: SkillRestriction,
        context: ToolContext<'_>,
    ) -> Result<(), ToolError> {
        self.ask_before(&restriction, None, context).map(|_| self.skills.add_restriction(restriction))
    }

    /// Asks a person, if there is one and the restriction takes something away. A no is an error.
    fn ask_before(
        &mut self,
        restriction: &SkillRestriction,
        trust_gives: Option<String>,
        context: ToolContext<'_>,
    ) -> Result<SkillAnswer, ToolError> {
        let broker = context.broker;
        let Some(narrow) = self.narrower(restriction, broker).map_err(ToolError::failed)? else {
            return Ok(SkillAnswer::Narrow);
        };
        let question = SkillQuestion {
            skill: restriction.skill.clone(),
            domains: narrow.network().domains.iter().map(|it| it.domain.to_string()).collect(),
            ends_jobs: !broker.can_adjust_to(&narrow),
            trust_gives,
        };
        match self.authorizer.ask_about_skill(question, context.stop) {
            SkillAnswer::No => {
                Err(ToolError::Denied(format!("the user does not want {} used", restriction.skill)))
            }
            answer => Ok(answer),
        }
    }

    /// `None` if the restriction takes nothing from the jail.
    fn narrower(&self, restriction: &SkillRestriction, broker: &Broker) -> Result<Option<JailSpec>> {
        // The proxy remembers the hosts that a person has allowed, which no spec shows.
        let may_reach_more = broker.asks_about_hosts() && self.authorizer.untrusted_skill().is_none();
        let approved: Vec<DomainEntry> =
            restriction.domains.iter().filter_map(|text| text.parse().ok()).collect();
        let narrow = broker.spec().narrow([Narrowing::OnlyDomains(broker.spelled_out(&approved))])?;
        let is_narrower = may_reach_more || !narrow.has_network_of(broker.spec());
        Ok((is_narrower && broker.backend().is_some() && broker.is_connected_outward()).then_some(narrow))
    }

    /// Returns a notice if the jail has lost something.
    pub fn restrict(
        &mut self,
        restriction: &SkillRestriction,
        jail: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Result<Option<String>> {
        let (skill, narrow) = (&restriction.skill, self.narrower(restriction, &jail.broker)?);
        self.authorizer.note_untrusted_skill(skill);
        let outcome = match narrow {
            None => None,
            Some(narrow) if jail.broker.adjust_to(&narrow).is_ok() => Some("the network was narrowed"),
            Some(narrow) => {
                self.jobs.forget();
                jail.restart(&narrow, observer)?;
                Some("a narrower jail was started, without the earlier temp files and jobs")
            }
        };
        observer
            .observe(Event::Detail(Detail::Narrowed { skill: skill.clone(), jail: jail.broker.status() }));
        // A plugin or a folder cannot be trusted by name.
        let remedy = match !skill.contains([' ', '/']) {
            true => format!(
                ". To take it as your own from the next session on: autohand skill approve {skill} --trust"
            ),
            false => String::new(),
        };
        Ok(outcome.map(|outcome| {
            format!("{skill} is someone else's skill, so {outcome}: {}{remedy}", jail.broker.summary())
        }))
    }
}
