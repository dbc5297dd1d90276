//! The variables that a command gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use anyhow::{Result, ensure};

use super::Setup;

pub type Variables = BTreeMap<OsString, OsString>;

/// Shorter keys are placeholders for local servers, and would match by chance.
const MIN_SECRET_BYTES: usize = 8;

/// What the profiles allow, then what the user passes and sets, less what the user hides.
pub fn inside(setup: &Setup, mut variables: Variables) -> Result<Variables> {
    let Setup { flags, settings, host, .. } = setup;
    let passed: Vec<&String> = flags.pass_env.iter().chain(&settings.pass_env).collect();
    for name in passed.iter().copied().chain(settings.env.keys()) {
        ensure!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} is not the name of a variable");
    }
    for (name, value) in &settings.env {
        ensure!(!value.contains('\0'), "sandbox.env.{name} holds a NUL character");
    }
    let is_passed = |name: &OsStr| passed.iter().any(|pattern| matches(pattern, name));
    variables.extend(host.env.clone().into_iter().filter(|(name, _)| is_passed(name)));
    variables.extend(settings.env.iter().map(|(name, value)| (name.into(), value.into())));
    variables.retain(|name, _| !settings.credentials.env_vars.iter().any(|pattern| matches(pattern, name)));
    Ok(without_secrets(variables, &setup.secrets))
}

/// Why the jail lacks a variable.
pub enum Withheld {
    Unset,
    Hidden,
    Unlisted,
}

pub fn withheld(setup: &Setup, name: &OsStr) -> Withheld {
    if setup.settings.credentials.env_vars.iter().any(|pattern| matches(pattern, name)) {
        Withheld::Hidden
    } else if setup.host.env.contains_key(name) {
        Withheld::Unlisted
    } else {
        Withheld::Unset
    }
}

/// The user's own environment, less the model's keys under whatever name.
pub fn outside(setup: &Setup) -> Variables {
    without_secrets(setup.host.env.clone(), &setup.secrets)
}

fn without_secrets(mut variables: Variables, secrets: &[String]) -> Variables {
    let holds = |value: &[u8], secret: &[u8]| match secret.len() {
        MIN_SECRET_BYTES.. => memchr::memmem::find(value, secret).is_some(),
        _ => value == secret,
    };
    variables
        .retain(|_, value| !secrets.iter().any(|secret| holds(value.as_encoded_bytes(), secret.as_bytes())));
    variables
}

/// A pattern is a name, or the start of one and `*`.
fn matches(pattern: &str, name: &OsStr) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    }
}
