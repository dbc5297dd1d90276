//! What git runs, as data.
//!
//! For settings this is an allowlist: git, and the tools built on it, keep adding ones that run programs.

use std::path::{Path, PathBuf};

use Subject::{Common, Own, Setting};
use serde::{Deserialize, Serialize};

use crate::base::files::path_from;
use crate::base::scrub::git::ConfigEntry;
use crate::base::wildcard;

/// What a guarded file is to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GuardedKind {
    Config,
    /// Also a program that a setting names, and a link on the way to any guarded file.
    Hook,
    /// A `.git` that is no folder, a `commondir`, or a remote in one of git's old files.
    Pointer,
    /// `git status` enters the repositories that it lists.
    Index,
    /// The remaining steps and options of an unfinished rebase or cherry-pick.
    Steps,
    /// Of an editor or an agent. Profiles list them.
    Settings,
}

impl GuardedKind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Config => "git config, which can run programs",
            Self::Hook => "git hooks",
            Self::Pointer => "where git finds a repository",
            Self::Index => "git's index, which leads to other repositories",
            Self::Steps => "commands for a rebase to run",
            Self::Settings => "settings that an editor or an agent runs",
        }
    }
}

/// The meaning of a setting's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingKind {
    Harmless,
    /// A URL, the path of a repository, or the name of a remote.
    Address,
    /// Harmless if it only fills remote-tracking branches.
    Fetched,
    /// Harmless unless it starts with `!`.
    UpdateMode,
    Worktree,
    HooksFolder,
    Include,
    /// A command line.
    Program,
    /// Not known to be harmless.
    Unknown,
}

pub enum Subject {
    /// In each git folder.
    Own(GuardedKind),
    /// In the one that a repository's worktrees share.
    Common(GuardedKind),
    /// `section.key`, whatever the subsection.
    Setting(SettingKind),
}

/// The first row that matches decides. A setting that none matches is harmless if it is a switch or a number.
#[rustfmt::skip]
const RULES: &[(Subject, &str)] = &[
    (Common(GuardedKind::Config), "config"),
    (Own(GuardedKind::Config), "config.worktree"),
    (Common(GuardedKind::Hook), "hooks"),
    (Common(GuardedKind::Pointer), "remotes branches"),
    (Own(GuardedKind::Index), "index sharedindex.*"),
    (Own(GuardedKind::Steps), "rebase-merge/git-rebase-todo rebase-merge/strategy sequencer/opts"),
    (Setting(SettingKind::HooksFolder), "core.hookspath"),
    (Setting(SettingKind::Include), "include.path includeif.path"),
    (Setting(SettingKind::Worktree), "core.worktree"),
    (Setting(SettingKind::UpdateMode), "submodule.update"),
    (Setting(SettingKind::Fetched), "remote.fetch"),
    (Setting(SettingKind::Address), "remote.url remote.pushurl remote.pushdefault branch.remote branch.pushremote submodule.url"),
    (Setting(SettingKind::Harmless), "user.name user.email user.signingkey author.* committer.* color.* advice.* \
        core.autocrlf core.eol core.safecrlf core.whitespace core.commentchar core.abbrev core.untrackedcache \
        core.sharedrepository core.logallrefupdates core.quotepath core.checkstat init.defaultbranch \
        extensions.objectformat extensions.partialclone remote.tagopt remote.partialclonefilter remote.push \
        remote.gh-resolved branch.merge branch.description branch.rebase branch.autosetupmerge \
        branch.autosetuprebase branch.sort branch.vscode-* branch.github-pr-* branch.gk-* branch.gh-* \
        submodule.active submodule.branch submodule.ignore pull.rebase pull.ff push.default merge.ff \
        merge.conflictstyle diff.algorithm diff.renames diff.colormoved log.date log.decorate tag.sort \
        status.showuntrackedfiles commit.cleanup lfs.access receive.denycurrentbranch protocol.version \
        i18n.commitencoding i18n.logoutputencoding gpg.format maintenance.strategy http.postbuffer \
        core.filemode core.ignorecase core.bigfilethreshold fetch.prune pack.windowmemory diff.submodule \
        blame.ignorerevsfile"),
    (Setting(SettingKind::Program), "core.fsmonitor core.askpass core.gitproxy alias.* pager.* filter.clean filter.smudge \
        filter.process diff.external diff.textconv merge.driver credential.helper interactive.difffilter \
        remote.uploadpack remote.receivepack lfs.path *tool.path *command *cmd *program *editor *pager *hook"),
    // Even `true` or `1` would name a file here, or switch a check off.
    (Setting(SettingKind::Unknown), "*path *dir *file *template *url *helper *proxy http.* credential.* url.* safe.* \
        protocol.* hook.* filter.* remote.vcs core.protect* *fsckobjects"),
];

/// With these options, git's plumbing and a checkout run no hook or monitor that a repository names.
pub const RUN_NOTHING: [&str; 4] = ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"];
/// A folder is a git folder if it has both of these, or [`COMMON_FOLDER`].
pub const GIT_FOLDER_SIGNS: [&str; 2] = ["objects", "refs"];
pub const COMMON_FOLDER: &str = "commondir";
/// Git runs no hook with such a name.
pub const INERT_ENDINGS: [&str; 3] = [".sample", ".old", QUARANTINED];
pub const QUARANTINED: &str = ".quarantined";
/// Guarded one by one where the hooks folder is the whole worktree, or out of the jail's reach.
pub const HOOK_NAMES: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push \
    reference-transaction pre-auto-gc post-rewrite post-index-change sendemail-validate \
    pre-receive update proc-receive post-receive post-update push-to-checkout";
