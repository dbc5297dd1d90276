//! Routes: the hosts whose requests the proxy reads, to limit them and to add a credential.
//!
//! ```text
//! a client ──TLS, by the session's authority──▶ relay ──TLS, verified as ever──▶ the server that the gate dialled
//! ```
//!
//! This file only decides. `sandbox why` and the relay both ask it.

mod certificates;
mod credential;
mod echo;
mod github;
mod relay;

use std::fmt;

use autohand_sandbox::Source;
use autohand_sandbox::proxy::{Destination, Domain};

pub use self::certificates::{Authority, BUNDLE, KEYSTORE};
pub use self::credential::{Credential, CredentialReader, PLACEHOLDER};
pub use self::relay::RouteInterceptor;
use super::profiles::RegistryMirror;
use super::settings::keys::ROUTES_KEY;
use super::settings::{Presets, RequestPath, RequestPattern};
use super::spec::NetworkGrants;

#[derive(Clone)]
pub struct HostRoute {
    pub host: Domain,
    pub allow: Vec<RequestPattern>,
    pub credential: Option<Credential>,
    pub source: Source,
    kind: RouteKind,
}

#[derive(Clone, PartialEq)]
enum RouteKind {
    Setting,
    /// One of this preset's own hosts.
    Preset(String),
    /// A registry in the user's settings for this preset's tools.
    Mirror {
        preset: String,
        is_plain_http: bool,
    },
}

impl HostRoute {
    pub fn preset(&self) -> Option<&str> {
        match &self.kind {
            RouteKind::Setting => None,
            RouteKind::Preset(preset) | RouteKind::Mirror { preset, .. } => Some(preset),
        }
    }
}

impl fmt::Display for HostRoute {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = Vec::from_iter(self.allow.iter().map(ToString::to_string)).join(" or ");
        write!(out, "{} for {}", self.host, if self.preset().is_some() { "downloads" } else { &requests })?;
        self.credential.iter().try_for_each(|credential| write!(out, " with {credential}"))
    }
}

#[derive(Clone, Default)]
pub struct Routes {
    /// The first that allows a request gives it its credential.
    all: Vec<HostRoute>,
    /// The domains that are named outright.
    open: Vec<Domain>,
}

pub enum Judgement<'a> {
    Allowed(&'a HostRoute),
    /// Nothing limits the host.
    Open,
    /// With one of the routes that limit it.
    Refused(&'a HostRoute),
}

impl Routes {
    pub fn of(network: &NetworkGrants, presets: &Presets, mirrors: &[RegistryMirror]) -> Self {
        let mut all = Vec::from_iter(network.routes.iter().map(|route| HostRoute {
            host: route.host.0.clone().into(),
            allow: route.allow.clone(),
            credential:
                route.credential.clone().map(|source| Credential::from_source(source, route.header.clone())),
            source: Source::Setting(ROUTES_KEY.into()),
            kind: RouteKind::Setting,
        }));
        let requests_of = |preset: &str| presets.get(preset).map_or(&[][..], |it| &it.requests);
        // A granted port does not pass through the proxy.
        let is_direct = |it: &Destination| {
            it.is_localhost() && network.host_ports.iter().any(|port| port.get() == it.port())
        };
        let mut mirrors = Vec::from_iter(
            mirrors.iter().filter(|it| network.registries.contains(&it.preset) && !is_direct(&it.host)),
        );
        mirrors.sort_by_key(|mirror| (mirror.login.is_none(), std::cmp::Reverse(mirror.path.len())));
        all.extend(mirrors.into_iter().map(
            |RegistryMirror { preset, host, path, is_plain_http, login, .. }| HostRoute {
                host: host.clone().into(),
                allow: requests_of(preset).iter().filter_map(|request| request.below(path)).collect(),
                credential: login.clone().filter(|_| !network.withholds_logins),
                source: Source::BuiltIn(format!("your registry for @{preset}")),
                kind: RouteKind::Mirror { preset: preset.clone(), is_plain_http: *is_plain_http },
            },
        ));
        let mut open = Vec::new();
        for listed in &network.domains {
            let (host, source) = (listed.domain.clone(), listed.source.clone());
            match listed.registry.clone() {
                Some(name) => all.push(HostRoute {
                    host,
                    allow: requests_of(&name).into(),
                    credential: None,
                    source,
                    kind: RouteKind::Preset(name),
                }),
                None => open.push(host),
            }
        }
        Self { all, open }
    }

    /// Those that the user's own settings name. They allow hosts that the allowlist need not have.
    pub fn named(&self) -> impl Iterator<Item = &HostRoute> {
        let is_presets = |route: &HostRoute| matches!(route.kind, RouteKind::Preset(_));
        let repeats = move |route: &HostRoute| {
            route.preset().is_some() && self.all.iter().any(|it| is_presets(it) && it.host == route.host)
        };
        self.all
            .iter()
            .filter(move |route| !is_presets(route) && (route.credential.is_some() || !repeats(route)))
    }

    fn of_host<'a>(&'a self, destination: &Destination) -> impl Iterator<Item = &'a HostRoute> {
        self.all.iter().filter(move |route| route.host.matches(destination))
    }

    /// A route that keeps other requests from the host. A preset's yields to an entry that names the host outright.
    pub fn limit_of(&self, destination: &Destination) -> Option<&HostRoute> {
        let is_open = self.open.iter().any(|domain| domain.matches(destination));
        self.of_host(destination).find(|route| route.kind == RouteKind::Setting || !is_open)
    }

    /// Only then is its TLS opened.
    fn reads_requests_to(&self, destination: &Destination) -> bool {
        self.limit_of(destination).is_some()
            || self.of_host(destination).any(|route| route.credential.is_some())
    }

    /// `path` is `None` if it is unclear.
    pub fn judge(
        &self,
        destination: &Destination,
        method: &str,
        path: Option<&RequestPath>,
    ) -> Judgement<'_> {
        let allows = |route: &&HostRoute| {
            path.is_some_and(|path| route.allow.iter().any(|it| it.matches(method, path)))
        };
        let route = self.of_host(destination).find(allows);
        route
            .map(Judgement::Allowed)
            .or(self.limit_of(destination).map(Judgement::Refused))
            .unwrap_or(Judgement::Open)
    }
}
