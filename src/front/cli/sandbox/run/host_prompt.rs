//! Asks the user at the terminal about a host that the allowlist lacks, and about a fetch or a push.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use autohand_sandbox::proxy::{Asker, Destination, HostAnswer};

use super::terminal::Console;
use crate::broker::host_git::GitQuestion;
use crate::broker::{Askers, JailSpec};
use crate::config::{Setting, trust};
use crate::front::cli::stdio::tell;

#[derive(Clone, Default)]
pub struct HostPrompt {
    /// The command may connect before its terminal is joined to the user's.
    console: Arc<OnceLock<Arc<Console>>>,
    always: Arc<Mutex<Vec<Destination>>>,
}

impl HostPrompt {
    pub fn askers(&self) -> Askers {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Askers::default();
        }
        let console = Arc::clone(&self.console);
        let git = move |question: GitQuestion, is_awaited: &dyn Fn() -> bool| {
            question.answer_in(&console.wait().ask(&question.as_text(), is_awaited).unwrap_or_default())
        };
        Askers { hosts: Some(Arc::new(self.clone())), git: Some(Arc::new(git)) }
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
