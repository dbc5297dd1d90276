//! Holds a spec to the managed policy, when it is resolved and again after each widening.

use std::path::Path;

use anyhow::{Result, ensure};
use autohand_sandbox::{Access, Network, Source};

use super::managed::{MANAGED_FILE, ManagedPolicy, managed_source};
use super::{Enforcement, JailSpec, PathRule};
use crate::base::resolve::ResolvedPath;
use crate::broker::settings::{GitSettings, NetworkMode};

impl JailSpec {
    pub(super) fn add_managed_restrictions(&mut self, policy: &ManagedPolicy) -> Result<()> {
        // Each entry holds for the account's home, and for the one that `HOME` names.
        // A relative one also holds from the root of each repository that `--path` has led into.
        let above = self.workspace.root.ancestors().skip(1).filter(|folder| folder.join(".git").exists());
        let repositories = Vec::from_iter(above.map(|folder| folder.display().to_string()));
        let in_both = |texts: &[String]| {
            let in_account = texts
                .iter()
                .filter_map(|text| Some(format!("{}/{}", policy.home.display(), text.strip_prefix("~/")?)));
            let relative = texts.iter().filter(|text| !text.starts_with(['/', '~', '$']));
            let in_repositories = relative.flat_map(|text| {
                repositories.iter().map(|root| format!("{root}/{}", text.trim_start_matches("./")))
            });
            Vec::from_iter(texts.iter().cloned().chain(in_account).chain(in_repositories))
        };
        let told = self.restrictions.unmatched.len();
        self.deny(&in_both(&policy.deny_read), &managed_source(), &Access::Hidden)?;
        self.deny(&in_both(&policy.deny_write), &managed_source(), &Access::ReadOnly)?;
        self.restrictions.unmatched.truncate(told);
        let path = Path::new(MANAGED_FILE).with_file_name("");
        self.restrictions.paths.push(PathRule { path, access: Access::ReadOnly, source: managed_source() });
        Ok(())
    }

    /// What is taken away is listed in [`Self::withheld`]. What cannot be taken away is an error.
    pub(super) fn apply_ceiling(&mut self) -> Result<()> {
        let Some(policy) = self.managed.clone() else { return Ok(()) };
        ensure!(
            policy.no_sandbox || self.enforcement != Enforcement::Off,
            "{} allows no run without the sandbox",
            managed_source()
        );
        if !policy.no_sandbox {
            self.enforcement = Enforcement::Required;
        }
        self.limit_paths(&policy)?;
        self.limit_network(&policy);
        let taken = self
            .grants
            .excluded
            .retain(|pattern| policy.excluded_commands.iter().any(|it| it.trim() == pattern.trim()));
        self.withheld.extend(taken.into_iter().map(|pattern| format!("running `{pattern}` outside")));
        self.grants.may_ask_to_leave &= policy.allow_unsandboxed_commands;

        // A default that is lower stays.
        let (own, most) = (&mut self.restrictions.resources, policy.limits);
        let now = own.with_defaults();
        own.memory = lower(own.memory, now.memory, most.memory);
        own.processes = lower(own.processes, now.processes, most.processes);
        own.temp = lower(own.temp, now.temp, most.temp);
        Ok(())
    }

    fn limit_paths(&mut self, policy: &ManagedPolicy) -> Result<()> {
        let real = |path: &Path| ResolvedPath::to(&self.workspace.root.join(path)).map(|it| it.end);
        let managed = self.restrictions.paths.iter().filter(|rule| rule.source == managed_source());
        let denied =
            managed.map(|rule| Ok((real(&rule.path)?, rule.access.clone()))).collect::<Result<Vec<_>>>()?;
        // A deeper grant would win over a restriction.
        let is_allowed = |path: &Path, access: &Access| {
            let is_beneath = |(top, denial): &(_, Access)| {
                (*denial == Access::Hidden || *access == Access::Write)
                    && real(path).is_ok_and(|it| it.starts_with(top))
            };
            policy.allows_path(&self.workspace.root.join(path), access) && !denied.iter().any(is_beneath)
        };
        let is_copy = self.origin.as_ref().is_some_and(|origin| origin.is_copied);
        for folder in [self.workspace.root.clone()]
            .into_iter()
            .chain(self.workspace.git_folders().map(|git| git.common))
        {
            ensure!(
                is_copy || is_allowed(&folder, &Access::Write),
                "{} allows no workspace in {}",
                managed_source(),
                folder.display()
            );
        }
        let is_kept = |rule: &PathRule| {
            let is_in_copy = is_copy && real(&rule.path).is_ok_and(|it| it.starts_with(&self.workspace.root));
            matches!(rule.source, Source::BuiltIn(_)) || is_in_copy || is_allowed(&rule.path, &rule.access)
        };
        let (kept, taken): (Vec<_>, Vec<_>) = self.grants.paths.iter().cloned().partition(is_kept);
        self.withheld
            .extend(taken.iter().map(|rule| format!("{} from {}", rule.path.display(), rule.source)));
        self.grants.paths = kept;
        Ok(())
    }

    fn limit_network(&mut self, policy: &ManagedPolicy) {
        let (network, withheld) = (&mut self.network, &mut self.withheld);
        if network.mode > policy.network() {
            withheld.push(format!("the network mode {}", Network::from(network.mode)));
            if let (NetworkMode::On, Some(domains)) = (network.mode, &policy.domains) {
                network.domains.clone_from(domains);
            }
            network.mode = policy.network();
        }
        if let Some(most) = &policy.domains {
            for own in std::mem::take(&mut network.domains) {
                let shared = most.iter().filter_map(|limit| own.within(limit, &own.source));
                let before = network.domains.len();
                network.domains.extend(shared);
                withheld.extend((network.domains.len() == before).then(|| own.domain.to_string()));
            }
            let routes = network.routes.extract_if(.., |route| !policy.allows_host(&route.host.0, false));
            withheld.extend(routes.map(|route| format!("the route to {}", route.host.0)));
        }
        let ports = network.host_ports.extract_if(.., |port| !policy.allows_host_port(port.get()));
        withheld.extend(ports.map(|port| format!("the host's port {port}")));
        network.shares_loopback &= policy.network() == NetworkMode::On;
        if network.git.fetches() && !policy.allows_fetching() {
            withheld.push("fetching and pushing".into());
            network.git = GitSettings { sign: network.git.sign, ..GitSettings::default() };
        }
        for wanted in std::mem::take(&mut network.git.push) {
            let kept = policy.push_within(&wanted);
            withheld
                .extend((!kept.contains(&wanted)).then(|| format!("pushing to all of {}", wanted.as_str())));
            network.git.fetch |= kept.is_empty();
            network.git.push.extend(kept);
        }
    }
}

/// `own`, unless `most` is lower than what is in force `now`.
fn lower<T: Ord + Copy>(own: Option<T>, now: Option<T>, most: Option<T>) -> Option<T> {
    most.filter(|most| now.is_none_or(|now| *most < now)).or(own)
}
