//! Gives one profile's templates their values.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env::split_paths;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use autohand_sandbox::Source;
use nix::unistd::{User, geteuid};

use super::files;
use super::inputs::ProfileInputs;
use super::schema::{NamedPath, Profile};
use super::search_path::SearchPath;
use super::template::{PathTemplate, Piece, Template};
use super::xdg;
use crate::base::scrub::secret;
use crate::base::wildcard;
use crate::broker::routes::{BUNDLE, KEYSTORE};

/// What makes `fetch` use a proxy in the Node.js versions that have no switch for it.
pub const FETCH_PROXY: (&str, &str) =
    ("fetch-proxy.cjs", include_str!("../../../sandbox-profiles/fetch-proxy.cjs"));

pub struct Expander<'a> {
    pub inputs: &'a ProfileInputs<'a>,
    pub name: &'a str,
    pub search_path: &'a SearchPath<'a>,
    profile: &'a Profile,
    settings: Vec<(String, String)>,
    places: RefCell<BTreeMap<&'a str, Lookup>>,
}

#[derive(Clone)]
enum Lookup {
    /// Within its own definition, a place's name means the user's variable of that name.
    Underway,
    Done(Option<PathBuf>),
}

impl<'a> Expander<'a> {
    pub fn new(
        inputs: &'a ProfileInputs<'a>,
        search_path: &'a SearchPath<'a>,
        name: &'a str,
        profile: &'a Profile,
    ) -> Self {
        Self { inputs, name, search_path, profile, settings: Vec::new(), places: RefCell::default() }
    }

    pub fn source(&self) -> Source {
        Source::Profile(self.name.into())
    }

    /// Makes a config's settings available as `${config:KEY}`.
    pub fn add_settings(&mut self, settings: &[(String, String)]) {
        self.settings.extend_from_slice(settings);
    }

    /// The expanded text, or `None` if a reference has no value.
    pub fn text(&self, template: &Template) -> Option<OsString> {
        template.0.iter().map(|piece| self.value(piece)).collect()
    }

    /// The paths that exist, of all that the templates name.
    pub fn paths(&self, templates: &[PathTemplate]) -> Vec<PathBuf> {
        templates.iter().filter_map(|template| self.expand(template)).flatten().collect()
    }

    pub fn sourced_paths(&self, templates: &[PathTemplate]) -> Vec<(PathBuf, Source)> {
        self.paths(templates).into_iter().map(|path| (path, self.source())).collect()
    }

    /// A `*` is a wildcard only in the profile's own text, after the last reference.
    fn expand(&self, PathTemplate(Template(pieces)): &PathTemplate) -> Option<Vec<PathBuf>> {
        let (head, pattern) = match pieces.as_slice() {
            [head @ .., Piece::Text(text)] if text.starts_with('/') => (head, text.as_str()),
            whole => (whole, ""),
        };
        let base: OsString = head.iter().map(|piece| self.value(piece)).collect::<Option<_>>()?;
        let bases = match head {
            [] => vec![PathBuf::from("/")],
            [Piece::Variable(name)] if name.ends_with("PATH") => split_paths(&base).collect(),
            _ => vec![PathBuf::from(base)],
        };
        let bases = bases.iter().filter(|base| base.is_absolute());
        Some(
            bases
                .flat_map(|base| wildcard::expand(&base.components().collect::<PathBuf>(), pattern))
                .collect(),
        )
    }

    fn value(&self, piece: &Piece) -> Option<OsString> {
        match piece {
            Piece::Text(text) => Some(text.into()),
            Piece::Variable(name) => self.variable(name),
            Piece::Bin(command) => self.search_path.folder_of(command).map(OsString::from),
            Piece::Real(command) => {
                let program = self.search_path.folder_of(command)?.join(command);
                Some(files::resolve(self.inputs, &program).ok()?.parent()?.into())
            }
            Piece::IfSetting(key) => self.settings.iter().any(|(name, _)| name == key).then(OsString::new),
            Piece::Setting(key) => {
                let (_, value) = self.settings.iter().find(|(name, _)| name == key)?;
                Some(self.inputs.expand_home(value.trim_matches('"').as_bytes()).into())
            }
        }
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        if let Some((name, place)) = self.profile.places.get_key_value(name)
            && let Lookup::Done(found) = self.place(name.as_str(), place)
        {
            return found.map(OsString::from);
        }
        let ProfileInputs { host, workspace, cache_dir, .. } = self.inputs;
        match name {
            "HOME" => Some(host.home.clone().into()),
            "ACCOUNT_HOME" => Some(User::from_uid(geteuid()).ok()??.dir.into()),
            "AUTOHAND_HOME" => Some(host.autohand_home.clone().into()),
            "WORKSPACE" => Some(workspace.into()),
            "SCRATCH" => Some(self.inputs.scratch_dir.into()),
            "CACHE" => Some(cache_dir.into()),
            "PROXY_PORT" => Some(self.inputs.proxy_port?.to_string().into()),
            "CA_BUNDLE" => self.inputs.has_routes.then(|| self.inputs.copies_dir.join(BUNDLE).into()),
            "CA_KEYSTORE" => self.inputs.has_routes.then(|| self.inputs.copies_dir.join(KEYSTORE).into()),
            "FETCH_PROXY" => {
                self.inputs.proxy_port.map(|_| self.inputs.copies_dir.join(FETCH_PROXY.0).into())
            }
            _ => xdg::host_folder(host, name)
                .map(OsString::from)
                .or_else(|| cleaned_variable(name.as_ref(), host.var(name)?)),
        }
    }

    fn place(&self, name: &'a str, place: &NamedPath) -> Lookup {
        if let Some(known) = self.places.borrow().get(name) {
            return known.clone();
        }
        self.places.borrow_mut().insert(name, Lookup::Underway);
        let mut candidates = place.candidates.iter().filter_map(|template| self.expand(template)).flatten();
        let found = Lookup::Done(candidates.find(|path| {
            place.has.as_ref().is_none_or(|sign| !wildcard::expand(path, sign.as_str()).is_empty())
        }));
        self.places.borrow_mut().insert(name, found.clone());
        found
    }
}

/// The value without the logins in its URLs, or `None` if a secret would remain.
pub fn cleaned_variable(name: &OsStr, value: &OsStr) -> Option<OsString> {
    // A folder may have any name, and nothing runs without `PATH`.
    if name == "PATH" {
        return Some(value.into());
    }
    let value = secret::clean_value(name.as_bytes(), value.as_bytes())?;
    Some(OsString::from_vec(secret::mask_url_paths(&value)))
}
