//! Gives the jail config and data folders of its own, so that a tool with no profile can keep its state.
//!
//! What the jail may see of the user's own such folders is linked into them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::caches;
use super::inputs::ProfileInputs;
use super::provision::Provision;
use super::seed::SeedJob;
use crate::base::files::is_within_any;
use crate::base::host::Host;

/// A variable, and its folder in the private cache.
const PRIVATE: [(&str, &str); 2] = [("XDG_CONFIG_HOME", "xdg-config"), ("XDG_DATA_HOME", "xdg-data")];

/// The user's folder that `variable` stands for. `None` if it is not one of XDG's.
pub fn host_folder(host: &Host, variable: &str) -> Option<PathBuf> {
    let default = match variable {
        "XDG_CONFIG_HOME" => ".config",
        "XDG_CACHE_HOME" => ".cache",
        "XDG_DATA_HOME" => ".local/share",
        "XDG_STATE_HOME" => ".local/state",
        _ => return None,
    };
    let chosen = host.var(variable).map(Path::new).filter(|folder| folder.is_absolute());
    Some(chosen.map_or_else(|| host.home.join(default), Path::to_owned))
}

/// Call it when all grants have been made.
pub fn provide(inputs: &ProfileInputs, provision: &mut Provision) {
    for (variable, name) in PRIVATE {
        let Some(users) = host_folder(inputs.host, variable) else { continue };
        if inputs.granted.contains(&users) || inputs.jail_can_write(&users) {
            provision.env.insert(variable.into(), users.into());
            continue;
        }
        let granted = provision.read.iter().map(|(path, _)| path).chain(inputs.granted);
        let shown = granted.chain(provision.stand_ins.iter().map(|(path, ..)| path));
        let wanted = shown.filter(|path| !is_within_any(path, &provision.host_caches));
        let inner = wanted.filter_map(|path| path.strip_prefix(&users).ok());
        let inner = BTreeSet::from_iter(inner.filter(|path| path.file_name().is_some()));
        let outermost = inner.iter().filter(|path| !path.ancestors().skip(1).any(|it| inner.contains(it)));
        let private = inputs.cache_dir.join(name);
        let job = SeedJob {
            to: private.clone().into(),
            configs: outermost.map(|path| (path.into(), users.join(path).into())).collect(),
            ..SeedJob::default()
        };
        provision.seeds.extend(caches::arguments_if_due(job, name, inputs));
        provision.env.insert(variable.into(), private.into());
    }
}
