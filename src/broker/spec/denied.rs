//! `denyRead`, `denyWrite` and `credentials.files`, whose entries can have wildcards.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{AbsPath, Access, Rule, Source};

use super::{JailSpec, PathRule};
use crate::base::resolve::ResolvedPath;
use crate::base::wildcard::{self, TreeMatch};
use crate::broker::settings::{alternatives, before_wildcard, has_wildcard, pattern_from_setting};

const MAX_NAMES_SEARCHED: usize = 2_000_000;
const MAX_DOUBLE_STARS: usize = 3;

impl JailSpec {
    /// Adds a rule for each path that `texts` name now. A supervisor also applies the patterns to later files.
    pub(super) fn deny(&mut self, texts: &[String], source: &Source, access: &Access) -> Result<()> {
        let (Source::Setting(key) | Source::BuiltIn(key) | Source::Flag(key) | Source::Profile(key)) = source;
        let rule = |path| PathRule { path, access: access.clone(), source: source.clone() };
        for text in texts {
            let (mut has_match, context) = (false, || format!("{key}: cannot use {text:?}"));
            for alternative in alternatives(text).with_context(context)? {
                let path = pattern_from_setting(&alternative, key, &self.host.home, Path::new(""))?;
                let absolute = self.workspace.root.join(&path);
                if has_wildcard(&alternative) {
                    let matches = expand(&absolute).with_context(context)?;
                    has_match |= !matches.is_empty();
                    self.restrictions.paths.extend(matches.into_iter().map(rule));
                    self.restrictions.patterns.push(rule(path));
                } else {
                    has_match |= absolute.symlink_metadata().is_ok();
                    self.restrictions.paths.push(rule(path));
                }
            }
            self.restrictions.unmatched.extend((!has_match).then(|| format!("{:?} in {key}", text.trim())));
        }
        Ok(())
    }

    pub fn patterns(&self) -> Result<Vec<Rule>> {
        let resolved = |PathRule { path, access, source }: &PathRule| {
            let path = AbsPath::new(ResolvedPath::to(&self.workspace.root.join(path))?.end)?;
            Ok(Rule { path, access: access.clone(), source: source.clone() })
        };
        self.restrictions.patterns.iter().map(resolved).collect()
    }

    /// A mistyped entry protects nothing, so the user is told.
    pub fn unmatched_notice(&self) -> Option<String> {
        let unmatched = Some(&self.restrictions.unmatched).filter(|it| !it.is_empty())?;
        Some(format!("nothing matches {}", unmatched.join(", ")))
    }
}

/// The paths that match, in any letter case. A wildcard does not match `.git`, where it would
/// catch the lock files that git needs, nor a link that leads there or out of the searched folder.
fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    let top = before_wildcard(pattern);
    let real_top = ResolvedPath::to(top)?.end;
    let rest = pattern.strip_prefix(top)?.to_string_lossy().to_ascii_lowercase();
    let parts = Vec::from_iter(rest.split('/'));
    ensure!(!parts.contains(&".."), "it has `..` after a wildcard");
    ensure!(rest.matches("**").count() <= MAX_DOUBLE_STARS, "it has `**` more than {MAX_DOUBLE_STARS} times");
    let (mut pending, mut found, mut searched) =
        (vec![(top.to_path_buf(), Vec::<OsString>::new())], Vec::new(), 0);
    let is_git = |name: &OsStr| name.eq_ignore_ascii_case(".git") && !parts.contains(&".git");
    let stays_inside = |path: &Path| {
        let real = ResolvedPath::to(path).map(|it| it.end).unwrap_or_default();
        real != real_top && real.strip_prefix(&real_top).is_ok_and(|inner| !inner.iter().any(is_git))
    };
    while let Some((folder, mut names)) = pending.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            searched += 1;
            ensure!(
                searched <= MAX_NAMES_SEARCHED,
                "it needs a search of more than {MAX_NAMES_SEARCHED} names"
            );
            names.push(entry.file_name().to_ascii_lowercase());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            match wildcard::match_in_tree(&parts, &Vec::from_iter(names.iter().map(|it| &**it)), is_folder) {
                _ if is_git(&names[names.len() - 1]) => {}
                TreeMatch::Yes => found.extend(Some(entry.path()).filter(|path| stays_inside(path))),
                TreeMatch::Above => pending.push((entry.path(), names.clone())),
                TreeMatch::No => {}
            }
            names.pop();
        }
    }
    found.sort();
    Ok(found)
}
