//! Which file names may hold secrets.

use std::ffi::OsStr;

use serde::{Deserialize, Serialize};

use crate::wildcard;

/// All in lower case, with `*` for any run of characters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretNames {
    pub patterns: Vec<String>,
    /// These overrule `patterns`.
    pub except: Vec<String>,
    /// A name with such an ending is a copy of the file without it.
    pub copy_endings: Vec<String>,
}

impl SecretNames {
    /// The index of the first pattern that matches `name`, or the file that `name` is a copy of.
    pub fn find(&self, name: &OsStr) -> Option<usize> {
        let name = without_time(name.as_encoded_bytes().to_ascii_lowercase());
        let mut original = &name[..];
        while let Some(rest) = self.copy_endings.iter().find_map(|ending| without_ending(original, ending)) {
            original = rest;
        }
        let found = if original.len() == name.len() {
            self.position(&name)
        } else {
            // Editors put a `.` or a `#` before the name of a copy.
            let unmarked = original.strip_prefix(b".").or(original.strip_prefix(b"#")).unwrap_or(original);
            [original, unmarked].into_iter().find_map(|name| self.position(name))
        };
        found.filter(|_| !self.except.iter().any(|pattern| wildcard::matches(pattern, original)))
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        // Every name in a workspace comes here, and its first or last letter rules out most patterns.
        let fits = |wanted: Option<&u8>, letter| wanted == letter || wanted == Some(&b'*');
        self.patterns.iter().position(|pattern| {
            fits(pattern.as_bytes().first(), name.first())
                && fits(pattern.as_bytes().last(), name.last())
                && wildcard::matches(pattern, name)
        })
    }
}

/// An editor's history has `prod_20260101120000.tfvars` for `prod.tfvars`.
fn without_time(mut name: Vec<u8>) -> Vec<u8> {
    if let Some(start) = memchr::memrchr(b'_', &name) {
        let digits = name[start + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        name.drain(start..start + if digits >= 8 { digits + 1 } else { 0 });
    }
    name
}

fn without_ending<'a>(name: &'a [u8], ending: &str) -> Option<&'a [u8]> {
    (name.last()? == ending.as_bytes().last()?).then(|| name.strip_suffix(ending.as_bytes()))?
}
