//! `autohand sandbox check`

mod attempt;
mod credentials;
mod decoys;
mod promises;

use std::fmt::Write;

use anyhow::Result;
use autohand_sandbox::Backend;
use serde::Serialize;

pub use self::attempt::make_attempt;
use self::decoys::{DecoyJail, Decoys};
use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::broker::{GUARD_EXCEPTIONS, MANAGED_FILE, ManagedPolicy, NoJail, Workspace};
use crate::config;
use crate::front::cli::stdio::show;
use crate::front::cli::trust::project_settings;
use crate::front::output::json_line;

/// What enforces `sandbox.limits`.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum LimitMechanism {
    Cgroup,
    Rlimits,
}

#[derive(Serialize)]
struct CheckReport {
    /// `none` if no backend starts.
    backend: String,
    ok: bool,
    promises: Vec<PromiseResult>,
    backends: Vec<PromiseResult>,
    credentials: Vec<PromiseResult>,
    /// The managed policy's file, if there is one.
    managed: Option<&'static str>,
    exceptions: Vec<String>,
    limits: LimitMechanism,
}

#[derive(Serialize)]
struct PromiseResult {
    name: String,
    ok: bool,
    detail: String,
}

pub fn run(host: &Host, flags: &SandboxFlags, json: bool) -> Result<u8> {
    let managed = ManagedPolicy::load()?.map(|_| MANAGED_FILE);
    // The check has decoys of its own, so it also runs where there can be no workspace.
    let (settings, credentials) = match Workspace::resolve(flags, host) {
        Ok(workspace) => {
            let config = project_settings(host, &workspace, flags)?;
            (config.sandbox.clone(), credentials::check(config.jail(host.clone(), workspace, flags)))
        }
        Err(_) => (config::load(host, flags.config.as_deref())?.sandbox, Vec::new()),
    };
    let wanted = flags.sandbox_backend.unwrap_or(settings.backend).candidates();
    let mut listed = Backend::NATIVE.to_vec();
    listed.extend(wanted.iter().filter(|backend| !Backend::NATIVE.contains(backend)));

    let (mut backends, mut chosen) = (Vec::new(), None);
    for backend in listed {
        let jail = DecoyJail::start(Decoys::create(host, backend)?, backend);
        let detail = match &jail {
            Ok(_) => "starts".into(),
            Err(error) => error.downcast_ref().map_or_else(|| format!("{error:#}"), NoJail::reasons),
        };
        backends.push(PromiseResult { name: backend.to_string(), ok: jail.is_ok(), detail });
        if chosen.is_none() && wanted.contains(&backend) {
            chosen = jail.ok().map(|jail| (backend, jail));
        }
    }

    let promises = promises::ALL.iter().map(|promise| {
        let outcome = match &chosen {
            Some((_, jail)) => (promise.try_to_break)(jail, &settings),
            None => Err(anyhow::anyhow!("no jail starts, so autohand refuses to run commands")),
        };
        let detail =
            outcome.as_ref().map_or_else(|error| format!("{error:#}"), |()| promise.when_held.into());
        PromiseResult { name: promise.name.into(), ok: outcome.is_ok(), detail }
    });
    let promises: Vec<PromiseResult> = promises.collect();
    let backend = chosen.map(|(backend, _)| backend);
    let exceptions = backend
        .into_iter()
        .flat_map(|backend| [&autohand_sandbox::exceptions(backend)[..], GUARD_EXCEPTIONS].concat());
    let report = CheckReport {
        backend: backend.map_or("none".into(), |backend| backend.to_string()),
        ok: promises.iter().all(|row| row.ok),
        exceptions: exceptions.map(|(promise, text)| format!("{promise}: {text}")).collect(),
        limits: if autohand_sandbox::has_cgroup() { LimitMechanism::Cgroup } else { LimitMechanism::Rlimits },
        promises,
        backends,
        credentials,
        managed,
    };
    show(&if json { json_line(&report)? } else { report.as_text()? })?;
    Ok((!report.ok).into())
}

impl CheckReport {
    fn as_text(&self) -> Result<String> {
        let mut text = String::from("Backends\n");
        let write_rows = |text: &mut String, rows: &[PromiseResult], failed| {
            rows.iter().try_for_each(|row| {
                writeln!(text, "  {:12} {:5} {}", row.name, if row.ok { "ok" } else { failed }, row.detail)
            })
        };
        write_rows(&mut text, &self.backends, "no")?;
        writeln!(text, "\nPromises (backend: {})", self.backend)?;
        write_rows(&mut text, &self.promises, "FAIL")?;
        if !self.credentials.is_empty() {
            writeln!(text, "\nCredentials that stay on the host")?;
            write_rows(&mut text, &self.credentials, "no")?;
        }
        self.managed.iter().try_for_each(|file| {
            writeln!(text, "\nManaged policy\n  {file} is root's, and is a ceiling on every jail")
        })?;
        let how = match self.limits {
            LimitMechanism::Cgroup => "a delegated cgroup enforces sandbox.limits",
            LimitMechanism::Rlimits => {
                "no cgroup is delegated here, so rlimits and 40 measurements a second enforce sandbox.limits"
            }
        };
        writeln!(text, "\nLimits\n  {how}")?;
        if !self.exceptions.is_empty() {
            writeln!(text, "\nExceptions of this backend\n  {}", self.exceptions.join("\n  "))?;
        }
        writeln!(text, "\n{}", if self.ok { "Every promise holds." } else { "Not every promise holds." })?;
        Ok(text)
    }
}
