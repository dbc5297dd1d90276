//! What the jail may do to the settings of a repository of the user's, beyond adding nothing that runs.

use std::collections::BTreeSet;

use super::rules::{self, SettingKind};
use crate::base::scrub::git::{self, ConfigEntry};

/// These say where a remote fetches from and pushes to.
const REMOTE_KEYS: [&str; 5] = ["url", "pushurl", "push", "mirror", "promisor"];

/// Why `after` may not follow `before`. `added` is what the jail has set so far, and `is_new_branch`
/// says whether it made a branch.
pub fn reason_to_refuse(
    before: &[ConfigEntry],
    after: &[ConfigEntry],
    added: &[ConfigEntry],
    is_new_branch: &dyn Fn(&[u8]) -> bool,
) -> Option<String> {
    let remotes: BTreeSet<&[u8]> =
        before.iter().filter(|it| !added.contains(it)).filter_map(ConfigEntry::remote).collect();
    let of_users_remote = |entry: &ConfigEntry| {
        entry.section == "remote" && entry.subsection.as_deref().is_some_and(|name| remotes.contains(name))
    };
    let is_fixed = |entry: &&ConfigEntry| match rules::value_of(entry) {
        SettingKind::Harmless | SettingKind::Address | SettingKind::Worktree => {
            of_users_remote(entry) && REMOTE_KEYS.contains(&&*entry.key)
        }
        _ => true,
    };
    // The order counts too: of two values, the last one or the first one holds.
    let (old, new) =
        (Vec::from_iter(before.iter().filter(is_fixed)), Vec::from_iter(after.iter().filter(is_fixed)));
    let differing = old.iter().zip(&new).find(|(old, new)| old != new).map(|(old, _)| old);
    if let Some(entry) = differing.or(old.get(new.len())).or(new.get(old.len())) {
        return Some(if of_users_remote(entry) {
            format!("{} says where a remote of yours fetches or pushes", name_of(entry))
        } else {
            format!("{}.{} is a setting of yours that may run a program", entry.section, entry.key)
        });
    }
    let redirects = |entry: &&ConfigEntry| {
        let value = entry.value.as_deref().unwrap_or_default();
        match (&*entry.section, &*entry.key) {
            ("remote", "fetch") => {
                of_users_remote(entry) && memchr::memmem::find(value, b":refs/heads").is_some()
            }
            ("branch", "remote" | "pushremote") if entry.subsection.as_deref().is_some_and(is_new_branch) => {
                false
            }
            ("branch", "remote" | "pushremote") | ("remote", "pushdefault") => {
                !remotes.is_empty() && value != b"." && !remotes.contains(value)
            }
            _ => false,
        }
    };
    let entry = missing_from(before, after).find(redirects)?;
    Some(format!("{} would change where a branch of yours fetches or pushes", name_of(entry)))
}

/// For the user and the model, so it has no token.
pub fn summary(before: &[ConfigEntry], after: &[ConfigEntry]) -> Vec<String> {
    let (before, after) = (git::scrub(before), git::scrub(after));
    let is_set =
        |old: &&ConfigEntry| after.iter().any(|new| name_of(new) == name_of(old) && !before.contains(new));
    let unset =
        missing_from(&after, &before).filter(|old| !is_set(old)).map(|old| format!("{} unset", name_of(old)));
    let text =
        |entry: &ConfigEntry| String::from_utf8_lossy(entry.value.as_deref().unwrap_or(b"true")).into_owned();
    unset
        .chain(missing_from(&before, &after).map(|new| format!("{}={:.100}", name_of(new), text(new))))
        .collect()
}

/// The real config with the change that git has made to its scrubbed stand-in.
pub fn carry_over(real: &[u8], changed_stand_in: &[u8]) -> Result<Vec<u8>, crate::base::scrub::ScrubError> {
    let (shown, changed) = (git::scrub(&git::parse(real)?), git::parse(changed_stand_in)?);
    let stays =
        |entry: &ConfigEntry| git::scrub(std::slice::from_ref(entry)).iter().all(|it| changed.contains(it));
    let mut edited = git::retain(real, stays)?;
    edited.extend(git::write(&Vec::from_iter(missing_from(&shown, &changed).cloned())));
    Ok(edited)
}

/// Those of `entries` that `others` lacks.
pub fn missing_from<'a>(
    others: &'a [ConfigEntry],
    entries: &'a [ConfigEntry],
) -> impl Iterator<Item = &'a ConfigEntry> {
    let others: std::collections::HashSet<&ConfigEntry> = others.iter().collect();
    entries.iter().filter(move |entry| !others.contains(entry))
}

pub fn name_of(ConfigEntry { section, subsection, key, .. }: &ConfigEntry) -> String {
    let subsection = subsection.as_ref().map(|name| format!(".{:.100}", String::from_utf8_lossy(name)));
    format!("{section}{}.{key}", subsection.unwrap_or_default())
}
