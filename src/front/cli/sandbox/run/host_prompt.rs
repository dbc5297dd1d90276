//! Asks the user at the terminal about a host that the allowlist lacks.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use autohand_sandbox::proxy::{Ask, Asker, Destination, HostAnswer};

use super::terminal::Console;
use crate::broker::JailSpec;
use crate::config::{Setting, trust};
use crate::front::cli::stdio::tell;

#[derive(Clone, Default)]
pub struct HostPrompt {
    /// The command may connect before its terminal is joined to the user's.
    console: Arc<OnceLock<Arc<Console>>>,
    always: Arc<Mutex<Vec<Destination>>>,
}

impl HostPrompt {
    /// `None` if nobody is there.
    pub fn asker(&self) -> Option<Ask> {
        let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
        is_attended.then(|| Arc::new(self.clone()) as Ask)
    }

    pub fn ask_on(&self, console: Arc<Console>) {
        let _ = self.console.set(console);
    }

    /// Call it when the jail has ended.
    pub fn save(&self, spec: &JailSpec) {
        let always = self.always.lock().unwrap_or_else(PoisonError::into_inner);
        let settings: Vec<_> =
            always.iter().map(|destination| Setting::allowed_domain(&destination.to_string())).collect();
        if !settings.is_empty() {
            tell(&match trust::save_approvals(spec.host(), &spec.workspace().root, &settings) {
                Ok(()) => "what you allowed always is now in .autohand/settings.local.json".into(),
                Err(error) => format!("what you allowed always was not saved: {error:#}"),
            });
        }
    }
}

impl Asker for HostPrompt {
    fn ask(&self, destination: &Destination, is_awaited: &dyn Fn() -> bool) -> Option<HostAnswer> {
        let question = format!("autohand: let the jail connect to {destination}? [o]nce, [a]lways, [N]o: ");
        // Whole lines only, since a command can make the terminal itself type some letters.
        Some(match self.console.wait().ask(&question, is_awaited)?.to_ascii_lowercase().as_str() {
            "o" | "once" | "y" | "yes" => HostAnswer::Once,
            "a" | "always" => {
                self.always.lock().unwrap_or_else(PoisonError::into_inner).push(destination.clone());
                HostAnswer::Always
            }
            _ => HostAnswer::No,
        })
    }
}
