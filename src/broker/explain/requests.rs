//! Rulings on the requests to a host that has routes.

use autohand_sandbox::proxy::Destination;

use super::{Attempt, Explainer, Grant, Ruling};
use crate::broker::network::destination_of;
use crate::broker::routes::{HostRoute, Judgement};
use crate::broker::settings::RequestPath;
use crate::broker::settings::keys::ROUTES_KEY;

impl Ruling {
    /// `limit` is one of the host's routes. `path` is as the client wrote it.
    pub fn on_refused_request(
        method: &str,
        destination: &Destination,
        path: &str,
        limit: &HostRoute,
    ) -> Self {
        let clear = RequestPath::of(path).map(|it| it.text);
        let attempt =
            Attempt::Request(format!("{method} {destination}{:.300}", clear.as_deref().unwrap_or(path)));
        let Some(path) = clear else {
            return Self::denied(attempt, "a server might read another path into it", &limit.source);
        };
        match limit.preset() {
            Some(preset) => Self::denied(attempt, format!("@{preset} allows only downloads"), &limit.source)
                .with(Grant::WholeHost(destination.clone())),
            None if path.ends_with("/graphql") => {
                Self::denied(attempt, "no route of this host allows it", ROUTES_KEY).with(Grant::NoGraphQl)
            }
            None => Self::denied(attempt, "no route of this host allows it", ROUTES_KEY)
                .with(Grant::Request(format!("{method} {path:.300}"))),
        }
    }
}

impl Explainer {
    /// `request` is a method, and a URL whose scheme may be left out.
    pub(super) fn rule_on_request(&self, request: String) -> Ruling {
        let (method, url) = request.split_once(' ').unwrap_or(("GET", &request));
        let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
        let (host, path) = rest.find(['/', '?', '#']).map_or((rest, ""), |at| rest.split_at(at));
        let path = path.split(['?', '#']).next().filter(|it| !it.is_empty()).unwrap_or("/");
        let Some(destination) = destination_of(&format!("{scheme}://{host}")) else {
            return Ruling::denied(Attempt::Request(request), "it names no host", ROUTES_KEY);
        };
        let connection = self.rule_on_connect(destination.clone());
        let routes = &self.context.network.routes;
        match routes.judge(&destination, method, RequestPath::of(path).as_ref()) {
            _ if !connection.is_allowed
                || self.context.network.mode != autohand_sandbox::Network::Allowlist =>
            {
                connection
            }
            Judgement::Open => connection,
            Judgement::Refused(limit) => Ruling::on_refused_request(method, &destination, path, limit),
            Judgement::Allowed(route) => {
                let added = route
                    .credential
                    .as_ref()
                    .map(|it| format!(", and the host adds {it}"))
                    .unwrap_or_default();
                Ruling::allowed(
                    Attempt::Request(request.clone()),
                    format!("a route allows it{added}"),
                    &route.source,
                )
            }
        }
    }
}
