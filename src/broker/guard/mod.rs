//! Guards what the writable folders hold: secrets that the jail must not read, and places where it
//! could leave something for the host to run.
//!
//! What exists gets a limit, which the kernel enforces. What cannot have one, because it is absent
//! or git must be able to change it, is compared with its last known state by [`Guard::sweep`].

mod committed;
mod dotenv;
mod git;
mod ignored;
mod inert;
mod known;
mod mount;
mod named;
mod quarantine;
mod remembered;
mod repositories;
mod repository;
mod saves;
mod snapshot;
mod tree;
mod watched;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use autohand_sandbox::{AbsPath, Access, Change, Evidence, Policy, Program, Rule, Source, Watch};

use self::committed::CommittedHooks;
pub use self::dotenv::DOTENV_RULE;
use self::dotenv::Dotenvs;
use self::git::Git;
use self::repositories::Repositories;
use self::saves::Proof;
use self::tree::Tree;
use self::watched::{Kind, Plant, Watched};
use super::files;
use super::launcher::Launcher;
use super::route::Route;
use super::store::Store;
use crate::scrub;

/// Where the guard falls short of the promises on every backend, by the promise's name.
pub const EXCEPTIONS: &[(&str, &str)] = &[
    ("dotenv", "in a folder that git ignores, only the first 200 names are searched"),
    (
        "dotenv",
        "a dotenv file, or a token in .git/config, that you add while a command runs is masked by the next sweep",
    ),
    (
        "persistence",
        "a plant that no limit can cover is removed by the next sweep; it stays if autohand is killed first",
    ),
    ("persistence", "a plant of another jail's that is there when this one first looks is taken for yours"),
    ("persistence", "a command can put back a hook that you remove from a tracked folder while it runs"),
    (
        "persistence",
        "a repository deep in an ignored folder is swept only if git or an earlier session leads to it",
    ),
];

/// The kernel allows an account 128.
const MAX_LOOKOUTS: usize = 8;
const PROJECT_SETTINGS: [&str; 2] = [".autohand/settings.json", ".autohand/settings.local.json"];

pub struct Territory {
    pub workspace: PathBuf,
    /// The workspace and the added folders.
    pub folders: Vec<PathBuf>,
    /// Those, and the repository's git folder.
    pub changeable: Vec<PathBuf>,
    pub home: PathBuf,
    pub user_git_config: Vec<scrub::git::Entry>,
    pub user_git_excludes: Vec<u8>,
    pub git_template: Option<PathBuf>,
    /// The file that the jail's git takes its global ignore patterns from.
    pub git_excludes: PathBuf,
    /// If not, the backend denies a file that is to read as another.
    pub has_stand_ins: bool,
}

impl Territory {
    /// The hook of this name that `git init` copies from the user's template.
    fn template_hook(&self, hook: &Path) -> Option<Vec<u8>> {
        let route = Route::to(&self.git_template.as_ref()?.join("hooks").join(hook.file_name()?)).ok()?;
        let is_users = route.link_within(&self.changeable).is_none()
            && !files::is_within_any(&route.end, &self.changeable);
        files::read(&route.end).ok().filter(|_| is_users)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Commands may be halfway through something.
    During,
    /// A request has just ended, or is about to start.
    Between,
    /// The jail has ended.
    Last,
}

pub struct Circumstances<'a> {
    pub phase: Phase,
    /// If not, every change since the last sweep is the user's.
    pub jail_was_active: bool,
    /// What the request that is running, or has just ended, mentions.
    pub request: Option<&'a str>,
    /// Ask after looking at the file: it speaks of all the time since the last sweep.
    pub evidence: &'a dyn Fn(&Path) -> Evidence,
    /// As [`autohand_sandbox::Jail::cover`].
    pub cover: &'a dyn Fn(&Path) -> bool,
}

impl Circumstances<'_> {
    fn may_be_jails(&self, path: &Path) -> bool {
        self.jail_was_active && (self.evidence)(path) != Evidence::NotJail
    }
}

