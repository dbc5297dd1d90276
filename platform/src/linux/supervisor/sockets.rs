//! Socket calls. In a container the supervisor may not copy a command's descriptor, so it creates each
//! socket itself. It keeps a copy for `bind`, `listen` and `connect` until the socket is connected or
//! listening.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::BindToDevice;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, Shutdown, SocketAddrUnix, SocketFlags, SocketType};

use super::caller::{Caller, PathArgument};
use super::listener::{CallResult, DONE};
use super::resolve::{self, FileFacts};
use super::rules::Rules;
use super::socket_table::{Ip, Socket, SocketKind, socket_inode};
use super::state::Supervisor;
use super::tcp_table;
use crate::guard::Change;
use crate::linux::{processes, sys};
use crate::protocol::Denial;

type Connect = Box<dyn Fn(&OwnedFd) -> Result<(), Errno> + Send>;

impl Supervisor {
    pub(super) fn socket(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let (family, protocol) = (caller.int(0), caller.int(2));
        let (style, flags) = split_type(caller.int(1));
        let mut sockets = self.sockets();
        let is_offline = sockets.ip == Ip::OwnLoopback && matches!(family, libc::AF_INET | libc::AF_INET6);
        let kind = match (family, style, protocol) {
            (libc::AF_UNIX, SocketType::STREAM | SocketType::SEQPACKET, _) => SocketKind::Unix,
            // A datagram carries its own address, and never passes through `connect`.
            (libc::AF_UNIX, ..) => return Err(Errno::ACCESS),
            (libc::AF_NETLINK, ..) | (_, SocketType::DGRAM, 0 | libc::IPPROTO_UDP) => SocketKind::Datagram,
            (_, SocketType::DGRAM, _) if !is_offline => SocketKind::Datagram,
            (_, SocketType::STREAM, 0 | libc::IPPROTO_TCP) => SocketKind::Tcp,
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        let protocol = std::num::NonZero::new(protocol as u32).map(Protocol::from_raw);
        let family = AddressFamily::from_raw(family as u16);
        let fd = rustix::net::socket_with(family, style, flags | SocketFlags::CLOEXEC, protocol)?;
        if is_offline {
            // Only a capability could undo this, so even a wildcard listener hears only loopback.
            bind_to_loopback(&fd)?;
            if kind == SocketKind::Datagram {
                // This fails with `ENOTCONN`, but still disables sending permanently. Java and the C
                // library need such a socket to list the interfaces.
                let _ = rustix::net::shutdown(&fd, Shutdown::Write);
            }
        }

        if sockets.copies.len() >= sockets.next_release {
            sockets.release_closed(self.executor);
        }
        let inode = rustix::fs::fstat(&fd)?.st_ino;
        // Installed under the lock, so that `release_closed` cannot run before the caller has the
        // descriptor.
        let theirs = rustix::io::fcntl_dupfd_cloexec(&fd, 0)?;
        let number = self.listener.install(caller, theirs, flags.contains(SocketFlags::CLOEXEC))?;
        sockets.copies.insert(inode, Arc::new(Socket { fd, inode, kind }));
        Ok(CallResult::Value(number))
    }

    /// A `SOCK_DGRAM` pair could also send to any other address. `SOCK_SEQPACKET` behaves alike, but
    /// cannot.
    pub(super) fn datagram_pair(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let (_, flags) = split_type(caller.int(1));
        let family = AddressFamily::from_raw(caller.int(0) as u16);
        let (first, second) = rustix::net::socketpair(family, SocketType::SEQPACKET, flags, None)?;
        let install = |fd| self.listener.install(caller, fd, flags.contains(SocketFlags::CLOEXEC));
        let numbers = [install(first)?, install(second)?].map(|number| (number as i32).to_ne_bytes());
        caller.write(caller.arguments[3], numbers.as_flattened()).map(|()| DONE)
    }

    pub(super) fn bind(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let socket = self.copy_of(caller)?.ok_or(Errno::INVAL)?;
        let address = address_of(caller)?;
        let attempt = || match (socket.kind, unix_name(&address)) {
            (SocketKind::Unix, Ok(UnixName::File(path))) => self.bind_file(caller, &socket.fd, path),
            (SocketKind::Unix, name) => {
                let automatic = socket.inode.to_string();
                let name = if let UnixName::Abstract(name) = name? { name } else { automatic.as_bytes() };
                rustix::net::bind(&socket.fd, &self.sockets().abstract_address(name)?)
            }
            _ => sys::bind_raw(&socket.fd, &address),
        };
        match attempt() {
            // The supervisor's copy of a closed socket may still hold the port, as when a program probes
            // for a free one.
            Err(Errno::ADDRINUSE) => self.sockets().release_closed(self.executor),
            bound => return bound.map(|()| DONE),
        }
        attempt().map(|()| DONE)
    }

    /// Where the kernel judges sockets, only their files need the supervisor. The commands' domain
    /// cannot make one, so any other address can go ahead.
    pub(super) fn bind_if_file(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let address = address_of(caller)?;
        let Ok(UnixName::File(path)) = unix_name(&address) else { return Ok(CallResult::Proceed) };
        let socket =
            processes::copy_descriptor(caller.status()?.process().ok_or(Errno::SRCH)?, caller.int(0))?;
        self.bind_file(caller, &socket, path).map(|()| DONE)
    }

    fn bind_file(&self, caller: &Caller, socket: &OwnedFd, path: &[u8]) -> Result<(), Errno> {
        let named = PathArgument { from: libc::AT_FDCWD, path: Some(path.into()), follow: false };
        let added = self.add(caller, &named, Rules::check_entry, Change::MakeNode, |entry| {
            self.adopt_umask(caller)?;
            // `getsockname` returns the path as it was bound, so the caller's spelling is used if it leads
            // to the folder that was checked. The change lock keeps other threads from changing the
            // current folder meanwhile.
            rustix::process::fchdir(resolve::start(caller, libc::AT_FDCWD)?)?;
            let parent = [&path[..path.len() - entry.name.len()], b"."].concat();
            let is_same =
                FileFacts::at(CWD, parent).is_ok_and(|facts| facts.identity == entry.folder.facts.identity);
            let path = if is_same {
                path
            } else {
                rustix::process::fchdir(&entry.folder.fd).map(|()| &entry.name)?
            };
            rustix::net::bind(socket, &SocketAddrUnix::new(path)?)?;
            self.sockets().files.insert(entry.stat_again()?.identity);
            Ok(())
        });
        added.map(drop).map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })
    }

    pub(super) fn listen(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let Some(socket) = self.copy_of(caller)? else {
            let is_listening = self.sockets().listening.contains(&inode_of(caller)?);
            return if is_listening { Ok(DONE) } else { Err(Errno::INVAL) };
        };
        let mut sockets = self.sockets();
        if socket.kind == SocketKind::Tcp && sockets.ip == Ip::OwnLoopback {
            // With `SO_REUSEPORT`, the jail could otherwise take a share of a host server's clients.
            let address = SocketAddr::try_from(rustix::net::getsockname(&socket.fd)?)?;
            if address.port() != 0
                && !tcp_table::serving(address)?.iter().all(|it| sockets.listening.contains(it))
            {
                return Err(Errno::ADDRINUSE);
            }
        }
        if rustix::net::listen(&socket.fd, caller.int(1)) == Err(Errno::ADDRINUSE) {
            sockets.release_closed(self.executor);
        }
        rustix::net::listen(&socket.fd, caller.int(1))?;
        sockets.listening.insert(socket.inode);
        sockets.copies.remove(&socket.inode);
        Ok(DONE)
    }

    pub(super) fn connect(&'static self, caller: &Caller) -> Result<CallResult, Errno> {
        let socket = self.copy_of(caller)?.ok_or(Errno::ISCONN)?;
        let address = address_of(caller)?;
        let is_offline = self.sockets().ip == Ip::OwnLoopback;
        let dial: Connect = match socket.kind {
            SocketKind::Unix => match unix_name(&address)? {
                UnixName::File(path) => {
                    let named = PathArgument { from: libc::AT_FDCWD, path: Some(path.into()), follow: true };
                    let found = self.resolver.find(caller, &named)?;
                    let is_own = self.sockets().files.contains(&found.facts.identity);
                    if !is_own {
                        self.rules().check_socket(caller, &found.path)?;
                    }
                    Box::new(move |fd| rustix::net::connect(fd, &SocketAddrUnix::new(found.proc_path())?))
                }
                UnixName::Abstract(name) => {
                    let address = self.sockets().abstract_address(name)?;
                    Box::new(move |fd| rustix::net::connect(fd, &address))
                }
                UnixName::None => return Err(Errno::INVAL),
            },
            SocketKind::Tcp if is_offline => {
                let address = self.own_server(caller, &address)?;
                Box::new(move |fd| rustix::net::connect(fd, &address))
            }
            SocketKind::Tcp | SocketKind::Datagram => Box::new(move |fd| sys::connect_raw(fd, &address)),
        };

        let blocks = socket.kind != SocketKind::Datagram
            && !rustix::fs::fcntl_getfl(&socket.fd)?.contains(OFlags::NONBLOCK);
        let finish = move || {
            let outcome = dial(&socket.fd);
            match outcome {
                _ if socket.kind == SocketKind::Datagram => {}
                Ok(()) => self.release_if_connected(&socket),
                Err(Errno::INPROGRESS) if is_settled(&socket, Some(&Timespec::default())) => {
                    self.release_if_connected(&socket)
                }
                // Until the attempt ends, the caller may call `connect` again for its result, which needs
                // the copy.
                Err(Errno::INPROGRESS) => drop(std::thread::Builder::new().spawn(move || {
                    is_settled(&socket, None);
                    self.release_if_connected(&socket);
                })),
                Err(_) => {}
            }
            outcome.map(|()| DONE)
        };
        if blocks { Ok(CallResult::Later(Box::new(finish))) } else { finish() }
    }

    /// Once the socket is connected, the caller's `close` must end the connection, so no copy may remain.
    fn release_if_connected(&self, socket: &Socket) {
        if rustix::net::getpeername(&socket.fd).is_ok() {
            self.sockets().copies.remove(&socket.inode);
        }
    }

    /// The address to dial, if it is a granted port or every listener that could answer is the jail's.
    fn own_server(&self, caller: &Caller, address: &[u8]) -> Result<SocketAddr, Errno> {
        let mut address = ip_address(address)?;
        let refuse = |address, errno| {
            self.rules().denials.add(Denial::Connect(address), caller.command());
            Err(errno)
        };
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            ip if ip.to_canonical().is_loopback() => {}
            _ => return refuse(address, Errno::NETUNREACH),
        }
        let is_localhost = [Ipv4Addr::LOCALHOST.into(), IpAddr::from(Ipv6Addr::LOCALHOST)]
            .contains(&address.ip().to_canonical());
        if is_localhost && self.sockets().host_ports.contains(&address.port()) {
            return Ok(address);
        }
        let serving = if address.port() == 0 { Vec::new() } else { tcp_table::serving(address)? };
        let is_own = serving.iter().all(|inode| self.sockets().listening.contains(inode));
        match is_own {
            _ if serving.is_empty() => Err(Errno::CONNREFUSED),
            true => Ok(address),
            false => refuse(address, Errno::CONNREFUSED),
        }
    }

    /// `None` if the caller's socket is already connected or listening.
    fn copy_of(&self, caller: &Caller) -> Result<Option<Arc<Socket>>, Errno> {
        let inode = inode_of(caller)?;
        Ok(self.sockets().copies.get(&inode).cloned())
    }
}

