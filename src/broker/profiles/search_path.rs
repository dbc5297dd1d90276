//! The user's `PATH`: which commands it has, and what must be readable for them to run.

use std::collections::BTreeSet;
use std::env::split_paths;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use autohand_sandbox::{Source, is_within};

use super::files;
use super::inputs::ProfileInputs;
use super::provision::Provision;
use super::secrets::SecretKind;
use crate::base::files::is_executable;

/// Too large to list at every start, and a distribution's own links stay within the system.
const SYSTEM_BIN_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

/// Under WSL this drive is on `PATH`, slow to list, and without Linux tools.
const WINDOWS_DRIVE: &str = "/mnt/c";

/// Where package managers' links lead. Profiles grant these.
const STORES: [&str; 5] = ["/usr", "/nix/store", "/gnu/store", "../Cellar", "/etc/alternatives"];

/// What an installed tool keeps beside its `bin`. The folder above is never granted whole, because
/// many tools keep their login there, as in `~/.cargo` and `~/.fly`.
const BESIDE_BIN: [&str; 7] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "node_modules"];

fn source() -> Source {
    Source::BuiltIn("PATH".into())
}

pub struct SearchPath<'a> {
    inputs: &'a ProfileInputs<'a>,
    folders: Vec<PathFolder>,
}

struct PathFolder {
    path: PathBuf,
    real: PathBuf,
    /// `None` for a system folder.
    listing: Option<ProgramListing>,
}

#[derive(Default)]
struct ProgramListing {
    names: BTreeSet<OsString>,
    links: Vec<OsString>,
}

impl<'a> SearchPath<'a> {
    pub fn scan(inputs: &'a ProfileInputs<'a>) -> Self {
        let mut folders: Vec<PathFolder> = Vec::new();
        for path in split_paths(inputs.host.var("PATH").unwrap_or_default()) {
            let path: PathBuf = path.components().collect();
            if !path.is_absolute() || folders.iter().any(|known| known.path == path) {
                continue;
            }
            let Ok(real) = files::resolve(inputs, &path) else { continue };
            let listing = if real.starts_with(WINDOWS_DRIVE) {
                Some(ProgramListing::default())
            } else {
                (!SYSTEM_BIN_FOLDERS.iter().any(|system| real == Path::new(system)))
                    .then(|| ProgramListing::of(&real))
            };
            folders.push(PathFolder { path, real, listing });
        }
        Self { inputs, folders }
    }

    /// The first folder that has the command. One that the jail can write says nothing about the host.
    pub fn folder_of(&self, command: &str) -> Option<&Path> {
        let has_it = |folder: &&PathFolder| match &folder.listing {
            Some(listing) => listing.names.contains(std::ffi::OsStr::new(command)),
            None => folder.real.join(command).exists(),
        };
        let mut found = self.folders.iter().filter(has_it);
        found.find(|folder| !self.inputs.jail_can_write(&folder.real)).map(|folder| folder.path.as_path())
    }

    /// Grants the folders, and the installations that their links lead to.
    pub fn grant_tools(&self, secrets: &mut Vec<(PathBuf, Source)>, provision: &mut Provision) {
        let real_secrets = secrets.iter().filter_map(|(path, _)| path.canonicalize().ok()).collect();
        let mut grants = ToolGrants { inputs: self.inputs, secrets: real_secrets, provision };
        for folder in self.folders.iter().filter(|folder| !self.inputs.jail_can_write(&folder.real)) {
            let is_new = !grants.provision.covers(&folder.real);
            grants.add(folder.path.clone());
            if is_new {
                grants.add_beside_bin(&folder.real);
            }
            let Some(ProgramListing { names, links }) = &folder.listing else { continue };
            for name in links {
                grants.add_linked_tool(&folder.real.join(name));
            }
            let is_secret = |name: &&OsString| {
                *name == ".git"
                    || grants.provision.secrets.of_name(name).is_some_and(|it| it != SecretKind::Key)
            };
            secrets.extend(names.iter().filter(is_secret).map(|name| (folder.real.join(name), source())));
        }
    }
}

impl ProgramListing {
    fn of(folder: &Path) -> Self {
        let mut listing = Self::default();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                listing.links.push(entry.file_name());
            }
            listing.names.insert(entry.file_name());
        }
        listing.links.sort();
        listing
    }
}

struct ToolGrants<'a> {
    inputs: &'a ProfileInputs<'a>,
    /// Real paths. No link leads the jail into one of these.
    secrets: Vec<PathBuf>,
    provision: &'a mut Provision,
}

impl ToolGrants<'_> {
    fn add(&mut self, path: PathBuf) {
        self.provision.grant(self.inputs, path, source());
    }

    /// The real path, if it is no secret and no symlink on the way is writable by the jail.
    fn safe_real_path(&self, path: &Path) -> Option<PathBuf> {
        let real = files::resolve(self.inputs, path).ok()?;
        let is_secret = self.secrets.iter().any(|secret| is_within(&real, secret));
        (!is_secret).then_some(real)
    }

    fn add_beside_bin(&mut self, bin: &Path) {
        let Some(prefix) = bin.parent().filter(|_| bin.ends_with("bin") || bin.ends_with("sbin")) else {
            return;
        };
        // `~/lib` is the user's own, and every program keeps its data in `~/.local/share`.
        if self.provision.home.starts_with(prefix) {
            return;
        }
        for name in BESIDE_BIN.into_iter().filter(|&name| name != "share" || !prefix.ends_with(".local")) {
            let path = prefix.join(name);
            // If it is a symlink it could lead anywhere, and another project's jail could have written it.
            if self.safe_real_path(&path).is_some_and(|real| real.starts_with(prefix) && real != prefix) {
                self.add(path);
            }
        }
    }

    fn add_linked_tool(&mut self, link: &Path) {
        let Ok(target) = fs::read_link(link) else { return };
        // A target in the same folder is visited as an entry of its own, and links into the system can number thousands.
        let is_in_same_folder = target.parent() == Some(Path::new(""));
        if is_in_same_folder || STORES.iter().any(|store| target.starts_with(store)) {
            return;
        }
        let Some(program) = self.safe_real_path(link).filter(|real| is_executable(real)) else { return };
        if self.inputs.jail_can_write(&program) {
            return;
        }
        let packages = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
        if let Some(packages) = packages {
            self.add(packages.into());
        } else if let Some(bin) = program.parent().filter(|bin| !self.provision.covers(bin)) {
            self.add_beside_bin(bin);
            // A virtual environment, as pipx and uv make: its scripts run the Python linked beside them.
            if bin.with_file_name("pyvenv.cfg").exists() {
                self.add(bin.into());
                self.add_linked_tool(&bin.join("python"));
                self.add_linked_tool(&bin.join("python3"));
            }
        }
        // Naming the link itself makes the broker recreate each link on the way.
        self.provision.readable.push(program);
        self.provision.read.push((link.into(), source()));
    }
}