/// What every part of the guard works with.
struct Tools {
    territory: Territory,
    store: Arc<Store>,
    git: Git,
    lookouts_left: Cell<usize>,
    /// The folders that the jail cannot rename.
    pinned: BTreeSet<PathBuf>,
    committed_hooks: RefCell<CommittedHooks>,
}

pub struct Guard {
    tools: Tools,
    asked: Policy,
    tree: Tree,
    dotenvs: Dotenvs,
    repositories: Repositories,
    /// Autohand's own settings, and what the user's settings keep read-only.
    others: Vec<Watched>,
    limits: Vec<Rule>,
    /// Why the last sweep could not finish.
    fault: Option<String>,
}

impl Guard {
    /// Takes all that is there now as the user's.
    pub fn survey(territory: Territory, store: Arc<Store>, launcher: Launcher) -> Result<Self> {
        let asked = launcher.policy.clone();
        let tree = Tree::survey(&territory.folders, &asked);
        let git = Git::new(launcher, territory.changeable.clone());
        let committed_hooks = CommittedHooks::new(store.hook_versions.clone()).into();
        let tools = Tools {
            git,
            territory,
            store,
            lookouts_left: Cell::new(0),
            pinned: BTreeSet::new(),
            committed_hooks,
        };

        let mut others = Vec::new();
        for file in PROJECT_SETTINGS.map(|file| tools.territory.workspace.join(file)) {
            let watched = Watched::users(&file, Kind::Settings, &tools);
            let mut linked = named::by_links(&watched);
            linked.retain(|named| {
                !watched.holds(&named.path) && files::is_within_any(&named.path, &tools.territory.changeable)
            });
            others.extend(
                linked.iter().map(|named| Watched::named(named, Watched::users, &tools)).chain([watched]),
            );
        }
        // A mount needs something to sit on, so what is absent is left to the sweep.
        let is_unmountable = |rule: &&Rule| {
            rule.access == Access::ReadOnly
                && files::is_within_any(&rule.path, &tools.territory.changeable)
                && !rule.path.exists()
        };
        let denied = asked.rules.iter().filter(is_unmountable);
        others.extend(denied.map(|rule| Watched::users(&rule.path, Kind::Denied, &tools)));

        let (dotenvs, repositories) = (Dotenvs::default(), Repositories::default());
        let mut guard =
            Self { tools, asked, tree, dotenvs, repositories, others, limits: Vec::new(), fault: None };
        guard.dotenvs.recall(&mut guard.tree, &guard.tools);
        guard.repositories.recall(&guard.tools);
        let quiet = Circumstances {
            phase: Phase::Between,
            jail_was_active: false,
            request: None,
            evidence: &|_| Evidence::NotJail,
            cover: &|_| true,
        };
        guard.sweep(&quiet, &mut || {}, &mut Vec::new())?;
        Ok(guard)
    }

    pub fn policy(&self) -> Policy {
        let mut policy = self.asked.clone();
        policy.rules.retain(|rule| rule.access.is_grant());
        policy.rules.extend_from_slice(&self.limits);
        let is_changeable = |rule: &Rule| files::is_within_any(&rule.path, &self.tools.territory.changeable);
        policy.override_ownership |= self.tree.has_foreign_folder();
        policy.exact_metadata |= !self.dotenvs.is_empty()
            || policy
                .rules
                .iter()
                .any(|rule| matches!(rule.access, Access::StandIn(_)) && is_changeable(rule));
        policy
    }

    /// The places that no limit covers, and where the sweep takes back what the jail writes.
    pub fn swept(&self) -> Vec<(PathBuf, &'static str)> {
        let watched = self.others.iter().chain(self.repositories.watched());
        let is_judged = |watched: &&Watched| matches!(watched.kind(), Kind::Hooks | Kind::Settings);
        watched.filter(is_judged).map(|watched| (watched.path().into(), watched.kind().describe())).collect()
    }

    pub fn limits(&self) -> &[Rule] {
        &self.limits
    }

