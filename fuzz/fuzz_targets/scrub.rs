//! A scrubber's output parses, and reading it back finds no setting that the allowlist refused.

#![no_main]

use autohand::base::scrub::ScrubFormat::{Ini, Lines, Properties, Toml, Xml, Yaml};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let is_listed = |name: &str| !name.contains('x');
    for format in [Lines, Ini, Properties, Toml, Yaml, Xml] {
        let Ok(scrubbed) = format.scrub(input, &is_listed) else { continue };
        let again = format.scrub(scrubbed.text.as_bytes(), &|_| true).expect("the output must parse");
        for (name, value) in again.settings {
            let is_switch = matches!(value.to_ascii_lowercase().trim_matches('"'), "true" | "false");
            assert!(is_listed(&name) || is_switch, "{format:?}: {name:?} in {:?}", scrubbed.text);
        }
    }
});
