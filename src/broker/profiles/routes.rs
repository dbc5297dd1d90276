//! The routes by which a named profile's program reaches its API, with no key in the jail.

use std::path::PathBuf;

use anyhow::{Context, Result};
use reqwest::Url;

use super::catalog;
use super::schema::{KeyRoute, Profile};
use crate::base::host::Host;
use crate::broker::network::destination_of;
use crate::broker::settings::{CredentialSource, RouteHost, RouteSettings};

/// The first profile that has routes, and those whose key the user has. `named` has profiles' names, and the absolute paths of files.
pub fn routes_of(
    host: &Host,
    named: &[String],
    writable: &[PathBuf],
) -> Result<(Option<String>, Vec<RouteSettings>)> {
    let profiles = if named.is_empty() { Vec::new() } else { catalog::named(host, named, writable)? };
    let routes = profiles.iter().flat_map(|known| &known.profile.routes);
    let routes = routes.filter(|route| route.has_key(host)).map(|route| route.as_setting(host));
    let first =
        profiles.iter().find(|known| !known.profile.routes.is_empty()).map(|known| known.name.clone());
    Ok((first, routes.collect::<Result<_>>()?))
}

pub(super) fn missing_key_notice(
    name: &str,
    Profile { routes, .. }: &Profile,
    host: &Host,
) -> Option<String> {
    let keys = Vec::from_iter(routes.iter().map(|route| route.key.as_str())).join(" or ");
    let is_missing = !routes.is_empty() && !routes.iter().any(|route| route.has_key(host));
    is_missing.then(|| format!("the profile {name} reaches no provider, since {keys} is not set"))
}

impl KeyRoute {
    fn has_key(&self, host: &Host) -> bool {
        host.text(self.key.as_str()).is_some()
    }

    fn as_setting(&self, host: &Host) -> Result<RouteSettings> {
        let variable = self.url_variable.as_ref().map(|name| name.as_str());
        let written = variable.and_then(|name| host.text(name)).unwrap_or_else(|| self.url.clone());
        let url =
            Url::parse(&written).ok().filter(|url| url.username().is_empty() && url.password().is_none());
        let route = url.and_then(|url| {
            Some(RouteSettings {
                host: RouteHost(destination_of(url.as_str())?),
                allow: self.allow.iter().map(|request| request.below(url.path())).collect::<Option<_>>()?,
                credential: Some(CredentialSource::Env(self.key.as_str().into())),
                header: self.header.clone(),
            })
        });
        route.with_context(|| {
            format!("{} must be a URL with no login in it", variable.unwrap_or("a route's `url`"))
        })
    }
}
