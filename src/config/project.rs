//! A project's own settings files. The repository or the jail may have written them.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::edit::ConfigEdit;
use super::editor::ConfigEditor;
use super::format::{Format, ParseError, Table};
use super::parse::{LABELS, parse};
use super::read::text_of_file;
use super::root::Config;
use super::setting::Setting;
use crate::broker::settings::pattern_from_setting;

/// The later one wins.
const NAMES: [&str; 2] = [".autohand/settings.json", ".autohand/settings.local.json"];
const LOCAL_NAME: &str = "settings.local.json";
/// Other agents' list of MCP servers. The settings win over it.
const SERVERS_FILE: &str = ".mcp.json";

/// What the files held at one reading.
pub struct ProjectFiles {
    pub settings: Vec<Setting>,
    /// Covers the exact text, except a BOM and the kind of line ending. An absent file counts as empty.
    pub digest: [u8; 32],
    /// These matter only if the settings are trusted.
    pub notices: Vec<String>,
    /// Why the servers' file is left out.
    pub servers_problem: Option<String>,
    /// The files have `autoMode` keys, which `settings` leaves out: a project must not instruct the classifier.
    pub has_auto_mode: bool,
}

impl ProjectFiles {
    pub fn read(workspace: &Path) -> Result<Self> {
        let [shared, local] = NAMES.map(|name| read_named(workspace, name));
        Self::of(workspace, [&shared?, &local?])
    }

    fn of(workspace: &Path, texts: [&str; 2]) -> Result<Self> {
        let (mut settings, mut notices, mut digest) = (Vec::new(), Vec::new(), Sha256::new());
        for (path, text) in NAMES.map(|name| workspace.join(name)).iter().zip(texts) {
            let text = text.replace("\r\n", "\n");
            let (own, config) = settings_in(&text).map_err(|error| error.in_file(path))?;
            digest.update(Sha256::digest(&text));
            settings.extend(own);
            notices.extend(config.unused_keys_notice(path));
        }
        // It is not autohand's own file, so a fault in it does not stop the run.
        let mut servers_problem = None;
        match read_named(workspace, SERVERS_FILE).and_then(|text| servers_in(&text, workspace)) {
            Ok(servers) => {
                if !servers.is_empty() {
                    digest.update(Sha256::digest(serde_json::to_vec(&servers)?));
                }
                settings.splice(..0, servers);
            }
            Err(error) => servers_problem = Some(format!("{SERVERS_FILE} is left out: {error:#}")),
        }
        let has_auto_mode = settings.extract_if(.., |setting| setting.key()[0] == "autoMode").count() > 0;
        Ok(Self { settings, digest: digest.finalize().into(), notices, servers_problem, has_auto_mode })
    }
}

pub fn has_settings(project: &Path) -> bool {
    NAMES.iter().any(|name| project.join(name).symlink_metadata().is_ok())
}

/// `settings.local.json`, locked for a change.
pub struct LocalFile<'a> {
    workspace: &'a Path,
    shared: String,
    editor: ConfigEditor,
}

impl<'a> LocalFile<'a> {
    /// Follows no link below `workspace`.
    pub fn open(workspace: &'a Path) -> Result<Self> {
        let path = workspace.join(NAMES[1]);
        let open = || {
            let root = autohand_sandbox::open_without_symlinks(workspace)?;
            _ = rustix::fs::mkdirat(&root, ".autohand", Mode::from_raw_mode(0o777));
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let folder = rustix::fs::openat(&root, ".autohand", flags, Mode::empty());
            let folder = File::from(folder.context("its folder cannot be made, or is a symlink")?);
            keep_out_of_git(&folder);
            ConfigEditor::in_folder(folder, path.file_name().unwrap_or_default(), &path)
        };
        let editor = open().with_context(|| format!("cannot change {}", path.display()))?;
        Ok(Self { workspace, shared: read_named(workspace, NAMES[0])?, editor })
    }

