//! Gives the jail's git the user's identity and preferences, without their tokens.
//!
//! The system's and the user's configs become one scrubbed copy. A conditional include stays
//! conditional and names a copy of its own, so that git itself decides where it applies.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use autohand_sandbox::Source;
use globset::GlobBuilder;

use super::inputs::ProfileInputs;
use super::provision::Provision;
use super::search_path::SearchPath;
use super::{configs, files, mask_filter, signing, xdg};
use crate::base::files::is_within_any;
use crate::base::host::Host;
use crate::base::scrub::git::{self, ConfigEntry};
use crate::base::scrub::secret;
use crate::base::wildcard;
use crate::broker::workspace;

/// Git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_FILES: usize = 100;

/// In the writable folders, these outrank a repository's own config too.
const OVERRIDES: [(&str, &str, &str); 5] = [
    // Other worktrees' logs are read-only, which would fail `git gc`.
    ("gc", "reflogexpire", "never"),
    ("gc", "reflogexpireunreachable", "never"),
    // The jail cannot connect to the host's daemon, and a new one would die with the jail.
    ("core", "fsmonitor", "false"),
    // Detached work would be killed halfway and leave its locks behind.
    ("gc", "autodetach", "false"),
    ("maintenance", "autodetach", "false"),
];

/// Settings that name something that git must be able to read.
const PATH_SETTINGS: [(&str, &str); 5] = [
    ("core", "hookspath"),
    ("core", "attributesfile"),
    ("commit", "template"),
    ("init", "templatedir"),
    ("mailmap", "file"),
];

fn source() -> Source {
    Source::Profile("git".into())
}

pub fn provide(inputs: &ProfileInputs, search_path: &SearchPath, provision: &mut Provision) {
    let host = inputs.host;
    let xdg = xdg_folder(host);
    let mut reader = ConfigReader { inputs, provision, certain: Vec::new(), possible: Vec::new(), files: 0 };
    let mut shown = Vec::new();
    for file in config_files(host, search_path.folder_of("git")) {
        shown.extend(reader.follow(&inputs.cwd.join(file), Applies::Yes, 0));
    }
    let from_environment = environment_entries(inputs);
    shown.extend(scrubbed(&from_environment));
    let ConfigReader { certain, possible, .. } = reader;
    let user = [possible, certain, from_environment].concat();

    let named = |section, key| {
        let values = user.iter().filter(move |entry| entry.is(section, key));
        let paths = values.filter_map(|entry| entry.value.as_deref());
        paths.map(|path| inputs.expand_home(path.strip_prefix(b":(optional)").unwrap_or(path)))
    };
    let paths = PATH_SETTINGS.into_iter().flat_map(|(section, key)| named(section, key));
    // Git silently skips a hook whose link leads nowhere.
    let hooks =
        named("core", "hookspath").filter(|folder| folder.is_absolute() && !inputs.jail_can_write(folder));
    let linked = hooks.flat_map(|folder| wildcard::expand(&folder, "*")).filter(|hook| hook.is_symlink());
    let commands = user.iter().filter(|entry| entry.section == "hook" && entry.key == "command");
    let programs = commands.filter_map(|entry| entry.value.as_deref()?.split(|byte| *byte == b' ').next());
    let paths =
        paths.chain(linked).chain(programs.map(|it| inputs.expand_home(it)).filter(|it| it.is_file()));
    for path in paths.chain([xdg.join("attributes")]).filter(|path| path.is_absolute() && path.exists()) {
        provision.grant(inputs, path, source());
    }
    let contents = |key, default| {
        let file = named("core", key).next_back().unwrap_or_else(|| xdg.join(default));
        files::read(inputs, &inputs.workspace.join(file)).unwrap_or_default()
    };
    provision.user_git_excludes = contents("excludesfile", "ignore");
    provision.user_git_attributes = contents("attributesfile", "attributes");
    provision.own_git_excludes = own_excludes(inputs);

    // These are not exported, so a repository's own settings still win.
    let mut overrides = vec![
        ConfigEntry::new("core", "attributesfile", inputs.git_attributes.as_os_str().as_bytes()),
        ConfigEntry::new("core", "excludesfile", inputs.git_excludes.as_os_str().as_bytes()),
    ];
    overrides.extend(export_overrides(inputs, &user, provision));
    // `git config --global` refuses to set a key that has two values.
    let mut shown = without_repeats(shown);
    let mut identity = fallback_identity(inputs);
    identity.retain(|own| !shown.iter().any(|entry| entry.is(&own.section, &own.key)));
    shown.retain(|entry| {
        !overrides.iter().any(|own| own.subsection.is_none() && entry.is(&own.section, &own.key))
    });
    // So that only the workspace's repository has its commits signed by default.
    shown.retain(|entry| inputs.host_git.signer.is_none() || !entry.is("commit", "gpgsign"));
    let text = git::write(&[identity, shown, overrides, inputs.host_git.entries.clone()].concat());
    provision.copies.extend_from_slice(&inputs.host_git.files);
    provision.add_programs(inputs, &inputs.host_git.programs);
    if inputs.host_git.needs_service {
        provision.grant(inputs, std::env::current_exe().unwrap_or_default(), source());
    }
    show_global_config(inputs, text, provision);
    provision.env.insert("GIT_CONFIG_NOSYSTEM".into(), "1".into());
    provision.user_git_config = user;
}

