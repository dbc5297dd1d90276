//! The policy's answer to one attempt, and how it is worded.

use std::fmt::{self, Display};
use std::path::PathBuf;

use autohand_sandbox::proxy::Destination;

use super::Grant;
use crate::broker::spec::{ManagedPolicy, managed_source};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attempt {
    Read(PathBuf),
    Write(PathBuf),
    Socket(PathBuf),
    Connect(Destination),
    /// To a host that is not known.
    Download,
    /// A server in the jail listens on this port, for the user.
    Serve(u16),
    /// From this remote, through the host.
    Fetch(String),
    Push {
        branch: String,
        remote: String,
    },
    /// A method and a URL, for a host that has routes.
    Request(String),
    /// A program starts a sandbox of its own.
    Sandbox,
}

impl Attempt {
    /// In the form of the arguments of `sandbox why`.
    pub fn verb_and_target(&self) -> (&'static str, String) {
        match self {
            Self::Read(path) => ("read", path.display().to_string()),
            Self::Write(path) => ("write", path.display().to_string()),
            Self::Socket(path) => ("connect", path.display().to_string()),
            Self::Serve(port) => ("serve", format!("port {port}")),
            Self::Fetch(remote) => ("fetch", remote.clone()),
            Self::Push { branch, remote } => ("push", format!("{branch} to {remote}")),
            Self::Request(request) => ("request", request.clone()),
            Self::Sandbox => ("start", "a sandbox of its own".into()),
            Self::Download => ("connect", "the network".into()),
            Self::Connect(destination) => ("connect", destination.to_string()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// The attempt was made.
    Seen,
    /// A command that failed, or an error that it printed, names the target.
    Named,
}

#[derive(Clone, Debug)]
pub struct Ruling {
    pub attempt: Attempt,
    pub is_allowed: bool,
    pub rule: String,
    pub source: String,
    /// `None` if it is allowed, or nothing can allow it.
    pub grant: Option<Grant>,
    /// What to know before giving the grant.
    pub caveat: Option<&'static str>,
    pub certainty: Certainty,
    /// The command that made the attempt, if that is not the one which the report is about.
    pub earlier_command: Option<String>,
}

impl Ruling {
    pub fn allowed(attempt: Attempt, rule: impl Display, source: impl Display) -> Self {
        Self { is_allowed: true, ..Self::denied(attempt, rule, source) }
    }

    pub(super) fn denied(attempt: Attempt, rule: impl Display, source: impl Display) -> Self {
        let (rule, source) = (rule.to_string(), source.to_string());
        Self {
            attempt,
            is_allowed: false,
            rule,
            source,
            grant: None,
            caveat: None,
            certainty: Certainty::Seen,
            earlier_command: None,
        }
    }

    pub fn remedy(&self) -> Option<String> {
        let caveat = self.caveat.map(|caveat| format!(" ({caveat})")).unwrap_or_default();
        self.grant.as_ref().map(|grant| format!("{grant}{caveat}"))
    }

    /// Gives no advice that the managed policy would keep from working.
    pub fn under(self, policy: Option<&ManagedPolicy>) -> Self {
        let is_forbidden =
            self.grant.as_ref().zip(policy).is_some_and(|(grant, policy)| !policy.allows(grant));
        let is_its_rule = !self.is_allowed && self.source == managed_source().to_string();
        if is_forbidden || is_its_rule { Self { caveat: None, ..self.with(Grant::Managed) } } else { self }
    }

    pub(super) fn with(self, grant: impl Into<Option<Grant>>) -> Self {
        Self { grant: grant.into(), ..self }
    }
}

/// A denial, in one line.
impl Display for Ruling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, target) = self.attempt.verb_and_target();
        let verb = if verb == "connect" { "connect to" } else { verb };
        match self.certainty {
            _ if matches!(self.attempt, Attempt::Serve(_)) => {
                write!(out, "a server listens on {target}, and only the jail can reach it")?
            }
            Certainty::Seen => write!(out, "the sandbox blocked an attempt to {verb} {target}")?,
            Certainty::Named => {
                write!(out, "the command may have needed to {verb} {target}, which the sandbox blocks")?
            }
        }
        if let Some(line) = &self.earlier_command {
            write!(out, ", made by the earlier command {line:?}")?;
        }
        let advice =
            self.remedy().map_or("No grant allows it".into(), |remedy| format!("To allow it: {remedy}"));
        write!(out, ": {} ({}). {advice}", self.rule, self.source)
    }
}
