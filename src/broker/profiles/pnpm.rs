//! Lets pnpm in the jail and pnpm on the host take turns with one `node_modules`.
//!
//! That folder names the store that it came from, and pnpm refuses to add to it from another. So the jail finds a
//! script in pnpm's place, which writes the private store's name there for as long as pnpm runs. The script also
//! seeds that store, which is slow and which most runs do not need.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::expander::Expander;
use super::provision::Provision;
use super::schema::Cache;
use super::{seed, xdg};

const SCRIPT: &str = include_str!("../../../sandbox-profiles/pnpm.sh");

/// `seed` are the arguments of the store's seeding, if that is due.
pub fn wrap(
    pnpm: &Path,
    store: &Cache,
    seed: Option<Vec<OsString>>,
    expander: &Expander,
    provision: &mut Provision,
) {
    let inputs = expander.inputs;
    let data = xdg::host_folder(inputs.host, "XDG_DATA_HOME").unwrap_or_default();
    let usual = if inputs.on_macos { inputs.host.home.join("Library") } else { data }.join("pnpm");
    let usual = inputs.host.var("PNPM_HOME").map_or(usual, Into::into).join("store");
    let hosts = expander.paths(store.host.as_slice()).into_iter().next().unwrap_or(usual);
    let private =
        if inputs.jail_can_write(&hosts) { hosts.clone() } else { inputs.cache_dir.join(&store.name) };
    let autohand = std::env::current_exe().unwrap_or_default();
    let job = seed.and_then(|arguments| arguments.into_iter().next()).unwrap_or_default();
    if !job.is_empty() {
        provision.grant(inputs, autohand.clone(), expander.source());
    }

    let values = [
        ("pnpm", pnpm.as_os_str()),
        ("hosts_store", hosts.as_os_str()),
        ("jails_store", private.as_os_str()),
        ("autohand", autohand.as_os_str()),
        ("seed_command", OsStr::new(seed::COMMAND)),
        ("seed_job", &job),
    ];
    let mut script = b"#!/bin/sh\n".to_vec();
    for (name, value) in values {
        let quoted = shlex::bytes::try_quote(value.as_bytes()).unwrap_or_default();
        script.extend([name.as_bytes(), b"=", &quoted, b"\n"].concat());
    }
    script.extend(SCRIPT.as_bytes());
    provision.add_programs(inputs, &[(inputs.copies_dir.join("bin/pnpm"), script)]);
}
