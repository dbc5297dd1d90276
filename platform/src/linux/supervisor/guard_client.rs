//! Decides which changes the host is asked about, and asks it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use crate::guard::{Decision, Question, Renewal, Sites};
use crate::path::below;
use crate::{AbsPath, Guarded, is_within, protocol};

/// How long a search for markers stays valid. The user may add a marker at any time.
const SEARCH_LIFETIME: Duration = Duration::from_millis(250);

pub struct GuardClient {
    guarded: Guarded,
    /// Temp folders that the host can see too. The patterns apply there as well.
    shared_temp: Vec<PathBuf>,
    /// `paths` and `trees` are in lower case.
    paths: HashSet<Vec<u8>>,
    trees: HashSet<Vec<u8>>,
    /// The folders that have been searched for a marker, and since when.
    searched: Mutex<(HashSet<OsString>, Instant)>,
    host: Option<GuardChannel>,
}

struct GuardChannel {
    socket: UnixStream,
    /// See [`crate::GuardFiles::lock`].
    lock: File,
    /// Whether the host waits to hear that its decision has been acted on.
    is_waiting: bool,
}

impl GuardClient {
    pub fn new(guarded: Guarded, shared_temp: Vec<PathBuf>) -> Self {
        let shared_temp = if guarded.folders.is_empty() { Vec::new() } else { shared_temp };
        let (paths, trees, searched) =
            (HashSet::new(), HashSet::new(), Mutex::new((HashSet::new(), Instant::now())));
        Self { guarded, shared_temp, paths, trees, searched, host: None }
    }

    pub fn connect(&mut self, socket: UnixStream, lock: File) {
        self.host = Some(GuardChannel { socket, lock, is_waiting: false });
    }

    pub fn update(&mut self, Sites { paths, trees, released }: Sites) {
        let lowered = |path: &AbsPath| path.as_os_str().as_bytes().to_ascii_lowercase();
        self.paths.extend(paths.iter().map(lowered));
        released.iter().for_each(|tree| drop(self.trees.take(&lowered(tree))));
        self.trees.extend(trees.iter().map(lowered));
    }

