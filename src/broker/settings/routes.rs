//! `sandbox.network.routes`: the requests that a host may get, and the credential that goes with them.

use std::fmt;

use autohand_sandbox::proxy::{Destination, Malformed};
use hyper::header::HeaderName;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::wildcard;

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*"];

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteSettings {
    pub host: RouteHost,
    /// Each is a method and a path, such as `GET /repos/acme/**`.
    pub allow: Vec<RequestPattern>,
    pub credential: Option<CredentialSource>,
    /// Where the credential goes. The default is `Authorization: Bearer`.
    #[serde(default)]
    pub header: HeaderForm,
}

/// `HOST` or `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct RouteHost(pub Destination);

impl TryFrom<String> for RouteHost {
    type Error = Malformed;

    fn try_from(text: String) -> Result<Self, Malformed> {
        text.trim().parse().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CredentialSource {
    Env(String),
    File(String),
    /// A program and its arguments. It runs outside the jail.
    Command(Vec<String>),
}

impl fmt::Display for CredentialSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(out, "the variable {name}"),
            Self::File(path) => write!(out, "the file {path}"),
            Self::Command(words) => write!(out, "the command {}", words.first().map_or("", |it| it)),
        }
    }
}

/// A header's name, and after a colon the word that comes before the credential.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct HeaderForm {
    pub name: HeaderName,
    pub scheme: String,
}

impl HeaderForm {
    pub fn authorization(scheme: &str) -> Self {
        Self { name: hyper::header::AUTHORIZATION, scheme: scheme.into() }
    }
}

impl Default for HeaderForm {
    fn default() -> Self {
        Self::authorization("Bearer")
    }
}

impl TryFrom<String> for HeaderForm {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (name, scheme) = text.split_once(':').unwrap_or((&text, ""));
        let name = name
            .trim()
            .parse()
            .ok()
            .filter(|_| scheme.trim().bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-'));
        let name = name.ok_or(
            "expected a header's name, such as X-Api-Key, or one with a scheme, such as Authorization: token",
        )?;
        Ok(Self { name, scheme: scheme.trim().into() })
    }
}

/// In its path, `*` stands for any text within one segment, and a last segment `**` for all that is there and below.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct RequestPattern {
    method: String,
    path: RequestPath,
}

impl RequestPattern {
    /// The same requests, for a server whose paths start with `folder`.
    pub fn below(&self, folder: &str) -> Option<Self> {
        format!("{} {}{}", self.method, folder.trim_end_matches('/'), self.path.text).try_into().ok()
    }

    pub fn is_for_pull_requests(&self) -> bool {
        self.method == "POST" && self.path.text.ends_with("/pulls")
    }

    pub fn matches(&self, method: &str, path: &RequestPath) -> bool {
        let (pattern, segments) = (&self.path.segments[..], &path.segments[..]);
        let (pattern, segments) = match pattern {
            [start @ .., last] if last == "**" => (start, &segments[..start.len().min(segments.len())]),
            _ => (pattern, segments),
        };
        let is_method = self.method == method
            || self.method == "GET" && method == "HEAD"
            || self.method == "*" && METHODS.contains(&method);
        // A server behind another might end the path at a decoded `?` or `#`.
        is_method
            && pattern.len() == segments.len()
            && pattern
                .iter()
                .zip(segments)
                .all(|(it, segment)| wildcard::matches(it, segment) && !segment.contains(['?', '#']))
    }
}

impl TryFrom<String> for RequestPattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let form = "expected a method and a path with no query, such as GET /repos/acme/**";
        let [method, path] = Vec::from_iter(text.split_whitespace())[..] else { return Err(form) };
        let method =
            Some(method.to_ascii_uppercase()).filter(|it| METHODS.contains(&it.as_str())).ok_or(form)?;
        let path = RequestPath::of(path).filter(|_| !path.contains(['?', '#'])).ok_or(form)?;
        let misplaced = path
            .segments
            .iter()
            .rev()
            .enumerate()
            .any(|(at, it)| it.contains("**") && (at > 0 || it != "**"));
        if misplaced { Err("`**` can only be a path's last segment") } else { Ok(Self { method, path }) }
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.method, self.path.text)
    }
}

/// A path in the one form in which it is both checked and sent on.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestPath {
    /// Without dot segments, and still encoded.
    pub text: String,
    segments: Vec<String>,
}

impl RequestPath {
    /// `None` if a server might read another path into it.
    pub fn of(written: &str) -> Option<Self> {
        let text = Url::parse(&format!("http://host{}", Some(written).filter(|it| it.starts_with('/'))?))
            .ok()?
            .path()
            .to_owned();
        // An encoded slash is common: npm writes a scope as `@acme%2fapp`.
        let decoded = percent_decode_str(&text).decode_utf8().ok()?;
        let segments = Vec::from_iter(decoded.split('/').filter(|it| !it.is_empty()).map(String::from));
        let is_unclear = |segment: &String| {
            let name = segment.split([';', '?', '#']).next().unwrap_or_default().trim();
            let is_encoded_twice = percent_decode_str(segment).ne(segment.bytes());
            matches!(name, "." | "..")
                || is_encoded_twice
                || segment.contains(|it: char| it.is_control() || it == '\\')
        };
        (!segments.iter().any(is_unclear)).then_some(Self { text, segments })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(pattern: &str, request: &str) -> bool {
        let (method, path) = request.split_once(' ').unwrap();
        RequestPath::of(path)
            .is_some_and(|path| RequestPattern::try_from(pattern.to_owned()).unwrap().matches(method, &path))
    }

    #[test]
    fn a_pattern_covers_its_method_and_its_segments() {
        for request in [
            "GET /repos/acme",
            "HEAD /repos/acme/a/b",
            "GET /repos/acme%2fapp",
            "GET /repos/acme/C%23/100%25.md",
            "GET /x/../repos/acme/a",
        ] {
            assert!(allows(" get  /repos/acme/** ", request), "{request}");
        }
        assert!(
            allows("* /a/*/c", "PUT /a/b/c")
                && !allows("* /a/*/c", "PUT /a/b/b/c")
                && !allows("* /**", "TRACE /")
        );
    }

    #[test]
    fn no_spelling_leads_out_of_a_pattern() {
        for path in [
            "/repos",
            "/repos/acme2",
            "/repos/acme/../b",
            "/repos/acme/%2e%2e/b",
            "/repos/acme/..%2fb",
            "/repos/acme/..;/b",
            "/repos/acme/..%23",
            "/repos/acme/%252e%252e/b",
            "/repos/acme/..%5cb",
            "/repos/acme\\..\\b",
            "/repos/acme/a%00",
        ] {
            assert!(!allows("GET /repos/acme/**", &format!("GET {path}")), "{path}");
        }
        assert!(!allows("GET /repos/acme/**", "POST /repos/acme/a"));
    }
}
