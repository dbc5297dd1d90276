//! A stranger's skill reads the same however its file was saved.

#![no_main]

use autohand::toolbox::front_matter::parse;

const KEYS: [&str; 3] = ["name", "description", "allowedtools"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let text = format!("---\n{}\n---\nbody", text.replace('\r', ""));
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(parse(&text, &KEYS).ok(), parse(&saved, &KEYS).ok());
});
