//! Reads refs and their logs from a snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::base::files;
use crate::undo::checkpoint::objects::Objects;
use crate::undo::checkpoint::record::Record;
use crate::undo::checkpoint::tree::{EntryKind, Tree};

pub const STASH: &str = "refs/stash";
pub const STASH_LOG: &str = "logs/refs/stash";

/// What each ref of a git folder points at, be it loose or packed. A damaged one is left out.
pub fn all(snapshot: &Tree, git_folder: &Path, objects: &Objects) -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
    let text = snapshot.read_file(&git_folder.join("packed-refs"), objects)?.unwrap_or_default();
    let tip = |lines: Vec<u8>| lines.into_iter().take_while(|byte| *byte != b' ').collect();
    let mut refs: BTreeMap<PathBuf, Vec<u8>> =
        packed(&text).into_iter().map(|(name, lines)| (files::path_from(name), tip(lines))).collect();
    let loose = Tree::within(snapshot.find(&git_folder.join("refs"), objects)?.as_ref(), objects)?;
    loose.walk(Path::new("refs"), objects, &mut |name, entry| {
        if entry.kind == EntryKind::File && entry.size < 4096 {
            refs.insert(name, objects.read(entry.id)?.trim_ascii().into());
        }
        Ok(())
    })?;
    refs.retain(|name, tip| name.starts_with("refs") && (is_object(tip) || tip.starts_with(b"ref: ")));
    Ok(refs)
}

fn is_object(name: &[u8]) -> bool {
    [40, 64].contains(&name.len()) && name.iter().all(u8::is_ascii_hexdigit)
}

/// Each ref's line, `ID NAME`, and the line `^ID` that follows a tag's.
pub fn packed(text: &[u8]) -> BTreeMap<&[u8], Vec<u8>> {
    let (mut refs, mut name) = (BTreeMap::<_, Vec<u8>>::new(), None);
    for line in text.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#")) {
        if !line.starts_with(b"^") {
            name = line.trim_ascii_end().splitn(2, |byte| *byte == b' ').nth(1);
        }
        name.into_iter().for_each(|name| refs.entry(name).or_default().extend(line));
    }
    refs
}

/// The branches that a checkout was on, from one snapshot to the other.
pub fn visited(snapshots: [&Tree; 2], checkout: &Path, objects: &Objects) -> io::Result<BTreeSet<PathBuf>> {
    let text = |snapshot: &Tree, name| {
        snapshot.read_file(&checkout.join(name), objects).map(Option::unwrap_or_default)
    };
    let mut branches = BTreeSet::new();
    for snapshot in snapshots {
        branches.extend(text(snapshot, "HEAD")?.strip_prefix(b"ref: ").map(files::path_from));
    }
    let (old_log, log) = (text(snapshots[0], "logs/HEAD")?, text(snapshots[1], "logs/HEAD")?);
    for line in String::from_utf8_lossy(log.strip_prefix(&old_log[..]).unwrap_or_default()).lines() {
        let names = line.split_once("\tcheckout: moving from ").and_then(|(_, it)| it.split_once(" to "));
        branches
            .extend(names.into_iter().flat_map(<[_; 2]>::from).map(|it| Path::new("refs/heads").join(it)));
    }
    Ok(branches)
}

/// The remote-tracking refs that a push has set during the record, each after its git folder.
pub fn pushed(record: &Record, objects: &Objects) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let mut pushed = Vec::new();
    for change in record.changes(objects)?.into_iter().filter(|_| record.is_task()) {
        let Some(remotes) = change.path.ancestors().find(|it| it.ends_with("logs/refs/remotes")) else {
            continue;
        };
        let text = |snapshot: &Tree| snapshot.read_file(&change.path, objects).map(Option::unwrap_or_default);
        let (old, new) = (text(&record.before)?, text(&record.after)?);
        let added = new.strip_prefix(&old[..]).unwrap_or_default();
        if memchr::memmem::find(added, b"\tupdate by push\n").is_some() {
            let name = Path::new("refs/remotes").join(change.path.strip_prefix(remotes).unwrap_or(remotes));
            pushed.extend(remotes.ancestors().nth(3).map(|git_folder| (git_folder.into(), name)));
        }
    }
    Ok(pushed)
}

/// A stash's commit, and the rest of its line in the log.
pub type Stash<'a> = (&'a [u8], &'a [u8]);

/// Oldest first. Each line is `PREVIOUS COMMIT REST`.
pub fn stashes(log: &[u8]) -> Vec<Stash<'_>> {
    let lines = log.split(|byte| *byte == b'\n').map(|line| line.splitn(3, |byte| *byte == b' '));
    lines.filter_map(|mut parts| parts.nth(1).filter(|it| is_object(it)).zip(parts.next())).collect()
}

/// Git warns of a gap unless each line names the commit of the one before.
pub fn stash_log(stashes: &[Stash<'_>]) -> Vec<u8> {
    let none = vec![b'0'; stashes.first().map_or(0, |(commit, _)| commit.len())];
    let previous = std::iter::once(&none[..]).chain(stashes.iter().map(|(commit, _)| *commit));
    previous
        .zip(stashes)
        .flat_map(|(previous, (commit, rest))| [previous, b" ", commit, b" ", rest, b"\n"].concat())
        .collect()
}
