//! Saves what a jail is about to destroy, unless the task's checkpoint has it.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use autohand_sandbox::{AbsPath, SaveReason, SaveReply, SaveRequest};

use super::task_log::TaskLog;
use crate::base::stop::Stop;
use crate::broker::ChangeLog;
use crate::broker::guard::Rewrite;
use crate::undo::checkpoint::coverage::is_built;
use crate::undo::checkpoint::folder::OpenFolder;
use crate::undo::checkpoint::lookup::Lookup;
use crate::undo::checkpoint::objects::Objects;
use crate::undo::checkpoint::tree::{Entry, EntryKind, LeftOut, Tree};

/// Git rewrites its index and packs its refs by itself, so only their contents show whether the user has changed
/// what the task left.
const SAVED_AS_LEFT: [&str; 2] = ["index", "refs"];

pub struct Saver {
    log: TaskLog,
    objects: Arc<Objects>,
    stop: Stop,
    /// Holds `None` if the checkpoint has failed.
    checkpoint: OnceLock<Option<Mutex<Lookup>>>,
}

impl Saver {
    pub fn new(log: TaskLog, objects: Arc<Objects>, stop: Stop) -> Self {
        Self { log, objects, stop, checkpoint: OnceLock::new() }
    }

    /// Each request waits until this has been called.
    pub fn set_checkpoint(&self, snapshot: Option<Tree>) {
        self.checkpoint.get_or_init(|| snapshot.map(|snapshot| Mutex::new(Lookup::new(snapshot))));
    }

    /// Returns the folder that the request's path or origin lies in, if nothing in it is saved.
    fn try_to_save<'p>(
        &self,
        request: &'p SaveRequest,
        checkpoint: &mut Lookup,
    ) -> io::Result<Option<&'p Path>> {
        let path: &Path = &request.path;
        if request.reason == SaveReason::Arrival
            && !path.iter().any(|name| name.as_bytes().ends_with(b".git"))
        {
            return Ok(None);
        }
        let origin: &Path = request.origin.as_ref().unwrap_or(&request.path);
        let Some((at, known)) = checkpoint.nearest(origin, &self.objects)? else { return Ok(Some(origin)) };
        if known.is_built() {
            return Ok(Some(at));
        } else if origin != path && origin != at && !known.is_large() {
            return Ok(Some(origin));
        }
        let unknown =
            path.ancestors().skip(1).take_while(|folder| *folder != at && at != path && origin == path);
        let is_build_folder = |it: &&Path| is_built(it, |name| it.join(name).exists(), known.ignored);
        if let Some(folder) = unknown.filter(is_build_folder).last() {
            let entry =
                Entry { kind: EntryKind::UnsavedFolder, left_out: Some(LeftOut::Built), ..stat(folder)?.1 };
            return self.log.add_saved(&Entry { name: folder.into(), ..entry }).map(|()| Some(folder));
        }

        let (folder, mut file) = stat(path)?;
        let is_known =
            at == origin && known.kind == file.kind && (known.stamp, known.size) == (file.stamp, file.size);
        if is_known || !file.kind.has_contents() {
            return Ok(None);
        }
        file.id = if file.kind == EntryKind::Link {
            self.objects.put(folder.read_link(&file.name)?.as_bytes())?
        } else {
            let (open, is_stopped) = (folder.open_file_as_owner(&file)?, || self.stop.check().is_err());
            let is_going = request.reason == SaveReason::Unlink && open.metadata()?.nlink() == 1;
            let id;
            (id, file.size) = match self.objects.put_file(&open, file.size, &is_stopped) {
                Err(error) if error.kind() == ErrorKind::StorageFull && is_going => self
                    .objects
                    .put_by_link(&open, |saved| folder.hard_link(&file.name, saved), &is_stopped)?,
                saved => saved?,
            };
            id
        };
        self.objects.flush()?;
        self.log.add_saved(&Entry { name: path.into(), ..file }).map(|()| None)
    }
}

impl ChangeLog for Saver {
    fn add_ledger(&self, ledger: &Path, start: u64) {
        self.log.add_ledger(ledger, start).unwrap_or_else(|_| self.log.note_unsupervised());
    }

    fn saved_names(&self) -> Vec<String> {
        SAVED_AS_LEFT.map(String::from).into()
    }

    fn save(&self, request: &SaveRequest) -> SaveReply {
        let Some(checkpoint) = self.checkpoint.wait() else { return SaveReply::Refuse };
        match self.try_to_save(request, &mut checkpoint.lock().unwrap_or_else(PoisonError::into_inner)) {
            Ok(Some(folder)) => AbsPath::new(folder).map_or(SaveReply::Proceed, SaveReply::Skip),
            Err(error) if error.kind() == ErrorKind::Interrupted => SaveReply::Refuse,
            // A full disk must not keep a command from deleting files. Undo will say what is lost.
            Ok(None) | Err(_) => SaveReply::Proceed,
        }
    }

    fn add_rewrite(&self, rewrite: Rewrite) {
        // Without the note, undo only keeps the file.
        let _ = self.log.add_rewrite(rewrite);
    }

    fn note_unsupervised(&self) {
        self.log.note_unsupervised();
    }
}

fn stat(path: &Path) -> io::Result<(OpenFolder, Entry)> {
    let (folder, name) = OpenFolder::holding(path)?;
    let entry = folder.stat(name)?.ok_or(ErrorKind::NotFound)?;
    Ok((folder, entry))
}
