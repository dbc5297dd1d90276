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
use super::datagrams;
use super::listener::{CallResult, DONE};
use super::port_table::{self, Transport};
use super::resolve::{self, FileFacts, OpenFile};
use super::rules::Rules;
use super::socket_address::{UnixName, ip_address, on_loopback, unix_name};
use super::socket_table::{End, Ip, Socket, SocketKind, socket_inode};
use super::state::Supervisor;
use crate::guard::Change;
use crate::linux::{processes, sys};
use crate::protocol::Denial;

type Connect = Box<dyn Fn(&OwnedFd) -> Result<(), Errno> + Send>;

pub struct UnixServer {
    pub address: SocketAddrUnix,
    /// The address names this descriptor.
    _file: Option<OpenFile>,
}

impl UnixServer {
    fn connect(&self, socket: &OwnedFd) -> Result<(), Errno> {
        rustix::net::connect(socket, &self.address)
    }
}

impl Supervisor {
    pub(super) fn socket(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let (family, protocol) = (caller.int(0), caller.int(2));
        let (style, flags) = split_type(caller.int(1));
        let mut sockets = self.sockets();
        let is_offline = sockets.ip == Ip::OwnLoopback && matches!(family, libc::AF_INET | libc::AF_INET6);
        let protocol_asked = std::num::NonZero::new(protocol as u32).map(Protocol::from_raw);
        let create = |flags: SocketFlags| {
            let family = AddressFamily::from_raw(family as u16);
            rustix::net::socket_with(family, style, flags | SocketFlags::CLOEXEC, protocol_asked)
        };
        let kind = match (family, style, protocol) {
            (libc::AF_UNIX, SocketType::STREAM | SocketType::SEQPACKET, _) => SocketKind::Unix,
            (libc::AF_UNIX, ..) => SocketKind::UnixDatagram { sender: create(SocketFlags::empty())? },
            (_, SocketType::DGRAM, 0 | libc::IPPROTO_UDP) if is_offline => SocketKind::OfflineUdp,
            (libc::AF_NETLINK, ..) => SocketKind::Unchecked,
            (_, SocketType::DGRAM, _) if !is_offline => SocketKind::Unchecked,
            (_, SocketType::STREAM, 0 | libc::IPPROTO_TCP) => SocketKind::Tcp,
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        let fd = create(flags)?;
        if is_offline {
            // Only a capability could undo this, so even a wildcard listener hears only loopback.
            bind_to_loopback(&fd)?;
        }
        if kind.is_relayed() {
            // For UDP this fails with `ENOTCONN`, but still disables sending permanently.
            let _ = rustix::net::shutdown(&fd, Shutdown::Write);
        }

        if sockets.copies.len() >= sockets.next_release {
            sockets.release_closed(self.executor);
        }
        let inode = rustix::fs::fstat(&fd)?.st_ino;
        // Installed under the lock, so that `release_closed` cannot run before the caller has the
        // descriptor.
        let numbers = if kind.is_relayed() { datagrams::DESCRIPTORS } else { 0..0 };
        let number =
            self.listener.install_among(caller, &fd, numbers, flags.contains(SocketFlags::CLOEXEC))?;
        sockets.copies.insert(inode, Arc::new(Socket { fd, inode, kind }));
        Ok(CallResult::Value(number))
    }

    /// A `SOCK_DGRAM` pair could also send to any other address. `SOCK_SEQPACKET` behaves alike, but
    /// cannot.
    pub(super) fn datagram_pair(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let (_, flags) = split_type(caller.int(1));
        let family = AddressFamily::from_raw(caller.int(0) as u16);
        let (first, second) = rustix::net::socketpair(family, SocketType::SEQPACKET, flags, None)?;
        let install =
            |fd| self.listener.install_among(caller, &fd, 0..0, flags.contains(SocketFlags::CLOEXEC));
        let numbers = [install(first)?, install(second)?].map(|number| (number as i32).to_ne_bytes());
        caller.write(caller.arguments[3], numbers.as_flattened()).map(|()| DONE)
    }

    pub(super) fn bind(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let socket = self.copy_of(caller)?.ok_or(Errno::INVAL)?;
        let address = caller.socket_address(caller.arguments[1], caller.int(2))?;
        let attempt = || match &socket.kind {
            SocketKind::Unix => self.bind_unix(caller, &socket, None, &address),
            SocketKind::UnixDatagram { sender } => self.bind_unix(caller, &socket, Some(sender), &address),
            SocketKind::OfflineUdp => self.bind_udp(&socket, &address),
            SocketKind::Tcp | SocketKind::Unchecked => sys::bind_raw(&socket.fd, &address),
        };
        match attempt() {
            // The supervisor's copy of a closed socket may still hold the port, as when a program probes
            // for a free one.
            Err(Errno::ADDRINUSE) => self.sockets().release_closed(self.executor),
            bound => return bound.map(|()| DONE),
        }
        attempt().map(|()| DONE)
    }

    /// A datagram socket's `sender` gets a name that leads to `socket`, so that replies arrive there.
    fn bind_unix(
        &self,
        caller: &Caller,
        socket: &Socket,
        sender: Option<&OwnedFd>,
        address: &[u8],
    ) -> Result<(), Errno> {
        // As the kernel's own, an automatic name has five digits.
        let automatic = format!("{:05x}", socket.inode & 0xfffff);
        let name = match unix_name(address)? {
            UnixName::File(path) => return self.bind_file(caller, &socket.fd, sender, path),
            UnixName::Abstract(name) => name,
            UnixName::None => automatic.as_bytes(),
        };
        let mut sockets = self.sockets();
        rustix::net::bind(&socket.fd, &sockets.abstract_address(name)?)?;
        let given = [&(libc::AF_UNIX as u16).to_ne_bytes()[..], b"\0", name].concat();
        sockets.given_names.insert((socket.inode, End::Own), given);
        sender.map_or(Ok(()), |sender| rustix::net::bind(sender, &sockets.senders_address(name)?))
    }

    /// `getsockname` and `getpeername`, where the kernel has another name than the command gave.
    pub(super) fn name_as_given(&self, caller: &Caller, end: End) -> Result<CallResult, Errno> {
        let sockets = self.sockets();
        let inode = (!sockets.given_names.is_empty()).then(|| inode_of(caller).ok()).flatten();
        let Some(name) = inode.and_then(|inode| sockets.given_names.get(&(inode, end))) else {
            return Ok(CallResult::Proceed);
        };
        let room = u32::from_ne_bytes(port_table::field(&caller.read(caller.arguments[2], 4)?, 0)?);
        caller.write(caller.arguments[1], &name[..name.len().min(room as usize)])?;
        caller.write(caller.arguments[2], &(name.len() as u32).to_ne_bytes()).map(|()| DONE)
    }

    /// Where the kernel judges sockets, only their files need the supervisor. The commands' domain
    /// cannot make one, so any other address can go ahead.
    pub(super) fn bind_if_file(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let address = caller.socket_address(caller.arguments[1], caller.int(2))?;
        let Ok(UnixName::File(path)) = unix_name(&address) else { return Ok(CallResult::Proceed) };
        let socket = processes::copy_descriptor(caller.process()?, caller.int(0))?;
        self.bind_file(caller, &socket, None, path).map(|()| DONE)
    }

    fn bind_file(
        &self,
        caller: &Caller,
        socket: &OwnedFd,
        sender: Option<&OwnedFd>,
        path: &[u8],
    ) -> Result<(), Errno> {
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
            let address = SocketAddrUnix::new(path)?;
            if let Some(sender) = sender {
                // A socket keeps its name when its file has gone.
                rustix::net::bind(sender, &address)?;
                rustix::fs::unlinkat(&entry.folder.fd, &entry.name[..], AtFlags::empty())?;
            }
            rustix::net::bind(socket, &address)?;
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
        if matches!(socket.kind, SocketKind::Tcp) && sockets.ip == Ip::OwnLoopback {
            // With `SO_REUSEPORT`, the jail could otherwise take a share of a host server's clients.
            let address = SocketAddr::try_from(rustix::net::getsockname(&socket.fd)?)?;
            if address.port() != 0
                && !port_table::serving(Transport::Tcp, address)?
                    .iter()
                    .all(|it| sockets.listening.contains(it))
            {
                return Err(Errno::ADDRINUSE);
            }
        }
        let listen = || rustix::net::listen(&socket.fd, caller.int(1));
        match listen() {
            Err(Errno::ADDRINUSE) => {
                sockets.release_closed(self.executor);
                listen()?;
            }
            listened => listened?,
        }
        sockets.listening.insert(socket.inode);
        sockets.copies.remove(&socket.inode);
        Ok(DONE)
    }

    pub(super) fn connect(&'static self, caller: &Caller) -> Result<CallResult, Errno> {
        let socket = self.copy_of(caller)?.ok_or(Errno::ISCONN)?;
        let address = caller.socket_address(caller.arguments[1], caller.int(2))?;
        let is_offline = self.sockets().ip == Ip::OwnLoopback;
        let dial: Connect = match &socket.kind {
            SocketKind::Unix => {
                let server = self.unix_server(caller, &address)?;
                if let UnixName::Abstract(_) = unix_name(&address)? {
                    self.sockets().given_names.insert((socket.inode, End::Peer), address);
                }
                Box::new(move |fd| server.connect(fd))
            }
            SocketKind::UnixDatagram { sender } => {
                self.unix_server(caller, &address)?.connect(sender)?;
                self.sockets().given_names.insert((socket.inode, End::Peer), address);
                return Ok(DONE);
            }
            SocketKind::Tcp if is_offline => {
                let address = self.own_server(caller, &address)?;
                Box::new(move |fd| rustix::net::connect(fd, &address))
            }
            SocketKind::Tcp => Box::new(move |fd| sys::connect_raw(fd, &address)),
            // Nothing is sent, and they can be connected again and again.
            SocketKind::OfflineUdp | SocketKind::Unchecked => {
                return sys::connect_raw(&socket.fd, &address).map(|()| DONE);
            }
        };

        let blocks = !rustix::fs::fcntl_getfl(&socket.fd)?.contains(OFlags::NONBLOCK);
        let finish = move || {
            let outcome = dial(&socket.fd);
            match outcome {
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

    /// The socket that `address` names, if it is the jail's or a granted one.
    pub(super) fn unix_server(&self, caller: &Caller, address: &[u8]) -> Result<UnixServer, Errno> {
        match unix_name(address)? {
            UnixName::File(path) => {
                let named = PathArgument { from: libc::AT_FDCWD, path: Some(path.into()), follow: true };
                let found = self.resolver.find(caller, &named)?;
                let is_own = self.sockets().files.contains(&found.facts.identity);
                if !is_own {
                    self.rules().check_socket(caller, &found.path)?;
                }
                Ok(UnixServer { address: SocketAddrUnix::new(found.proc_path())?, _file: Some(found) })
            }
            UnixName::Abstract(name) => {
                Ok(UnixServer { address: self.sockets().abstract_address(name)?, _file: None })
            }
            UnixName::None => Err(Errno::INVAL),
        }
    }

    /// Once the socket is connected, the caller's `close` must end the connection, so no copy may remain.
    fn release_if_connected(&self, socket: &Socket) {
        if rustix::net::getpeername(&socket.fd).is_ok() {
            self.sockets().copies.remove(&socket.inode);
        }
    }

    /// The address to dial, if it is a granted port or every listener that could answer is the jail's.
    fn own_server(&self, caller: &Caller, address: &[u8]) -> Result<SocketAddr, Errno> {
        let address = ip_address(address)?;
        let refuse = |address, errno| {
            self.rules().denials.add(Denial::Connect(address), caller.command());
            Err(errno)
        };
        let Some(address) = on_loopback(address) else { return refuse(address, Errno::NETUNREACH) };
        let is_localhost = [Ipv4Addr::LOCALHOST.into(), IpAddr::from(Ipv6Addr::LOCALHOST)]
            .contains(&address.ip().to_canonical());
        if is_localhost && self.sockets().host_ports.contains(&address.port()) {
            return Ok(address);
        }
        let serving =
            if address.port() == 0 { Vec::new() } else { port_table::serving(Transport::Tcp, address)? };
        let is_own = serving.iter().all(|inode| self.sockets().listening.contains(inode));
        match is_own {
            _ if serving.is_empty() => Err(Errno::CONNREFUSED),
            true => Ok(address),
            false => refuse(address, Errno::CONNREFUSED),
        }
    }

    /// `None` if the caller's socket is already connected or listening.
    pub(super) fn copy_of(&self, caller: &Caller) -> Result<Option<Arc<Socket>>, Errno> {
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

fn bind_to_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    setsockopt(socket, BindToDevice, &"lo".into()).map_err(|errno| Errno::from_raw_os_error(errno as i32))
}
