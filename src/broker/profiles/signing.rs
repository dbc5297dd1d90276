//! Whether the jail's git signs. Private keys are never readable there, so only the host or an ssh-agent can sign.

use autohand_sandbox::Source;

use super::inputs::ProfileInputs;
use super::provision::Provision;
use crate::base::scrub::git::ConfigEntry;

const SWITCHES: [(&str, &str); 3] =
    [("commit", "gpgsign"), ("tag", "gpgsign"), ("tag", "forcesignannotated")];

/// The entries that must override the `user`'s git config and the repository's.
pub fn settings(
    inputs: &ProfileInputs,
    user: &[ConfigEntry],
    source: Source,
    provision: &mut Provision,
) -> Vec<ConfigEntry> {
    let value = |section, key| user.iter().rfind(|entry| entry.is(section, key))?.value.as_deref();
    provision.env.extend(inputs.ssh_agent.map(|agent| ("SSH_AUTH_SOCK".into(), agent.into())));
    if let Some(program) = &inputs.host_git.signer {
        provision.git_can_sign = true;
        let program = ConfigEntry::named("gpg.openpgp.program", program.as_os_str().as_encoded_bytes());
        return program.into_iter().chain([ConfigEntry::new("gpg", "format", "openpgp")]).collect();
    }
    if inputs.ssh_agent.is_none() || value("gpg", "format").is_some_and(|format| format != b"ssh") {
        return SWITCHES.map(|(section, key)| ConfigEntry::new(section, key, "false")).into();
    }
    provision.git_can_sign = true;
    let Some(key) = value("user", "signingkey").map(|key| inputs.expand_home(key)) else {
        return Vec::new();
    };
    let public = if key.extension() == Some("pub".as_ref()) { key } else { key.with_added_extension("pub") };
    // A setting that names no file holds the key itself.
    if !public.is_absolute() || !public.is_file() {
        return Vec::new();
    }
    let entry = ConfigEntry::new("user", "signingkey", public.as_os_str().as_encoded_bytes());
    provision.grant(inputs, public, source);
    vec![entry]
}
