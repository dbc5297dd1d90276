//! The host and port that a URL names.

use autohand_sandbox::proxy::Destination;

/// `None` if the URL has no port and its scheme has no known default.
pub fn destination_of(url: &str) -> Option<Destination> {
    let (scheme, rest) = url.split_once("://")?;
    let port = match scheme.rsplit('+').next()?.to_ascii_lowercase().as_str() {
        "http" | "ws" => 80,
        "ssh" => 22,
        "postgres" | "postgresql" => 5432,
        "redis" => 6379,
        "https" | "wss" => 443,
        "mysql" => 3306,
        _ => 0,
    };
    let host = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    Destination::parse(host.trim_end_matches(':'), port).ok().filter(|destination| destination.port() != 0)
}
