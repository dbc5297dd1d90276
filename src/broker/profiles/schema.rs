//! The format of a profile. `docs/profiles.md` describes only the main keys.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use autohand_sandbox::proxy::{Domain, Malformed};
use serde::{Deserialize, Serialize};

use super::template::{Choices, PathTemplate};
use crate::base::scrub::ScrubFormat;
use crate::broker::settings::{HeaderForm, RequestPattern};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub when: Detection,
    pub places: BTreeMap<VariableName, NamedPath>,
    pub config: Vec<ToolConfig>,
    /// What `@NAME` stands for among the allowed domains.
    pub presets: BTreeMap<String, Vec<PresetDomain>>,
    /// The presets that are package registries, and so allow only downloads.
    pub registries: BTreeMap<String, Registry>,
    /// By a host's name: the variables without which a tool sends it nothing, though a route has its credential.
    pub placeholders: BTreeMap<String, Vec<VariableName>>,
    /// They apply only if the profile is named on the command line.
    pub routes: Vec<KeyRoute>,
    pub downloads: Vec<Downloads>,
    /// Paths that the tools try and can do without, so that their denial explains nothing.
    pub routine: Vec<String>,
    /// What an editor or an agent runs by itself, from the folder that it is started in. It applies
    /// whether or not the profile is chosen. One that starts with `!` is an exception to the others.
    pub guarded: Vec<Relative>,
    /// It applies whether or not the profile is chosen.
    pub secrets: SecretLists,
    pub jail: ProfileRules,
    pub online: ProfileRules,
    pub offline: ProfileRules,
    /// The network is an allowlist. These apply on top of `online`.
    pub proxied: ProfileRules,
    /// The workspace cannot be written, as in plan mode.
    pub read_only: ProfileRules,
    pub as_root: ProfileRules,
    pub macos: ProfileRules,
    /// The project has the toolchain's files, or the user named the profile.
    pub in_use: ProfileRules,
}

impl Profile {
    /// Leaves out all by which a file's contents reach the jail without a grant.
    pub fn drop_copies(&mut self) {
        let Self { jail, online, offline, proxied, read_only, as_root, macos, in_use, .. } = self;
        for rules in [jail, online, offline, proxied, read_only, as_root, macos, in_use] {
            (rules.as_own, rules.certificates) = Default::default();
            rules.cache.iter_mut().for_each(|cache| cache.host = None);
        }
        self.config.clear();
        self.registries.values_mut().for_each(|registry| registry.login_files.clear());
    }
}

/// The names of files that hold secrets. [`super::SecretKind`] says what each list means.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretLists {
    pub dotenv: Vec<NamePattern>,
    pub files: Vec<NamePattern>,
    pub keys: Vec<NamePattern>,
    pub scrubbed: BTreeMap<NamePattern, ScrubFormat>,
    pub except: Vec<NamePattern>,
    pub copy_endings: Vec<NamePattern>,
}

/// A file's name in lower case, with `*` for any run of characters.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct NamePattern(pub String);

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains('/') {
            return Err(format!("{name:?} must be a file's name, with no folder"));
        }
        Ok(Self(name.to_ascii_lowercase()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    pub allow: Vec<RequestPattern>,
    /// On macOS, allow every request: the tool would reject the session's certificate.
    pub open_on_macos: bool,
    /// The user's variables and the settings in this profile's configs that name a mirror. `*` is any text.
    pub mirrors: Vec<String>,
    /// How the tool stores logins, beside those in a URL. The default is `.netrc`.
    pub logins: Option<LoginFormat>,
    /// Further files with settings, in the format of this profile's first config.
    pub login_files: Vec<PathTemplate>,
}

/// A route to an API, for a user who has its key in a variable.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRoute {
    pub url: String,
    /// The user's variable that names another URL.
    pub url_variable: Option<VariableName>,
    /// Below the URL's path.
    pub allow: Vec<RequestPattern>,
    pub key: VariableName,
    #[serde(default)]
    pub header: HeaderForm,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoginFormat {
    Npm,
    Cargo,
    Maven,
    Uv,
}

/// How to tell that a tool failed for want of the network. Offline, many do not even try it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Downloads {
    /// How such commands start.
    pub commands: Vec<String>,
    /// What they then print, in lower case.
    pub errors: Vec<String>,
    pub preset: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct PresetDomain(pub Domain);

impl TryFrom<String> for PresetDomain {
    type Error = Malformed;

    fn try_from(text: String) -> Result<Self, Malformed> {
        text.parse().map(Self)
    }
}

/// A profile that says nothing here is used only when it is named.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Detection {
    pub always: bool,
    pub commands: Vec<String>,
    pub files: Vec<String>,
    /// `commands` and `files` still choose this profile when `sandbox.profiles` lists the profile named here.
    pub part_of: Option<String>,
}

