//! What the jail may leave in git's own files.
//!
//! For settings this is an allowlist: git, and the tools built on it, keep adding settings that run programs.

use std::path::{Path, PathBuf};

use crate::broker::files;
use crate::broker::route::Route;
use crate::scrub::git::{self, Entry};

/// Settings whose value is text, and is neither a program nor a place to find one.
const TEXT_SETTINGS: &str = "user.name user.email author.name author.email committer.name committer.email \
    core.autocrlf core.eol core.safecrlf core.whitespace core.commentchar core.abbrev core.untrackedcache \
    core.sharedrepository core.logallrefupdates init.defaultbranch extensions.objectformat \
    extensions.refstorage extensions.partialclone remote.fetch remote.push remote.tagopt \
    remote.partialclonefilter remote.gh-resolved branch.merge branch.description branch.rebase \
    branch.autosetupmerge branch.autosetuprebase branch.sort submodule.active \
    submodule.branch submodule.ignore pull.rebase pull.ff push.default merge.ff merge.conflictstyle \
    diff.algorithm diff.renames log.date log.decorate tag.sort status.showuntrackedfiles \
    commit.cleanup lfs.access receive.denycurrentbranch protocol.version i18n.commitencoding \
    user.signingkey gpg.format maintenance.strategy";
/// Editors and `gh` write these unasked, at any moment.
const BRANCH_NOTES: [&str; 4] = ["branch.vscode-", "branch.github-pr-", "branch.gk-", "branch.gh-"];
const ADDRESS_SETTINGS: &str =
    "remote.url remote.pushurl remote.pushdefault branch.remote branch.pushremote submodule.url";
/// With these endings even `true` or `1` would name a file.
const PATH_ENDINGS: [&str; 6] = ["path", "dir", "file", "template", "worktree", "url"];

/// `contents` without the settings that are neither inert nor in `known`. `None` if it has none such.
pub fn clean_config(
    contents: &[u8],
    known: &[u8],
    config: &Path,
    folders: &[PathBuf],
) -> anyhow::Result<Option<Vec<u8>>> {
    let (entries, known) = (git::parse(contents)?, git::parse(known).unwrap_or_default());
    let (kept, planted): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| known.contains(it) || is_inert(it, config, folders));
    Ok((!planted.is_empty()).then(|| git::write(&kept)))
}

/// `steps` without the commands that are not in `known`. `None` if it has none such.
pub fn clean_rebase_steps(steps: &[u8], known: &[u8]) -> Option<Vec<u8>> {
    let known: Vec<&[u8]> = known.split(|byte| *byte == b'\n').collect();
    let is_command = |line: &[u8]| matches!(line.trim_ascii_start(), [b'x', ..] | [b'e', b'x', ..]);
    let (planted, kept): (Vec<_>, Vec<_>) =
        steps.split(|byte| *byte == b'\n').partition(|it| is_command(it) && !known.contains(it));
    (!planted.is_empty()).then(|| kept.join(&b'\n'))
}

/// The git folder that a `.git` file names is swept in its turn. One elsewhere could not be.
pub fn is_pointer_within(contents: &[u8], file: &Path, folders: &[PathBuf]) -> bool {
    let named =
        contents.strip_prefix(b"gitdir: ").map(|target| file.with_file_name(files::path_from(target)));
    let route = named.and_then(|named| Route::to(&named).ok());
    route.is_some_and(|route| route.links.is_empty() && files::is_within_any(&route.end, folders))
}

/// Whether a `commondir` is the one that `git worktree add` writes.
pub fn is_worktrees_common_folder(contents: &[u8], file: &Path) -> bool {
    let is_worktrees = file.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"));
    is_worktrees && files::path_from(contents) == Path::new("../..")
}

/// `config` is the file that holds `entry`, and `folders` are those that the sweep looks through.
fn is_inert(entry: &Entry, config: &Path, folders: &[PathBuf]) -> bool {
    let name = format!("{}.{}", entry.section, entry.key);
    let value = entry.value.as_deref().unwrap_or(b"true");
    let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
    match name.as_str() {
        // `helper::address` runs a program, and a leading dash is an option to ssh.
        _ if is_among(ADDRESS_SETTINGS) => {
            memchr::memmem::find(value, b"::").is_none() && !value.starts_with(b"-")
        }
        "core.hookspath" => value == b"/dev/null",
        // A checkout writes there.
        "core.worktree" => Route::to(&config.with_file_name(files::path_from(value))).is_ok_and(|route| {
            route.links.is_empty()
                && files::is_within_any(&route.end, folders)
                && config.iter().any(|name| name == "modules")
                && !route.end.iter().any(|name| name.eq_ignore_ascii_case(".git"))
        }),
        "submodule.update" => !value.starts_with(b"!"),
        _ if PATH_ENDINGS.iter().any(|ending| entry.key.ends_with(ending)) => name == "core.quotepath",
        _ if BRANCH_NOTES.iter().any(|start| name.starts_with(start)) => true,
        _ => is_among(TEXT_SETTINGS) || entry.section == "color" || is_switch_or_number(value),
    }
}

/// Not `yes`, `on` or `off`: some of those are programs.
fn is_switch_or_number(value: &[u8]) -> bool {
    matches!(value, b"true" | b"false") || value.iter().all(u8::is_ascii_digit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_inert(config: &str) -> bool {
        let entries = crate::scrub::git::parse(config.as_bytes()).unwrap();
        entries.iter().all(|entry| is_inert(entry, Path::new("/w/.git/modules/lib/config"), &["/w".into()]))
    }

    #[test]
    fn what_init_clone_and_submodule_write_is_inert() {
        assert!(all_inert(
            "[core]\nrepositoryformatversion=0\nfilemode=true\nbare=false\nworktree=../../../lib\n\
             [remote \"origin\"]\nurl=git@example.com:a/b\nfetch=+refs/heads/*:refs/remotes/origin/*\n\
             [branch \"main\"]\nremote=origin\nmerge=refs/heads/main\n[user]\nname=Dev\n[commit]\ngpgsign=false\n"
        ));
    }

    #[test]
    fn so_are_an_editors_notes_on_a_branch() {
        assert!(all_inert(
            "[branch \"a\"]\nvscode-merge-base=origin/main\ngithub-pr-owner-number=\"a#b#1\"\n"
        ));
    }

    #[test]
    fn what_runs_a_program_or_leads_to_one_is_not() {
        for config in [
            "[core]\nfsmonitor=./x",
            "[core]\nhooksPath=1",
            "[core]\nhooksPath",
            "[core]\nsshCommand=x",
            "[core]\npager=x",
            "[core]\nworktree=/home/dev",
            "[core]\nworktree=../..",
            "[include]\npath=true",
            "[includeIf \"onbranch:x\"]\npath=x",
            "[alias]\nst=!x",
            "[filter \"a\"]\nclean=x",
            "[diff \"a\"]\ntextconv=x",
            "[remote \"a\"]\nurl=ext::sh -c x",
            "[remote \"a\"]\nuploadpack=x",
            "[submodule \"a\"]\nupdate=!x",
            "[hook \"a\"]\ncommand=x",
            "[branch \"a\"]\nmergeoptions=-s x",
            "[credential]\nhelper=x",
            "[some-later-tool]\nrun=x",
        ] {
            assert!(!all_inert(config), "{config}");
        }
    }
}
