//! The user's own commands, run around the model's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use autohand_sandbox::{Backend, TEMP_FOLDERS};

use crate::base::host::Host;
use crate::base::shell::commands_in;
use crate::broker::Place;
use crate::config::{Config, HookEvent, HookSetting, Secrets};
use crate::protocol::{Observer, Outcome, Status, ToolError};
use crate::tools::{RunningCommand, ToolContext};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const WORKSPACE: &str = "AUTOHAND_WORKSPACE";

#[derive(Clone)]
struct Hook {
    event: HookEvent,
    line: String,
    /// Never changes back from `Jail`: a jailed command may since have written a file that the line names.
    place: Place,
}

#[derive(Clone)]
pub struct Hooks {
    /// The user's come before the project's.
    hooks: Vec<Hook>,
    timeout: Duration,
    host: Host,
    pub session: String,
    secrets: Secrets,
}

impl Hooks {
    /// Call it before any command has run, since it checks which files exist.
    pub fn new(
        config: &Config,
        host: &Host,
        session: &str,
        context: ToolContext<'_>,
        observer: &mut dyn Observer,
    ) -> Self {
        let mut hooks = Vec::new();
        for event in HookEvent::ALL {
            hooks.extend(config.hooks.hook(event).map(|hook| Hook::new(hook, event, hook.place())));
            // Trust covers the text of a project's hook, but not the project's files that it would run.
            hooks.extend(config.project_hooks.hook(event).map(|hook| Hook::new(hook, event, Place::Jail)));
        }
        hooks.retain_mut(|hook| {
            hook.confine_if_exposed(host, &[&host.home, &context.workspace.root], context, observer);
            // A missing `preCommand` script must deny commands, so that hook is kept and fails when it
            // runs.
            let missing = hook.missing_script(host).filter(|_| hook.event != HookEvent::PreCommand);
            let skip = |script: &PathBuf| {
                observer.notice(&format!(
                    "hooks.{} is skipped: there is no {}",
                    hook.event.name(),
                    script.display()
                ));
            };
            missing.inspect(skip).is_none()
        });
        Self {
            hooks,
            timeout: config
                .hooks
                .timeout
                .map_or(DEFAULT_TIMEOUT, |count| Duration::from_secs(count.get().into())),
            host: host.clone(),
            session: session.into(),
            secrets: config.secrets(host),
        }
    }

    /// Runs the `preCommand` hooks. The first that does not succeed denies the command.
    pub fn check_command(
        &mut self,
        line: &str,
        context: ToolContext<'_>,
        observer: &mut dyn Observer,
    ) -> Result<(), ToolError> {
        self.confine_exposed(context, observer);
        for hook in self.at(HookEvent::PreCommand) {
            match self.run(hook, &[("AUTOHAND_COMMAND", line)], context, observer) {
                Err(ToolError::Failed(reason)) => return Err(ToolError::Denied(reason)),
                result => result?,
            }
        }
        Ok(())
    }

    /// Runs the hooks of an event. A failure only gives a notice.
    pub fn notify(
        &mut self,
        event: HookEvent,
        data: &[(&str, &str)],
        context: ToolContext<'_>,
        observer: &mut dyn Observer,
    ) {
        self.confine_exposed(context, observer);
        for hook in self.at(event) {
            match self.run(hook, data, context, observer) {
                Ok(()) => {}
                Err(ToolError::Fatal(error)) => {
                    observer.notice(&format!("the {} hook did not finish: {error:#}", event.name()))
                }
                Err(other) => observer.notice(&other.into_error().to_string()),
            }
        }
    }

    pub fn has_jailed(&self, event: HookEvent) -> bool {
        self.at(event).any(|hook| hook.place == Place::Jail)
    }

    fn at(&self, event: HookEvent) -> impl Iterator<Item = &Hook> {
        self.hooks.iter().filter(move |hook| hook.event == event)
    }

    /// A grant or a change of mode can make a script writable in mid-session. Relative paths are not looked
    /// up in the workspace here, or the model could move a hook into the jail by creating a file.
    fn confine_exposed(&mut self, context: ToolContext<'_>, observer: &mut dyn Observer) {
        for hook in &mut self.hooks {
            hook.confine_if_exposed(&self.host, &[&self.host.home], context, observer);
        }
    }

