//! Says what the sandbox denies, by which rule, and the narrowest way to allow it.

mod grant;
mod mentions;
mod paths;
mod ruling;

use std::path::PathBuf;

use autohand_sandbox::proxy::{Destination, Reason, Refusal};
use autohand_sandbox::{Denial, Network, Policy, Source};

pub use self::grant::Grant;
use self::mentions::Mentions;
pub use self::mentions::destination_of;
pub use self::ruling::{Attempt, Certainty, Ruling};
use super::About;
use super::network::{DOMAINS_KEY, HOST_PORTS_KEY, Reach};
use crate::host::Host;

/// More would bury the command's own error.
const MAX_TOLD: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    User,
    /// It must not learn which hidden files exist, nor where hidden links lead.
    Model,
}

pub struct Explainer<'a> {
    pub policy: Policy,
    /// Places that no rule covers and the sweep guards, with what each holds.
    pub swept: Vec<(PathBuf, &'static str)>,
    /// The folders that only the permission mode keeps from being written.
    pub read_only: &'a [PathBuf],
    pub reach: &'a Reach,
    pub host: &'a Host,
    pub audience: Audience,
}

/// A request that has failed.
pub struct Failure<'a> {
    pub about: &'a About,
    pub directory: &'a std::path::Path,
    pub output: &'a str,
}

impl Explainer<'_> {
    pub fn rule_on(&self, attempt: Attempt) -> Ruling {
        match attempt {
            Attempt::Read(path) => self.reading(&path),
            Attempt::Write(path) => self.writing(&path),
            Attempt::Socket(path) => self.using_socket(&path),
            Attempt::Connect(destination) => self.connecting(destination),
        }
    }

    pub fn refusal(&self, refusal: &Refusal) -> Ruling {
        let ruling =
            Ruling::denied(Attempt::Connect(refusal.destination.clone()), refusal.reason, DOMAINS_KEY);
        match refusal.reason {
            Reason::Declined => ruling,
            Reason::NotListed | Reason::Private(_) => ruling.with(Grant::Domain(refusal.grant())),
        }
    }

    /// `None` for what programs try as a matter of course, and get over.
    pub fn supervisors(&self, denial: Denial) -> Option<Ruling> {
        let ruling = match denial {
            Denial::Read(path) if path.symlink_metadata().is_ok() => self.reading(&path),
            Denial::Write(path) if !path.iter().any(|name| name == "__pycache__") => self.writing(&path),
            Denial::Socket(path) if !path.ends_with("nscd/socket") => self.using_socket(&path),
            Denial::Connect(address) => self.connecting_directly(address.into()),
            Denial::Read(_) | Denial::Write(_) | Denial::Socket(_) => return None,
        };
        Some(ruling).filter(|ruling| !ruling.is_allowed)
    }

    /// What may have made a request fail. `facts` are a supervisor's, where the backend has one.
    pub fn causes(&self, failure: &Failure<'_>, facts: Option<&[Ruling]>) -> Vec<Ruling> {
        let line = match failure.about {
            About::Read(path) => return denied([self.reading(&failure.directory.join(path))]),
            About::Write(path) => return denied([self.writing(&failure.directory.join(path))]),
            About::Command(line) => line,
        };
        let mentions = Mentions::of(line, failure, &self.host.home);
        let mut suspects = match facts {
            Some(_) => Vec::new(),
            None => mentions.paths.iter().filter_map(|mention| self.suspect(mention)).collect(),
        };
        // A name that does not resolve leaves no fact on any backend.
        let is_unseen = |destination: &Destination| match destination.is_localhost() {
            true => facts.is_none(),
            false => self.reach.mode == Network::Off,
        };
        suspects.extend(mentions.destinations.into_iter().filter(is_unseen).map(|it| self.connecting(it)));
        suspects.iter_mut().for_each(|ruling| ruling.certainty = Certainty::Named);
        // The last refusal is the closest to the failure.
        denied(facts.unwrap_or_default().iter().rev().cloned().chain(suspects))
    }

    fn connecting(&self, destination: Destination) -> Ruling {
        let listed = self.reach.domains.iter().find(|(domain, _)| domain.matches(&destination));
        let is_proxied = self.reach.mode == Network::Allowlist
            && (!destination.is_localhost() || listed.is_some() && destination.address().is_some());
        if !is_proxied {
            return self.connecting_directly(destination);
        }
        match listed {
            Some((domain, source)) => {
                let proviso =
                    destination.address().map_or(", unless it resolves to a private address", |_| "");
                Ruling::allowed(
                    Attempt::Connect(destination),
                    format!("it matches {domain}{proviso}"),
                    source,
                )
            }
            None => self.refusal(&Refusal { destination, reason: Reason::NotListed }),
        }
    }

    fn connecting_directly(&self, destination: Destination) -> Ruling {
        let (attempt, port) = (Attempt::Connect(destination.clone()), destination.port());
        let source = Source::BuiltIn(format!("network mode {}", self.reach.mode));
        let is_listed = self.reach.domains.iter().any(|(domain, _)| domain.matches(&destination));
        match self.reach.mode {
            Network::On => Ruling::allowed(attempt, "the network is on", source),
            _ if destination.is_localhost() && self.reach.host_ports.contains(&port) => {
                Ruling::allowed(attempt, "the host's port is granted", HOST_PORTS_KEY)
            }
            _ if destination.is_localhost() => {
                Ruling::denied(attempt, "the jail reaches its own servers there, and not the host's", source)
                    .with(Grant::HostPort(port))
            }
            Network::Off if is_listed => {
                Ruling::denied(attempt, "it is listed, but the network is off", source).with(Grant::Allowlist)
            }
            Network::Off => {
                Ruling::denied(attempt, "the network is off", source).with(Grant::Domain(destination))
            }
            Network::Allowlist => {
                let rule = "connections must go through the proxy in $https_proxy, which this one did not";
                Ruling::denied(attempt, rule, source).with(Grant::OpenNetwork)
            }
        }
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
