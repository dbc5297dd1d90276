//! The ways to take something from a jail.

use std::env::{join_paths, split_paths};
use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::Result;
use autohand_sandbox::{Access, Source};

use super::{Enforcement, JailSpec, NetworkGrants, Owner, PathRule};
use crate::base::programs::TrustedPrograms;
use crate::broker::profiles;
use crate::broker::settings::{GitSettings, ListedDomain, NetworkMode};

#[derive(Clone, Debug)]
pub enum Narrowing {
    /// Without a jail, nothing runs.
    Enforced,
    /// The workspace and the added folders can only be read.
    ReadOnly,
    /// Takes away every [`super::Grants`] field, also one that is added later.
    NoGrants,
    /// Takes away the granted paths of this kind.
    Without(Access),
    /// No command runs outside.
    NoWayOut,
    /// For a jail that runs beside the one which has them.
    NoPublishedPorts,
    /// No toolchain is granted.
    NoProfiles,
    /// Of all that the jail can connect to, only these domains stay, and with no credential of the user's.
    OnlyDomains(Vec<ListedDomain>),
    /// With the reason that a denial gives.
    Hide(PathBuf, &'static str),
    DenyWrite(PathBuf, &'static str),
    /// No variable may hold one of these values.
    Withhold(Vec<String>),
    /// `PATH` loses the folders that the jails before this one could write.
    TrustedPath,
    /// Gives the jail caches of its own. Only a session's jail publishes ports, and no stranger's code uses the user's
    /// credentials.
    For(Owner),
}

impl JailSpec {
    /// The result allows nothing that this one does not.
    pub fn narrow(&self, steps: impl IntoIterator<Item = Narrowing>) -> Result<Self> {
        let mut spec = self.clone();
        steps.into_iter().try_for_each(|step| spec.take_away(step)).map(|()| spec)
    }

    fn take_away(&mut self, step: Narrowing) -> Result<()> {
        match step {
            Narrowing::Enforced => self.enforcement = Enforcement::Required,
            Narrowing::ReadOnly => {
                self.is_read_only = true;
                // Only the kernel can keep it so.
                if self.enforcement == Enforcement::IfAvailable {
                    self.enforcement = Enforcement::Required;
                }
            }
            Narrowing::NoGrants => {
                self.remember_writable()?;
                let withdrawn = std::mem::take(&mut self.grants).extra_profiles;
                self.restrictions.withdrawn_profiles.extend(profiles::files_among(&withdrawn));
            }
            Narrowing::Without(access) => {
                self.remember_writable()?;
                self.grants.paths.retain(|rule| rule.access != access);
            }
            Narrowing::NoWayOut => (self.grants.excluded, self.grants.may_ask_to_leave) = Default::default(),
            Narrowing::NoPublishedPorts => self.grants.published_ports.clear(),
            Narrowing::NoProfiles => self.profiles = Some(Vec::new()),
            Narrowing::OnlyDomains(wanted) => {
                self.network = self.network.limited_to(&wanted);
                self.grants.paths.retain(|rule| rule.access != Access::Socket);
            }
            Narrowing::Hide(path, why) => self.restrict(path, Access::Hidden, why),
            Narrowing::DenyWrite(path, why) => self.restrict(path, Access::ReadOnly, why),
            Narrowing::Withhold(secrets) => self.restrictions.secrets.extend(secrets),
            Narrowing::TrustedPath => {
                let programs = TrustedPrograms::new(&self.host, self.formerly_writable.clone());
                if let Some(path) = self.host.env.get_mut(OsStr::new("PATH")) {
                    *path = join_paths(split_paths(path).filter(|folder| !programs.jail_can_change(folder)))?;
                }
            }
            Narrowing::For(owner) => {
                match owner {
                    // It runs the session's own code, and may have to install what that needs.
                    Owner::Check | Owner::Reader => self.network.git = GitSettings::default(),
                    _ => self.network.withhold_credentials(),
                }
                (self.owner, self.grants.published_ports) = (owner, Vec::new());
                // The session's jail has said so.
                (self.restrictions.unmatched, self.withheld) = Default::default();
            }
        }
        Ok(())
    }

    /// Otherwise the new jail would trust the programs that this one left there, and show its secrets.
    pub(super) fn remember_writable(&mut self) -> Result<()> {
        self.formerly_writable.extend(self.writable()?);
        self.formerly_writable.sort();
        self.formerly_writable.dedup();
        Ok(())
    }

    fn restrict(&mut self, path: PathBuf, access: Access, why: &str) {
        self.restrictions.paths.push(PathRule { path, access, source: Source::BuiltIn(why.into()) });
    }
}

impl NetworkGrants {
    /// Whether the proxy reads the requests to some host.
    pub fn has_routes(&self) -> bool {
        self.mode == NetworkMode::Allowlist
            && (!self.routes.is_empty() || self.domains.iter().any(|it| it.registry.is_some()))
    }

    /// The part of `wanted` that this allows, and nothing else.
    pub fn limited_to(&self, wanted: &[ListedDomain]) -> Self {
        let mut narrow = Self::default();
        for entry in wanted {
            let shared = match self.mode {
                NetworkMode::Off => continue,
                NetworkMode::Allowlist => {
                    Vec::from_iter(self.domains.iter().filter_map(|own| entry.within(own, &own.source)))
                }
                NetworkMode::On => vec![entry.clone()],
            };
            for entry in shared {
                narrow.domains.extend(Some(entry).filter(|entry| !narrow.domains.contains(entry)));
            }
            let is_followed = |name: &String| self.mode == NetworkMode::On || self.registries.contains(name);
            narrow.registries.extend(
                entry.registry.clone().filter(|it| is_followed(it) && !narrow.registries.contains(it)),
            );
        }
        // A route also limits its host, so it stays for as long as that host does.
        let routes = self.routes.iter().filter(|_| self.mode == NetworkMode::Allowlist);
        narrow
            .routes
            .extend(routes.filter(|route| wanted.iter().any(|it| it.domain.matches(&route.host.0))).cloned());
        if !narrow.domains.is_empty() || !narrow.routes.is_empty() {
            narrow.mode = NetworkMode::Allowlist;
        }
        narrow.withhold_credentials();
        narrow
    }

    fn withhold_credentials(&mut self) {
        (self.git, self.withholds_logins) = (GitSettings::default(), true);
        self.routes.iter_mut().for_each(|route| route.credential = None);
    }
}
