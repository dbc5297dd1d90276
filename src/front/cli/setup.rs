//! `autohand --setup`

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::termios::{self, LocalModes, OptionalActions};
use serde_json::Value;

use super::stdio::{self, one_line, show};
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::config::{ConfigEdit, ConfigEditor, ProviderKind, UserFile};
use crate::provider::{Client, ModelChoice, check_address};

/// Input that never ends must not keep a question coming back.
const MAX_TRIES: usize = 10;
const MAX_MODELS_SHOWN: usize = 40;
const MAX_LISTING_TIME: Duration = Duration::from_secs(5);

pub fn run(config_file: Option<&Path>) -> Result<u8> {
    let host = Host::current()?;
    ensure!(
        !host.is_on("AUTOHAND_NON_INTERACTIVE"),
        "AUTOHAND_NON_INTERACTIVE is set; use `autohand config set`"
    );
    let path = UserFile::location(&host, config_file)?;
    // The lock is not held while a person thinks.
    let old = Value::from(ConfigEditor::open(&path)?.table()?);

    let names = Vec::from_iter(ProviderKind::all().map(ProviderKind::name)).join(", ");
    show(&format!(
        "Providers: {names}.\nAny other name makes a profile for an OpenAI-compatible server.\n\n"
    ))?;
    let name = ask("Provider", old["provider"].as_str().or(Some(ProviderKind::OpenRouter.name())))?;
    let kind = ProviderKind::named(&name).unwrap_or(ProviderKind::Compatible);
    let section = if kind == ProviderKind::Compatible { vec!["providers", &name] } else { vec![kind.name()] };
    let known = section.iter().fold(&old, |tree, step| &tree[step]);
    let key = |name| [&section[..], &[name]].concat();
    let mut changes = vec![ConfigEdit::set(&["provider"], section[section.len() - 1])];

    let default = known["baseUrl"].as_str().or(Some(kind.default_address()).filter(|it| !it.is_empty()));
    let address = ask_until("Address", default, |address| check_address(address).map(drop))?;
    if Some(address.as_str()) != default {
        // The old key was for the old address.
        changes.extend(["port", "apiKey", "apiKeyEnv"].map(|name| ConfigEdit::remove(&key(name))));
        changes.push(ConfigEdit::set(&key("baseUrl"), address.as_str()));
    }
    if !kind.is_local() {
        let keeps =
            Some(address.as_str()) == default && !(known["apiKey"].is_null() && known["apiKeyEnv"].is_null());
        let otherwise = match kind.key_variable() {
            _ if keeps => "keeps the one you have".into(),
            Some(variable) => format!("leaves it to {variable}"),
            None => "for none".into(),
        };
        let secret = without_echo(|| line(&format!("API key (not shown; Enter {otherwise}): ")))?;
        if !secret.is_empty() {
            changes.extend([ConfigEdit::remove(&key("apiKeyEnv")), ConfigEdit::set(&key("apiKey"), secret)]);
        }
    }
    let listed = listed_models(&host, &path, &changes).unwrap_or_default();
    for (number, name) in (1..).zip(listed.iter().take(MAX_MODELS_SHOWN)) {
        show(&format!("{number:>3}  {}\n", one_line(name)))?;
    }
    if listed.len() > MAX_MODELS_SHOWN {
        show(&format!("and {} more, which you can give by name\n", listed.len() - MAX_MODELS_SHOWN))?;
    }
    let mut defaults = known["model"].as_str().into_iter().chain(kind.default_model());
    let typed = ask("Model", defaults.find(|it| listed.is_empty() || listed.iter().any(|name| name == it)))?;
    let numbered = typed.parse::<usize>().ok().and_then(|number| listed.get(number.checked_sub(1)?));
    changes.push(ConfigEdit::set(&key("model"), numbered.unwrap_or(&typed).as_str()));

    super::config::change(&path, &changes)?;
    show(&format!("\nSaved in {}. Try: autohand \"what does this project do?\"\n", path.display()))?;
    Ok(0)
}

/// What the provider offers, with the answers so far.
fn listed_models(host: &Host, path: &Path, changes: &[ConfigEdit]) -> Result<Vec<String>> {
    let mut unsaved = ConfigEditor::open(path)?;
    unsaved.apply(changes)?;
    let config = serde_json::from_value(unsaved.table()?.into())?;
    drop(unsaved);
    let (stop, choice) =
        (Stop::default(), ModelChoice { model: Some("any".into()), ..ModelChoice::default() });
    stop.start_clock(MAX_LISTING_TIME);
    Client::connect(host, &config, &choice, &stop)?.0.models(&stop)
}

fn ask(label: &str, default: Option<&str>) -> Result<String> {
    ask_until(label, default, |_| Ok(()))
}

fn ask_until(label: &str, default: Option<&str>, check: impl Fn(&str) -> Result<()>) -> Result<String> {
    let hint = default.map(|default| format!(" [{default}]")).unwrap_or_default();
    for _ in 0..MAX_TRIES {
        let answer = line(&format!("{label}{hint}: "))?;
        let Some(answer) = Some(answer).filter(|it| !it.is_empty()).or(default.map(String::from)) else {
            continue;
        };
        match check(&answer) {
            Ok(()) => return Ok(answer),
            Err(error) => show(&format!("{error}\n"))?,
        }
    }
    bail!("{label} got no usable answer in {MAX_TRIES} tries, so nothing was saved")
}

fn line(question: &str) -> Result<String> {
    stdio::ask(question)?.context("the input ended, so nothing was saved")
}

/// Switches the terminal's echo off meanwhile, if there is a terminal.
fn without_echo(read: impl FnOnce() -> Result<String>) -> Result<String> {
    let Ok(before) = termios::tcgetattr(io::stdin()) else { return read() };
    let mut quiet = before.clone();
    quiet.local_modes = (before.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &quiet)?;
    let answer = read();
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &before)?;
    answer
}
