//! `autohand sandbox why`

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::base::files;
use crate::base::shell::{Route, commands_in};
use crate::broker::explain::{Attempt, Ruling, destination_of};
use crate::broker::{JailSpec, SOCKETS_KEY, SSH_AGENT, Survey, Withheld, withheld};
use crate::front::cli::stdio::show;
use crate::front::output::json_line;

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Read,
    Write,
    Connect,
    Run,
    Env,
}

#[derive(Serialize)]
struct Explanation {
    allowed: bool,
    target: String,
    rule: String,
    source: String,
    grant: Option<String>,
}

impl From<Ruling> for Explanation {
    fn from(ruling: Ruling) -> Self {
        let (grant, (_, target)) = (ruling.remedy(), ruling.attempt.verb_and_target());
        Self { allowed: ruling.is_allowed, target, rule: ruling.rule, source: ruling.source, grant }
    }
}

pub fn run(spec: &JailSpec, action: Verb, words: &[String], json: bool) -> Result<u8> {
    let target = match (words, action) {
        ([only], _) => only.clone(),
        (_, Verb::Run) => shlex::try_join(words.iter().map(String::as_str))?,
        _ => bail!("one target is expected, not {}", words.len()),
    };
    let survey = Survey::of(spec)?;
    let rule_on = |attempt| Explanation::from(survey.explainer().rule_on(attempt));
    let answer = match action {
        Verb::Read => rule_on(Attempt::Read(path(&target, spec)?)),
        Verb::Write => rule_on(Attempt::Write(path(&target, spec)?)),
        Verb::Connect => rule_on(connection(&target, spec)?),
        Verb::Run => running(target, spec, &survey)?,
        Verb::Env => variable(target, spec, &survey),
    };

    let Explanation { allowed, target, rule, source, grant } = &answer;
    let grant = match grant {
        _ if *allowed => String::new(),
        Some(grant) => format!("grant   {grant}\n"),
        None => "grant   none\n".into(),
    };
    let verdict = if *allowed { "allowed" } else { "denied" };
    let text = format!("{verdict:7} {target}\nrule    {rule}\nsource  {source}\n{grant}");
    show(&if json { json_line(&answer)? } else { text })?;
    Ok((!allowed).into())
}

fn path(text: &str, spec: &JailSpec) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "the path is empty");
    Ok(files::anchored(text.as_ref(), &spec.workspace().cwd, &spec.host().home))
}

fn connection(target: &str, spec: &JailSpec) -> Result<Attempt> {
    let unclear = || format!("{target:?} is not HOST[:PORT], a URL or the path of a socket");
    Ok(match target.split_once("://") {
        Some(("unix", socket)) => Attempt::Socket(path(socket, spec)?),
        Some(_) => Attempt::Connect(destination_of(target).with_context(unclear)?),
        None if target.starts_with(['/', '.', '~']) => Attempt::Socket(path(target, spec)?),
        None => Attempt::Connect(target.parse().with_context(unclear)?),
    })
}

fn running(line: String, spec: &JailSpec, survey: &Survey) -> Result<Explanation> {
    const EXCLUDED: &str = "setting sandbox.excludedCommands";
    let allowed = |rule: String, source: &str| Explanation {
        allowed: true,
        target: line.clone(),
        rule,
        source: source.into(),
        grant: None,
    };
    let route = spec
        .grants()
        .excluded
        .route(&line, &spec.workspace().cwd, |name| survey.plan.launcher.programs.find(name));
    if let Route::Outside(_) = route {
        return Ok(allowed(
            "if its permissions approve, the agent runs it outside the jail, with all your rights".into(),
            EXCLUDED,
        ));
    }
    let commands = commands_in(&line).filter(|commands| !commands.is_empty());
    for name in commands
        .with_context(|| format!("{line:?} is not a command line"))?
        .iter()
        .filter_map(|words| words.first())
    {
        // The shell's own commands are not on PATH.
        let Ok(program) = which::which_in(name, spec.host().var("PATH"), &spec.workspace().cwd) else {
            continue;
        };
        let ruling = survey.explainer().rule_on(Attempt::Read(program));
        if !ruling.is_allowed {
            return Ok(ruling.into());
        }
    }
    Ok(match route {
        Route::KeptInside(reason) => allowed(format!("it runs inside the jail, because {reason}"), EXCLUDED),
        _ => allowed("it runs inside the jail, if there is such a command".into(), "the default"),
    })
}

fn variable(name: String, spec: &JailSpec, survey: &Survey) -> Explanation {
    let (rule, source, grant) =
        match (survey.plan.launcher.env.contains_key(OsStr::new(&name)), withheld(spec, name.as_ref())) {
            (true, _) => ("the jail has it", "a profile, a flag or a setting", None),
            (false, Withheld::Hidden) => (
                "you hide it",
                "setting sandbox.credentials.envVars",
                Some("take it out of that setting".into()),
            ),
            (false, Withheld::Unset) => {
                ("it is not set outside either", "your environment", Some("set it in sandbox.env".into()))
            }
            (false, Withheld::Unlisted) if name == SSH_AGENT => (
                "the agent's socket is not granted",
                "the default",
                Some(format!("add \"${SSH_AGENT}\" to {SOCKETS_KEY}")),
            ),
            (false, Withheld::Unlisted) => (
                "variables pass by allowlist",
                "the default",
                Some(format!("--pass-env {name}, or sandbox.passEnv")),
            ),
        };
    Explanation { allowed: grant.is_none(), target: name, rule: rule.into(), source: source.into(), grant }
}