/// The first word after one of these that is no option is a program too.
const INTERPRETERS: &str =
    "sh bash dash zsh fish . source env exec python* node deno bun perl ruby php pwsh lua";

/// The names that can turn a folder into a repository.
pub fn repository_names<'a>() -> impl Iterator<Item = &'a str> {
    [".git", COMMON_FOLDER].into_iter().chain(GIT_FOLDER_SIGNS)
}

/// The files of a git folder: whether worktrees share each, its name, and its kind.
pub fn files() -> impl Iterator<Item = (bool, &'static str, GuardedKind)> {
    RULES.iter().flat_map(|(subject, names)| {
        names.split_whitespace().filter_map(move |name| match subject {
            Own(kind) => Some((false, name, *kind)),
            Common(kind) => Some((true, name, *kind)),
            Setting(_) => None,
        })
    })
}

/// The files of a git folder that can make git run something.
pub fn files_that_run() -> impl Iterator<Item = &'static str> {
    files().filter(|(.., kind)| *kind != GuardedKind::Index).map(|(_, name, _)| name).chain([COMMON_FOLDER])
}

pub fn value_of(entry: &ConfigEntry) -> SettingKind {
    let name = format!("{}.{}", entry.section, entry.key);
    let text = entry.value.as_deref().unwrap_or(b"true");
    let listed = RULES.iter().find_map(|(subject, names)| match subject {
        Setting(value) if names.split_whitespace().any(|it| wildcard::matches(it, &name)) => Some(*value),
        _ => None,
    });
    let harmless_if = |is_harmless| if is_harmless { SettingKind::Harmless } else { SettingKind::Unknown };
    // Not `yes`, `on` or `off`: some of those are programs.
    let is_switch = matches!(text, b"true" | b"false");
    match listed {
        // `helper::address` runs a program, and a leading dash is an option to ssh.
        Some(SettingKind::Address)
            if memchr::memmem::find(text, b"::").is_some() || text.starts_with(b"-") =>
        {
            SettingKind::Unknown
        }
        Some(SettingKind::Fetched) => {
            let filled = text.splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default();
            harmless_if(!filled.starts_with(b"refs/replace"))
        }
        Some(SettingKind::UpdateMode) => harmless_if(!text.starts_with(b"!")),
        Some(SettingKind::Program) if is_switch && (name == "core.fsmonitor" || entry.section == "pager") => {
            SettingKind::Harmless
        }
        Some(value) => value,
        None if name == "extensions.refstorage" => harmless_if(matches!(text, b"files" | b"reftable")),
        None => harmless_if(is_switch || text.iter().all(u8::is_ascii_digit)),
    }
}

/// The paths of `kind` in a repository whose git folder is `own`, and whose worktrees share `common`.
pub fn paths_of(kind: GuardedKind, own: &Path, common: &Path) -> Vec<PathBuf> {
    let rows = RULES.iter().filter_map(move |(subject, names)| match subject {
        Own(it) if *it == kind => Some((own, names)),
        Common(it) if *it == kind => Some((common, names)),
        _ => None,
    });
    rows.flat_map(|(folder, names)| names.split_whitespace().map(|name| folder.join(name))).collect()
}

/// Something that a setting has git read or run. A relative path starts where git is, and an include's at its config.
pub enum NamedFile {
    Config(PathBuf),
    HooksFolder(PathBuf),
    Program(PathBuf),
}

pub fn files_named_by(entry: &ConfigEntry) -> Vec<NamedFile> {
    let Some(text) = entry.value.as_deref() else { return Vec::new() };
    let text = text.strip_prefix(b":(optional)").unwrap_or(text);
    match value_of(entry) {
        SettingKind::Include => vec![NamedFile::Config(path_from(text))],
        SettingKind::HooksFolder => {
            // Husky's `_` only passes each hook on to a file beside it.
            let folder = path_from(text);
            let beside = folder.ends_with("_").then(|| folder.join(".."));
            beside.into_iter().chain([folder]).map(NamedFile::HooksFolder).collect()
        }
        SettingKind::Program if entry.section != "alias" || text.starts_with(b"!") => {
            programs_in(text).iter().map(|program| NamedFile::Program(path_from(program))).collect()
        }
        _ => Vec::new(),
    }
}

/// The words of a command line that name a program by its path.
pub fn programs_in(line: &[u8]) -> Vec<Vec<u8>> {
    let line = line.strip_prefix(b"!").unwrap_or(line);
    let (mut programs, mut is_first, mut is_interpreted) = (Vec::new(), true, false);
    for word in shlex::bytes::split(line).unwrap_or_else(|| vec![line.into()]) {
        let ends_command = word.last().is_some_and(|byte| b";&|{(".contains(byte));
        let word = word.strip_suffix(b";").unwrap_or(&word);
        let name = word.rsplit(|byte| *byte == b'/').next().unwrap_or(word);
        if word.starts_with(b"-") || word.contains(&b'=') {
            continue;
        } else if is_interpreted && !ends_command && word.contains(&b' ') {
            programs.extend(programs_in(word));
        } else if is_interpreted || is_first && word.contains(&b'/') {
            programs.push(word.into());
        }
        is_interpreted =
            (is_first || is_interpreted) && INTERPRETERS.split(' ').any(|it| wildcard::matches(it, name));
        is_first = ends_command;
    }
    programs
}

/// Whether a line of a [`GuardedKind::Steps`] file runs something: an `exec`, or a merge strategy that is a path.
pub fn is_command(file_name: &[u8], line: &[u8]) -> bool {
    if file_name.ends_with(b"todo") {
        matches!(line.trim_ascii_start(), [b'x', ..] | [b'e', b'x', ..])
    } else {
        line.contains(&b'/')
    }
}
