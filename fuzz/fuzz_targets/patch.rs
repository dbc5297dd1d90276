//! The host reads the model's patch, and the user approves it by its excerpts.

#![no_main]

use std::collections::BTreeSet;

use autohand::tools::worker::Patch;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for path in [None, Some("named".into())] {
        let Ok(patch) = Patch::parse(text, path) else { continue };
        let checked = BTreeSet::from_iter(patch.paths());
        assert!(patch.excerpts().all(|(path, ..)| checked.contains(path)));
    }
});
