//! `autohand sandbox why`

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::base::files;
use crate::base::shell::{Route, commands_in};
use crate::broker::destination_of;
use crate::broker::explain::{Attempt, Ruling};
use crate::broker::settings::keys::ROUTES_KEY;
use crate::broker::settings::{CredentialSource, RouteSettings};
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
    Fetch,
    Push,
    Request,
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
        ([] | [_, _], Verb::Fetch | Verb::Push | Verb::Request) => words.join(" "),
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
        Verb::Fetch => through_git(Some(&*target).filter(|it| !it.is_empty()), Attempt::Fetch, &survey)?,
        Verb::Push => {
            let (remote, branch) =
                target.split_once(' ').map_or((None, &*target), |(remote, branch)| (Some(remote), branch));
            ensure!(!branch.is_empty(), "a branch is expected");
            through_git(remote, |remote| Attempt::Push { branch: branch.into(), remote }, &survey)?
        }
        Verb::Request => {
            let (method, url) = target.split_once(' ').context("a method and a URL are expected")?;
            rule_on(Attempt::Request(format!("{} {}", method.to_ascii_uppercase(), url.trim())))
        }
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

/// With no `remote`, it is `origin` or the only one.
fn through_git(
    remote: Option<&str>,
    attempt: impl FnOnce(String) -> Attempt,
    survey: &Survey,
) -> Result<Explanation> {
    let remotes = survey.plan.remotes.as_ref().context("the workspace is not a git repository")?;
    let first = remotes.all().min_by_key(|(name, _)| *name != "origin").map_or("origin", |(name, _)| name);
    let remote = remote.unwrap_or(first);
    let mut answer = Explanation::from(survey.explainer().rule_on(attempt(remote.into())));
    match remotes.all().find(|(name, _)| *name == remote) {
        None => {
            (answer.allowed, answer.rule) = (false, format!("{remote} is not a remote that you have added"));
            answer.grant = Some("add it outside the sandbox; if a jail has added it, rename it there".into());
        }
        Some((_, url)) if !remotes.is_through_host(url) => {
            (answer.allowed, answer.rule) =
                (true, "the jail's git reaches that remote by itself, with no login of yours".into());
            (answer.source, answer.grant) = ("the jail's network and paths".into(), None);
        }
        Some(_) => {}
    }
    Ok(answer)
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
    let holds_credential =
        |route: &RouteSettings| route.credential == Some(CredentialSource::Env(name.clone()));
    if spec.network().routes.iter().any(holds_credential) {
        let rule = "it holds a route's credential, so the jail has a placeholder at most".into();
        return Explanation {
            allowed: false,
            target: name,
            rule,
            source: format!("setting {ROUTES_KEY}"),
            grant: None,
        };
    }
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
