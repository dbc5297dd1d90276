//! The host's handle on what enforces a running jail: its supervisor, and on bubblewrap its mounts.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use serde::de::DeserializeOwned;

use super::bubblewrap::mounts::Mounts;
use super::supervisor::HostRequest;
use crate::channel::REPLY_TIMEOUT;
use crate::guard::{GuardFiles, Questions, Sites};
use crate::protocol::{self, Attributed, Denial};
use crate::saving::SaveRequests;
use crate::secrets::{Authorship, CheckedReader, FileVersion, SecretFiles};
use crate::{AbsPath, Error, Rule, posix};

pub struct Enforcer {
    supervisor: Mutex<UnixStream>,
    /// See [`SaveRequests`].
    save_activity: Arc<AtomicU64>,
    mounts: Option<Mounts>,
}

impl Enforcer {
    pub(super) fn new(control: OwnedFd, mounts: Option<Mounts>) -> io::Result<Self> {
        let control = UnixStream::from(control);
        control.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self { supervisor: Mutex::new(control), save_activity: Arc::default(), mounts })
    }

    pub fn apply(&self, restrictions: &[&Rule]) -> Result<(), Error> {
        // The supervisor comes first, since it must see each file before a mount covers it.
        self.ask::<()>(&HostRequest::Restrict(restrictions.iter().copied().cloned().collect()), &[])?;
        self.mounts.as_ref().map_or(Ok(()), |mounts| mounts.apply(restrictions))
    }

    pub fn connect(&self, files: &GuardFiles) -> Result<Option<Questions>, Error> {
        let (near, far) = UnixStream::pair().map_err(Error::Ended)?;
        self.ask::<()>(&HostRequest::Connect, &[far.as_fd(), files.ledger.as_fd(), files.lock.as_fd()])?;
        Ok(Some(Questions(near)))
    }

    pub fn guard(&self, sites: Sites) -> Result<(), Error> {
        self.ask(&HostRequest::Guard(sites), &[])
    }

    pub fn track_versions(&self, names: Vec<String>) -> Result<Option<SaveRequests>, Error> {
        let (socket, far) = UnixStream::pair().map_err(Error::Ended)?;
        let ledger_start = self.ask(&HostRequest::TrackVersions(names), &[far.as_fd()])?;
        Ok(Some(SaveRequests { ledger_start, socket, activity: Arc::clone(&self.save_activity) }))
    }

    pub fn stop_tracking(&self) -> Result<(), Error> {
        self.ask(&HostRequest::StopTracking, &[])
    }

    pub fn authorship(&self, files: Vec<AbsPath>) -> Result<Option<Vec<Option<Authorship>>>, Error> {
        self.ask(&HostRequest::Authorship(files), &[]).map(Some)
    }

    pub fn update_secrets(&self, secrets: SecretFiles) -> Result<(), Error> {
        self.ask(&HostRequest::Secrets(Box::new(secrets)), &[])
    }

    pub fn own_versions(&self) -> Result<Vec<FileVersion>, Error> {
        self.ask(&HostRequest::OwnVersions, &[])
    }

    pub fn checked_reader(&self) -> Result<Option<CheckedReader>, Error> {
        self.ask(&HostRequest::CheckedReader, &[]).map(Some)
    }

    pub fn take_denials(&self) -> Option<Vec<Attributed<Denial>>> {
        self.ask(&HostRequest::TakeDenials, &[]).ok()
    }

    pub fn listening_ports(&self) -> Vec<u16> {
        let ports = self.has_namespaces().then(|| self.ask(&HostRequest::ListeningPorts, &[]));
        ports.and_then(Result::ok).unwrap_or_default()
    }

    pub fn temp_bytes(&self) -> Result<u64, Error> {
        self.mounts
            .as_ref()
            .map_or_else(|| self.ask(&HostRequest::MeasureTemp, &[]), |it| Ok(it.temp_bytes()))
    }

    pub fn has_filled_temp(&self, folder: &AbsPath) -> bool {
        match &self.mounts {
            Some(mounts) => mounts.has_filled_temp(),
            None => posix::has_filled(folder, || self.temp_bytes().unwrap_or(0)),
        }
    }

    /// Without namespaces, the jail shares ports and process ids with the host.
    pub fn has_namespaces(&self) -> bool {
        self.mounts.is_some()
    }

    fn ask<T: DeserializeOwned>(&self, request: &HostRequest, fds: &[BorrowedFd<'_>]) -> Result<T, Error> {
        let socket = self.supervisor.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = protocol::send(&socket, request, fds).and_then(|()| {
            loop {
                // The supervisor waits for as long as the host saves a large file.
                let before = self.save_activity.load(Ordering::SeqCst);
                let has_saved = || before % 2 == 1 || before != self.save_activity.load(Ordering::SeqCst);
                match protocol::receive(&socket) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock && has_saved() => {}
                    answer => break answer,
                }
            }
        });
        answer.map(|(answer, _)| answer).map_err(|error| {
            // A late reply must not be mistaken for the reply to the next request.
            let _ = socket.shutdown(std::net::Shutdown::Both);
            Error::Ended(error)
        })
    }
}
