//! `autohand sandbox ...`

mod check;
mod policy;
mod run;

use std::ffi::OsString;

use anyhow::Result;

pub use self::check::attempt;
use crate::broker::settings::SandboxFlags;
use crate::broker::{Setup, Workspace};
use crate::cli::trust::project_settings;
use crate::host::Host;

pub const NO_JAIL: u8 = 125;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run any command in the jail. Exits with its status, or 125 if no jail was started
    Run {
        #[command(flatten)]
        flags: SandboxFlags,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Start real jails, and try to break each promise on decoys
    Check {
        #[command(flatten)]
        flags: SandboxFlags,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show what the jail could read and write here, and why
    Policy {
        #[command(flatten)]
        flags: SandboxFlags,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<u8> {
        let host = Host::current()?;
        match self {
            Self::Run { flags, command } => run::run(setup(host, flags)?, command),
            Self::Check { flags, json } => check::run(&host, &flags, json),
            Self::Policy { flags, json } => policy::run(&setup(host, flags)?, json),
        }
    }
}

/// These commands always mean the jail, also where the settings switch it off for the agent.
fn setup(host: Host, flags: SandboxFlags) -> Result<Setup> {
    let workspace = Workspace::resolve(&flags, &host)?;
    let config = project_settings(&host, &workspace, &flags)?;
    let mut settings = config.sandbox;
    settings.fail_if_unavailable = true;
    let (config_file, secrets) = (config.file, Vec::new());
    Ok(Setup { host, workspace, flags, settings, config_file, read_only: false, unconfined: false, secrets })
}