fn is_settled(socket: &Socket, timeout: Option<&Timespec>) -> bool {
    rustix::event::poll(&mut [PollFd::new(&socket.fd, PollFlags::OUT)], timeout) == Ok(1)
}

fn split_type(argument: i32) -> (SocketType, SocketFlags) {
    (SocketType::from_raw(argument as u32 & 0xf), SocketFlags::from_bits_retain(argument as u32 & !0xf))
}

fn inode_of(caller: &Caller) -> Result<u64, Errno> {
    let link = format!("/proc/{}/fd/{}", caller.thread.as_raw_pid(), caller.int(0));
    let exists = || rustix::fs::statat(CWD, &link, AtFlags::SYMLINK_NOFOLLOW).is_ok();
    socket_inode(&link).ok_or_else(|| if exists() { Errno::NOTSOCK } else { Errno::BADF })
}

fn address_of(caller: &Caller) -> Result<Vec<u8>, Errno> {
    let length =
        usize::try_from(caller.int(2)).ok().filter(|length| *length <= size_of::<libc::sockaddr_storage>());
    caller.read(caller.arguments[1], length.ok_or(Errno::INVAL)?)
}

enum UnixName<'a> {
    None,
    File(&'a [u8]),
    Abstract(&'a [u8]),
}

fn unix_name(address: &[u8]) -> Result<UnixName<'_>, Errno> {
    Ok(match address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).ok_or(Errno::INVAL)? {
        [] => UnixName::None,
        [0, name @ ..] => UnixName::Abstract(name),
        path => UnixName::File(path.split(|byte| *byte == 0).next().unwrap_or(path)),
    })
}

fn ip_address(address: &[u8]) -> Result<SocketAddr, Errno> {
    use tcp_table::field;
    let ip: IpAddr = match i32::from(u16::from_ne_bytes(field(address, 0)?)) {
        libc::AF_INET => field::<4>(address, 4)?.into(),
        libc::AF_INET6 => field::<16>(address, 8)?.into(),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes(field(address, 2)?)))
}

fn bind_to_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    setsockopt(socket, BindToDevice, &"lo".into()).map_err(|errno| Errno::from_raw_os_error(errno as i32))
}
