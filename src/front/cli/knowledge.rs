//! `autohand kb ...`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::config::ConfigFlag;
use super::exit_code::FAILED;
use super::stdio::{NoticePrinter, one_line, show, tell};
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::broker::settings::SandboxFlags;
use crate::front::output::json_line;
use crate::tools::recall::{IndexReport, KnowledgeBase, Recall};

const MAX_FILES_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct KnowledgeArgs {
    #[command(subcommand)]
    command: KnowledgeCommand,
    #[command(flatten)]
    config: ConfigFlag,
}

#[derive(clap::Subcommand)]
enum KnowledgeCommand {
    /// Index a folder of text and Markdown. Each search follows its later changes
    Add { name: String, path: PathBuf },
    /// List the knowledge bases and their folders
    List,
    /// Show the passages that fit a query best. Exits with 1 if none does
    Search {
        #[arg(required = true)]
        query: Vec<String>,
        /// Only this knowledge base
        #[arg(long = "in", value_name = "NAME")]
        only: Option<String>,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Forget a knowledge base. Its folder stays
    Remove { name: String },
}

pub fn run(KnowledgeArgs { command, config }: KnowledgeArgs) -> Result<u8> {
    let (host, stop) = (&Host::current()?, &Stop::default());
    let recall =
        Recall { host: host.clone(), flags: SandboxFlags { config: config.file, ..SandboxFlags::default() } };
    let readable = || {
        KnowledgeBase::all(host)
            .into_iter()
            .filter_map(|it| it.inspect_err(|error| tell(&format!("{error:#}"))).ok())
    };
    match command {
        KnowledgeCommand::Add { name, path } => {
            let is_new = KnowledgeBase::named(&name, host).is_err();
            let base = KnowledgeBase::add(&name, &path, host)?;
            // One that cannot be indexed would trouble every later search.
            let take_back = |_: &_| drop(is_new.then(|| KnowledgeBase::remove(&name, host)));
            let IndexReport { files, unreadable } =
                recall.index(&base, stop, &mut NoticePrinter).inspect_err(take_back)?;
            unreadable
                .iter()
                .take(MAX_FILES_NAMED)
                .for_each(|file| tell(&format!("left out: {}", one_line(file))));
            let (indexed, left_out) = (files - unreadable.len(), unreadable.len());
            show(&format!("{}: {indexed} files are indexed, and {left_out} left out\n", base.name))?;
        }
        KnowledgeCommand::List => {
            let row =
                |base: KnowledgeBase| one_line(&format!("{}  {}", base.name, base.folder.display())) + "\n";
            show(&readable().map(row).collect::<String>())?;
        }
        KnowledgeCommand::Search { query, only, json } => {
            let bases = only.map_or_else(
                || Ok(readable().collect()),
                |name| KnowledgeBase::named(&name, host).map(|it| vec![it]),
            )?;
            ensure!(!bases.is_empty(), "there is no knowledge base; `autohand kb add NAME PATH` makes one");
            let hits = recall.search(&query.join(" "), bases, stop, &mut NoticePrinter)?;
            let lines = hits.iter().map(|hit| if json { json_line(hit) } else { Ok(format!("{hit}\n")) });
            show(&lines.collect::<Result<String, _>>()?)?;
            return Ok(if hits.is_empty() { FAILED } else { 0 });
        }
        KnowledgeCommand::Remove { name } => KnowledgeBase::remove(&name, host)?,
    }
    Ok(0)
}
