//! What must hold for every scrubber, whatever it is given.

use autohand::scrub::Format;

/// The output parses, and reading it back finds no setting that the allowlist refused.
pub fn check_scrubber(format: Format, input: &[u8]) {
    let is_listed = |name: &str| !name.contains('x');
    let Ok(scrubbed) = format.scrub(input, &is_listed) else { return };
    let again = format.scrub(scrubbed.text.as_bytes(), &|_| true).expect("the output must parse");
    for (name, value) in again.settings {
        let is_switch = matches!(value.to_ascii_lowercase().trim_matches('"'), "true" | "false");
        assert!(is_listed(&name) || is_switch, "{name:?} in {:?}", scrubbed.text);
    }
}
