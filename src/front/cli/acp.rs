//! `autohand acp`

use anyhow::{Result, ensure};

use super::session_flags::SessionFlags;
use super::setup;
use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::front::acp;

#[derive(clap::Args)]
pub struct AcpArgs {
    /// Choose a provider and a model instead. An editor's login does this
    #[arg(long)]
    setup: bool,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub fn run(AcpArgs { setup, session, sandbox }: &AcpArgs) -> Result<u8> {
    if *setup {
        return setup::run(sandbox.config.as_deref());
    }
    ensure!(sandbox.path.is_none(), "the editor names each session's workspace, so acp takes no --path");
    let host = Host::current()?;
    acp::serve(&host, &|| session.options(&host, sandbox))
}
