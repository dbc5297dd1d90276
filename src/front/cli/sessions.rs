//! `autohand ls`, and the list that `--resume` offers.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;

use super::stdio::{ask, can_ask, show, tell};
use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::front::output::json_line;
use crate::session::{self, SessionSummary};

const MAX_OFFERED: usize = 20;

#[derive(clap::Args)]
pub struct LsArgs {
    /// List every workspace's
    #[arg(short, long, conflicts_with = "path")]
    all: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// The workspace [default: the enclosing repository, else the current folder]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

pub fn run(args: LsArgs) -> Result<u8> {
    let host = Host::current()?;
    let flags = SandboxFlags { path: args.path, ..SandboxFlags::default() };
    let root = match session::workspace_for(&host, &flags) {
        Ok(workspace) if !args.all => Some(workspace.root),
        Err(error) if flags.path.is_some() => return Err(error),
        // A folder that can be no workspace, such as the home, has no sessions of its own.
        _ => None,
    };
    let mut count = 0;
    for listing in session::list(&host, root.as_deref()) {
        match listing {
            Ok(listing) if args.json => show(&json_line(&listing)?)?,
            Ok(listing) => show(&row(&listing, root.is_none()))?,
            Err(error) => tell(&format!("{error:#}")),
        }
        count += 1;
    }
    if count == 0 && !args.json {
        tell(if root.is_some() {
            "this workspace has no sessions; --all lists the others"
        } else {
            "there are no sessions"
        });
    }
    Ok(0)
}

/// The id of the session that the user chooses.
pub fn pick(host: &Host, flags: &SandboxFlags) -> Result<String> {
    ensure!(can_ask(host), "--resume needs a session's id or name here; `autohand ls` lists them");
    let root = session::workspace_for(host, flags)?.root;
    let latest = Vec::from_iter(session::list(host, Some(&root)).flatten().take(MAX_OFFERED));
    ensure!(!latest.is_empty(), "there is no session to resume in {}", root.display());
    for (number, listing) in (1..).zip(&latest) {
        show(&format!("{number:>2}  {}", row(listing, false)))?;
    }
    let typed = ask("Which one? [1] ")?.context("no session was chosen")?;
    let number = if typed.is_empty() { Some(1) } else { typed.parse::<usize>().ok() };
    let numbered = number.and_then(|number| latest.get(number.checked_sub(1)?));
    Ok(numbered.map_or(typed, |listing| listing.id.clone()))
}

fn row(listing: &SessionSummary, with_workspace: bool) -> String {
    let SessionSummary { id, tasks, title, .. } = listing;
    let updated = listing.updated.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M");
    let name = listing.name.as_ref().map(|name| format!("[{name}] ")).unwrap_or_default();
    let workspace = if with_workspace { format!("{}  ", listing.workspace) } else { String::new() };
    let unit = if *tasks == 1 { "task " } else { "tasks" };
    format!("{id}  {updated}  {tasks:>3} {unit}  {workspace}{name}{title}").replace('\n', " ") + "\n"
}
