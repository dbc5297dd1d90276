//! Says what the sandbox denies, by which rule, and the narrowest way to allow it.

mod grant;
mod hosts;
mod mentions;
mod paths;
mod ruling;

use std::mem::discriminant;
use std::path::{Path, PathBuf};

use autohand_sandbox::{Denial, Policy};

pub use self::grant::Grant;
use self::mentions::Mentions;
pub use self::mentions::destination_of;
pub use self::ruling::{Attempt, Certainty, Ruling};
use super::Purpose;
use super::guard::{GuardRefusal, SharedGuard};
use super::network::NetworkAccess;
use super::profiles::Hints;
use super::protection::Protection;
use crate::base::host::Host;
use crate::base::wildcard;

/// More denials than this would bury the command's own error.
const MAX_TOLD: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    User,
    /// The model must not learn which hidden files exist, nor where hidden links lead.
    Model,
}

/// What a denial is explained against, besides the current policy.
pub struct ExplainContext {
    pub network: NetworkAccess,
    pub host: Host,
    pub hints: Hints,
    /// The folders that only the permission mode keeps from being written.
    pub read_only: Vec<PathBuf>,
    pub has_stand_ins: bool,
}

impl ExplainContext {
    pub fn explainer(&self, protection: &Protection, audience: Audience) -> Explainer<'_> {
        Explainer { policy: protection.policy(), guard: protection.guard.clone(), context: self, audience }
    }
}

pub struct Explainer<'a> {
    pub policy: Policy,
    pub guard: SharedGuard,
    pub context: &'a ExplainContext,
    pub audience: Audience,
}

/// What is known about a request that has ended.
pub struct Evidence<'a> {
    /// `None` if the request has not failed.
    pub failed: Option<&'a Purpose>,
    /// `None` for a background job, which may have moved on since.
    pub directory: Option<&'a Path>,
    /// Empty where autohand does not see it.
    pub output: &'a str,
    /// What a supervisor has refused to this request.
    pub facts: &'a [Ruling],
}

impl Explainer<'_> {
    pub fn rule_on(&self, attempt: Attempt) -> Ruling {
        match attempt {
            Attempt::Read(path) => self.reading(&path),
            Attempt::Write(path) => self.writing(&path),
            Attempt::Socket(path) => self.using_socket(&path),
            Attempt::Connect(destination) => self.connecting(destination),
            Attempt::Download => self.downloading(None),
        }
    }

    /// The ruling on what a supervisor refused. `None` for paths that programs routinely try and do not need.
    pub fn supervisors(&self, denial: Denial) -> Option<Ruling> {
        let ruling = match denial {
            Denial::Read(path) | Denial::Write(path) | Denial::Socket(path) if self.is_routine(&path) => {
                return None;
            }
            Denial::Read(path) => path.symlink_metadata().ok().map(|_| self.reading(&path))?,
            Denial::Write(path) => self.writing(&path),
            Denial::Socket(path) => self.using_socket(&path),
            Denial::Connect(address) => self.connecting_directly(address.into()),
        };
        Some(ruling).filter(|ruling| !ruling.is_allowed)
    }

    /// The ruling on what the guard refused. `None` for a routine path.
    pub fn guards(&self, GuardRefusal { path, kind, reason }: &GuardRefusal) -> Option<Ruling> {
        (!self.is_routine(path)).then(|| self.guarded(path, *kind, reason))
    }

    fn is_routine(&self, path: &Path) -> bool {
        self.context.hints.routine.iter().any(|it| wildcard::matches_name(it, path.as_os_str()))
    }

    /// The denials that may explain how a request ended.
    pub fn causes(&self, evidence: &Evidence<'_>) -> Vec<Ruling> {
        let placed = |path| evidence.directory.unwrap_or(Path::new("/")).join(path);
        let line = match evidence.failed {
            Some(Purpose::Read(path)) => return denied([self.reading(&placed(path))]),
            Some(Purpose::Write(path)) => return denied([self.writing(&placed(path))]),
            Some(Purpose::Command(line)) => Some(line.as_str()),
            None => None,
        };
        let mentions = Mentions::of(line, evidence, &self.context.host.home, &self.context.hints.downloads);
        let files = mentions.paths.iter().filter_map(|mention| self.suspect(mention));
        let mut suspects = denied(files.chain(self.network_suspects(&mentions)));
        suspects.iter_mut().for_each(|ruling| ruling.certainty = Certainty::Named);

        let is_relevant =
            |fact: &&Ruling| line.is_some() || suspects.iter().any(|suspect| suspect.attempt == fact.attempt);
        // The last refusal is the closest to the failure.
        let facts: Vec<Ruling> = evidence.facts.iter().rev().filter(is_relevant).cloned().collect();
        // A failed DNS lookup reaches no supervisor, and neither does a read of a file that a mount hides.
        // So guesses are kept, except a guess about files when a refusal of the same kind was seen.
        let has_fact_like =
            |it: &Ruling| facts.iter().any(|fact| discriminant(&fact.attempt) == discriminant(&it.attempt));
        suspects
            .retain(|it| matches!(it.attempt, Attempt::Connect(_) | Attempt::Download) || !has_fact_like(it));
        denied(facts.into_iter().chain(suspects))
    }
}

fn denied(rulings: impl IntoIterator<Item = Ruling>) -> Vec<Ruling> {
    let mut told: Vec<Ruling> = Vec::new();
    for ruling in rulings.into_iter().filter(|ruling| !ruling.is_allowed) {
        let is_same = |other: &Ruling| {
            other.attempt == ruling.attempt || other.grant.is_some() && other.grant == ruling.grant
        };
        if told.len() < MAX_TOLD && !told.iter().any(is_same) {
            told.push(ruling);
        }
    }
    told
}
