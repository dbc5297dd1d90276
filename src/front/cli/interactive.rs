//! Bare `autohand` on a terminal.

use anyhow::{Result, ensure};

use super::exit_code::FAILED;
use super::setup;
use super::stdio::{NoticePrinter, show, tell};
use super::task::TaskArgs;
use crate::base::host::Host;
use crate::broker::NoJail;
use crate::front::terminal::TerminalUi;
use crate::provider::NoProvider;
use crate::session::Settings;

pub fn run(args: &TaskArgs, host: &Host) -> Result<u8> {
    ensure!(
        host.text("TERM").as_deref() != Some("dumb"),
        "TERM is dumb, so give a task: autohand \"run the tests\""
    );
    let open =
        || TerminalUi::open(Settings::load(args.options(host)?, &mut NoticePrinter)?, &mut NoticePrinter);
    let opened = match open() {
        Err(error) if error.is::<NoProvider>() => {
            show("No model provider is set up yet.\n\n")?;
            setup::run(args.sandbox.config.as_deref())?;
            open()
        }
        opened => opened,
    };
    let outcome = match opened {
        Err(error) if !error.is::<NoJail>() => return Err(error),
        opened => opened.and_then(|terminal| terminal.run(&mut NoticePrinter)),
    };
    Ok(outcome.unwrap_or_else(|error| {
        tell(&format!("{error:#}"));
        FAILED
    }))
}
