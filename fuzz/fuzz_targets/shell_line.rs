//! The host reads each line that the model writes, to match rules and to log it without its secrets.

#![no_main]

use std::collections::BTreeMap;

use autohand::base::scrub::redact::Redactor;
use autohand::base::shell::{Quoting, all_that_runs};

const KEY: &str = "the-models-key";

libfuzzer_sys::fuzz_target!(|line: &str| {
    let line = line.replace('@', KEY);
    all_that_runs(&line);
    Quoting::at(&line, line.len() / 2);
    let logged = Redactor::new(&[KEY.into()], &BTreeMap::new()).redact_line(&line);
    assert!(!logged.contains(KEY), "{logged}");
});
