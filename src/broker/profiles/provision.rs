//! The paths, variables and files that the chosen profiles give the jail.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use autohand_sandbox::{Source, is_within};
use nix::unistd::{AccessFlags, access, geteuid};

use super::files;
use super::guarded::GuardedSettings;
use super::inputs::ProfileInputs;
use super::mirrors::RegistryMirror;
use super::schema::Downloads;
use super::secrets::SecretKinds;
use crate::base::scrub;
use crate::broker::settings::Presets;

/// Service accounts have their homes in these. They are granted even so, and the broker hides the home.
const MAY_HOLD_HOME: [&str; 5] = ["/usr", "/opt", "/etc", "/bin", "/sbin"];

/// What helps to explain a denial.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub downloads: Vec<Downloads>,
    pub routine: Vec<String>,
}

pub struct CertificateFile {
    real: PathBuf,
    pub contents: Vec<u8>,
    pub jail_can_write: bool,
}

/// Paths are absolute, but may hold symlinks.
#[derive(Default)]
pub struct Provision {
    pub names: Vec<String>,
    /// The domain presets of every profile, chosen or not.
    pub presets: Presets,
    pub hints: Hints,
    /// The user's own registries for the presets that are listed.
    pub mirrors: Vec<RegistryMirror>,
    /// The files with the certificates that the user's tools trust.
    pub certificates: Vec<CertificateFile>,
    /// A host's name, and a variable without which a tool sends it nothing.
    pub placeholders: Vec<(String, String)>,
    pub guarded: GuardedSettings,
    pub secrets: SecretKinds,
    pub read: Vec<(PathBuf, Source)>,
    pub devices: Vec<(PathBuf, Source)>,
    pub hide: Vec<(PathBuf, Source)>,
    /// Files in writable folders that shaped this provision. The jail must not change them, or it
    /// would choose what the next jail sees.
    pub read_only: Vec<(PathBuf, Source)>,
    /// The jail's whole environment.
    pub env: BTreeMap<OsString, OsString>,
    /// Files to write in [`ProfileInputs::copies_dir`].
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    /// Scripts to write there.
    pub programs: Vec<(PathBuf, Vec<u8>)>,
    /// Host files, and what each reads as.
    pub stand_ins: Vec<(PathBuf, Vec<u8>, Source)>,
    /// Hidden names, and the copy that each leads to. Their folders' paths have no symlink.
    pub redirects: Vec<(PathBuf, PathBuf)>,
    /// The arguments of each [`super::seed::run`] that is due.
    pub seeds: Vec<Vec<OsString>>,
    pub notices: Vec<String>,
    /// The system's and the user's entries with their includes, unscrubbed. The last value wins.
    pub user_git_config: Vec<scrub::git::ConfigEntry>,
    pub git_can_sign: bool,
    /// The user's global ignore patterns.
    pub user_git_excludes: Vec<u8>,
    /// The common folder of the workspace's repository, and the patterns that it has in their place.
    pub own_git_excludes: Option<(PathBuf, Vec<u8>)>,
    pub user_git_attributes: Vec<u8>,
    /// Those that are granted only so that a private cache can be seeded from them.
    pub(super) host_caches: Vec<PathBuf>,
    /// Each path in `read`, and its real path.
    pub(super) readable: Vec<PathBuf>,
    /// The real path of the home folder, which is never granted whole.
    pub(super) home: PathBuf,
}

impl Provision {
    /// Skips what is readable already, since each grant costs a mount.
    pub(super) fn grant(&mut self, inputs: &ProfileInputs, path: PathBuf, source: Source) {
        let Ok(real) = files::resolve(inputs, &path) else { return };
        let holds_home =
            self.home.starts_with(&real) && !MAY_HOLD_HOME.iter().any(|it| path == Path::new(it));
        if holds_home || (real == path && inputs.jail_can_write(&real)) {
            return;
        }
        if !self.covers(&path) || !self.covers(&real) {
            self.readable.extend([real, path.clone()]);
            self.read.push((path, source));
        }
    }

    /// Whether `path`, as written, is in a granted folder. A grant above the home ends at the home.
    pub(super) fn covers(&self, path: &Path) -> bool {
        let in_home = is_within(path, &self.home);
        let mut above = self.readable.iter().filter(|folder| is_within(path, folder));
        above.any(|folder| !in_home || is_within(folder, &self.home))
    }

    /// Whether the grants let the jail read the file that `path` leads to.
    pub(super) fn exposes(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.covers(&real))
    }

    /// Puts a copy that the user owns in the place of a file that everyone may read.
    pub(super) fn show_as_own(&mut self, inputs: &ProfileInputs, file: PathBuf, source: Source) {
        let is_needed = !inputs.on_macos && !geteuid().is_root() && self.exposes(&file);
        let contents = is_needed.then(|| files::read(inputs, &file).ok()).flatten();
        self.stand_ins.extend(contents.map(|contents| (file, contents, source)));
    }

    pub(super) fn add_certificates(&mut self, inputs: &ProfileInputs, file: &Path) {
        const MAX_BYTES: u64 = 8 << 20;
        let real = files::resolve(inputs, file)
            .ok()
            .filter(|real| self.certificates.iter().all(|it| it.real != *real));
        self.certificates.extend(real.and_then(|real| {
            let contents = crate::base::files::read_up_to(&real, MAX_BYTES).ok()?;
            Some(CertificateFile { jail_can_write: inputs.jail_can_write(&real), real, contents })
        }));
    }

    /// They lie in one folder, which goes first on `PATH`.
    pub(super) fn add_programs(&mut self, inputs: &ProfileInputs, programs: &[(PathBuf, Vec<u8>)]) {
        if self.programs.is_empty() && !programs.is_empty() {
            let path = self.env.entry("PATH".into()).or_default();
            *path = [inputs.copies_dir.join("bin").as_os_str(), path].join(":".as_ref());
        }
        self.programs.extend_from_slice(programs);
    }

    pub(super) fn notice(&mut self, text: String) {
        if !self.notices.contains(&text) {
            self.notices.push(text);
        }
    }

    pub(super) fn protect(&mut self, inputs: &ProfileInputs, file: &Path, source: Source) {
        if let Some(real) = file.canonicalize().ok().filter(|real| inputs.jail_can_write(real)) {
            self.read_only.push((real, source));
        }
    }

    /// A secret needs a rule only if this user can read it and something granted holds it.
    pub(super) fn hide_exposed(&mut self, inputs: &ProfileInputs, secrets: Vec<(PathBuf, Source)>) {
        for (path, source) in secrets {
            let Ok(real) = path.canonicalize() else { continue };
            let is_open = |flags| access(&real, flags).is_ok();
            let is_exposed = self.covers(&real) || inputs.jail_can_write(&real);
            if is_exposed && (is_open(AccessFlags::R_OK) || is_open(AccessFlags::X_OK)) {
                self.hide.push((path, source));
            }
        }
    }
}
