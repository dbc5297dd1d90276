//! The user's own registries and their logins, from the settings of their package managers.
//!
//! Nothing is taken from a file that a jail can write, which could send a login anywhere.

use std::path::PathBuf;

use autohand_sandbox::proxy::Destination;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::configs::normal_name;
use super::expander::Expander;
use super::files;
use super::inputs::ProfileInputs;
use super::schema::{LoginFormat, Profile, Registry};
use crate::base::scrub::secret;
use crate::base::wildcard;
use crate::broker::network::destination_of;
use crate::broker::routes::Credential;

/// An index lies beside the files that it lists.
const INDEX_FOLDERS: [&str; 3] = ["/simple", "/+simple", "/index"];

#[derive(Clone)]
pub struct RegistryMirror {
    pub preset: String,
    pub host: Destination,
    /// Only what is below it is reached, since the login may open far more on that host.
    pub path: String,
    pub is_plain_http: bool,
    pub login: Option<Credential>,
    /// A variable without which the tool sends nothing.
    pub placeholder: Option<String>,
}

/// Names and values, the variables first.
struct Settings<'a> {
    all: Vec<(String, String)>,
    inputs: &'a ProfileInputs<'a>,
}

pub fn find(profile: &Profile, expander: &Expander) -> Vec<RegistryMirror> {
    let mut found = Vec::new();
    for (preset, registry) in
        profile.registries.iter().filter(|(name, _)| expander.inputs.registries.contains(name))
    {
        let settings = Settings::read(profile, registry, expander);
        let names_mirror = |name: &str| {
            registry.mirrors.iter().any(|it| wildcard::matches(&normal_name(it), normal_name(name)))
        };
        let named = settings.all.iter().enumerate().filter(|(_, (name, _))| names_mirror(name));
        let named = Vec::from_iter(
            named.flat_map(|(position, (name, value))| urls_in(name, value).map(move |url| (position, url))),
        );
        // A login for a whole host is meant for the registries there, if any is named.
        let is_login = |position: usize| settings.all[position].0.starts_with("//");
        let holds_registry = |login: &Url| {
            named.iter().any(|(at, url)| {
                !is_login(*at)
                    && url.authority() == login.authority()
                    && url.path().starts_with(login.path().trim_end_matches('/'))
            })
        };
        for (position, url) in
            named.iter().filter(|(at, url)| !is_login(*at) || !holds_registry(url)).cloned()
        {
            let stored = registry.logins.and_then(|format| settings.stored_login(format, position, &url));
            let placeholder = stored.as_ref().and_then(|(_, placeholder)| placeholder.clone());
            let elsewhere = stored.map(|(login, _)| login).or_else(|| settings.netrc_login(registry, &url));
            let login = if url.password().is_some() { login_in(&url) } else { elsewhere.or(login_in(&url)) };
            let path = url.path().trim_end_matches('/');
            let path =
                INDEX_FOLDERS.iter().find_map(|folder| path.strip_suffix(folder)).unwrap_or(path).to_owned();
            // The jail does not get a URL whose path holds a token.
            let is_usable = !path.contains('*')
                && secret::mask_url_paths(url.as_str().as_bytes()) == url.as_str().as_bytes();
            let is_new = |host: &Destination| {
                !found.iter().any(|it: &RegistryMirror| {
                    (&it.host, &it.path, it.login.is_some()) == (host, &path, login.is_some())
                })
            };
            if let Some(host) =
                destination_of(&url.origin().ascii_serialization()).filter(|host| is_usable && is_new(host))
            {
                found.push(RegistryMirror {
                    preset: preset.clone(),
                    host,
                    path,
                    is_plain_http: url.scheme() == "http",
                    login,
                    placeholder,
                });
            }
        }
    }
    found
}

