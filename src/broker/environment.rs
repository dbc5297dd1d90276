//! The variables that a command gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use anyhow::{Result, ensure};

use super::JailSpec;
use super::spec::Grants;
use crate::base::wildcard::matches_name;

pub type Variables = BTreeMap<OsString, OsString>;

/// Shorter keys are placeholders for local servers, and would match by chance.
const MIN_SECRET_BYTES: usize = 8;

/// What the profiles allow, then what the user passes and sets, less what the user hides.
pub fn inside(spec: &JailSpec, mut variables: Variables) -> Result<Variables> {
    let Grants { passed_variables: passed, set_variables: set, .. } = spec.grants();
    for name in passed.iter().chain(set.keys()) {
        ensure!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} is not the name of a variable");
    }
    for (name, value) in set {
        ensure!(!value.contains('\0'), "sandbox.env.{name} holds a NUL character");
    }
    let is_passed = |name: &OsStr| passed.iter().any(|pattern| matches_name(pattern, name));
    variables.extend(spec.host().env.clone().into_iter().filter(|(name, _)| is_passed(name)));
    variables.extend(set.iter().map(|(name, value)| (name.into(), value.into())));
    variables.retain(|name, _| !is_hidden(spec, name));
    Ok(without_secrets(variables, &spec.restrictions().secrets))
}

fn is_hidden(spec: &JailSpec, name: &OsStr) -> bool {
    spec.restrictions().hidden_variables.iter().any(|pattern| matches_name(pattern, name))
}

/// Why the jail lacks a variable.
pub enum Withheld {
    Unset,
    Hidden,
    Unlisted,
}

pub fn withheld(spec: &JailSpec, name: &OsStr) -> Withheld {
    if is_hidden(spec, name) {
        Withheld::Hidden
    } else if spec.host().env.contains_key(name) {
        Withheld::Unlisted
    } else {
        Withheld::Unset
    }
}

/// The user's own environment, less the model's keys under whatever name.
pub fn outside(spec: &JailSpec) -> Variables {
    without_secrets(spec.host().env.clone(), &spec.restrictions().secrets)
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