    /// The part of `path` below the outermost guarded folder that holds it.
    fn below_guarded<'a>(&self, path: &'a Path) -> Option<&'a [u8]> {
        let outermost = |folders: &mut dyn Iterator<Item = &Path>| {
            folders.filter_map(|it| below(path, it)).max_by_key(|rest| rest.as_os_str().len())
        };
        let rest = outermost(&mut self.guarded.folders.iter().map(|it| &**it))
            .or_else(|| outermost(&mut self.shared_temp.iter().map(|it| &**it)));
        rest.map(|rest| rest.as_os_str().as_bytes())
    }

    pub fn is_in_guarded_folder(&self, path: &Path) -> bool {
        self.below_guarded(path).is_some()
    }

    pub fn covers(&self, path: &Path) -> bool {
        if self.matches(path) {
            return true;
        }
        let is_unknown = |marker: PathBuf| {
            !self.paths.contains(&marker.as_os_str().as_bytes().to_ascii_lowercase())
                && marker.symlink_metadata().is_ok()
        };
        self.search_above(path, |folder| {
            self.guarded.markers.iter().any(|name| is_unknown(folder.join(name)))
        })
    }

    /// Whether `is_found` holds for a guarded folder above `path`. If it holds for none, they are not
    /// searched again for a while.
    fn search_above(&self, path: &Path, is_found: impl Fn(&Path) -> bool) -> bool {
        let (searched, since) = &mut *self.searched.lock().unwrap_or_else(PoisonError::into_inner);
        if since.elapsed() > SEARCH_LIFETIME {
            (*searched, *since) = (HashSet::new(), Instant::now());
        }
        let is_new = |folder: &&Path| {
            !searched.contains(folder.as_os_str())
                && self.guarded.folders.iter().any(|top| is_within(folder, top))
        };
        let folders = Vec::from_iter(path.ancestors().skip(1).take_while(is_new));
        let is_found = folders.iter().any(|folder| is_found(folder));
        searched.extend(folders.into_iter().filter(|_| !is_found).map(OsString::from));
        is_found
    }

    fn matches(&self, path: &Path) -> bool {
        let Some(rest) = self.below_guarded(path) else { return false };
        let is_folder_name =
            |name: &[u8]| self.guarded.folder_names.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
        let path = path.as_os_str().as_bytes().to_ascii_lowercase();
        let last = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let is_name = |pattern: &String| match pattern.strip_suffix('*') {
            Some(start) => {
                last.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
            }
            None => last.eq_ignore_ascii_case(pattern.as_bytes()),
        };
        let mut ends = (1..=path.len()).filter(|end| path.get(*end).is_none_or(|byte| *byte == b'/'));
        self.guarded.names.iter().any(is_name)
            || rest.split(|byte| *byte == b'/').any(is_folder_name)
            || self.paths.contains(&path)
            || ends.any(|end| self.trees.contains(&path[..end]))
    }

    /// `environment` is in the format of `/proc/PID/environ`.
    pub fn tolerates(&self, environment: &[u8]) -> bool {
        let is_listed = |variable: &[u8]| self.guarded.tolerated.iter().any(|it| it.as_bytes() == variable);
        environment.split(|byte| *byte == 0).any(is_listed)
    }

    pub fn begin_change(&mut self) {
        self.host.iter().for_each(|host| host.set_lock(FlockOperation::LockShared));
    }

    /// Until [`Self::end_change`], the host keeps every other jail from changing anything. Without a
    /// host to ask, the change fails.
    pub fn ask(
        &mut self,
        question: &Question,
        file: Option<BorrowedFd<'_>>,
    ) -> Result<(Decision, Vec<Renewal>), Errno> {
        self.end_change();
        question.change.paths().for_each(|path| _ = self.search_above(path, |_| false));
        let host = self.host.as_mut().ok_or(Errno::PERM)?;
        protocol::send(&host.socket, question, file.as_slice()).map_err(|_| Errno::PERM)?;
        let (answer, _) = protocol::receive(&host.socket).map_err(|_| Errno::PERM)?;
        host.is_waiting = true;
        Ok(answer)
    }

    pub fn end_change(&mut self) {
        let Some(host) = &mut self.host else { return };
        if !std::mem::take(&mut host.is_waiting) {
            return host.set_lock(FlockOperation::Unlock);
        }
        match protocol::send(&host.socket, &(), &[]).and_then(|()| protocol::receive(&host.socket)) {
            Ok((sites, _)) => self.update(sites),
            Err(_) => self.host = None,
        }
    }
}

impl GuardChannel {
    fn set_lock(&self, operation: FlockOperation) {
        // Some network file systems have no locks. Other jails can then make changes while the host judges
        // this one's.
        let _ = rustix::io::retry_on_intr(|| rustix::fs::flock(&self.lock, operation));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client() -> GuardClient {
        let guarded = Guarded {
            folders: vec![AbsPath::new("/hooks/app").unwrap()],
            names: vec!["config".into(), "shared.*".into()],
            folder_names: vec!["hooks".into()],
            ..Guarded::default()
        };
        GuardClient::new(guarded, vec!["/tmp".into()])
    }

    #[test]
    fn patterns_match_in_any_letter_case_and_only_below_a_guarded_folder() {
        for path in ["/hooks/app/a/CONFIG", "/hooks/app/shared.1", "/hooks/app/Hooks/a/b", "/tmp/config"] {
            assert!(client().covers(Path::new(path)), "{path}");
        }
        for path in ["/hooks/app/a", "/hooks/app/config/a", "/hooks/app/configs", "/cache/config"] {
            assert!(!client().covers(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn a_path_covers_itself_and_a_tree_what_is_below_until_it_is_released() {
        let (mut guard, at) = (client(), |name| vec![AbsPath::new(format!("/hooks/app/{name}")).unwrap()]);
        guard.update(Sites { paths: at("way"), trees: at("Tree"), released: Vec::new() });
        let covered = |guard: &GuardClient| {
            ["way", "way/a", "tree", "tree/a", "trees"].map(|it| guard.covers(&at(it)[0]))
        };
        assert_eq!(covered(&guard), [true, false, true, true, false]);
        guard.update(Sites { released: at("Tree"), ..Sites::default() });
        assert_eq!(covered(&guard), [true, false, false, false, false]);
    }
}
