//! The user's own commands, run around the model's.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use autohand_sandbox::{Backend, TEMP_FOLDERS};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::agent::Observer;
use crate::broker::Place;
use crate::config::{Secrets, Unused};
use crate::host::Host;
use crate::shell::commands_in;
use crate::tools::{Context, Outcome, Problem, Running, Status};

const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
const WORKSPACE: &str = "AUTOHAND_WORKSPACE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    PreCommand,
    PostCommand,
    OnError,
    OnComplete,
}

impl Moment {
    const ALL: [Self; 4] = [Self::PreCommand, Self::PostCommand, Self::OnError, Self::OnComplete];

    fn name(self) -> &'static str {
        match self {
            Self::PreCommand => "preCommand",
            Self::PostCommand => "postCommand",
            Self::OnError => "onError",
            Self::OnComplete => "onComplete",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct HookSettings {
    /// Runs before each command. If it fails, the command is denied.
    pre_command: Option<Hook>,
    /// Runs when a command has ended.
    post_command: Option<Hook>,
    /// Runs when a task has failed.
    on_error: Option<Hook>,
    /// Runs when a task has its answer.
    on_complete: Option<Hook>,
    /// In seconds.
    timeout: Option<NonZeroU32>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unused: Unused,
}

/// A shell line. It runs on the host, unless it asks for the sandbox or names a file that the sandbox can write.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a hook is a shell line, or a table with `command` and `sandbox`"
)]
enum Hook {
    Line(String),
    Table {
        command: String,
        #[serde(default)]
        sandbox: bool,
    },
}

impl Hook {
    fn line(&self) -> &str {
        let (Self::Line(line) | Self::Table { command: line, .. }) = self;
        line
    }
}

impl HookSettings {
    /// For a project's hook. Trust covers its text, but not the project's files that it would run.
    pub fn confine(&mut self, name: &str) {
        let moment = Moment::ALL.into_iter().find(|moment| moment.name() == name);
        if let Some(hook) = moment.and_then(|moment| self.slot(moment).as_mut()) {
            *hook = Hook::Table { command: hook.line().into(), sandbox: true };
        }
    }

    fn slot(&mut self, moment: Moment) -> &mut Option<Hook> {
        match moment {
            Moment::PreCommand => &mut self.pre_command,
            Moment::PostCommand => &mut self.post_command,
            Moment::OnError => &mut self.on_error,
            Moment::OnComplete => &mut self.on_complete,
        }
    }
}

pub struct Hooks {
    hooks: Vec<(Moment, String, Place)>,
    timeout: Duration,
    host: Host,
    session: String,
    secrets: Secrets,
}

impl Hooks {
    /// Call it before any command has run, since it looks at what exists.
    pub fn new(
        mut settings: HookSettings,
        host: &Host,
        session: &str,
        secrets: &Secrets,
        context: Context<'_>,
        observer: &mut dyn Observer,
    ) -> Self {
        let timeout = settings.timeout.map_or(USUAL_TIMEOUT, |count| Duration::from_secs(count.get().into()));
        let mut hooks = Self {
            hooks: Vec::new(),
            timeout,
            host: host.clone(),
            session: session.into(),
            secrets: secrets.clone(),
        };
        for moment in Moment::ALL {
            let Some(hook) = settings.slot(moment).take().filter(|hook| !hook.line().trim().is_empty())
            else {
                continue;
            };
            let (name, line) = (moment.name(), hook.line().trim());
            let asks = matches!(hook, Hook::Table { sandbox: true, .. });
            let place =
                if asks || hooks.is_in_the_jails_reach(line, context) { Place::Jail } else { Place::Outside };
            let script = hooks.path_in(line).filter(|_| !line.contains([' ', '$', ';', '&', '|', '>']));
            // A script that the jail could have removed is not let off in this way.
            if let Some(script) = script.filter(|script| place == Place::Outside && !script.exists()) {
                observer.notice(&format!("hooks.{name} is skipped: there is no {}", script.display()));
                continue;
            }
            if place == Place::Jail && !asks && context.broker.backend().is_some() {
                observer.notice(&format!(
                    "hooks.{name} runs in the sandbox, as it may use a file that the sandbox can write"
                ));
            }
            // The real workspace is hidden from a task that works elsewhere.
            let origin = context.broker.setup().origin.as_ref().filter(|_| place == Place::Jail);
            let moved = |from: &Path| {
                line.replace(&*from.to_string_lossy(), &context.workspace.root.to_string_lossy())
            };
            hooks.hooks.push((moment, origin.map_or(line.into(), |origin| moved(&origin.root)), place));
        }
        hooks
    }

