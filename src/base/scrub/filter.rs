//! The one decision that every format shares: is this setting shown, and with what value?

use super::input::{MAX_SETTINGS, ScrubError};
use super::secret;

/// Each name repeats those of its parent sections, so without a maximum a small file could fill the memory.
const MAX_NAME_BYTES: usize = 512;

pub struct Filter<'a> {
    is_listed: &'a dyn Fn(&str) -> bool,
    settings: Vec<(String, String)>,
    withheld: bool,
    /// Every setting as it is written, if they are wanted.
    pub unscrubbed: Option<Vec<(String, String)>>,
}

impl<'a> Filter<'a> {
    pub fn new(is_listed: &'a dyn Fn(&str) -> bool) -> Self {
        Self { is_listed, settings: Vec::new(), withheld: false, unscrubbed: None }
    }

    /// `path` is the setting's key, after those of the sections around it.
    pub fn admit(&mut self, path: &[&str], value: &str) -> Option<String> {
        if self.settings.len() > MAX_SETTINGS {
            return None;
        }
        if let Some(all) = self.unscrubbed.as_mut().filter(|all| all.len() < MAX_SETTINGS) {
            all.extend(
                (path.iter().map(|part| part.len()).sum::<usize>() <= MAX_NAME_BYTES)
                    .then(|| (path.join("."), value.into())),
            );
            return Some(String::new());
        }
        let kept = self.cleaned_setting(path, value);
        self.withheld |= kept.as_ref().is_none_or(|(_, shown)| shown != value);
        self.settings.extend(kept.clone());
        kept.map(|(_, shown)| shown)
    }

    fn cleaned_setting(&self, path: &[&str], value: &str) -> Option<(String, String)> {
        let key = path.last()?.as_bytes();
        if path.iter().map(|part| part.len()).sum::<usize>() > MAX_NAME_BYTES {
            return None;
        }
        let name = path.join(".");
        // In the output, an empty or unprintable name could merge with the setting beside it.
        if key.is_empty() || !name.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            return None;
        }
        let is_boolean =
            ["true", "false"].iter().any(|word| value.trim_matches('"').eq_ignore_ascii_case(word));
        // A name can hold a secret too: some formats key their settings by URL.
        let wanted = (is_boolean || (self.is_listed)(&name))
            && !secret::is_secret_name(key)
            && secret::is_clean(name.as_bytes())
            && !secret::looks_generated(name.as_bytes());
        let cleaned = secret::clean_value(key, wanted.then_some(value)?.as_bytes())?;
        Some((name, String::from_utf8(secret::mask_url_paths(&cleaned)).ok()?))
    }

    /// Notes that a line was left out because it is not a setting.
    pub fn withhold(&mut self) {
        self.withheld = true;
    }

    pub fn finish(self, text: String) -> Result<Scrubbed, ScrubError> {
        if self.settings.len() > MAX_SETTINGS {
            return Err(ScrubError::TooManySettings);
        }
        Ok(Scrubbed { text, settings: self.settings, withheld: self.withheld })
    }
}

#[derive(Debug)]
pub struct Scrubbed {
    pub text: String,
    /// What was kept. The name of a nested setting is its path, joined with dots.
    pub settings: Vec<(String, String)>,
    /// Whether any setting was dropped or changed.
    pub withheld: bool,
}
