//! Turns the paths in flags, settings and profiles into a policy's rules.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use autohand_sandbox::{AbsPath, Access, Policy, Rule, Source};

use super::spec::PathRule;
use crate::base::files;
use crate::base::resolve::ResolvedPath;

/// The backends compare each rule with every other.
const MAX_RULES: usize = 5000;

pub struct PolicyBuilder {
    policy: Policy,
    /// Where this jail, or an earlier one, could have planted a link.
    plantable: Vec<PathBuf>,
    /// What the spec hides, which no profile may show.
    hidden: Vec<Rule>,
}

impl PolicyBuilder {
    pub fn new(plantable: Vec<PathBuf>) -> Self {
        Self { policy: Policy::default(), plantable, hidden: Vec::new() }
    }

    /// Fails if the path cannot be granted, since the user named it and must be told.
    pub fn grant(&mut self, path: &Path, access: Access, source: Source) -> Result<()> {
        let context = || format!("cannot use {} from {source}", path.display());
        let resolved = ResolvedPath::to(path).with_context(context)?;
        if let Some(link) = resolved.link_within(&self.plantable) {
            ensure!(
                files::is_within_any(&resolved.end, &self.plantable)
                    && !self.plantable.contains(&resolved.end),
                "{}: {} is a link that the jail could have written. If you mean {}, name that",
                context(),
                link.display(),
                resolved.end.display()
            );
            return Ok(());
        }
        let is_kernels = resolved.end.starts_with("/proc") || files::is_among_devices(&resolved.end);
        match access {
            Access::Device
                if resolved.end.starts_with("/dev/pts")
                    || resolved.end.as_os_str().as_encoded_bytes().starts_with(b"/dev/ttys")
                    || resolved.end.parent() == Some(Path::new("/")) =>
            {
                bail!("{}: it holds your terminals", context());
            }
            Access::Device => ensure!(resolved.end.starts_with("/dev"), "{}: it is not in /dev", context()),
            Access::Socket => {
                let is_other = resolved.end.metadata().is_ok_and(|it| !it.file_type().is_socket());
                ensure!(!is_other, "{}: it is not a socket", context());
            }
            _ if is_kernels => bail!("{}: the jail has its own. Devices go in sandbox.devices", context()),
            _ => ensure!(resolved.end.parent().is_some(), "{}: name the folders that are needed", context()),
        }
        if resolved.end.exists() {
            self.add_with_links(resolved, access, source)?;
        }
        Ok(())
    }

    /// A restriction follows symlinks, because it is the target that must be kept from the jail.
    pub fn restrict(&mut self, path: &Path, access: Access, source: Source) -> Result<()> {
        let resolved =
            ResolvedPath::to(path).with_context(|| format!("cannot use {} from {source}", path.display()))?;
        // The folders above are pinned: after a rename, the next start would no longer find the file by its
        // rule.
        let is_movable =
            |folder: &&Path| self.plantable.iter().any(|top| folder.starts_with(top) && folder != top);
        let movable: Vec<&Path> = resolved.end.ancestors().skip(1).filter(is_movable).collect();
        for folder in movable.into_iter().filter(|folder| folder.is_dir()) {
            self.add(folder, Access::Pinned, source.clone())?;
        }
        if resolved.link_within(&self.plantable).is_some() {
            return self.add(&resolved.end, access, source);
        }
        self.add_with_links(resolved, access, source)
    }

    /// Has a hidden name lead to `file`.
    pub fn redirect(&mut self, name: &Path, file: &Path) -> Result<()> {
        self.policy.redirects.insert(AbsPath::new(name)?, AbsPath::new(file)?);
        Ok(())
    }

    /// Adds a rule of the spec's.
    pub fn add_rule(&mut self, PathRule { path, access, source }: PathRule) -> Result<()> {
        if access.is_grant() {
            return self.grant(&path, access, source);
        }
        self.restrict(&path, access.clone(), source.clone())?;
        if access == Access::Hidden {
            self.hidden.push(Rule { path: AbsPath::new(ResolvedPath::to(&path)?.end)?, access, source });
        }
        Ok(())
    }

    pub fn spec_hides(&self, path: &Path) -> bool {
        let Ok(resolved) = ResolvedPath::to(path) else { return true };
        self.hidden.iter().any(|rule| rule.covers(&resolved.end))
    }

    /// Granting the very path is how the user overrules a default that hides it.
    pub fn is_granted_by_name(&self, path: &Path) -> bool {
        let is_it = |rule: &Rule| *rule.path == *path && !matches!(rule.source, Source::Profile(_));
        self.policy.rules.iter().any(|rule| rule.access.is_grant() && is_it(rule))
    }

    pub fn finish(self) -> Policy {
        self.policy
    }

    fn add_with_links(&mut self, resolved: ResolvedPath, access: Access, source: Source) -> Result<()> {
        for (link, target) in &resolved.links {
            self.policy.links.insert(AbsPath::new(link)?, AbsPath::new(target)?);
        }
        self.add(&resolved.end, access, source)
    }

    fn add(&mut self, path: &Path, access: Access, source: Source) -> Result<()> {
        let path = AbsPath::new(path)?;
        if !self.policy.rules.iter().any(|rule| rule.path == path && rule.access == access) {
            ensure!(
                self.policy.rules.len() < MAX_RULES,
                "{source}: the policy has more than {MAX_RULES} paths"
            );
            self.policy.rules.push(Rule { path, access, source });
        }
        Ok(())
    }
}

/// The restrictions that follow from the workspace's contents.
pub struct RestrictionList(pub Vec<Rule>);

impl RestrictionList {
    pub fn add(&mut self, path: &Path, access: Access, why: &str) -> Result<()> {
        let rule = Rule { path: AbsPath::new(path)?, access, source: Source::BuiltIn(why.into()) };
        self.0.extend((self.0.last() != Some(&rule)).then_some(rule));
        Ok(())
    }
}
