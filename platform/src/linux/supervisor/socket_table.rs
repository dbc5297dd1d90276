//! The supervisor's record of the jail's sockets. See [`super::sockets`].

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use rustix::process::Pid;

use super::resolve::Identity;
use crate::linux::processes;
use crate::posix;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ip {
    /// The network is on, or the jail has a network namespace.
    Unrestricted,
    /// The jail shares the host's loopback, and may reach only its own servers there.
    OwnLoopback,
}

pub enum SocketKind {
    Unix,
    /// With the socket that sends for it.
    UnixDatagram {
        sender: OwnedFd,
    },
    Tcp,
    OfflineUdp,
    /// Netlink, and UDP or ping where IP is unrestricted.
    Unchecked,
}

impl SocketKind {
    /// See [`super::datagrams`].
    pub fn is_relayed(&self) -> bool {
        matches!(self, Self::UnixDatagram { .. } | Self::OfflineUdp)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum End {
    Own,
    Peer,
}

pub struct Socket {
    pub fd: OwnedFd,
    pub inode: u64,
    pub kind: SocketKind,
}

pub struct Sockets {
    pub ip: Ip,
    pub host_ports: Vec<u16>,
    pub copies: HashMap<u64, Arc<Socket>>,
    /// The number of copies at which [`Self::release_closed`] next runs.
    pub next_release: usize,
    pub listening: HashSet<u64>,
    /// The socket files that the jail bound. Any other, in the workspace too, is the host's.
    pub files: HashSet<Identity>,
    /// The addresses that commands gave, where the kernel has others, by the socket's inode.
    pub given_names: HashMap<(u64, End), Vec<u8>>,
    /// A prefix for the jail's abstract names, so that none can equal one of the host's.
    prefix: String,
}

impl Sockets {
    pub fn new(ip: Ip, host_ports: Vec<u16>) -> Self {
        let prefix = format!("{:012x}", posix::random() >> 16);
        Self {
            ip,
            host_ports,
            copies: HashMap::new(),
            next_release: 64,
            listening: HashSet::new(),
            files: HashSet::new(),
            given_names: HashMap::new(),
            prefix,
        }
    }

    /// Drops the copies of sockets that no command has any more, which frees their ports.
    pub fn release_closed(&mut self, executor: Pid) {
        if self.copies.is_empty() && self.given_names.is_empty() {
            return;
        }
        let links = processes::descendants(executor).into_iter().flat_map(processes::descriptor_links);
        let open: HashSet<u64> = links.filter_map(socket_inode).collect();
        self.copies.retain(|inode, _| open.contains(inode));
        self.given_names.retain(|(inode, _), _| open.contains(inode));
        self.next_release = 64 + 2 * self.copies.len();
    }

    pub fn abstract_address(&self, name: &[u8]) -> Result<SocketAddrUnix, Errno> {
        self.prefixed(b"/", name)
    }

    /// A name for a second socket, which [`Self::abstract_address`] turns into that of the first.
    pub fn senders_address(&self, name: &[u8]) -> Result<SocketAddrUnix, Errno> {
        self.prefixed(b":", name)
    }

    fn prefixed(&self, separator: &[u8], name: &[u8]) -> Result<SocketAddrUnix, Errno> {
        let prefix = self.prefix.as_bytes();
        // `recvfrom` and `accept` show the prefix, and programs pass that name on.
        let name = name.strip_prefix(prefix).and_then(|rest| rest.get(1..)).unwrap_or(name);
        SocketAddrUnix::new_abstract_name(&[prefix, separator, name].concat()).or_else(|_| {
            let digest = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(name);
            SocketAddrUnix::new_abstract_name(&[prefix, separator, format!("{digest:x}").as_bytes()].concat())
        })
    }
}

pub fn socket_inode(link: impl AsRef<std::path::Path>) -> Option<u64> {
    std::fs::read_link(link).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
