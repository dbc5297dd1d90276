//! The jail's variables: those that a profile lets through, and those that it sets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::expander::{Expander, cleaned_variable};
use super::provision::Provision;
use super::schema::ProfileRules;
use crate::base::scrub::secret;
use crate::base::wildcard;

pub fn apply(rules: &ProfileRules, expander: &Expander, provision: &mut Provision) {
    let host = &expander.inputs.host.env;
    for pattern in &rules.pass {
        let (prefix, is_open) = pattern.split_once('*').map_or((&**pattern, false), |(head, _)| (head, true));
        let near = host.range(OsString::from(prefix)..);
        for (name, value) in near.take_while(|(name, _)| name.as_bytes().starts_with(prefix.as_bytes())) {
            let passes = wildcard::matches_name(pattern, name) && !(is_open && may_be_secret(name, value));
            // What another profile has set, such as a private cache, outranks the host's value.
            if passes && !provision.env.contains_key(name) {
                match cleaned_variable(name, value) {
                    Some(value) => drop(provision.env.insert(name.clone(), value)),
                    None => provision.notice(withheld(name)),
                }
            }
        }
    }
    for (name, choices) in &rules.set {
        if let Some(value) = choices.0.iter().find_map(|template| expander.text(template)) {
            provision.env.insert(name.as_str().into(), value);
        }
    }
}

/// A wildcard also matches names that the profile's author never saw.
fn may_be_secret(name: &OsStr, value: &OsStr) -> bool {
    let (name, value) = (name.as_bytes(), value.as_bytes());
    secret::may_be_secret_name(name) || (!value.contains(&b'/') && secret::looks_generated(value))
}

fn withheld(name: &OsStr) -> String {
    let name = name.display();
    format!("{name} seems to hold a secret, so the sandbox does not get it; --pass-env {name} passes it")
}