    /// A hook that does not succeed is [`ToolError::Failed`], with its output.
    fn run(
        &self,
        hook: &Hook,
        data: &[(&str, &str)],
        context: ToolContext<'_>,
        observer: &mut dyn Observer,
    ) -> Result<(), ToolError> {
        let (name, is_jailed) = (hook.event.name(), hook.place == Place::Jail);
        let root = context.workspace.root.to_string_lossy();
        // The real workspace is hidden from a task that works elsewhere.
        let line = match context.broker.spec().origin() {
            Some(origin) if is_jailed => hook.line.replace(&*origin.root.to_string_lossy(), &root),
            _ => hook.line.clone(),
        };
        let always =
            [("AUTOHAND_HOOK_TYPE", name), ("AUTOHAND_SESSION_ID", &self.session), (WORKSPACE, &root)];
        // On the host, `make` or `npm test` in the workspace would run what the model wrote.
        let directory = if is_jailed { &context.workspace.root } else { &self.host.home };
        let running = RunningCommand::start_with(
            context.broker,
            &[&always, data].concat(),
            &line,
            directory.clone(),
            hook.place,
        )?;
        let request = running.request;
        let outcome =
            running.finish(ToolContext { time_limit: self.timeout, ..context }, None, &mut |_| {})?;
        context.broker.settle_own(request, &outcome.output).iter().for_each(|line| observer.notice(line));
        match outcome {
            Outcome { ending: Some(error), .. } => Err(ToolError::Fatal(error)),
            Outcome { status: Status::Ok, .. } => Ok(()),
            Outcome { output, .. } => {
                let (place, output) =
                    (if is_jailed { " in the sandbox" } else { "" }, self.secrets.redact(&output));
                Err(ToolError::Failed(format!("the {name} hook failed{place}: {output}")))
            }
        }
    }
}

impl Hook {
    fn new(written: &HookSetting, event: HookEvent, place: Place) -> Self {
        Self { event, line: written.line().into(), place }
    }

    /// A hook that names a file which the jail can write runs in the jail, so that writing the file is no
    /// escape. `bases` are the folders in which a relative path is looked up.
    fn confine_if_exposed(
        &mut self,
        host: &Host,
        bases: &[&Path],
        context: ToolContext<'_>,
        observer: &mut dyn Observer,
    ) {
        if self.place == Place::Jail || !names_writable_file(&self.line, host, bases, context) {
            return;
        }
        self.place = Place::Jail;
        if context.broker.backend().is_some() {
            let name = self.event.name();
            observer.notice(&format!(
                "hooks.{name} runs in the sandbox, as it may use a file that the sandbox can write"
            ));
        }
    }

    /// The script, if the line is only a path, runs outside the jail, and names no existing file.
    fn missing_script(&self, host: &Host) -> Option<PathBuf> {
        let is_only_a_path = !self.line.contains([' ', '$', ';', '&', '|', '>']);
        path_in(&self.line, host)
            .filter(|script| is_only_a_path && self.place == Place::Outside && !script.exists())
    }
}

fn names_writable_file(line: &str, host: &Host, bases: &[&Path], context: ToolContext<'_>) -> bool {
    let Some(commands) = commands_in(line) else { return true };
    // The parser keeps quoted spaces together, and the plain split also finds redirections' targets.
    let pieces = line.split(|letter: char| letter.is_whitespace() || "\"'`;&|<>()=".contains(letter));
    let mut words = commands.iter().flatten().map(String::as_str).chain(pieces);
    let is_writable = |word: &str| match path_in(word, host) {
        Some(path) => context.broker.jail_can_change(&path) || is_free_temp_name(&path, context),
        None => {
            word.contains('/')
                && bases.iter().any(|base| {
                    let path = base.join(word);
                    path.exists() && context.broker.jail_can_change(&path)
                })
        }
    };
    line.contains(WORKSPACE) || words.any(is_writable)
}

/// The word as an absolute path, if it is one or starts at the home folder.
fn path_in(word: &str, host: &Host) -> Option<PathBuf> {
    let below_home = ["$HOME", "${HOME}"].iter().find_map(|home| Path::new(word).strip_prefix(home).ok());
    Some(below_home.map_or_else(|| host.expand(word), |rest| host.home.join(rest)))
        .filter(|it| it.is_absolute())
}

/// Only bubblewrap gives the jail a private `/tmp`. With another backend, a command could create a symlink
/// at an unused name there.
fn is_free_temp_name(path: &Path, context: ToolContext<'_>) -> bool {
    let is_in_temp =
        |entry: &&Path| TEMP_FOLDERS.iter().any(|folder| entry.parent() == Some(Path::new(folder)));
    context.broker.backend().is_some_and(|backend| backend != Backend::Bubblewrap)
        && path.ancestors().find(is_in_temp).is_some_and(|entry| !entry.exists())
}
