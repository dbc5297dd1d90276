//! A route's credential: where it comes from, and the header that carries it.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{Jail, Program, Reads};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::base::files;
use crate::base::programs::TrustedPrograms;
use crate::base::scrub::secret;
use crate::broker::launcher::HelperCommand;
use crate::broker::settings::keys::ROUTES_KEY;
use crate::broker::settings::{CredentialSource, HeaderForm, path_from_setting};
use crate::broker::{JailSpec, environment};

/// What a tool in the jail has for a token, since some send nothing without one.
pub const PLACEHOLDER: &str = "added-by-autohand";
/// Tokens expire, so a file or a command is asked again after this.
const LIFETIME: Duration = Duration::from_secs(300);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Credential {
    origin: Origin,
    form: HeaderForm,
    latest: Arc<Mutex<Option<Arc<Header>>>>,
}

#[derive(Clone)]
enum Origin {
    Route(CredentialSource),
    /// From the user's settings for a package manager.
    Login(String),
}

pub struct Header {
    read_at: Instant,
    pub name: HeaderName,
    pub value: HeaderValue,
    /// The forms in which a reply might hold it.
    pub echoes: Arc<[Vec<u8>]>,
}

impl Credential {
    pub(super) fn from_source(source: CredentialSource, form: HeaderForm) -> Self {
        Self { origin: Origin::Route(source), form, latest: Arc::default() }
    }

    /// `scheme` may be empty. For `Basic`, `value` is `NAME:PASSWORD`, encoded or not.
    pub fn login(scheme: &str, value: String) -> Self {
        Self { origin: Origin::Login(value), form: HeaderForm::authorization(scheme), latest: Arc::default() }
    }

    /// The user's variable that holds it.
    pub fn variable(&self) -> Option<&str> {
        if let Origin::Route(CredentialSource::Env(name)) = &self.origin { Some(name) } else { None }
    }

    /// `None` if it must be read first. This never blocks.
    pub(super) fn at_hand(&self) -> Option<Arc<Header>> {
        let latest = self.latest.try_lock().ok()?.clone();
        latest.filter(|header| header.read_at.elapsed() < LIFETIME)
    }

    /// After a server has refused it.
    pub(super) fn expire(&self) {
        const MIN_LIFETIME: Duration = Duration::from_secs(5);
        let _ = self
            .latest
            .try_lock()
            .map(|mut latest| latest.take_if(|header| header.read_at.elapsed() > MIN_LIFETIME));
    }

    fn header(&self, text: &str) -> Result<Header> {
        let (text, HeaderForm { name, scheme }) = (text.trim_start_matches('\u{feff}').trim(), &self.form);
        ensure!(!text.is_empty(), "it is empty");
        let pair = text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"));
        let sent = if pair.is_some() { BASE64_STANDARD.encode(text) } else { text.into() };
        let value = HeaderValue::from_str(format!("{scheme} {sent}").trim_start())
            .ok()
            .filter(|it| it.len() <= MAX_BYTES);
        let mut value = value.context("it is not one line of up to 16 KiB")?;
        value.set_sensitive(true);
        // A password that is a common word would be found in what a package holds.
        let is_distinct = |it: &&str| it.len() >= 12 || secret::looks_generated(it.as_bytes());
        let plain = pair.map_or(vec![text], |(user, password)| {
            [text, if password.is_empty() { user } else { password }]
                .into_iter()
                .filter(is_distinct)
                .collect()
        });
        let forms = |it: &str| {
            let encoded = BASE64_STANDARD.encode(it);
            [
                it.into(),
                it.replace('/', "\\/"),
                utf8_percent_encode(it, NON_ALPHANUMERIC).to_string(),
                encoded.trim_end_matches('=').into(),
            ]
        };
        let echoes = std::collections::BTreeSet::from_iter(
            plain.into_iter().chain([&*sent]).flat_map(forms).map(String::into_bytes),
        );
        Ok(Header {
            read_at: Instant::now(),
            name: name.clone(),
            value,
            echoes: echoes.into_iter().collect(),
        })
    }
}

/// Says where it comes from.
impl fmt::Display for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Route(source) => write!(out, "the credential from {source}"),
            Origin::Login(_) => out.write_str("your login"),
        }
    }
}

/// Reads credentials on the host, from where no jail can have written.
#[derive(Clone)]
pub struct CredentialReader {
    pub spec: JailSpec,
    pub programs: TrustedPrograms,
}

impl CredentialReader {
    /// It may block. The error holds nothing that was read or printed.
    pub fn read(&self, credential: &Credential) -> Result<Arc<Header>> {
        let mut latest = credential.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(header) = latest.as_ref().filter(|header| header.read_at.elapsed() < LIFETIME) {
            return Ok(Arc::clone(header));
        }
        let header = self.text_of(&credential.origin).and_then(|text| credential.header(&text));
        let header = Arc::new(header.with_context(|| format!("{credential} cannot be had"))?);
        *latest = Some(Arc::clone(&header));
        Ok(header)
    }

    fn text_of(&self, origin: &Origin) -> Result<String> {
        ensure!(
            !cfg!(target_os = "macos"),
            "on macOS every account can use the proxy, so it adds no credential"
        );
        let host = self.spec.host();
        let bytes = match origin {
            Origin::Login(value) => return Ok(value.clone()),
            Origin::Route(CredentialSource::Env(name)) => return host.text(name).context("it is not set"),
            Origin::Route(CredentialSource::File(path)) => {
                let path = path_from_setting(path, ROUTES_KEY, &host.home, &self.spec.workspace().root)?;
                ensure!(
                    !self.programs.jail_can_change(&path),
                    "it lies where the sandbox can write; move it out"
                );
                files::read(&path.canonicalize()?)?
            }
            Origin::Route(CredentialSource::Command(words)) => self.output_of(words)?,
        };
        String::from_utf8(bytes).ok().context("it is not UTF-8")
    }

    fn output_of(&self, words: &[String]) -> Result<Vec<u8>> {
        let host = self.spec.host();
        let mut words = Vec::from_iter(words.iter().map(|word| host.expand(word)));
        let is_planted =
            |path: &std::path::PathBuf| path.is_absolute() && self.programs.jail_can_change(path);
        ensure!(!words.iter().any(is_planted), "it names a file that the sandbox can write");
        if let Some(name) = words.first_mut().filter(|name| name.is_relative()) {
            *name = name.to_str().and_then(|name| self.programs.find(name)).context("it is not on PATH")?;
        }
        let mut env = environment::outside(&self.spec);
        env.insert("PATH".into(), self.programs.search_path());
        let program = Program::Exec(words.into_iter().map(Into::into).collect());
        let command = HelperCommand {
            program,
            directory: Path::new("/"),
            env,
            input: &[],
            timeout: COMMAND_TIMEOUT,
            reads: Reads::Native,
        };
        command
            .run_in(&Jail::unconfined()?)
            .ok()
            .context("it has failed, or took more than a minute; run it yourself to see why")
    }
}
