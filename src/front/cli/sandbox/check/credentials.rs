//! Whether the host has what it is to use on the jail's behalf. Nothing is sent anywhere.

use anyhow::{Context, Result};

use super::PromiseResult;
use crate::broker::routes::CredentialReader;
use crate::broker::settings::GitSettings;
use crate::broker::{JailSpec, Survey};

pub fn check(spec: Result<JailSpec>) -> Vec<PromiseResult> {
    let rows = spec.and_then(|spec| rows_for(&spec)).unwrap_or_else(|error| vec![("settings", Err(error))]);
    let result = |(name, outcome): (&str, Result<String>)| PromiseResult {
        name: name.into(),
        ok: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
    };
    rows.into_iter().map(result).collect()
}

fn rows_for(spec: &JailSpec) -> Result<Vec<(&'static str, Result<String>)>> {
    let (git, mut rows) = (&spec.network().git, Vec::new());
    if *git == GitSettings::default() && !spec.network().has_routes() {
        return Ok(rows);
    }
    let plan = Survey::of(spec)?.plan;
    let reader = CredentialReader { spec: spec.clone(), programs: plan.launcher.programs.clone() };
    for route in plan.network.routes.named() {
        let read = route.credential.iter().try_for_each(|credential| reader.read(credential).map(drop));
        rows.push(("route", read.map(|()| route.to_string()).with_context(|| route.host.to_string())));
    }
    if git.fetches() {
        let names =
            Vec::from_iter(plan.remotes.iter().flat_map(|it| it.through_host()).map(|(name, _)| name));
        let served = (!names.is_empty()).then(|| format!("may {git}, with {}", names.join(", ")));
        rows.push(("git", served.context("the workspace has no remote that the host could reach for it")));
    }
    if let Some(signer) = &plan.signer {
        rows.push((
            "signing",
            signer.resolve(&reader.programs).map(|(program, _)| format!("by {}", program.display())),
        ));
    }
    Ok(rows)
}
