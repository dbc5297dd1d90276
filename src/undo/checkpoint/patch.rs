//! Writes changes as a patch. Git does that in an empty repository of autohand's own, with no
//! config, no attributes and no environment: of the workspace it gets only names and contents.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::objects::Objects;
use super::tree::{Entry, EntryKind, TreeChange};
use crate::base::files;
use crate::base::path_names::listed;
use crate::base::programs::TrustedPrograms;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// What `git apply` takes.
    Patch,
    /// The same for a person, with no binary contents.
    Readable,
    /// A line for each file.
    Summary,
}

/// In a repository, `git apply` reads paths from its top, wherever it is run.
pub fn start_of_paths(folder: &Path) -> &Path {
    let is_top = |it: &&Path| it.join(".git").is_file() || it.join(".git/HEAD").exists();
    folder.ancestors().find(is_top).unwrap_or(folder)
}

/// In a subfolder, `git apply` silently drops the changes outside that folder. Returns a warning if that
/// would happen.
pub fn passed_over(paths: impl Iterator<Item = PathBuf>, start: &Path) -> Option<String> {
    let current = std::env::current_dir().ok().filter(|current| current.starts_with(start))?;
    let outside = Vec::from_iter(paths.filter(|path| !path.starts_with(&current)));
    let (names, start) = (listed(&outside, start), start.display());
    (!outside.is_empty())
        .then(|| format!("`git apply` in this folder would pass over {names}; run it in {start}"))
}

pub struct PatchWriter<'a> {
    pub git: &'a Path,
    pub objects: &'a Objects,
    /// A private folder that no jail can write.
    pub scratch: &'a Path,
    /// Links that lead into this folder are shown as leading to the same place below `/`.
    pub mirror: Option<&'a Path>,
}

pub fn find_git(programs: &TrustedPrograms) -> Result<PathBuf> {
    programs.find("git").context("a patch needs git, and there is none on PATH outside the writable folders")
}

impl PatchWriter<'_> {
    /// The changes in `folder`, with paths from `start`, which is that folder or one around it. The
    /// file is ready to be read.
    pub fn write(&self, changes: &[TreeChange], folder: &Path, start: &Path, style: Style) -> Result<File> {
        let repository = tempfile::tempdir_in(self.scratch)?;
        let new_file = || tempfile::tempfile_in(self.scratch);
        let git = |arguments: &str, input: Stdio, output: Stdio| {
            let mut command = Command::new(self.git);
            command.env_clear().current_dir(&repository).env("GIT_DIR", repository.path());
            command
                .env("HOME", repository.path())
                .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")]);
            let ran = command.args(arguments.split(' ')).stdin(input).stdout(output).output()?;
            ensure!(
                ran.status.success(),
                "git {arguments}: {:.500}",
                String::from_utf8_lossy(&ran.stderr).trim()
            );
            Ok(())
        };
        let mut commits = BufWriter::new(new_file()?);
        let inside = || changes.iter().filter(|change| change.path.starts_with(folder));
        self.commit(
            "old",
            inside().filter_map(|it| Some((&it.path, it.old.as_ref()?))),
            start,
            &mut commits,
        )?;
        self.commit(
            "new",
            inside().filter_map(|it| Some((&it.path, it.new.as_ref()?))),
            start,
            &mut commits,
        )?;
        let mut commits = commits.into_inner()?;
        commits.rewind()?;

        git("init --quiet --bare --template=", Stdio::null(), Stdio::null())?;
        git(
            "-c core.ignoreCase=false -c core.compression=1 fast-import --quiet",
            commits.into(),
            Stdio::null(),
        )?;
        let options = match style {
            Style::Patch => "--patch --binary --full-index",
            Style::Readable => "--patch",
            Style::Summary => "--stat=120 --summary",
        };
        // `git apply` treats a renamed symlink as still present, and refuses to write below its old name.
        let has = |change: &TreeChange, kind| change.sides().any(|side| side.kind == kind);
        let is_link_and_folder =
            changes.iter().any(|it| has(it, EntryKind::Link) && has(it, EntryKind::Folder));
        let renames = if is_link_and_folder { "--no-renames" } else { "--find-renames" };
        let mut patch = new_file()?;
        git(&format!("diff-tree -r {renames} {options} old new"), Stdio::null(), patch.try_clone()?.into())?;
        patch.rewind()?;
        Ok(patch)
    }

    /// In the language of git-fast-import(1).
    fn commit<'e>(
        &self,
        branch: &str,
        entries: impl Iterator<Item = (&'e PathBuf, &'e Entry)>,
        folder: &Path,
        out: &mut impl Write,
    ) -> io::Result<()> {
        write!(out, "commit refs/heads/{branch}\ncommitter <> 0 +0000\ndata 0\n")?;
        for (path, entry) in entries.filter(|(_, entry)| entry.kind.has_contents()) {
            // What is granted may be a single file.
            let start = if path == folder { folder.with_file_name("") } else { folder.into() };
            let name = path.strip_prefix(start).unwrap_or(path).as_os_str().as_bytes();
            let name: String = name.iter().map(|byte| format!("\\{byte:03o}")).collect();
            if entry.kind == EntryKind::Link {
                let target = self.target(entry)?;
                write!(out, "M 120000 inline \"{name}\"\ndata {}\n", target.len())?;
                out.write_all(&target)?;
            } else {
                let mode = if entry.mode & 0o100 == 0 { 644 } else { 755 };
                write!(out, "M 100{mode} inline \"{name}\"\ndata {}\n", entry.size)?;
                self.objects.copy(entry.id, out)?;
            }
            writeln!(out)?;
        }
        writeln!(out)
    }

    fn target(&self, link: &Entry) -> io::Result<Vec<u8>> {
        let target = self.objects.read(link.id)?;
        let mirror = self.mirror.filter(|mirror| files::path_from(&target).starts_with(mirror));
        Ok(mirror.and_then(|it| target.strip_prefix(it.as_os_str().as_bytes())).unwrap_or(&target).into())
    }
}
