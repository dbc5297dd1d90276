//! Narrows the session before someone else's instructions reach the model.

use anyhow::Result;

use super::dispatch::Toolbox;
use super::skills::SkillRestriction;
use crate::broker::Narrowing;
use crate::broker::settings::DomainEntry;
use crate::protocol::{Detail, Event, Observer};
use crate::tools::SessionJail;

impl Toolbox {
    /// Returns a notice if the jail was replaced.
    pub fn restrict(
        &mut self,
        restriction: &SkillRestriction,
        jail: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Result<Option<String>> {
        let (skill, broker) = (&restriction.skill, &jail.broker);
        // The proxy remembers the hosts that a person has allowed, which no spec shows.
        let may_reach_more = broker.asks_about_hosts() && self.authorizer.untrusted_skill().is_none();
        self.authorizer.note_untrusted_skill(skill);
        let approved: Vec<DomainEntry> =
            restriction.domains.iter().filter_map(|text| text.parse().ok()).collect();
        let narrow = broker.spec().narrow([Narrowing::OnlyDomains(broker.spelled_out(&approved))])?;
        let is_replaced = (may_reach_more || !narrow.has_network_of(broker.spec()))
            && broker.backend().is_some()
            && broker.is_connected_outward();
        if is_replaced {
            self.jobs.forget();
            jail.restart(&narrow, observer)?;
        }
        observer
            .observe(Event::Detail(Detail::Narrowed { skill: skill.clone(), jail: jail.broker.status() }));
        Ok(is_replaced.then(|| {
            format!(
                "{skill} is someone else's skill, so a narrower jail was started, without the earlier temp files and jobs: {}",
                jail.broker.summary()
            )
        }))
    }
}