/// Puts a copy that the jail can change at `~/.gitconfig`, so that a test with its own `HOME` has its own config.
fn show_global_config(inputs: &ProfileInputs, text: Vec<u8>, provision: &mut Provision) {
    let (usual, copy) = (provision.home.join(".gitconfig"), inputs.scratch_dir.join("gitconfig"));
    let is_hidden = |path: &Path| {
        !inputs.jail_can_write(path) && !provision.covers(path) && !is_within_any(path, inputs.granted)
    };
    let is_in_hidden_folder = provision.home.is_dir() && provision.home.parent().is_some_and(is_hidden);
    let hidden_file =
        |file: &Path| files::resolve(inputs, file).ok().filter(|real| real.is_file() && is_hidden(real));
    let in_xdg = xdg_folder(inputs.host).join("config");
    // A device cannot be redirected, and git would read a visible config besides the copy.
    let can_redirect = is_in_hidden_folder
        && is_hidden(&usual)
        && (!usual.is_symlink() || hidden_file(&usual).is_some())
        && (!in_xdg.exists() || is_hidden(&in_xdg) && hidden_file(&in_xdg).is_some());
    if !inputs.on_macos && can_redirect {
        // Git saves a config through a lock file beside the end of its symlinks.
        let names = Vec::from_iter(hidden_file(&usual).into_iter().chain([usual]));
        let lock_of = |file: &Path| file.with_added_extension("lock");
        let pairs = names.into_iter().map(|name| [(lock_of(&name), lock_of(&copy)), (name, copy.clone())]);
        provision.redirects.extend(pairs.flatten());
    } else {
        // libgit2, JGit and older gits ignore the variable.
        let files = [inputs.host.home.join(".gitconfig"), in_xdg];
        let hidden = Vec::from_iter(files.into_iter().filter(|it| hidden_file(it).is_some()));
        provision.stand_ins.extend(hidden.into_iter().map(|file| (file, text.clone(), source())));
        provision.env.insert("GIT_CONFIG_GLOBAL".into(), copy.clone().into());
    }
    provision.copies.push((copy, text));
}

/// The common folder of the workspace's repository, and the ignore file that its config names. No other
/// repository's is read, since a jail may have written that config.
fn own_excludes(inputs: &ProfileInputs) -> Option<(PathBuf, Vec<u8>)> {
    let own = inputs.git_dir?;
    let common = workspace::common_folder_of(own);
    let configs = [common.join("config"), own.join("config.worktree")];
    let mut entries = configs.iter().flat_map(|config| git::read(config)).flatten();
    let named = entries.rfind(|entry| entry.is("core", "excludesfile"))?.value?;
    let file = inputs.workspace.join(inputs.expand_home(&named));
    Some((common.into(), files::read(inputs, &file).unwrap_or_default()))
}

/// Puts autohand's own settings in variables, where they outrank every config. Returns them.
fn export_overrides(
    inputs: &ProfileInputs,
    user: &[ConfigEntry],
    provision: &mut Provision,
) -> Vec<ConfigEntry> {
    // Whatever another owner's config makes git run, runs in the jail.
    let mut everywhere = vec![ConfigEntry::new("safe", "directory", "*")];
    everywhere.extend(
        inputs.proxy_port.map(|port| ConfigEntry::new("http", "proxy", format!("http://127.0.0.1:{port}"))),
    );
    if inputs.is_read_only {
        // LFS stores a copy of each file that `git status` has it look at.
        everywhere.push(ConfigEntry::new(
            "lfs",
            "storage",
            inputs.scratch_dir.join("lfs").as_os_str().as_bytes(),
        ));
    }
    everywhere.extend(mask_filter::settings(inputs, provision));
    everywhere.push(ConfigEntry::new("include", "path", inputs.git_mask_config.as_os_str().as_bytes()));

    // A test's repository in a temp folder can have other values for these.
    let mut in_writable =
        OVERRIDES.map(|(section, key, value)| ConfigEntry::new(section, key, value)).to_vec();
    in_writable.extend(signing::settings(inputs, user, source(), provision));
    let file = inputs.copies_dir.join("gitconfig-overrides");
    let patterns = inputs.writable.iter().map(|folder| git::literal_pattern(folder));
    let patterns = patterns.flat_map(|pattern| [[&pattern[..], b"/"].concat(), pattern]);
    let includes = Vec::from_iter(patterns.map(|pattern| git::include_in_git_folder(&pattern, &file)));
    provision.copies.push((file, git::write(&in_writable)));

    provision.env.remove(OsStr::new("GIT_CONFIG_COUNT"));
    git::add_to_variables(&[&everywhere[..], &includes].concat(), &mut provision.env);
    [everywhere, in_writable].concat()
}

