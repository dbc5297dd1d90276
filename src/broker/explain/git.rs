//! Rulings on what git does through the host.

use super::{Attempt, Explainer, Grant, Ruling};
use crate::broker::settings::PushKind;
use crate::broker::settings::keys::{FETCH_KEY, PUSH_KEY};

const DECLINED: &str = "the user declined it";

impl Ruling {
    pub(super) fn on_granted_fetch(remote: String) -> Self {
        Self::allowed(Attempt::Fetch(remote), "the host fetches, with your login", FETCH_KEY)
    }

    pub fn on_refused_fetch(remote: String, was_declined: bool) -> Self {
        let rule = if was_declined { DECLINED } else { "fetching is not granted" };
        Self::denied(Attempt::Fetch(remote), rule, FETCH_KEY).with(Grant::Fetch)
    }

    pub fn on_refused_push(branch: &str, remote: &str, kind: PushKind, was_declined: bool) -> Self {
        let (rule, grant) = match kind {
            PushKind::Branch => ("no grant covers this branch", Grant::Push(branch.into())),
            PushKind::Forced => ("no grant covers a forced push", Grant::PushInPerson),
            PushKind::Deletion => ("no grant covers a deletion", Grant::PushInPerson),
            PushKind::Tag => ("no grant covers a tag, or any ref that is no branch", Grant::PushInPerson),
            PushKind::Submodule => ("no grant covers a push from a submodule", Grant::PushInPerson),
            PushKind::Managed => ("the managed policy does not allow it", Grant::Managed),
            PushKind::FromHere => {
                ("nothing is pushed from a read-only jail, or from a copy", Grant::WritableMode)
            }
        };
        let attempt = Attempt::Push { branch: branch.into(), remote: remote.into() };
        Self::denied(attempt, if was_declined { DECLINED } else { rule }, PUSH_KEY).with(grant)
    }
}

impl Explainer {
    /// `refspec` is as `git push` takes it.
    pub(super) fn rule_on_push(&self, refspec: &str, remote: &str) -> Ruling {
        let name = refspec.rsplit(':').next().unwrap_or_default().trim_start_matches('+');
        let branch = name.strip_prefix("refs/heads/").unwrap_or(name);
        let kind = match refspec.chars().next() {
            _ if !self.context.can_push => PushKind::FromHere,
            Some(':') => PushKind::Deletion,
            _ if branch.starts_with("refs/") => PushKind::Tag,
            Some('+') => PushKind::Forced,
            _ => PushKind::Branch,
        };
        let kind = if self.context.managed.as_ref().is_none_or(|it| it.allows_push(branch, kind)) {
            kind
        } else {
            PushKind::Managed
        };
        if !self.context.network.git.covers(branch, kind) {
            return Ruling::on_refused_push(branch, remote, kind, false);
        }
        let attempt = Attempt::Push { branch: branch.into(), remote: remote.into() };
        Ruling::allowed(
            attempt,
            "the host may create this branch or move it forward, with your login",
            PUSH_KEY,
        )
    }
}