    /// A hook that does not succeed is [`Problem::Failed`], with its output.
    pub fn run(
        &self,
        moment: Moment,
        data: &[(&str, &str)],
        context: Context<'_>,
        observer: &mut dyn Observer,
    ) -> Result<(), Problem> {
        let Some(&(_, ref line, place)) = self.hooks.iter().find(|(its, ..)| *its == moment) else {
            return Ok(());
        };
        let root = context.workspace.root.to_string_lossy();
        let always = [
            ("AUTOHAND_HOOK_TYPE", moment.name()),
            ("AUTOHAND_SESSION_ID", &self.session),
            (WORKSPACE, &root),
        ];
        // On the host, `make` or `npm test` in the workspace would run what the model wrote.
        let directory = if place == Place::Jail { &context.workspace.root } else { &self.host.home };
        let running =
            Running::start_with(context.broker, &[&always, data].concat(), line, directory.clone(), place)?;
        let outcome = running.finish(Context { time_limit: self.timeout, ..context }, None, &mut |_| {})?;
        context.broker.settle(&outcome.output).lines().iter().for_each(|line| observer.notice(line));
        match outcome {
            Outcome { ending: Some(error), .. } => Err(Problem::Fatal(error)),
            Outcome { status: Status::Ok, .. } => Ok(()),
            Outcome { output, .. } => {
                let (name, place) =
                    (moment.name(), if place == Place::Jail { " in the sandbox" } else { "" });
                Err(Problem::Failed(format!(
                    "the {name} hook failed{place}: {}",
                    self.secrets.redact(&output)
                )))
            }
        }
    }

    /// For a hook whose failure changes nothing.
    pub fn notify(
        &self,
        moment: Moment,
        data: &[(&str, &str)],
        context: Context<'_>,
        observer: &mut dyn Observer,
    ) {
        match self.run(moment, data, context, observer) {
            Ok(()) => {}
            Err(Problem::Failed(reason) | Problem::Denied(reason)) => observer.notice(&reason),
            Err(Problem::Fatal(error)) => {
                observer.notice(&format!("the {} hook did not finish: {error:#}", moment.name()))
            }
        }
    }

    /// Whatever names a file in the jail's reach runs there, so that the jail cannot write its way out.
    fn is_in_the_jails_reach(&self, line: &str, context: Context<'_>) -> bool {
        let Some(commands) = commands_in(line) else { return true };
        // The parser keeps quoted spaces together, and the plain split also finds redirections' targets.
        let pieces = line.split(|letter: char| letter.is_whitespace() || "\"'`;&|<>()=".contains(letter));
        let mut words = commands.iter().flatten().map(String::as_str).chain(pieces);
        let is_in_reach = |word: &str| match self.path_in(word) {
            Some(path) => context.broker.jail_can_change(&path) || is_free_temp_name(&path, context),
            None => {
                word.contains('/')
                    && [&self.host.home, &context.workspace.root].iter().any(|base| {
                        let path = base.join(word);
                        path.exists() && context.broker.jail_can_change(&path)
                    })
            }
        };
        line.contains(WORKSPACE) || words.any(is_in_reach)
    }

    fn path_in(&self, word: &str) -> Option<PathBuf> {
        let below_home = ["$HOME", "${HOME}"].iter().find_map(|home| Path::new(word).strip_prefix(home).ok());
        Some(below_home.map_or_else(|| self.host.expand(word), |rest| self.host.home.join(rest)))
            .filter(|it| it.is_absolute())
    }
}

/// Only bubblewrap gives the jail a `/tmp` of its own. Any other could put a link under such a name.
fn is_free_temp_name(path: &Path, context: Context<'_>) -> bool {
    let is_in_temp =
        |entry: &&Path| TEMP_FOLDERS.iter().any(|folder| entry.parent() == Some(Path::new(folder)));
    context.broker.backend().is_some_and(|backend| backend != Backend::Bubblewrap)
        && path.ancestors().find(is_in_temp).is_some_and(|entry| !entry.exists())
}