fn xdg_folder(host: &Host) -> PathBuf {
    xdg::host_folder(host, "XDG_CONFIG_HOME").unwrap_or_default().join("git")
}

/// The configs that git reads before a repository's own. `git_bin` is the folder of the git program.
pub fn config_files(host: &Host, git_bin: Option<&Path>) -> Vec<PathBuf> {
    let beside_git = git_bin.and_then(Path::parent).map(|it| it.join("etc/gitconfig"));
    let system = host.var("GIT_CONFIG_SYSTEM").map(PathBuf::from).or(beside_git.filter(|it| it.exists()));
    let mut files = Vec::new();
    if host.var("GIT_CONFIG_NOSYSTEM").is_none_or(|value| git::is_false(value.as_bytes())) {
        files.push(system.unwrap_or_else(|| "/etc/gitconfig".into()));
    }
    match host.var("GIT_CONFIG_GLOBAL") {
        Some(global) => files.push(global.into()),
        None => files.extend([xdg_folder(host).join("config"), host.home.join(".gitconfig")]),
    }
    files
}

/// These entries are written first, so that any identity of the user's overrides them.
fn fallback_identity(inputs: &ProfileInputs) -> Vec<ConfigEntry> {
    let email = inputs.host.var("EMAIL").map_or(&b"autohand@localhost"[..], OsStr::as_bytes);
    vec![ConfigEntry::new("user", "name", "Autohand"), ConfigEntry::new("user", "email", email)]
}

/// What CI sets through `GIT_CONFIG_COUNT`.
fn environment_entries(inputs: &ProfileInputs) -> Vec<ConfigEntry> {
    let host = inputs.host;
    let count = host.var("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0usize);
    let entry = |index| {
        let name = host.var(&format!("GIT_CONFIG_KEY_{index}"))?.to_str()?;
        let value = host.var(&format!("GIT_CONFIG_VALUE_{index}")).unwrap_or_default();
        // A name that does not survive being written and read back is one that git refuses.
        let entry = [ConfigEntry::named(name, value.as_bytes())?];
        git::parse(&git::write(&entry)).ok().filter(|parsed| *parsed == entry)
    };
    (0..count).map_while(entry).flatten().collect()
}

/// Keeps the last of equal entries. One config may be a link to another, or a copy of it.
fn without_repeats(entries: Vec<ConfigEntry>) -> Vec<ConfigEntry> {
    let mut later = HashSet::new();
    let mut kept = Vec::from_iter(entries.into_iter().rev().filter(|entry| later.insert(entry.clone())));
    kept.reverse();
    kept
}

fn is_include(entry: &ConfigEntry) -> bool {
    matches!(entry.section.as_str(), "include" | "includeif")
}

/// Unlike the repository's config, the user's is shown by allowlist: other tools' sections stay out.
fn scrubbed(entries: &[ConfigEntry]) -> Vec<ConfigEntry> {
    let mut kept = git::scrub(entries);
    kept.retain(|entry| entry.is_understood() && !is_include(entry));
    kept
}

/// Whether an included file applies to the workspace.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Applies {
    No,
    /// It depends on the branch or the remotes.
    Maybe,
    Yes,
}

struct ConfigReader<'a> {
    inputs: &'a ProfileInputs<'a>,
    provision: &'a mut Provision,
    /// The unscrubbed entries that apply, and those that may.
    certain: Vec<ConfigEntry>,
    possible: Vec<ConfigEntry>,
    files: usize,
}

