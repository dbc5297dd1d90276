//! `autohand config`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::stdio::{ask, show, tell};
use crate::base::files;
use crate::base::host::Host;
use crate::config::{self, ConfigEdit, ConfigEditor, Format, Table, UserFile};

const NOT_SET: u8 = 1;
/// Each part of a key nests the value one level deeper.
const MAX_KEY_PARTS: usize = 16;
/// The file is parsed again after each changed key.
const MAX_MERGED_KEYS: usize = 1000;

#[derive(clap::Args)]
pub struct ConfigArgs {
    #[command(subcommand)]
    command: ConfigCommand,
    #[command(flatten)]
    config: ConfigFlag,
}

#[derive(clap::Args)]
pub struct ConfigFlag {
    /// The config file [default: the one in ~/.autohand]
    #[arg(id = "config", long = "config", value_name = "FILE", global = true)]
    pub file: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum ConfigCommand {
    /// Print a key's value, such as that of openai.model; exits 1 if it is not set
    Get {
        key: String,
        /// Show API keys and tokens too
        #[arg(long)]
        include_keys: bool,
    },
    /// Change one key, and nothing else in the file
    Set {
        key: String,
        /// JSON or plain text; `-` reads a line from stdin, which keeps a key out of the shell's history
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove one key
    Unset { key: String },
    /// Print where the config file is, or would be
    Path,
    /// Print the settings, without API keys and tokens
    Export {
        /// Write this file instead
        file: Option<PathBuf>,
        /// Keep API keys and tokens in
        #[arg(long)]
        include_keys: bool,
        /// For stdout [default: json]
        #[arg(long, conflicts_with = "file", ignore_case = true)]
        format: Option<Format>,
    },
    /// Merge a file's settings into yours
    Import {
        /// `-` reads JSON from stdin
        file: PathBuf,
        /// Replace yours instead, and keep them in a backup
        #[arg(long)]
        replace: bool,
    },
    /// Print the JSON Schema of the settings
    Schema,
}

pub fn run(args: ConfigArgs) -> Result<u8> {
    let host = Host::current()?;
    let path = UserFile::location(&host, args.config.file.as_deref())?;
    let read = || UserFile::read(&host, args.config.file.as_deref()).map(|file| file.table().clone());
    match args.command {
        ConfigCommand::Get { key, include_keys } => return get(read()?, &key_parts(&key)?, include_keys),
        ConfigCommand::Set { key, value } => set(&path, key_parts(&key)?, value)?,
        ConfigCommand::Unset { key } => change(&path, &[ConfigEdit { key: key_parts(&key)?, value: None }])?,
        ConfigCommand::Path => show(&format!("{}\n", path.display()))?,
        ConfigCommand::Export { file, include_keys, format } => {
            let table = if include_keys { read()? } else { shareable(read()?) };
            match file {
                Some(file) => export(&table, &file)?,
                None => show(&format.unwrap_or(Format::Json).render(&table)?)?,
            }
        }
        ConfigCommand::Import { file, replace } => {
            import(
                &path,
                &if file == Path::new("-") {
                    config::read_json_table("stdin", std::io::stdin())
                } else {
                    config::read_table(&file)
                }?,
                replace,
            )?;
        }
        ConfigCommand::Schema => show(&format!("{:#}\n", config::json_schema()))?,
    }
    Ok(0)
}

/// Makes the changes in the file as it is now.
pub fn change(path: &Path, changes: &[ConfigEdit]) -> Result<()> {
    let mut editor = ConfigEditor::open(path)?;
    editor.apply(changes)?;
    save(editor)
}

fn save(editor: ConfigEditor) -> Result<()> {
    editor.save()?.iter().for_each(|notice| tell(notice));
    Ok(())
}

fn key_parts(key: &str) -> Result<Vec<String>> {
    let key_parts: Vec<_> = key.trim().split('.').map(String::from).collect();
    ensure!(key_parts.iter().all(|part| !part.is_empty()), "a key is written like openai.model");
    ensure!(key_parts.len() <= MAX_KEY_PARTS, "a key may have at most {MAX_KEY_PARTS} parts");
    Ok(key_parts)
}

fn get(table: Table, key: &[String], include_keys: bool) -> Result<u8> {
    let find = |table: Table| {
        key.iter().try_fold(Value::from(table), |tree, part| tree.get(config::usual_name(part)).cloned())
    };
    let Some(whole) = find(table.clone()) else { return Ok(NOT_SET) };
    let shown = if include_keys { Some(whole.clone()) } else { find(config::without_secrets(table).0) };
    if shown.as_ref() != Some(&whole) {
        tell("API keys and tokens are left out; --include-keys shows them");
    }
    match shown {
        Some(Value::String(text)) => show(&format!("{text}\n"))?,
        Some(value) => show(&format!("{value:#}\n"))?,
        None => {}
    }
    Ok(0)
}

fn set(path: &Path, key: Vec<String>, mut text: String) -> Result<()> {
    if text == "-" {
        text = ask("")?.context("stdin is empty")?;
    }
    let mut editor = ConfigEditor::open(path)?;
    let mut put = |value| editor.apply(&[ConfigEdit { key: key.clone(), value: Some(value) }]);
    match serde_json::from_str::<Value>(&text).ok().filter(|value| !value.is_null()) {
        // A model can be called 7, or a key be all digits.
        Some(value @ (Value::Number(_) | Value::Bool(_))) => {
            put(value).or_else(|error| put(text.into()).or(Err(error)))?
        }
        Some(value) => put(value)?,
        None => put(text.into())?,
    }
    save(editor)
}

fn shareable(table: Table) -> Table {
    let (table, left_out) = config::without_secrets(table);
    if !left_out.is_empty() {
        tell(&format!("left out, as they may be secret: {}; --include-keys keeps them", left_out.join(", ")));
    }
    table
}

/// It never replaces a file, which might be the config itself.
fn export(table: &Table, file: &Path) -> Result<()> {
    let text = Format::of(file)?.render(table)?;
    let write = || {
        let draft = files::draft_in(&std::path::absolute(file)?.with_file_name(""), text.as_bytes())?;
        draft.persist_noclobber(file).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot create {}", file.display()))
}

/// An export leaves keys out, so a colleague's file has their address and would get your key.
fn refuse_to_redirect_a_key(old: &Table, new: &Table) -> Result<()> {
    for (name, (old, new)) in
        new.iter().filter_map(|(name, new)| Some((name, old.get(name)?.as_object().zip(new.as_object())?)))
    {
        let keeps_key =
            ["apiKey", "apiKeyEnv"].iter().any(|key| old.contains_key(*key) && !new.contains_key(*key));
        let keeps_some_of = |table: &&str| {
            let mut names = old.get(*table).and_then(Value::as_object).into_iter().flat_map(Table::keys);
            names.any(|name| new.get(*table).and_then(|it| it.get(name)).is_none())
        };
        let keeps_key = keeps_key || ["headers", "env"].iter().any(keeps_some_of);
        let moves = ["baseUrl", "port", "url", "command", "args"]
            .iter()
            .any(|key| new.get(*key).is_some_and(|value| old.get(*key) != Some(value)));
        ensure!(
            !(keeps_key && moves),
            "nothing was imported: your key for {name} would go to another address. Remove the key or that address first"
        );
        refuse_to_redirect_a_key(old, new)?;
    }
    Ok(())
}

fn import(path: &Path, new: &Table, replace: bool) -> Result<()> {
    // An export that failed leaves an empty file.
    ensure!(!new.is_empty(), "there are no settings in that file, so nothing was imported");
    let mut editor = ConfigEditor::open(path)?;
    let report = if replace {
        let backup =
            editor.replace_all(new)?.map(|backup| format!(" The old settings are in {}.", backup.display()));
        format!("Replaced {}.{}\n", path.display(), backup.unwrap_or_default())
    } else {
        let old = editor.table()?;
        refuse_to_redirect_a_key(&old, new)?;
        let changes = ConfigEdit::merging(&old, new);
        ensure!(
            changes.len() <= MAX_MERGED_KEYS,
            "nothing was imported: that would change more than {MAX_MERGED_KEYS} keys; --replace takes the file whole"
        );
        editor.apply(&changes)?;
        match &changes.iter().map(ConfigEdit::name).collect::<Vec<_>>()[..] {
            [] => "Nothing changed.\n".into(),
            names => format!("Changed in {}: {}\n", path.display(), names.join(", ")),
        }
    };
    save(editor)?;
    Ok(show(&report)?)
}