    /// Commands to run in a new jail, each with its folder, so that git takes the stand-ins of
    /// tracked files as unchanged. Otherwise `git reset --hard` would try to write them.
    pub fn index_refreshes(&self) -> Vec<(Program, PathBuf)> {
        let is_writable = self.asked.can_write(&self.tools.territory.workspace).is_allowed();
        self.dotenvs
            .committed()
            .filter(|_| is_writable && self.tools.territory.has_stand_ins)
            .filter_map(|file| self.tools.git.refresh(file))
            .collect()
    }

    /// Git does nothing in a repository whose config is denied.
    pub fn refuse_token_in(&self, git_folder: &Path) -> Result<()> {
        let source = Source::BuiltIn(repository::SCRUBBED_RULE.into());
        let Some(rule) =
            self.limits.iter().find(|rule| rule.source == source && rule.path.starts_with(git_folder))
        else {
            return Ok(());
        };
        bail!(
            "{} holds a login or a token, or does not parse. Seatbelt cannot show it to the jail without \
                 that, so nothing runs (promise `secrets`). Take logins out of its URLs (`git remote set-url`), \
                 and move headers and helpers to your global git config. With actions/checkout, set \
                 `persist-credentials: false`",
            rule.path.display()
        )
    }

    /// Python would leave compiled modules among the hooks, and those cannot be told from a plant.
    pub fn has_hooks_in_python(&self) -> bool {
        let mut hooks = self.repositories.watched().filter(|watched| watched.kind() == Kind::Hooks);
        hooks.any(|watched| watched.files().any(|file| file.extension() == Some("py".as_ref())))
    }

    /// Fails if something that the last sweep found is still in place.
    pub fn ensure_whole(&self) -> Result<()> {
        match &self.fault {
            Some(fault) => bail!("no jail is started while the workspace cannot be guarded: {fault}"),
            None => Ok(()),
        }
    }

    /// Brings the limits up to date, and says whether they changed. If something was planted,
    /// stops the jail's commands and moves it into quarantine.
    pub fn sweep(
        &mut self,
        circumstances: &Circumstances<'_>,
        stop_commands: &mut dyn FnMut(),
        notices: &mut Vec<String>,
    ) -> Result<bool> {
        let swept = self.remove_plants(circumstances, stop_commands, notices).and_then(|()| {
            self.dotenvs.update(&mut self.tree, &self.repositories, circumstances, &self.tools, notices)?;
            self.current_limits()
        });
        self.fault = swept.as_ref().err().map(|error| format!("{error:#}"));
        let limits = swept?;
        let pins = limits.iter().filter(|rule| rule.access == Access::Pinned);
        self.tools.pinned = pins.map(|rule| rule.path.to_path_buf()).collect();
        Ok(std::mem::replace(&mut self.limits, limits) != self.limits)
    }

    fn remove_plants(
        &mut self,
        circumstances: &Circumstances<'_>,
        stop_commands: &mut dyn FnMut(),
        notices: &mut Vec<String>,
    ) -> Result<()> {
        let Some(first) = self.find_plants(circumstances, notices).into_iter().next() else { return Ok(()) };
        if circumstances.phase == Phase::During {
            // A file that is half written proves nothing.
            std::thread::sleep(Duration::from_millis(5));
            if self.find_plants(circumstances, notices).is_empty() {
                return Ok(());
            }
        }
        stop_commands();
        // Taking one away can uncover another, such as the folder behind a link.
        for round in 0..16 {
            let plants = self.find_plants(circumstances, notices);
            if plants.is_empty() {
                let told = || {
                    format!(
                        "commands were stopped: {} ({}) was changed for a moment (promise `persistence`)",
                        first.path.display(),
                        first.kind.describe()
                    )
                };
                notices.extend((round == 0 && circumstances.phase != Phase::Last).then(told));
                return Ok(());
            }
            notices.extend(quarantine::take(&plants, circumstances.phase, &self.tools)?);
        }
        bail!("planted files keep appearing")
    }

