//! Turns the paths in flags, settings and profiles into a policy's rules.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use autohand_sandbox::{AbsPath, Access, Policy, Rule, Source};

use crate::base::files;
use crate::base::resolve::ResolvedPath;

/// The backends hold each rule against the others.
const MAX_RULES: usize = 5000;

pub struct PolicyBuilder {
    policy: Policy,
    /// Where this jail, or an earlier one, could have planted a link.
    plantable: Vec<PathBuf>,
}

impl PolicyBuilder {
    pub fn new(plantable: Vec<PathBuf>) -> Self {
        Self { policy: Policy::default(), plantable }
    }

    /// For a path that the user named, who must hear if it cannot be granted.
    pub fn grant(&mut self, path: &Path, access: Access, source: Source) -> Result<()> {
        let context = || format!("cannot use {} from {source}", path.display());
        let route = ResolvedPath::to(path).with_context(context)?;
        if let Some(link) = route.link_within(&self.plantable) {
            ensure!(
                files::is_within_any(&route.end, &self.plantable) && !self.plantable.contains(&route.end),
                "{}: {} is a link that the jail could have written. If you mean {}, name that",
                context(),
                link.display(),
                route.end.display()
            );
            return Ok(());
        }
        let is_kernels = route.end.starts_with("/proc") || files::is_among_devices(&route.end);
        match access {
            Access::Device
                if route.end.starts_with("/dev/pts")
                    || route.end.as_os_str().as_encoded_bytes().starts_with(b"/dev/ttys")
                    || route.end.parent() == Some(Path::new("/")) =>
            {
                bail!("{}: it holds your terminals", context());
            }
            Access::Device => ensure!(route.end.starts_with("/dev"), "{}: it is not in /dev", context()),
            Access::Socket => {
                let is_other = route.end.metadata().is_ok_and(|it| !it.file_type().is_socket());
                ensure!(!is_other, "{}: it is not a socket", context());
            }
            _ if is_kernels => bail!("{}: the jail has its own. Devices go in sandbox.devices", context()),
            _ => ensure!(route.end.parent().is_some(), "{}: name the folders that are needed", context()),
        }
        if route.end.exists() {
            self.add_with_links(route, access, source)?;
        }
        Ok(())
    }

    /// A limit follows links, because it is the file that must be kept from the jail.
    pub fn limit(&mut self, path: &Path, access: Access, source: Source) -> Result<()> {
        let route =
            ResolvedPath::to(path).with_context(|| format!("cannot use {} from {source}", path.display()))?;
        // A folder that can be renamed would carry the file away from its rule by the next start.
        let is_movable =
            |folder: &&Path| self.plantable.iter().any(|top| folder.starts_with(top) && folder != top);
        let movable: Vec<&Path> = route.end.ancestors().skip(1).filter(is_movable).collect();
        for folder in movable.into_iter().filter(|folder| folder.is_dir()) {
            self.add(folder, Access::Pinned, source.clone())?;
        }
        if route.link_within(&self.plantable).is_some() {
            return self.add(&route.end, access, source);
        }
        self.add_with_links(route, access, source)
    }

    /// Whether the user's own settings hide `path`, in which case no profile may show it.
    pub fn user_hides(&self, path: &Path) -> bool {
        let Ok(route) = ResolvedPath::to(path) else { return true };
        let is_users =
            |rule: &Rule| rule.access == Access::Hidden && matches!(rule.source, Source::Setting(_));
        self.policy.rules.iter().any(|rule| is_users(rule) && rule.covers(&route.end))
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn finish(self) -> Policy {
        self.policy
    }

    fn add_with_links(&mut self, route: ResolvedPath, access: Access, source: Source) -> Result<()> {
        for (link, target) in &route.links {
            self.policy.links.insert(AbsPath::new(link)?, AbsPath::new(target)?);
        }
        self.add(&route.end, access, source)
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

/// The limits that the workspace's contents call for.
pub struct Restrictions(pub Vec<Rule>);

impl Restrictions {
    pub fn add(&mut self, path: &Path, access: Access, why: &str) -> Result<()> {
        let rule = Rule { path: AbsPath::new(path)?, access, source: Source::BuiltIn(why.into()) };
        self.0.extend((self.0.last() != Some(&rule)).then_some(rule));
        Ok(())
    }
}

/// A path in the settings starts at `~/`, at `/` or `//`, or else at the workspace.
pub fn path_from_setting(text: &str, key: &str, home: &Path, workspace: &Path) -> Result<PathBuf> {
    let text = text.trim();
    // All that is below a folder is the folder.
    let text = text.strip_suffix("/**").or(text.strip_suffix("/*")).unwrap_or(text);
    ensure!(!text.is_empty() && !text.contains('\0'), "{key}: {text:?} is not a path");
    ensure!(!text.contains('*'), "{key}: {text:?} has a wildcard. Name the file or the folder itself");
    ensure!(!text.starts_with('$'), "{key}: {text:?} has a variable. Start with ~/, ./ or /");
    Ok(match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => home.join(rest.trim_start_matches('/')),
        Some(_) => bail!("{key}: {text:?} names another account's home. Write the path out"),
        None => workspace.join(text),
    })
}

/// A command may have chosen the path, and [`path_from_setting`] would read `folder/*` as the whole folder.
pub fn as_setting(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains('*') && text.trim() == *text);
    text.map(String::from).with_context(|| format!("no setting can name {path:?}; give it a plainer name"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<PathBuf> {
        path_from_setting(text, "sandbox.filesystem.denyRead", Path::new("/home/dev"), Path::new("/src/app"))
    }

    #[test]
    fn a_setting_starts_at_home_the_workspace_or_the_root() {
        for (text, path) in [
            ("~/notes", "/home/dev/notes"),
            ("~", "/home/dev"),
            ("./secrets/**", "/src/app/secrets"),
            (" secrets/ ", "/src/app/secrets"),
            ("/data", "/data"),
            ("//data", "/data"),
        ] {
            assert_eq!(read(text).unwrap(), Path::new(path));
        }
    }

    #[test]
    fn what_would_silently_match_nothing_is_an_error_that_names_the_key() {
        for text in ["", "**/*.pem", "$HOME/.ssh", "~other/x"] {
            assert!(read(text).unwrap_err().to_string().contains("sandbox.filesystem.denyRead"), "{text}");
        }
    }
}