    /// Both files, with the changes made so far.
    pub fn files(&self) -> Result<ProjectFiles> {
        ProjectFiles::of(self.workspace, [&self.shared, self.editor.text()])
    }

    pub fn add(&mut self, settings: &[Setting]) -> Result<()> {
        let mut new = Table::new();
        settings.iter().for_each(|setting| setting.merge_into(&mut new));
        self.editor.apply(&ConfigEdit::merging(&self.editor.table()?, &new))
    }

    pub fn save(self) -> Result<()> {
        self.editor.save().map(drop)
    }
}

/// Adds the local settings to the `.gitignore` in `folder`. One that is made here lists itself too.
fn keep_out_of_git(folder: &File) {
    let open = |flags| {
        let flags =
            flags | OFlags::RDWR | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::openat(folder, ".gitignore", flags, Mode::from_raw_mode(0o666)).map(File::from)
    };
    if let Ok(mut new) = open(OFlags::CREATE | OFlags::EXCL) {
        let _ = write!(new, ".gitignore\n{LOCAL_NAME}\n");
    } else if let Ok(mut old) = open(OFlags::empty())
        && old.metadata().is_ok_and(|it| it.nlink() == 1)
        && let Ok(Ok(text)) = old.try_clone().map(text_of_file)
        && !text.lines().any(|line| line.trim() == LOCAL_NAME)
    {
        let _ = writeln!(old, "\n{LOCAL_NAME}");
    }
}

fn read_named(workspace: &Path, name: &str) -> Result<String> {
    let path = workspace.join(name);
    read(&path).with_context(|| format!("cannot read {}", path.display()))
}

fn read(path: &Path) -> Result<String> {
    let is_absent = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
    if path.symlink_metadata().is_err_and(|error| is_absent(error.kind())) {
        return Ok(String::new());
    }
    match autohand_sandbox::open_without_symlinks(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
            bail!("it or its folder is a symlink, which is not followed; put the file itself there")
        }
        opened => text_of_file(opened?),
    }
}

fn settings_in(text: &str) -> Result<(Vec<Setting>, Config), ParseError> {
    let (mut table, config) = parse(Format::Json, text)?;
    table.retain(|key, _| !LABELS.contains(&key.as_str()));
    let settings = Setting::all_in(&table).map_err(|message| ParseError { line: None, message })?;
    check_denied_paths(text, &config)?;
    Ok((settings, config))
}

fn servers_in(text: &str, workspace: &Path) -> Result<Vec<Setting>> {
    let path = workspace.join(SERVERS_FILE);
    let file = Format::Json.tree(text).map_err(|error| error.in_file(&path))?;
    let Some(servers) = file.get("mcpServers") else {
        ensure!(file.as_object().is_none_or(|it| it.is_empty()), "it has no `mcpServers`");
        return Ok(Vec::new());
    };
    let as_settings = json!({"mcp": {"servers": servers}}).to_string();
    Ok(settings_in(&as_settings).map_err(|error| anyhow!(error.message))?.0)
}

/// Denied paths go into the trust record and outlast the file, so a malformed one is refused first.
fn check_denied_paths(text: &str, config: &Config) -> Result<(), ParseError> {
    for (key, paths) in [
        ("sandbox.filesystem.denyRead", &config.sandbox.filesystem.deny_read),
        ("sandbox.filesystem.denyWrite", &config.sandbox.filesystem.deny_write),
        ("sandbox.credentials.files", &config.sandbox.credentials.files),
    ] {
        for (index, path) in paths.iter().enumerate() {
            pattern_from_setting(path, key, Path::new("/"), Path::new("/")).map_err(|error| {
                let steps: Vec<_> = key.split('.').map(String::from).chain([index.to_string()]).collect();
                ParseError { line: Format::Json.line_of(text, &steps), message: error.to_string() }
            })?;
        }
    }
    Ok(())
}
