//! Facts about processes, from `/proc`.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

pub struct Processes(Dir);

impl Processes {
    pub fn open() -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(Dir::new(rustix::fs::open("/proc", flags, Mode::empty())?)?))
    }

    pub fn list(&mut self) -> Vec<Pid> {
        self.0.rewind();
        (&mut self.0)
            .map_while(Result::ok)
            .filter_map(|entry| parse_pid(entry.file_name().to_bytes()))
            .collect()
    }
}

pub fn parse_pid(name: &[u8]) -> Option<Pid> {
    let number: i32 = str::from_utf8(name).ok()?.parse().ok()?;
    if number > 0 { Pid::from_raw(number) } else { None }
}

/// Every process below `ancestor`.
pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    let all = Processes::open().map(|mut processes| processes.list()).unwrap_or_default();
    all.into_iter().filter(|pid| descends_from(*pid, ancestor)).collect()
}

/// `pid` may name a thread.
pub fn descends_from(pid: Pid, ancestor: Pid) -> bool {
    // An ancestor that exits during the walk breaks the chain. Its children are reparented, so the walk is
    // retried.
    (0..3).any(|_| {
        let parents = std::iter::successors(Stat::of(pid), |stat| Stat::of(stat.parent?));
        parents.take(4096).any(|stat| stat.parent == Some(ancestor))
    })
}

pub struct Stat {
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// The controlling terminal's device number, or zero.
    pub terminal: u64,
    pub threads: u64,
}

impl Stat {
    pub fn of(pid: Pid) -> Option<Self> {
        Self::parse(&read(pid.as_raw_pid(), "stat")?)
    }

    /// Right even where `/proc` belongs to an outer PID namespace.
    pub fn of_self() -> Option<Self> {
        Self::parse(&read("self", "stat")?)
    }

    fn parse(line: &str) -> Option<Self> {
        // The name in brackets is the process's to choose, and may hold brackets and spaces.
        let mut fields = line.rsplit_once(") ")?.1.split(' ').skip(1);
        let parent = parse_pid(fields.next()?.as_bytes());
        let group = parse_pid(fields.next()?.as_bytes());
        let terminal = fields.nth(1)?.parse::<i32>().ok()? as u32;
        let threads = fields.nth(12)?.parse().ok()?;
        Some(Self { parent, group, terminal: terminal.into(), threads })
    }
}

pub struct ProcStatus(String);

impl ProcStatus {
    pub fn of(pid: Pid) -> Option<Self> {
        read(pid.as_raw_pid(), "status").map(Self)
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).map(str::trim_start)
    }

    /// The process's `smaps_rollup`, which has the same format as its `status`.
    pub fn of_memory(pid: Pid) -> Option<Self> {
        read(pid.as_raw_pid(), "smaps_rollup").map(Self)
    }

    /// The `fdinfo` of one of its descriptors, which has that format too.
    pub fn of_descriptor(pid: Pid, fd: i32) -> Option<Self> {
        read(pid.as_raw_pid(), &format!("fdinfo/{fd}")).map(Self)
    }

    pub fn has(&self, field: &str) -> bool {
        self.text(field).is_some()
    }

    pub fn sum(&self, fields: &[&str]) -> u64 {
        fields.iter().filter_map(|field| self.number(field, 10)).sum()
    }

    pub fn is_blocked(&self) -> bool {
        self.text("State").is_some_and(|state| state.starts_with('D'))
    }

    pub fn number(&self, field: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.text(field)?.split_whitespace().next()?, radix).ok()
    }

    pub fn process(&self) -> Option<Pid> {
        Pid::from_raw(i32::try_from(self.number("Tgid", 10)?).ok()?)
    }
}

/// One read gives a consistent view.
fn read(process: impl Display, file: &str) -> Option<String> {
    let mut buffer = [0; 4096];
    let length = fs::File::open(format!("/proc/{process}/{file}")).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

pub fn threads_of(process: Pid) -> Vec<Pid> {
    let threads =
        fs::read_dir(format!("/proc/{}/task", process.as_raw_pid())).into_iter().flatten().flatten();
    threads.filter_map(|thread| parse_pid(thread.file_name().as_encoded_bytes())).collect()
}

/// Whether `process` has a descriptor for writing to the file with this device and inode.
pub fn writes_to(process: Pid, file: (u64, u64)) -> bool {
    // The link's own mode shows how the file was opened.
    let is_for_writing = |link: &PathBuf| link.symlink_metadata().is_ok_and(|it| it.mode() & 0o200 != 0);
    descriptor_links(process)
        .filter(is_for_writing)
        .any(|link| link.metadata().is_ok_and(|it| (it.dev(), it.ino()) == file))
}

/// The symlinks in `/proc/PID/fd`.
pub fn descriptor_links(pid: Pid) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The target of each descriptor of the process.
pub fn open_files(pid: Pid) -> impl Iterator<Item = PathBuf> {
    descriptor_links(pid).filter_map(|link| link.read_link().ok())
}

/// Duplicates a descriptor of another process. A container's default seccomp profile refuses this.
pub fn copy_descriptor(process: Pid, fd: i32) -> Result<OwnedFd, Errno> {
    let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
    rustix::process::pidfd_getfd(process, fd, PidfdGetfdFlags::empty())
}

/// The TCP sockets with this local port, as [`open_files`] names them.
pub fn tcp_sockets_at(port: u16) -> Vec<PathBuf> {
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    let ending = format!(":{port:04X}");
    let socket = |row: &str| {
        let mut columns = row.split_whitespace();
        let (local_address, inode) = (columns.nth(1)?, columns.nth(7)?);
        local_address.ends_with(&ending).then(|| format!("socket:[{inode}]").into())
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(socket).collect()
}

/// The space of the files in `folders` that these processes have unlinked, and still hold open.
pub fn unlinked_bytes(processes: &[Pid], folders: &[&str]) -> u64 {
    let is_there =
        |link: &PathBuf| link.read_link().is_ok_and(|file| folders.iter().any(|it| file.starts_with(it)));
    let links = processes.iter().copied().flat_map(descriptor_links);
    let files = links.filter(is_there).filter_map(|link| link.metadata().ok());
    let unlinked: HashMap<_, _> =
        files.filter(|file| file.nlink() == 0).map(|it| ((it.dev(), it.ino()), it.blocks())).collect();
    unlinked.values().sum::<u64>() * 512
}