impl ConfigReader<'_> {
    /// Returns what the jail is shown of `file` and of its includes.
    fn follow(&mut self, file: &Path, applies: Applies, depth: usize) -> Vec<ConfigEntry> {
        let entries = self.read(file, depth).unwrap_or_else(|problem| {
            self.provision.notice(configs::not_shown(file, &problem));
            self.mask(file, &[]);
            Vec::new()
        });
        let mut shown = Vec::new();
        for entry in entries {
            match &entry.value {
                Some(value) if is_include(&entry) && entry.key == "path" => {
                    let included = file.with_file_name("").join(self.inputs.expand_home(value));
                    match &entry.subsection {
                        None => shown.extend(self.follow(&included, applies, depth + 1)),
                        Some(condition) => {
                            let condition = self.with_absolute_folder(condition, file);
                            let applies = applies.min(self.evaluate(&condition));
                            let entries = self.follow(&included, applies, depth + 1);
                            shown.extend(self.conditional_copy(condition, &entries));
                        }
                    }
                }
                _ => shown.extend(scrubbed(std::slice::from_ref(&entry))),
            }
            match applies {
                Applies::Yes => self.certain.push(entry),
                Applies::Maybe => self.possible.push(entry),
                Applies::No => {}
            }
        }
        shown
    }

    fn read(&mut self, file: &Path, depth: usize) -> Result<Vec<ConfigEntry>> {
        // Only the first file past the maximum is reported, or an include loop would report without end.
        self.files += 1;
        if self.files > MAX_FILES + 1 {
            return Ok(Vec::new());
        }
        ensure!(self.files <= MAX_FILES, "more than {MAX_FILES} files are included");
        ensure!(depth <= MAX_INCLUDE_DEPTH, "includes are nested more than {MAX_INCLUDE_DEPTH} deep");
        let bytes = match files::read(self.inputs, file) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(Vec::new());
            }
            Err(_) if file.canonicalize().is_ok_and(|real| real == Path::new("/dev/null")) => {
                return Ok(Vec::new());
            }
            bytes => bytes?,
        };
        self.provision.protect(self.inputs, file, source());
        let entries = git::parse(&bytes)?;
        let mut without_tokens = entries.clone();
        // A helper's name is no secret, and system configs often have one.
        without_tokens.retain(|entry| !(entry.section == "credential" && entry.key == "helper"));
        if git::scrub(&without_tokens) != without_tokens || !secret::is_clean(&bytes) {
            self.mask(file, &git::scrub(&entries));
        }
        Ok(entries)
    }

    /// The jail's git does not read `file`, but if it lies in a granted folder, `cat` could.
    fn mask(&mut self, file: &Path, entries: &[ConfigEntry]) {
        let is_masked = self.provision.stand_ins.iter().any(|(known, ..)| known == file);
        if !is_masked && file.is_file() && self.provision.exposes(file) {
            self.provision.stand_ins.push((file.into(), git::write(entries), source()));
        }
    }

    fn conditional_copy(&mut self, condition: Vec<u8>, entries: &[ConfigEntry]) -> Option<ConfigEntry> {
        let copy = self.inputs.copies_dir.join(format!("gitconfig-{}", self.provision.copies.len()));
        let include = ConfigEntry::new("includeif", "path", copy.as_os_str().as_bytes());
        let subsection = secret::clean_value(b"", &condition).filter(|_| !entries.is_empty())?;
        self.provision.copies.push((copy, git::write(entries)));
        Some(ConfigEntry { subsection: Some(subsection), ..include })
    }

    /// Spells out `./`, which would mean another folder in a copy, and `~/`, whose links the jail cannot follow.
    fn with_absolute_folder(&self, condition: &[u8], file: &Path) -> Vec<u8> {
        for kind in [&b"gitdir:"[..], b"gitdir/i:"] {
            let (folder, rest) = match condition.strip_prefix(kind) {
                Some([b'.', b'/', rest @ ..]) => {
                    (file.canonicalize().map(|real| real.with_file_name("")), rest)
                }
                Some([b'~', b'/', rest @ ..]) => (self.inputs.host.home.canonicalize(), rest),
                _ => continue,
            };
            let Ok(folder) = folder else { continue };
            let folder: PathBuf = folder.components().collect();
            return [kind, &git::literal_pattern(&folder), b"/", rest].concat();
        }
        condition.into()
    }

    fn evaluate(&self, condition: &[u8]) -> Applies {
        let condition = String::from_utf8_lossy(condition);
        let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
            return Applies::Maybe;
        };
        let Some(git_dir) = self.inputs.git_dir else { return Applies::Maybe };
        let before = if pattern.starts_with('/') { "" } else { "**/" };
        let after = if pattern.ends_with('/') { "**" } else { "" };
        let pattern = format!("{before}{pattern}{after}").replace('{', "\\{").replace('}', "\\}");
        match GlobBuilder::new(&pattern).literal_separator(true).case_insensitive(kind != "gitdir").build() {
            Ok(glob) if glob.compile_matcher().is_match(git_dir) => Applies::Yes,
            Ok(_) => Applies::No,
            Err(_) => Applies::Maybe,
        }
    }
}
