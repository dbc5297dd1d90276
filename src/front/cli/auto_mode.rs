//! `autohand auto-mode`

use anyhow::{Result, ensure};

use super::config::ConfigFlag;
use super::exit_code::FAILED;
use super::stdio::{show, tell};
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::config::{self, AutoRules, Config, ConfigEdit, UserFile};
use crate::provider::ModelChoice;
use crate::session::with_environment;
use crate::toolbox::permissions::Classifier;

const CRITIC: &str = "\
A classifier model approves or denies a coding agent's tool calls by rules written in plain language. Hard deny \
always wins. Soft deny yields to an allow rule, or to the user's explicit request. Review the rules in effect against \
the built-in ones. Point out, briefly and with a better wording for each: rules that are vague, that contradict one \
another, that are in the wrong list or allow more than was probably meant, and built-in protection that was dropped.";

#[derive(clap::Args)]
pub struct AutoModeArgs {
    #[command(subcommand)]
    command: AutoModeCommand,
    #[command(flatten)]
    config: ConfigFlag,
}

#[derive(clap::Subcommand)]
enum AutoModeCommand {
    /// Print the rules in effect, as JSON
    Config,
    /// Print the built-in rules, as JSON
    Defaults,
    /// Have the classifier's model review your rules
    Critique,
    /// Remove `autoMode` from your config, which brings the built-in rules back
    Reset,
}

pub fn run(args: AutoModeArgs) -> Result<u8> {
    let (host, file) = (Host::current()?, args.config.file.as_deref());
    match args.command {
        AutoModeCommand::Config => print(&config::load(&host, file)?.auto_mode.rules())?,
        AutoModeCommand::Defaults => print(&AutoRules::default())?,
        AutoModeCommand::Critique => return critique(&host, &config::load(&host, file)?),
        AutoModeCommand::Reset => {
            let path = UserFile::location(&host, file)?;
            let mut editor = config::ConfigEditor::open(&path)?;
            // The removed rules were written by hand, so they are shown one last time.
            let old = editor.table().ok().and_then(|mut table| table.remove("autoMode"));
            editor.apply(&[ConfigEdit::remove(&["autoMode"])])?;
            editor.save()?;
            let old = old.map(|old| format!("Removed from {}:\n{old:#}\n", path.display()));
            show(&format!("{}The built-in rules apply.\n", old.unwrap_or_default()))?;
        }
    }
    Ok(0)
}

fn print(rules: &AutoRules) -> Result<()> {
    Ok(show(&(serde_json::to_string_pretty(rules)? + "\n"))?)
}

fn critique(host: &Host, config: &Config) -> Result<u8> {
    let (rules, built_in, stop) = (config.auto_mode.rules(), AutoRules::default(), Stop::default());
    ensure!(rules != built_in, "your config has no rules under `autoMode` to review");
    let mut client =
        Classifier::connect(host, config, &with_environment(ModelChoice::default(), host)?, &stop)?;
    match client.ask(
        CRITIC,
        format!("<in_effect>\n{rules}</in_effect>\n\n<built_in>\n{built_in}</built_in>"),
        &stop,
    ) {
        Ok(reply) => Ok(show(&format!("{}\n", reply.text.trim())).map(|()| 0)?),
        Err(error) => {
            tell(&config.secrets(host).redact(&format!("{error:#}")));
            Ok(FAILED)
        }
    }
}
