//! What the host does for one jail: the proxy with its routes, and git.

use std::sync::Arc;

use anyhow::Result;
use autohand_sandbox::ProxyPort;
use autohand_sandbox::proxy::{Ask, Asker, Destination, HostAnswer};

use super::host_git::{HostGit, Serving};
use super::network::{Askers, HostReports, NetworkAccess, ProxyLog};
use super::routes::{Authority, CredentialReader, RouteInterceptor};
use super::{JailSpec, RunRecord, Survey, environment};
use crate::base::programs::TrustedPrograms;

pub struct HostServices {
    pub proxy_log: ProxyLog,
    pub reports: HostReports,
    git: Option<Serving>,
    authority: Option<Arc<Authority>>,
    programs: TrustedPrograms,
    askers: Askers,
}

impl HostServices {
    pub fn start(spec: &JailSpec, survey: &mut Survey, askers: Askers, record: RunRecord) -> Result<Self> {
        let (Survey { plan, protection, git_socket, .. }, reports) = (survey, HostReports::new(record));
        let git = git_socket.take().zip(plan.remotes.take()).map(|(socket, remotes)| {
            let (mirrors, run) = (protection.store.git_mirrors(), protection.store.folders.run.clone());
            let (signer, launcher, env) =
                (plan.signer.take(), plan.launcher.clone(), environment::outside(spec));
            HostGit { remotes, signer, launcher, env, mirrors, run }.serve(
                socket,
                askers.git.clone(),
                reports.clone(),
            )
        });
        let (authority, programs) = (plan.authority.take(), plan.launcher.programs.clone());
        Ok(Self {
            proxy_log: ProxyLog::default(),
            reports,
            git: git.transpose()?,
            authority,
            programs,
            askers,
        })
    }

    pub fn configure(&self, port: &mut ProxyPort, spec: &JailSpec, network: &NetworkAccess) -> Result<()> {
        let credentials = CredentialReader { spec: spec.clone(), programs: self.programs.clone() };
        let interceptor = RouteInterceptor::new(
            network.routes.clone(),
            self.authority.clone(),
            credentials,
            self.reports.clone(),
        );
        let asker = self
            .askers
            .hosts
            .clone()
            .map(|person| Arc::new(WithinCeiling { person, spec: spec.clone() }) as Ask);
        self.proxy_log.attach(port, network, spec.host(), asker, Arc::new(interceptor))
    }

    /// Whether a person has let git reach a remote for the session.
    pub fn has_git_answers(&self) -> bool {
        self.git.as_ref().is_some_and(Serving::has_answers)
    }

    pub fn closing_notice(&self) -> Option<String> {
        self.git.as_ref()?.unsent_notice()
    }

    pub fn forget_answers(&self) {
        self.proxy_log.forget_answers();
        self.git.iter().for_each(Serving::forget_answers);
    }
}

/// Asks about no host that the managed policy forbids.
struct WithinCeiling {
    person: Ask,
    spec: JailSpec,
}

impl Asker for WithinCeiling {
    fn ask(&self, destination: &Destination, is_awaited: &dyn Fn() -> bool) -> Option<HostAnswer> {
        match self.spec.is_permitted(|policy| policy.allows_host(destination, false)) {
            true => self.person.ask(destination, is_awaited),
            false => Some(HostAnswer::No),
        }
    }
}
