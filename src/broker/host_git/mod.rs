//! Git through the host: the jail fetches, pushes and signs, and never has a login or a network.
//!
//! ```text
//! the jail's git ── helper ──socket──▶ this service ──▶ a mirror ──▶ the user's own git ──▶ the remote
//! ```
//!
//! The jail can only name one of the user's remotes. A jailed git reads what it sends, and the user's git works
//! in the mirror, where the jail has written no setting and no hook.

mod fetch;
pub mod helper;
mod jail_config;
mod lfs;
mod mirror;
mod process;
mod push;
mod question;
mod remotes;
mod sign;
mod users_git;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};

pub use self::jail_config::{JailConfig, SOCKET};
pub use self::question::{AskAboutGit, GitAnswer, GitQuestion};
use self::remotes::Remote;
pub use self::remotes::Remotes;
pub use self::sign::Signer;
use self::wire::{Operation, Reply, Request};
use super::environment::Variables;
use super::launcher::Launcher;
use super::network::HostReports;
use super::settings::GitSettings;
use crate::base::scrub::git::ConfigEntry;

const MAX_CONNECTIONS: usize = 64;

/// All that is settled when the jail starts.
pub struct HostGit {
    pub remotes: Remotes,
    /// `None` if signing is not granted.
    pub signer: Option<Signer>,
    /// For the jail that reads the mirrors.
    pub launcher: Launcher,
    /// The user's own variables.
    pub env: Variables,
    /// Where the mirrors are kept from run to run.
    pub mirrors: PathBuf,
    /// This run's folder, which the jail can only read.
    pub run: PathBuf,
}

/// Dropping it ends the service.
pub struct Serving {
    service: Arc<Service>,
    _stop: PipeWriter,
}

impl Serving {
    /// Whether a person has allowed something for the session.
    pub fn has_answers(&self) -> bool {
        self.service.state().granted.fetches()
    }

    /// For the jail's end.
    pub fn unsent_notice(&self) -> Option<String> {
        let count: usize = self.service.state().lfs_objects.values().map(BTreeSet::len).sum();
        (count > 0).then(|| {
            format!(
                "{count} LFS objects were not uploaded: they go only along with a `git push` that is allowed"
            )
        })
    }

    pub fn forget_answers(&self) {
        self.service.state().granted = GitSettings::default();
    }
}

struct Service {
    git: HostGit,
    person: Option<AskAboutGit>,
    reports: HostReports,
    /// The settings that the user's git has only in the workspace's repository.
    repository_settings: OnceLock<Vec<ConfigEntry>>,
    /// Held during a question, so that its answer counts for those that wait.
    asking: Mutex<()>,
    state: Mutex<SessionState>,
}

#[derive(Default)]
struct SessionState {
    /// What a person has allowed for the session.
    granted: GitSettings,
    /// The branches and tags of each URL, as last listed for a push.
    listed: BTreeMap<String, BTreeMap<String, String>>,
    /// The submodules that the user's remotes name.
    submodules: Vec<Remote>,
    /// The LFS objects that wait for a push to each URL.
    lfs_objects: BTreeMap<String, BTreeSet<String>>,
}

/// The socket must be there before the jail is.
pub fn listen(run: &Path) -> Result<UnixListener> {
    // A socket's path may have only about 100 bytes.
    let by_descriptor = |_| {
        let folder = File::open(run)?;
        UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
    };
    UnixListener::bind(run.join(SOCKET)).or_else(by_descriptor).context("cannot open git's socket")
}

impl HostGit {
    fn grants(&self) -> &GitSettings {
        &self.remotes.spec.network().git
    }

    pub fn serve(
        self,
        listener: UnixListener,
        person: Option<AskAboutGit>,
        reports: HostReports,
    ) -> io::Result<Serving> {
        let (repository_settings, asking, state) = Default::default();
        let service = Arc::new(Service { git: self, person, reports, repository_settings, asking, state });
        let (stopped, _stop) = io::pipe()?;
        let serving = Serving { service: Arc::clone(&service), _stop };
        std::thread::Builder::new().spawn(move || {
            loop {
                let mut sources =
                    [PollFd::new(&stopped, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
                let _ = rustix::event::poll(&mut sources, None);
                let [is_stopped, has_client] = sources.map(|source| !source.revents().is_empty());
                if is_stopped {
                    return;
                } else if has_client
                    && let Ok((client, _)) = listener.accept()
                    && Arc::strong_count(&service) <= MAX_CONNECTIONS
                {
                    let service = Arc::clone(&service);
                    let _ = std::thread::Builder::new().spawn(move || service.serve(&client));
                }
            }
        })?;
        Ok(serving)
    }
}

/// One request, and the rest of what its client sends.
struct Call<'a> {
    service: &'a Service,
    client: &'a UnixStream,
    body: Option<BufReader<UnixStream>>,
    /// Started when the request first needs it.
    outside: std::cell::OnceCell<autohand_sandbox::Jail>,
}

impl Service {
    fn serve(&self, mut client: &UnixStream) -> io::Result<()> {
        let mut body = BufReader::new(client.try_clone()?);
        let request = wire::receive(&mut body)?;
        let mut call = Call { service: self, client, body: Some(body), outside: Default::default() };
        match call.answer(request) {
            Ok(Some(reply)) => wire::send(&mut client, &Ok::<_, String>(reply)),
            Ok(None) => client.flush(),
            Err(error) => wire::send(&mut client, &Err::<Reply, _>(format!("{error:#}"))),
        }?;
        client.shutdown(std::net::Shutdown::Both)
    }

    fn state(&self) -> MutexGuard<'_, SessionState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Call<'_> {
    /// `None` if the reply has been sent, with a stream after it.
    fn answer(&mut self, request: Request) -> Result<Option<Reply>> {
        let (named, operation) = match request {
            Request::Sign => return self.sign().map(Some),
            Request::ForRemote(named, operation) => (named, operation),
        };
        let found = self.find_remote(&named, operation.is_for_push())?;
        let remote = || {
            found.as_ref().with_context(|| {
                format!(
                    "{:.200} is not a remote of the user's, nor a submodule that one of those names",
                    named.url
                )
            })
        };
        Ok(Some(match operation {
            Operation::Find => Reply::Found(found.is_some()),
            Operation::List => self.list(remote()?)?,
            Operation::Fetch { names, format } => self.fetch(remote()?, &names, format)?,
            Operation::Upload { format } => return self.upload(remote()?, format).map(|()| None),
            Operation::ListForPush { format, is_shallow } => {
                self.list_for_push(remote()?, format, is_shallow)?
            }
            Operation::Push(push) => self.push(remote()?, &push)?,
            Operation::GetLfs { id, size } => return self.get_lfs(remote()?, &id, size).map(|()| None),
            Operation::PutLfs { id } => self.put_lfs(remote()?, &id)?,
        }))
    }

    fn body(&mut self) -> Result<BufReader<UnixStream>> {
        self.body.take().context("the request has been read")
    }

    /// Tells the client that a stream follows.
    fn start_stream(&self) -> io::Result<()> {
        wire::send(&mut { self.client }, &Ok::<_, String>(Reply::Done))
    }
}
