//! What each process does to the names in a folder, by fanotify.
//!
//! inotify folds like events into one, so that a second writer can hide behind the first. fanotify
//! folds only those of one process. It needs no privilege from Linux 5.13 on.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use rustix::io::Errno;

use super::sys;
use crate::{Act, Deed};

const ACTS: [(MaskFlags, Act); 5] = [
    (MaskFlags::FAN_CREATE, Act::Created),
    (MaskFlags::FAN_CLOSE_WRITE, Act::Wrote),
    (MaskFlags::FAN_MOVED_FROM, Act::MovedAway),
    (MaskFlags::FAN_MOVED_TO, Act::MovedHere),
    (MaskFlags::FAN_DELETE, Act::Removed),
];
const MAX_DEEDS: usize = 1 << 16;

pub struct Witness(Fanotify);

impl Witness {
    pub fn of(folder: &File) -> io::Result<Self> {
        let with_names = InitFlags::from_bits_retain(libc::FAN_REPORT_DFID_NAME);
        let flags = InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK | with_names;
        let fanotify = Fanotify::init(flags, EventFFlags::O_RDONLY)?;
        let acts: MaskFlags = ACTS.iter().map(|(mask, _)| *mask).collect();
        let mask = acts | MaskFlags::FAN_EVENT_ON_CHILD | MaskFlags::FAN_ONDIR;
        fanotify.mark(MarkFlags::FAN_MARK_ADD, mask, folder, None::<&CStr>)?;
        Ok(Self(fanotify))
    }

    /// All that was done before this call and has not been taken yet. `None` if some of it is lost.
    pub fn take(&self) -> Option<Vec<Deed>> {
        let (mut deeds, mut buffer) = (Vec::new(), [0; 8192]);
        while deeds.len() < MAX_DEEDS {
            let mut events = match rustix::io::read(&self.0, &mut buffer) {
                Err(Errno::AGAIN) => return Some(deeds),
                read => &buffer[..read.ok()?],
            };
            while !events.is_empty() {
                let event;
                (event, events) = events.split_at_checked(length_at(events, 0)?)?;
                deeds.extend(deeds_in(event)?);
            }
        }
        None
    }

    /// Whether any process has `file` open or mapped for writing. If none has, every earlier
    /// writer's [`Act::Wrote`] can be taken.
    pub fn has_writer(file: &File) -> io::Result<bool> {
        const F_SETSIG: i32 = 10;
        let fcntl = |command: i32, value: i32| {
            sys::call_with_numbers(libc::SYS_fcntl, [file.as_raw_fd(), command, value].map(|it| it as u64))
        };
        // A writer that comes during the lease is announced by a signal, and SIGIO would kill.
        fcntl(F_SETSIG, libc::SIGURG)?;
        match fcntl(libc::F_SETLEASE, libc::F_RDLCK).and_then(|_| fcntl(libc::F_SETLEASE, libc::F_UNLCK)) {
            Ok(_) => Ok(false),
            Err(Errno::AGAIN) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }
}

/// An event is a header, the folder's file handle, and the name. One for an overflow is only a header.
fn deeds_in(event: &[u8]) -> Option<impl Iterator<Item = Deed>> {
    const MASK: usize = std::mem::offset_of!(libc::fanotify_event_metadata, mask);
    const HANDLE: usize =
        size_of::<libc::fanotify_event_metadata>() + size_of::<libc::fanotify_event_info_fid>();
    let mask = MaskFlags::from_bits_retain(u64::from_ne_bytes(*event.get(MASK..)?.first_chunk()?));
    // A handle starts with its length and its type.
    let name = event.get(HANDLE + 8 + length_at(event, HANDLE)?..)?;
    let name = OsStr::from_bytes(CStr::from_bytes_until_nul(name).ok()?.to_bytes());
    let acts = ACTS.into_iter().filter(move |(flag, _)| mask.contains(*flag));
    Some(acts.map(|(_, act)| Deed { act, name: name.into() }))
}

fn length_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `None` where fanotify is refused, as in a container. CI must have it.
    fn witnessed_folder() -> Option<(Witness, tempfile::TempDir)> {
        let folder = tempfile::tempdir().unwrap();
        let witness = Witness::of(&File::open(&folder).unwrap());
        assert!(witness.is_ok() || std::env::var_os("CI").is_none(), "there is no fanotify");
        Some((witness.ok()?, folder))
    }

    #[test]
    fn two_writers_of_one_file_stay_two() {
        let Some((witness, folder)) = witnessed_folder() else { return };
        std::fs::write(folder.path().join("a"), "").unwrap();
        let other = std::process::Command::new("sh").args(["-c", ": >> a"]).current_dir(&folder).status();
        assert!(other.unwrap().success());
        std::fs::create_dir(folder.path().join("b")).unwrap();

        let deeds = [(Act::Created, "a"), (Act::Wrote, "a"), (Act::Wrote, "a"), (Act::Created, "b")];
        assert_eq!(witness.take().unwrap(), deeds.map(|(act, name)| Deed { act, name: name.into() }));
    }

    #[test]
    fn a_full_queue_is_not_taken_for_the_whole_story() {
        let Some((witness, folder)) = witnessed_folder() else { return };
        let room = std::fs::read_to_string("/proc/sys/fs/fanotify/max_queued_events").unwrap();
        for name in 0..=room.trim().parse::<u32>().unwrap() {
            File::create(folder.path().join(name.to_string())).unwrap();
        }
        assert_eq!(witness.take(), None);
    }
}
