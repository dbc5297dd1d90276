//! Settings without what must not be shared.

use serde_json::Value;

use super::format::Table;
use super::messages;
use crate::base::scrub::secret::{is_clean, is_secret_name};

/// Also returns the keys that were left out.
pub fn without_secrets(mut table: Table) -> (Table, Vec<String>) {
    let mut left_out = Vec::new();
    prune(&mut table, &[], &mut left_out);
    (table, left_out)
}

fn prune(table: &mut Table, above: &[&str], left_out: &mut Vec<String>) {
    table.retain(|name, value| {
        let key = [above, &[name.as_str()]].concat();
        if let Value::Object(inner) = value {
            prune(inner, &key, left_out);
        } else if let (["permissions", "whitelist"], Value::Array(rules)) = (&key[..], &mut *value) {
            // Dropping an allow rule only makes the copy stricter.
            let dropped =
                rules.extract_if(.., |rule| !is_clean(rule.as_str().unwrap_or_default().as_bytes())).count();
            left_out.extend((dropped > 0).then(|| format!("{dropped} of permissions.whitelist")));
        } else if may_be_secret(&key, value) {
            left_out.push(messages::dotted(&key));
            return false;
        }
        true
    });
}

fn may_be_secret(key: &[&str], value: &Value) -> bool {
    match (key, value) {
        // These name secrets and hold none, and a copy without them would restrict less.
        (
            [.., "apiKeyEnv"]
            | ["permissions" | "autoMode", ..]
            | ["sandbox", "credentials" | "filesystem", _],
            _,
        ) => false,
        ([.., "env" | "headers", _], _) => true,
        ([.., name], Value::String(text)) if is_secret_name(name.as_bytes()) => !text.is_empty(),
        (_, Value::String(text)) => !is_clean(text.as_bytes()),
        (_, Value::Array(entries)) => entries.iter().any(|entry| match entry {
            Value::String(word) if word.starts_with('-') && is_secret_name(word.as_bytes()) => true,
            _ => may_be_secret(key, entry),
        }),
        (_, Value::Object(table)) => {
            table.iter().any(|(name, value)| may_be_secret(&[key, &[name.as_str()]].concat(), value))
        }
        _ => false,
    }
}
