//! LFS objects. One that the jail sends waits on the host until a push to its remote has been allowed.

use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::Call;
use super::process::input;
use super::remotes::Remote;
use super::users_git::REMOTE;
use super::wire::{ObjectId, Reply};

const MAX_OBJECT_BYTES: u64 = 16 << 30;
const OBJECTS_AT_ONCE: usize = 500;

impl Call<'_> {
    fn lfs_file(&self, id: &str) -> Result<PathBuf> {
        Ok(self.empty_mirror()?.folder.join(format!("lfs/objects/{}/{}/{id}", &id[..2], &id[2..4])))
    }

    pub(super) fn get_lfs(&self, remote: &Remote, id: &ObjectId, size: u64) -> Result<()> {
        self.require_fetching(remote)?;
        let pointer =
            format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {size}\n", id.as_str());
        let arguments = ["-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=", "lfs", "smudge"];
        self.users_git((remote, &self.empty_mirror()?), &arguments, input(pointer), Some(&mut io::sink()))?
            .output()?;
        let path = self.lfs_file(id.as_str())?;
        let mut file = File::open(&path)?;
        if !self.service.state().lfs_objects.values().any(|waiting| waiting.contains(id.as_str())) {
            fs::remove_file(path)?;
        }
        self.start_stream()?;
        Ok(io::copy(&mut file, &mut { self.client }).map(drop)?)
    }

    pub(super) fn put_lfs(&mut self, remote: &Remote, id: &ObjectId) -> Result<Reply> {
        let (path, mut body) = (self.lfs_file(id.as_str())?, io::Read::take(self.body()?, MAX_OBJECT_BYTES));
        let folder = path.with_file_name("");
        let (mut draft, mut hasher) = (
            fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))?,
            Sha256::new(),
        );
        while let bytes @ [_, ..] = body.fill_buf()? {
            hasher.update(bytes);
            let length = draft.write_all(bytes).map(|()| bytes.len())?;
            body.consume(length);
        }
        ensure!(
            hex::encode(hasher.finalize()) == id.as_str(),
            "the LFS object is damaged, or has more than 16 GiB"
        );
        draft.persist(path)?;
        self.service.state().lfs_objects.entry(remote.url.clone()).or_default().insert(id.as_str().into());
        Ok(Reply::Done)
    }

    pub(super) fn push_lfs_objects(&self, remote: &Remote) -> Result<()> {
        let waiting =
            Vec::from_iter(self.service.state().lfs_objects.get(&remote.url).cloned().unwrap_or_default());
        for ids in waiting.chunks(OBJECTS_AT_ONCE) {
            let start = ["-c", "lfs.locksverify=false", "lfs", "push", "--object-id", REMOTE];
            let arguments = Vec::from_iter(start.into_iter().chain(ids.iter().map(String::as_str)));
            self.users_git((remote, &self.empty_mirror()?), &arguments, input(""), None)?.output()?;
            let mut state = self.service.state();
            state.lfs_objects.entry(remote.url.clone()).or_default().retain(|id| !ids.contains(id));
        }
        Ok(())
    }
}