    fn find_plants(&mut self, circumstances: &Circumstances<'_>, notices: &mut Vec<String>) -> Vec<Plant> {
        self.tree.refresh();
        let mut plants = self.repositories.inspect(&self.tree, circumstances, &self.tools, notices);
        for watched in &mut self.others {
            plants.extend(watched.inspect(Proof::OneWriter, circumstances, &self.tools));
        }
        plants
    }

    fn current_limits(&mut self) -> Result<Vec<Rule>> {
        let mut limits =
            LimitList(self.asked.rules.iter().filter(|rule| !rule.access.is_grant()).cloned().collect());
        for folder in self.tree.opaque() {
            limits.add(folder, Access::Hidden, "a folder that could not be searched for secrets")?;
        }
        // Seatbelt, the backend without stand-ins, lets the jail reach any socket that it can move to TMPDIR.
        if !self.tools.territory.has_stand_ins {
            for folder in self.tree.folders_with_sockets() {
                limits.add(folder, Access::Pinned, "a folder that holds a socket of the host's")?;
            }
        }
        self.dotenvs.add_limits(&mut limits, &self.tree, &self.asked)?;
        self.repositories.add_limits(&mut limits, &self.tools)?;
        self.others.iter().try_for_each(|watched| watched.add_limit(&mut limits))?;
        Ok(limits.0)
    }

    /// Watches the folders where a change must be seen at once.
    pub fn watch_with(&self, watch: &Watch) {
        let Territory { workspace, changeable, .. } = &self.tools.territory;
        let mut folders = BTreeSet::from([workspace.as_path()]);
        let is_shown = |path: &&Path| self.asked.can_read(path).is_allowed();
        folders.extend(self.limits.iter().filter_map(|rule| rule.path.parent()).filter(is_shown));
        for watched in self.others.iter().chain(self.repositories.watched()) {
            folders
                .extend(watched.path().ancestors().filter(|folder| files::is_within_any(folder, changeable)));
        }
        for folder in folders {
            // What is absent, or past the system's limit on watches, is left to the rounds.
            let _ = watch.add(folder);
        }
    }

    /// For a backend that cannot tell who wrote a file.
    pub fn witness_saves(&mut self) {
        self.tools.lookouts_left.set(MAX_LOOKOUTS);
    }

    /// Says whether any of the changes calls for a sweep.
    pub fn saw_changes(&mut self, changes: &[Change], jail_was_active: bool) -> bool {
        for path in changes.iter().filter_map(Change::path).filter(|_| jail_was_active) {
            self.repositories.saw_change(path);
        }
        changes.iter().any(|change| self.cares_about(change))
    }

    fn cares_about(&self, change: &Change) -> bool {
        let Some(path) = change.path() else { return true };
        let is_related = |guarded: &Path| guarded.starts_with(path) || path.starts_with(guarded);
        let name = path.file_name().unwrap_or_default();
        dotenv::is_secret_name(name)
            || [".git", "HEAD", "config.lock"].iter().any(|known| name == *known)
            || self.limits.iter().any(|rule| rule.path.starts_with(path))
            || self.others.iter().chain(self.repositories.watched()).any(|watched| is_related(watched.path()))
    }

    pub fn close(&mut self, notices: &mut Vec<String>) {
        let places = self.repositories.watched().filter_map(Watched::hooks_to_commit).collect();
        if let Err(error) = self.tools.committed_hooks.get_mut().note_new(&places, &self.tools.git) {
            notices.push(format!(
                "a hook was committed while the jail ran; review it, since that cannot be noted: {error}"
            ));
        }
        self.tools.git.close();
        self.tools.store.remove_session();
    }
}

struct LimitList(Vec<Rule>);

impl LimitList {
    fn add(&mut self, path: &Path, access: Access, why: &str) -> Result<()> {
        self.0.push(Rule { path: AbsPath::new(path)?, access, source: Source::BuiltIn(why.into()) });
        Ok(())
    }
}
