//! A plan, with the rules that the workspace's contents add to it.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use autohand_sandbox::Policy;

use super::explain::{Audience, ExplainContext, Explainer};
use super::host_git;
use super::plan::Plan;
use super::protection::Protection;
use super::spec::JailSpec;
use super::store::Store;

pub struct Survey {
    pub plan: Plan,
    pub(super) protection: Protection,
    pub(super) explaining: Arc<ExplainContext>,
    pub(super) git_socket: Option<UnixListener>,
}

impl Survey {
    /// For looking at the policy. It holds no port, and its stand-ins last as long as it does.
    pub fn of(spec: &JailSpec) -> Result<Self> {
        Self::for_proxy_at(0, spec, |_| {})
    }

    /// `before_search` is called when the plan's files are in place.
    pub(super) fn for_proxy_at(
        port: u16,
        spec: &JailSpec,
        before_search: impl FnOnce(&Plan),
    ) -> Result<Self> {
        let store = Store::for_jail(spec)?;
        let plan = Plan::resolve(spec, &store.folders, port)?;
        plan.files.iter().try_for_each(|(file, contents)| store.write(file, contents))?;
        plan.programs.iter().try_for_each(|(file, contents)| store.write_program(file, contents))?;
        let git_socket = plan.needs_git_service.then(|| host_git::listen(&store.folders.run)).transpose()?;
        before_search(&plan);
        let mut protection = Protection::survey(&plan, Arc::new(store))?;
        let has_stand_ins = spec.backends().iter().all(|backend| backend.has_stand_ins());
        if let Some(git_folder) = plan.guarded_area.git_folder.as_ref().filter(|_| !has_stand_ins) {
            protection.guard.lock().refuse_token_in(git_folder)?;
            protection.reflogs.refuse_login()?;
        }
        let explaining = ExplainContext {
            network: plan.network.clone(),
            host: spec.host().clone(),
            hints: plan.hints.clone(),
            secrets: plan.secrets.clone(),
            read_only: if spec.is_read_only() { plan.guarded_area.changeable.clone() } else { Vec::new() },
            has_stand_ins,
            can_push: spec.can_push(),
            managed: spec.managed().cloned(),
        };
        Ok(Self { plan, protection, explaining: explaining.into(), git_socket })
    }

    pub fn policy(&self) -> Policy {
        self.protection.policy()
    }

    /// The places that hold only what the user puts there, each with what it is.
    pub fn guarded(&self) -> Vec<(PathBuf, &'static str)> {
        let (policy, places) = (self.policy(), self.protection.guard.lock().places());
        let places = places.into_iter().filter(|(place, _)| policy.can_write(place).is_allowed());
        places.map(|(place, kind)| (place, kind.describe())).collect()
    }

    pub fn explainer(&self) -> Explainer {
        self.explaining.explainer(&self.protection, Audience::User)
    }
}
