//! `autohand --setup`

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::termios::{self, LocalModes, OptionalActions};
use serde_json::Value;

use super::stdio::{self, show};
use crate::base::host::Host;
use crate::config::{ConfigEdit, ConfigEditor, ProviderKind, UserFile};
use crate::provider::check_address;

/// Input that never ends must not keep a question coming back.
const MAX_TRIES: usize = 10;

pub fn run(config_file: Option<&Path>) -> Result<u8> {
    let host = Host::current()?;
    ensure!(
        !host.is_on("AUTOHAND_NON_INTERACTIVE"),
        "AUTOHAND_NON_INTERACTIVE is set; use `autohand config set`"
    );
    let path = UserFile::location(&host, config_file)?;
    // The lock is not held while a person thinks.
    let old = Value::from(ConfigEditor::open(&path)?.table()?);

    let names = ProviderKind::ALL.map(ProviderKind::name).join(", ");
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
    changes.push(ConfigEdit::set(
        &key("model"),
        ask("Model", known["model"].as_str().or(kind.default_model()))?,
    ));

    super::config::change(&path, &changes)?;
    show(&format!("\nSaved in {}. Try: autohand \"what does this project do?\"\n", path.display()))?;
    Ok(0)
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
