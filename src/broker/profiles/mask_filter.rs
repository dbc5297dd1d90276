//! Defines the git filter that keeps a masked file's stand-in out of the index.

use std::os::unix::ffi::OsStrExt;

use super::inputs::ProfileInputs;
use super::provision::Provision;
use crate::base::scrub::git::ConfigEntry;

/// For a file that has no other filter.
pub const MASK_FILTER: &str = "autohand-masked";
/// Passes a file that is not masked on to the filter that the attribute [`OWN_FILTER`] names.
pub const CHAINING_MASK_FILTER: &str = "autohand-masked-chain";
pub const OWN_FILTER: &str = "autohand-filter";
/// The paths of the masked files, one to a line. It lies beside the script.
pub const MASKED_LIST: &str = "masked";

pub(super) fn settings(inputs: &ProfileInputs, provision: &mut Provision) -> Vec<ConfigEntry> {
    let script = inputs.copies_dir.join("mask-filter.sh");
    let quoted = shlex::bytes::try_quote(script.as_os_str().as_bytes()).unwrap_or_default();
    // Git expands `%` in a filter's command line.
    let quoted = Vec::from_iter(quoted.split(|byte| *byte == b'%')).join(&b"%%"[..]);
    provision.copies.push((script, include_bytes!("../../../sandbox-profiles/mask-filter.sh").into()));
    let entries = [(MASK_FILTER, ""), (CHAINING_MASK_FILTER, " chain")].map(|(name, chain)| {
        let line = |step: &str| [b"/bin/sh ", &quoted[..], format!(" {step} %f{chain}").as_bytes()].concat();
        [("clean", line("clean")), ("smudge", line("smudge")), ("required", "true".into())].map(
            |(key, value)| ConfigEntry {
                subsection: Some(name.into()),
                ..ConfigEntry::new("filter", key, value)
            },
        )
    });
    entries.concat()
}
