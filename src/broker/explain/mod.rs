//! Says what the sandbox denies, by which rule, and the narrowest way to allow it.

mod evidence;
mod git;
mod grant;
mod hosts;
mod mentions;
mod paths;
mod requests;
mod ruling;

use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use autohand_sandbox::{Denial, Policy};

pub use self::evidence::Evidence;
pub use self::grant::{Grant, SkillGrant};
use self::mentions::Mentions;
pub use self::ruling::{Attempt, Certainty, Ruling};
use super::Purpose;
use super::guard::{GuardRefusal, SharedGuard};
use super::network::NetworkAccess;
use super::profiles::{Hints, SecretKinds};
use super::protection::Protection;
use super::spec::ManagedPolicy;
use crate::base::host::Host;
use crate::base::wildcard;

/// More denials than this would bury the command's own error.
const MAX_REPORTED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    User,
    /// The model must not learn which hidden files exist, nor where hidden links lead.
    Model,
}

/// What a denial is explained against, besides the current policy.
#[derive(Clone)]
pub struct ExplainContext {
    pub network: NetworkAccess,
    pub host: Host,
    pub hints: Hints,
    pub secrets: SecretKinds,
    /// The folders that only the permission mode keeps from being written.
    pub read_only: Vec<PathBuf>,
    pub has_stand_ins: bool,
    pub can_push: bool,
    pub managed: Option<Arc<ManagedPolicy>>,
}

impl ExplainContext {
    pub fn explainer(self: &Arc<Self>, protection: &Protection, audience: Audience) -> Explainer {
        Explainer {
            policy: protection.policy(),
            guard: protection.guard.clone(),
            context: Arc::clone(self),
            audience,
        }
    }
}

pub struct Explainer {
    pub policy: Policy,
    pub guard: SharedGuard,
    pub context: Arc<ExplainContext>,
    pub audience: Audience,
}

impl Explainer {
    pub fn rule_on(&self, attempt: Attempt) -> Ruling {
        let ruling = match attempt {
            Attempt::Read(path) => self.rule_on_read(&path),
            Attempt::Write(path) => self.rule_on_write(&path),
            Attempt::Socket(path) => self.rule_on_socket(&path),
            Attempt::Connect(destination) => self.rule_on_connect(destination),
            Attempt::Download => self.rule_on_download(None),
            Attempt::Serve(port) => self.rule_on_server(port),
            Attempt::Fetch(remote) if self.context.network.git.fetches() => Ruling::on_granted_fetch(remote),
            Attempt::Fetch(remote) => Ruling::on_refused_fetch(remote, false),
            Attempt::Push { branch, remote } => self.rule_on_push(&branch, &remote),
            Attempt::Request(request) => self.rule_on_request(request),
            Attempt::Sandbox => {
                Ruling::denied(attempt, "the jail refuses new namespaces and Landlock rules", "always")
                    .with(Grant::NoInnerSandbox)
            }
        };
        ruling.under(self.context.managed.as_deref())
    }

    /// The ruling on what a supervisor refused. `None` for paths that programs routinely try and do not need.
    pub fn rule_on_denial(&self, denial: Denial) -> Option<Ruling> {
        let ruling = match denial {
            Denial::Read(path) | Denial::Write(path) | Denial::Socket(path) if self.is_routine(&path) => {
                return None;
            }
            Denial::Read(path) => path.symlink_metadata().ok().map(|_| self.rule_on_read(&path))?,
            Denial::Write(path) => self.rule_on_write(&path),
            Denial::Socket(path) => self.rule_on_socket(&path),
            Denial::Sandbox => self.rule_on(Attempt::Sandbox),
            Denial::Connect(address) => self.rule_on_direct_connect(address.into()),
        };
        Some(ruling).filter(|ruling| !ruling.is_allowed)
    }

    /// The ruling on what the guard refused. `None` for a routine path.
    pub fn rule_on_guard_refusal(
        &self,
        GuardRefusal { path, kind, reason }: &GuardRefusal,
    ) -> Option<Ruling> {
        (!self.is_routine(path)).then(|| self.guarded(path, *kind, reason))
    }

    fn is_routine(&self, path: &Path) -> bool {
        self.context.hints.routine.iter().any(|it| wildcard::matches_name(it, path.as_os_str()))
    }

    /// The denials that may explain how a request ended.
    pub fn causes(&self, evidence: &Evidence<'_>) -> Vec<Ruling> {
        let absolute = |path| evidence.directory.unwrap_or(Path::new("/")).join(path);
        let line = match evidence.failed {
            Some(Purpose::Read(path)) => return denied([self.rule_on_read(&absolute(path))]),
            Some(Purpose::Write(path)) => return denied([self.rule_on_write(&absolute(path))]),
            Some(Purpose::Command(line)) => Some(line.as_str()),
            None => None,
        };
        let ExplainContext { host, hints, secrets, .. } = &*self.context;
        let mentions = Mentions::of(line, evidence, &host.home, &hints.downloads, secrets);
        let files = mentions.paths.iter().filter_map(|mention| self.rule_on_mentioned_path(mention));
        let mut guesses = denied(files.chain(self.rule_on_mentioned_hosts(&mentions)));
        guesses.iter_mut().for_each(|ruling| ruling.certainty = Certainty::Named);

        let is_relevant =
            |fact: &&Ruling| line.is_some() || guesses.iter().any(|guess| guess.attempt == fact.attempt);
        // The last refusal is the closest to the failure.
        let facts: Vec<Ruling> = evidence.facts.iter().rev().filter(is_relevant).cloned().collect();
        // A failed DNS lookup reaches no supervisor, and neither does a read of a file that a mount hides.
        // So guesses are kept, except a guess about files when a refusal of the same kind was seen.
        let has_fact_like =
            |it: &Ruling| facts.iter().any(|fact| discriminant(&fact.attempt) == discriminant(&it.attempt));
        guesses
            .retain(|it| matches!(it.attempt, Attempt::Connect(_) | Attempt::Download) || !has_fact_like(it));
        denied(facts.into_iter().chain(guesses))
    }
}

fn denied(rulings: impl IntoIterator<Item = Ruling>) -> Vec<Ruling> {
    let mut reported: Vec<Ruling> = Vec::new();
    for ruling in rulings.into_iter().filter(|ruling| !ruling.is_allowed) {
        let is_same = |other: &Ruling| {
            other.attempt == ruling.attempt || other.grant.is_some() && other.grant == ruling.grant
        };
        if reported.len() < MAX_REPORTED && !reported.iter().any(is_same) {
            reported.push(ruling);
        }
    }
    reported
}
