//! How the `skill` commands get at the project's skills.

use anyhow::Result;

use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::broker::{Broker, Narrowing, Workspace};
use crate::front::cli::sandbox;
use crate::front::cli::stdio::tell;
use crate::toolbox::skills::Catalog;
use crate::toolbox::skills::file_ops::SkillFiles;

/// A jail for reading and writing the project's skills. `None` where no folder can be a workspace,
/// as in the home folder.
pub fn workspace_jail(host: &Host, flags: SandboxFlags) -> Result<Option<Broker>> {
    if Workspace::resolve(&flags, host).is_err() {
        return Ok(None);
    }
    // No toolchain runs in it, so no cache need be seeded.
    let bare = [Narrowing::OnlyDomains(Vec::new()), Narrowing::NoProfiles];
    Broker::start(sandbox::jail_for(host.clone(), &flags)?.narrow(bare)?).map(Some)
}

pub fn discover(host: &Host, skill_files: SkillFiles<'_>) -> Catalog {
    let catalog = Catalog::discover(host, skill_files);
    catalog.problems.iter().for_each(|problem| tell(problem));
    catalog
}