/// A path with a name: the first candidate that exists.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedPath {
    #[serde(rename = "try")]
    pub candidates: Vec<PathTemplate>,
    /// A path that must exist below the candidate, so that an unrelated folder is not chosen.
    pub has: Option<Relative>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileRules {
    pub read: Vec<PathTemplate>,
    pub devices: Vec<PathTemplate>,
    pub hide: Vec<PathTemplate>,
    /// Root's files that a program trusts only by their owner, who has no name in a user namespace.
    pub as_own: Vec<PathTemplate>,
    /// Files with the authorities that the tools trust. They go into `$CA_BUNDLE`.
    pub certificates: Vec<PathTemplate>,
    pub pass: Vec<String>,
    pub set: BTreeMap<VariableName, Choices>,
    pub cache: Vec<Cache>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolConfig {
    pub format: ScrubFormat,
    pub keep: Vec<String>,
    pub copy: Option<ConfigCopy>,
    /// Files that the jail sees in scrubbed form.
    #[serde(default)]
    pub files: Vec<PathTemplate>,
    /// Names to scrub in each folder above the workspace, for a tool that searches upward.
    #[serde(default)]
    pub above: Vec<Relative>,
}

/// A scrubbed copy of the first file found, for a tool that has a variable to name its config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigCopy {
    pub variable: VariableName,
    pub of: Vec<PathTemplate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// The private cache's folder, below `$CACHE`.
    pub name: Relative,
    /// Set to the folder that the tool is to use.
    #[serde(default)]
    pub variables: Vec<VariableName>,
    pub host: Option<PathTemplate>,
    #[serde(default)]
    pub seed: CacheContents,
    /// Links to the host's configs, which the jail sees scrubbed.
    #[serde(default)]
    pub configs: Vec<Relative>,
    /// The tool also looks for `configs` above the project, and must not find them twice.
    #[serde(default)]
    pub searches_upward: bool,
    pub in_place: Option<InPlace>,
    /// The cache is npm's, and a large one is seeded from the project's lock files.
    #[serde(default)]
    pub narrow_by_npm_lock: bool,
    /// The same for cargo's, when cargo can download the rest.
    #[serde(default)]
    pub narrow_by_cargo_lock: bool,
    /// For a cache in which nothing can be watched. After its first seeding, it is brought up to date only when this
    /// program starts. A project's own `PROGRAMw` script would go round that, so there each start does it.
    pub refreshed_by: Option<Relative>,
    /// See [`super::pnpm`].
    #[serde(default)]
    pub is_pnpm_store: bool,
}

/// What goes into a private cache. `skip` wins over `copy`, and `copy` over `link`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheContents {
    pub link: Vec<Relative>,
    pub copy: Vec<Relative>,
    pub skip: Vec<Relative>,
    /// Files that are the same for everyone, and their text.
    pub write: BTreeMap<Relative, String>,
    /// The same, for files that the tool may then change.
    pub create: BTreeMap<Relative, String>,
    /// Host paths whose times change with every download. If there are none, each start scans the whole cache.
    pub watch: Vec<Relative>,
    /// A link takes the place of what the jail has made under that name.
    pub prefer_host: bool,
}

/// When the tool gets the host's cache itself, read-only.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InPlace {
    Offline,
    /// Offline, and cargo has nothing to unpack.
    CargoUnpacked,
}

/// A path or pattern that stays below the folder it is joined to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Relative(String);

impl Relative {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<Path> for Relative {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl TryFrom<String> for Relative {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let is_plain = Path::new(&path).components().all(|part| matches!(part, Component::Normal(_)));
        if is_plain && !path.is_empty() && !path.contains('\0') {
            Ok(Self(path))
        } else {
            Err(format!("{path:?} must be a relative path without `..`"))
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct VariableName(String);

impl VariableName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for VariableName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if !name.is_empty() && name.chars().all(super::template::is_name_char) {
            Ok(Self(name))
        } else {
            Err(format!("{name:?} is not a variable name: use letters, digits and `_`"))
        }
    }
}