/// npm names the registry of a login in the setting's name, with no scheme.
fn urls_in(name: &str, value: &str) -> impl Iterator<Item = Url> + use<> {
    let text = name
        .strip_prefix("//")
        .and_then(|it| it.rsplit_once(':'))
        .map_or(value.into(), |(place, _)| format!("https://{place}"));
    let words = text.split(|it: char| it.is_whitespace() || ",|".contains(it));
    let urls =
        words.filter_map(|word| Url::parse(&word[word.find("https://").or(word.find("http://"))?..]).ok());
    Vec::from_iter(urls).into_iter()
}

fn basic(name: &str, password: &str) -> Credential {
    Credential::login("Basic", format!("{name}:{password}"))
}

fn login_in(url: &Url) -> Option<Credential> {
    let [name, password] = [url.username(), url.password().unwrap_or_default()]
        .map(|it| percent_decode_str(it).decode_utf8_lossy());
    // A name alone is a token.
    (!name.is_empty() || !password.is_empty()).then(|| basic(&name, &password))
}

impl<'a> Settings<'a> {
    fn read(profile: &Profile, registry: &Registry, expander: &Expander<'a>) -> Self {
        let inputs = expander.inputs;
        let variables = inputs
            .host
            .env
            .iter()
            .filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into())));
        let mut settings = Self { all: variables.collect(), inputs };
        for (index, config) in profile.config.iter().enumerate() {
            let copied = config.copy.iter().flat_map(|copy| expander.paths(&copy.of).into_iter().take(1));
            let logins = expander.paths(if index == 0 { &registry.login_files } else { &[] });
            for text in Vec::from_iter(
                copied
                    .chain(expander.paths(&config.files))
                    .chain(logins)
                    .filter_map(|it| settings.users_file(it)),
            ) {
                let written = config.format.settings(&text).unwrap_or_default().into_iter();
                let expanded = Vec::from_iter(written.map(|(name, value)| {
                    (name, settings.with_variables(value.trim().trim_matches(['"', '\''])))
                }));
                settings.all.extend(expanded);
            }
        }
        settings
    }

    fn users_file(&self, path: PathBuf) -> Option<Vec<u8>> {
        let real =
            files::resolve(self.inputs, &path).ok().filter(|real| !self.inputs.jail_can_write(real))?;
        crate::base::files::read(&real).ok()
    }

    /// As in `${NPM_TOKEN}`, or Maven's `${env.TOKEN}`. One that is not set leaves the value empty.
    fn with_variables(&self, value: &str) -> String {
        let mut pieces = value.split("${");
        let start = pieces.next().map(String::from);
        let filled = pieces.map(|piece| match piece.split_once('}') {
            Some((name, after)) => {
                Some(self.inputs.host.text(name.trim_start_matches("env.").trim_end_matches('?'))? + after)
            }
            None => Some(format!("${{{piece}")),
        });
        [start].into_iter().chain(filled).collect::<Option<_>>().unwrap_or_default()
    }

    fn get(&self, name: &str) -> Option<&str> {
        let wanted = normal_name(name);
        self.all.iter().find(|(name, _)| normal_name(name) == wanted).map(|(_, value)| &**value)
    }

    /// The value of `key` in the table that has the setting at `position`. Tables of one name follow each other, each
    /// with its keys once.
    fn beside(&self, position: usize, key: &str) -> Option<&str> {
        let (table, _) = self.all[position].0.rsplit_once('.')?;
        let in_table = |it: &(String, String)| {
            it.0.strip_prefix(table).and_then(|rest| rest.strip_prefix('.')).map(String::from)
        };
        let (mut keys, mut value) = (Vec::new(), None);
        for (at, name) in self.all.iter().enumerate().filter_map(|(at, it)| Some((at, in_table(it)?))) {
            match keys.contains(&name) {
                true if at > position => break,
                true => (keys, value) = (Vec::new(), None),
                false => {}
            }
            value = value.or((name == key).then_some(&*self.all[at].1));
            keys.push(name);
        }
        value
    }

    /// For the registry that the setting at `position` names, with the placeholder that the tool needs.
    fn stored_login(
        &self,
        format: LoginFormat,
        position: usize,
        url: &Url,
    ) -> Option<(Credential, Option<String>)> {
        let (name, value) = &self.all[position];
        let login = match format {
            LoginFormat::Npm => self.npm_login(url)?,
            LoginFormat::Cargo => {
                let table = normal_name(name).replace('.', "-");
                let registry =
                    table.trim_start_matches("cargo-").strip_prefix("registries-")?.strip_suffix("-index")?;
                let variable =
                    format!("CARGO_REGISTRIES_{}_TOKEN", registry.to_ascii_uppercase().replace('-', "_"));
                let token = self.get(&variable).or(self.get(&format!("registries.{registry}.token")))?;
                return Some((Credential::login("", token.into()), Some(variable)));
            }
            LoginFormat::Maven => {
                let id = self.beside(position, "id")?;
                let server = self
                    .all
                    .iter()
                    .position(|(name, value)| name == "settings.servers.server.id" && value == id)?;
                // One in braces is encrypted.
                basic(
                    self.beside(server, "username")?,
                    self.beside(server, "password").filter(|it| !it.starts_with('{'))?,
                )
            }
            LoginFormat::Uv => {
                let in_variable = || {
                    value
                        .split_whitespace()
                        .find(|it| it.contains(url.host_str().unwrap_or_default()))?
                        .split_once('=')
                        .map(|it| it.0)
                };
                let index = self.beside(position, "name").or_else(in_variable)?;
                basic(
                    self.get(&format!("UV_INDEX_{index}_USERNAME")).unwrap_or_default(),
                    self.get(&format!("UV_INDEX_{index}_PASSWORD"))?,
                )
            }
        };
        Some((login, None))
    }

    /// npm takes the login of the nearest folder that has one.
    fn npm_login(&self, url: &Url) -> Option<Credential> {
        let host = url.origin().ascii_serialization().split_once(':')?.1.to_owned();
        std::path::Path::new(url.path().trim_end_matches('/')).ancestors().chain(["".as_ref()]).find_map(
            |folder| {
                let place = format!("{host}{}", folder.to_str()?.trim_end_matches('/'));
                let get =
                    |key: &str| self.get(&format!("{place}/:{key}")).or(self.get(&format!("{place}:{key}")));
                let pair = || {
                    Some(basic(
                        get("username")?,
                        str::from_utf8(&BASE64_STANDARD.decode(get("_password")?).ok()?).ok()?,
                    ))
                };
                let token = get("_authToken").map(|token| Credential::login("Bearer", token.into()));
                token.or(get("_auth").map(|pair| Credential::login("Basic", pair.into()))).or_else(pair)
            },
        )
    }

    /// The `default` entry is for no host in particular, so it is not used.
    fn netrc_login(&self, registry: &Registry, url: &Url) -> Option<Credential> {
        let host = self.inputs.host;
        let file = host.var("NETRC").map_or(host.home.join(".netrc"), PathBuf::from);
        let text =
            self.users_file(file).filter(|_| matches!(registry.logins, None | Some(LoginFormat::Uv)))?;
        let text = String::from_utf8_lossy(&text);
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with('#'));
        let words = Vec::from_iter(lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"')));
        let start = words.windows(2).position(|pair| {
            pair[0] == "machine" && url.host_str().is_some_and(|it| it.eq_ignore_ascii_case(pair[1]))
        })?;
        let entry = || {
            words[start + 2..]
                .chunks_exact(2)
                .take_while(|pair| !["machine", "default", "macdef"].contains(&pair[0]))
        };
        let [name, password] =
            ["login", "password"].map(|key| entry().find(|pair| pair[0] == key).map(|pair| pair[1]));
        Some(basic(name.unwrap_or_default(), password?))
    }
}
