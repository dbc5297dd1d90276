#![no_main]

use autohand::scrub::Format;

libfuzzer_sys::fuzz_target!(|input: &[u8]| autohand_fuzz::check_scrubber(Format::Xml, input));
