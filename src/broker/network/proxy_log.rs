//! What the proxy has refused, and what the user has answered about hosts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use autohand_sandbox::proxy::{self, Ask, Asker, Destination, HostAnswer, Interceptor, Refusal, Upstream};
use autohand_sandbox::{Attributed, ProxyPort};

use super::NetworkAccess;
use crate::base::host::Host;
use crate::broker::settings::keys::DOMAINS_KEY;

/// For each command.
const MAX_REFUSALS: usize = 64;
/// A command can make up host names without end, and an unattended run answers each at once.
const MAX_ANSWERS: usize = 1000;

#[derive(Clone, Default)]
pub struct ProxyLog(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    refusals: Vec<Attributed<Refusal>>,
    answers: HashMap<Destination, HostAnswer>,
}

impl ProxyLog {
    /// Makes `proxy_port` enforce `network`, and report here.
    pub fn attach(
        &self,
        proxy_port: &mut ProxyPort,
        network: &NetworkAccess,
        host: &Host,
        asker: Option<Ask>,
        interceptor: Arc<dyn Interceptor>,
    ) -> Result<()> {
        let log = self.clone();
        proxy_port.configure(proxy::ProxySettings {
            allowlist: network.hosts().cloned().collect(),
            interceptor: Some(interceptor),
            upstream: Upstream::from_variables(&|name| host.var(name)?.to_str().map(String::from))?,
            ask: asker.map(|user| Arc::new(CachingAsker { user, log: self.clone() }) as Ask),
            remedy: |refusal| {
                format!(
                    " The user can allow it with `--allow-domain {}`, or in `{DOMAINS_KEY}`.",
                    refusal.grant()
                )
            },
            on_refusal: Arc::new(move |refusal| {
                let refusals = &mut log.lock().refusals;
                let of_command = refusals.iter().filter(|earlier| earlier.command == refusal.command).count();
                if of_command < MAX_REFUSALS && !refusals.contains(&refusal) {
                    refusals.push(refusal);
                }
            }),
        });
        Ok(())
    }

    /// Call it when a request has ended. It also forgets every answer but "always".
    pub fn take_refusals(&self) -> Vec<Attributed<Refusal>> {
        let mut seen = self.lock();
        seen.answers.retain(|_, answer| *answer == HostAnswer::Always);
        std::mem::take(&mut seen.refusals)
    }

    pub fn forget_answers(&self) {
        self.lock().answers.clear();
    }

    fn lock(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A command opens many connections, and one answer must do for them all.
struct CachingAsker {
    user: Ask,
    log: ProxyLog,
}

impl Asker for CachingAsker {
    fn ask(&self, destination: &Destination, is_awaited: &dyn Fn() -> bool) -> Option<HostAnswer> {
        let known = self.log.lock().answers.get(destination).copied();
        let answer = known.or_else(|| self.user.ask(destination, is_awaited))?;
        let answers = &mut self.log.lock().answers;
        if answers.len() < MAX_ANSWERS {
            answers.insert(destination.clone(), answer);
        }
        Some(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_that_ended_with_its_command_does_not_answer_for_the_next() {
        let script = Mutex::new(vec![HostAnswer::No, HostAnswer::Once, HostAnswer::No]);
        let user = Arc::new(move |_: &Destination| script.lock().unwrap().pop().unwrap());
        let (asker, host) = (CachingAsker { user, log: ProxyLog::default() }, "a.test".parse().unwrap());
        let answers = [false, true, true].map(|is_awaited| asker.ask(&host, &|| is_awaited));
        assert_eq!(answers, [None, Some(HostAnswer::Once), Some(HostAnswer::Once)]);
    }
}
