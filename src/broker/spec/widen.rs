//! The ways to give a jail more. Each needs the user's word: a flag, a setting or an answer.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::Source;

use super::{Enforcement, JailSpec, Origin, PathRule};
use crate::base::resolve::ResolvedPath;
use crate::broker::profiles;
use crate::broker::settings::keys::DOMAINS_KEY;
use crate::broker::settings::{DomainEntry, NetworkMode, ResourceLimits};
use crate::broker::workspace::Workspace;

#[derive(Clone, Debug)]
pub enum Widening {
    /// There is no jail.
    Unconfined,
    /// Ends [`super::Narrowing::ReadOnly`].
    Writable,
    Path(PathRule),
    /// At least this mode. Domains that were listed while the network was off do not come along.
    Network(NetworkMode),
    /// The allowlist mode, with the domains that were listed while the network was off.
    ListedDomains,
    /// Implies the allowlist mode, as [`Self::Network`] gives it.
    Domain(DomainEntry),
    HostPort(NonZeroU16),
    PublishPort(NonZeroU16),
    PassVariable(String),
    SetVariable(String, String),
    /// A name, or a file from the folder in which commands start.
    Profile(String),
    /// Lifts the restrictions that the settings make.
    IgnoreSettings,
    Relocate(Relocation),
}

/// Another workspace, in which what the user said of the real one holds too.
#[derive(Clone, Debug)]
pub struct Relocation {
    /// Each folder, with the one that takes its place.
    pub moves: Vec<(PathBuf, PathBuf)>,
    /// A folder inside those that stays where it is.
    pub except: Option<PathBuf>,
    pub is_copy: bool,
}

impl Relocation {
    pub fn counterpart(&self, path: &Path) -> Option<PathBuf> {
        if self.except.as_ref().is_some_and(|folder| path.starts_with(folder)) {
            return None;
        }
        self.moves
            .iter()
            .find_map(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?).components().collect()))
    }

    /// For a variable such as `PATH`, `PYTHONPATH` or `VIRTUAL_ENV`.
    fn in_path_list(&self, value: &OsStr) -> OsString {
        let paths = split_paths(value).map(|path| self.counterpart(&path).unwrap_or(path));
        join_paths(paths).unwrap_or_else(|_| value.into())
    }
}

impl JailSpec {
    pub fn widen(&self, steps: impl IntoIterator<Item = Widening>) -> Result<Self> {
        let mut spec = self.clone();
        steps.into_iter().try_for_each(|step| spec.give(step))?;
        spec.apply_ceiling().map(|()| spec)
    }

    fn give(&mut self, step: Widening) -> Result<()> {
        match step {
            Widening::Unconfined => self.enforcement = Enforcement::Off,
            Widening::Writable => self.is_read_only = false,
            Widening::Path(rule) => self.grants.paths.push(rule),
            Widening::Network(mode) => {
                if self.network.mode == NetworkMode::Off {
                    (self.network.domains, self.network.routes, self.network.registries) = Default::default();
                }
                self.network.mode = self.network.mode.max(mode);
            }
            Widening::ListedDomains => self.network.mode = self.network.mode.max(NetworkMode::Allowlist),
            Widening::Domain(entry) => {
                self.give(Widening::Network(NetworkMode::Allowlist))?;
                self.list_domains(&[entry], &Source::Setting(DOMAINS_KEY.into()))?;
            }
            Widening::PublishPort(port) => self.grants.published_ports.push(port),
            Widening::HostPort(port) => self.network.host_ports.push(port),
            Widening::PassVariable(pattern) => self.grants.passed_variables.push(pattern),
            Widening::SetVariable(name, value) => _ = self.grants.set_variables.insert(name, value),
            Widening::Profile(given) => {
                self.grants.extra_profiles.push(profiles::absolute_if_file(&given, &self.workspace.cwd));
            }
            Widening::IgnoreSettings => {
                for rules in [&mut self.restrictions.paths, &mut self.restrictions.patterns] {
                    rules.retain(|rule| !matches!(rule.source, Source::Setting(_)));
                }
                self.restrictions.unmatched.clear();
                self.restrictions.hidden_variables.clear();
                self.restrictions.resources = ResourceLimits::default();
            }
            Widening::Relocate(relocation) => self.relocate(&relocation)?,
        }
        Ok(())
    }

    fn relocate(&mut self, relocation: &Relocation) -> Result<()> {
        self.remember_writable()?;
        for rules in [&mut self.restrictions.paths, &mut self.restrictions.patterns] {
            for rule in std::mem::take(rules) {
                let real = ResolvedPath::to(&self.workspace.root.join(&rule.path))?.end;
                let in_both_places = relocation.counterpart(&real).into_iter().chain([real]);
                rules.extend(in_both_places.map(|path| PathRule { path, ..rule.clone() }));
            }
        }
        for value in self.host.env.values_mut() {
            *value = relocation.in_path_list(value);
        }
        for value in self.grants.set_variables.values_mut() {
            *value = relocation.in_path_list(value.as_ref()).to_string_lossy().into_owned();
        }
        let root =
            relocation.counterpart(&self.workspace.root).context("the workspace has no counterpart")?;
        let cwd = relocation.counterpart(&self.workspace.cwd);
        let cwd = cwd
            .filter(|cwd| cwd.canonicalize().is_ok_and(|real| real == *cwd))
            .unwrap_or_else(|| root.clone());
        let real = std::mem::replace(&mut self.workspace, Workspace { root, cwd });
        self.origin = Some(Origin { root: real.root, is_copied: relocation.is_copy });
        Ok(())
    }
}
