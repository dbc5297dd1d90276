//! Asks the user at the terminal about a host that the allowlist lacks.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use autohand_sandbox::proxy::{Answer, Ask, Destination};

use super::terminal::Console;

#[derive(Clone, Default)]
pub struct Consent {
    /// The command may connect before its terminal is joined to the user's.
    console: Arc<OnceLock<Arc<Console>>>,
    always: Arc<Mutex<Vec<Destination>>>,
}

impl Consent {
    /// `None` if nobody is there.
    pub fn asker(&self) -> Option<Ask> {
        let consent = self.clone();
        let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
        is_attended.then(|| Arc::new(move |destination: &Destination| consent.ask(destination)) as Ask)
    }

    pub fn ask_on(&self, console: Arc<Console>) {
        let _ = self.console.set(console);
    }

    pub fn take_always(&self) -> Vec<Destination> {
        std::mem::take(&mut self.always.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn ask(&self, destination: &Destination) -> Answer {
        let question = format!("autohand: let the jail connect to {destination}? [o]nce, [a]lways, [N]o: ");
        // Whole lines only, since a command can make the terminal itself type some letters.
        match self.console.wait().ask(&question).unwrap_or_default().to_ascii_lowercase().as_str() {
            "o" | "once" | "y" | "yes" => Answer::Once,
            "a" | "always" => {
                self.always.lock().unwrap_or_else(PoisonError::into_inner).push(destination.clone());
                Answer::Always
            }
            _ => Answer::No,
        }
    }
}
