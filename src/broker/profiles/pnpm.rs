//! Lets pnpm in the jail and pnpm on the host take turns with one `node_modules`.
//!
//! That folder names the store that it came from, and pnpm refuses to add to it from another. So the jail finds a
//! script in pnpm's place, which writes the private store's name there for as long as pnpm runs. The script also
//! seeds that store, which is slow and which most runs do not need.

use std::ffi::OsString;
use std::path::Path;

use super::expander::Expander;
use super::provision::Provision;
use super::schema::Cache;
use super::{caches, xdg};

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
    let values = [("pnpm", pnpm), ("hosts_store", &hosts), ("jails_store", &private)];
    caches::wrap(
        "pnpm",
        SCRIPT,
        &values.map(|(name, path)| (name, path.as_os_str())),
        seed,
        expander,
        provision,
    );
}
