//! `autohand sandbox ...`

mod check;
mod log;
mod policy;
mod run;
mod suggest;
mod why;

use std::ffi::OsString;

use anyhow::Result;

pub use self::check::make_attempt;
pub use self::run::wrap;
use super::trust::project_settings;
use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::broker::{JailSpec, Narrowing, Workspace};

#[derive(clap::Subcommand)]
pub enum SandboxCommand {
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
        /// Print only the names of your variables that the jail does not get
        #[arg(long, conflicts_with = "json")]
        stripped: bool,
    },
    /// Say whether the jail may do something, by which rule, and how to allow it. Exits 1 if denied
    Why {
        #[command(flatten)]
        flags: SandboxFlags,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[arg(ignore_case = true)]
        action: why::Verb,
        /// A path; HOST[:PORT], a URL or a socket's path; a command line, in quotes or after `--`; a variable's name;
        /// [REMOTE]; [REMOTE] BRANCH; or METHOD URL
        target: Vec<String>,
    },
    /// Show what ran in this workspace, where, and what was denied
    Log {
        #[command(flatten)]
        flags: SandboxFlags,
        /// Print one JSON object for each request
        #[arg(long)]
        json: bool,
        /// Only the requests that were denied something
        #[arg(long)]
        denied: bool,
        /// List the files that each jail changed, in the place of requests
        #[arg(long, conflicts_with = "denied")]
        changes: bool,
        /// Only the latest requests, or jails
        #[arg(short = 'n', long, value_name = "COUNT")]
        last: Option<usize>,
    },
    /// Show the settings that would allow what was denied here lately. It changes nothing
    Suggest {
        #[command(flatten)]
        flags: SandboxFlags,
        /// Print only the settings
        #[arg(long)]
        json: bool,
        /// How far back to look
        #[arg(long, default_value_t = 7)]
        days: u32,
    },
}

impl SandboxCommand {
    pub fn run(self) -> Result<u8> {
        let host = Host::current()?;
        match self {
            Self::Run { flags, command } => run::run(jail_for(host, &flags)?, command),
            Self::Check { flags, json } => check::run(&host, &flags, json),
            Self::Policy { flags, stripped: true, .. } => policy::list_stripped(&jail_for(host, &flags)?),
            Self::Policy { flags, json, .. } => policy::run(&jail_for(host, &flags)?, json),
            Self::Why { flags, json, action, target } => {
                why::run(&jail_for(host, &flags)?, action, &target, json)
            }
            Self::Suggest { flags, json, days } => suggest::run(&jail_for(host, &flags)?, json, days),
            Self::Log { flags, json, changes: true, last, .. } => {
                log::list_changes(&jail_for(host, &flags)?, json, last)
            }
            Self::Log { flags, json, denied, last, .. } => {
                log::run(&jail_for(host, &flags)?, json, denied, last)
            }
        }
    }
}

/// These commands always mean the jail, also where the settings switch it off for the agent.
pub fn jail_for(host: Host, flags: &SandboxFlags) -> Result<JailSpec> {
    let workspace = Workspace::resolve(flags, &host)?;
    project_settings(&host, &workspace, flags)?.jail(host, workspace, flags)?.narrow([Narrowing::Enforced])
}
