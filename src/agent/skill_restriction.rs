//! Narrows the session before someone else's instructions reach the model.

use anyhow::Result;

use super::Agent;
use super::conversation::SessionEntry;
use crate::broker::settings::DomainEntry;
use crate::protocol::Observer;
use crate::toolbox::skills::SkillRestriction;
use crate::tools::SessionJail;

impl Agent {
    /// For the skills that have just been used. After an error, their text must not be passed on.
    pub fn heed_skills(
        &mut self,
        site: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Result<Vec<String>> {
        let mut news = Vec::new();
        for caution in self.toolbox.skills.take_cautions() {
            if !self.conversation.cautions().contains(&caution) {
                self.conversation.record(SessionEntry::Skill(caution.clone()))?;
            }
            news.extend(self.narrow(&caution, site, observer)?);
        }
        Ok(news)
    }

    /// Returns what to say, if the jail was replaced.
    pub fn narrow(
        &mut self,
        caution: &SkillRestriction,
        site: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Result<Option<String>> {
        // The proxy remembers the hosts that a person has allowed, which no setting shows.
        let may_reach_more = site.broker.setup().ask.is_some() && self.toolbox.gate.wary_of().is_none();
        self.toolbox.gate.be_wary_of(&caution.skill);
        let approved: Vec<DomainEntry> =
            caution.domains.iter().filter_map(|text| text.parse().ok()).collect();
        let mut setup = site.broker.setup().clone();
        setup.reach_only(site.broker.reachable(&approved).0);
        let is_so_already = setup.has_network_of(site.broker.setup()) && !may_reach_more;
        if is_so_already || site.broker.backend().is_none() || !site.broker.is_connected_outward() {
            observer.narrowed(&caution.skill, &site.broker);
            return Ok(None);
        }
        self.toolbox.jobs.forget();
        site.restart(setup, observer)?;
        observer.narrowed(&caution.skill, &site.broker);
        let (skill, jail) = (&caution.skill, site.broker.summary());
        Ok(Some(format!(
            "{skill} is someone else's skill, so a narrower jail was started, without the earlier temp files and jobs: {jail}"
        )))
    }
}
