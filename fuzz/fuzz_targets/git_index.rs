//! The jail writes the index that the host reads.

#![no_main]

use autohand::base::git_index::Index;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(index) = Index::parse(input) else { return };
    let count = u32::from_be_bytes([input[8], input[9], input[10], input[11]]);
    assert_eq!(index.entries.len(), count as usize);
    assert!(index.entries.iter().all(|entry| !entry.name.contains(&0)));
});
