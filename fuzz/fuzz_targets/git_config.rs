#![no_main]

use autohand::base::scrub::git;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(entries) = git::parse(input) else { return };
    // No value or subsection may turn into a setting of its own when it is written.
    for entries in [git::scrub(&entries), entries] {
        assert_eq!(git::parse(&git::write(&entries)), Ok(entries));
    }
});
