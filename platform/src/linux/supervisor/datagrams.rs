//! Sends the jail's datagrams, each of which can carry an address of its own.
//!
//! The command's socket is shut down for sending, so a call that is not stopped, or whose descriptor is swapped
//! after the check, sends nothing. The supervisor checks the destination, and sends from a socket of its own that
//! has the same name. Replies go straight to the command's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrAny, SocketFlags, SocketType, sockopt};

use super::caller::Caller;
use super::listener::CallResult;
use super::messages::{Control, Message};
use super::port_table::{self, Transport};
use super::socket_address::{ip_address, on_loopback};
use super::socket_table::{Socket, SocketKind, Sockets};
use super::state::Supervisor;
use crate::linux::{processes, sys};

/// The numbers that datagram sockets get, so that `write` need not be stopped for any other descriptor.
pub const DESCRIPTORS: Range<i32> = 896..960;

/// The control messages that cannot change where a UDP datagram goes.
const HARMLESS_CONTROL: [(i32, i32); 5] = [
    (libc::IPPROTO_IP, libc::IP_TOS),
    (libc::IPPROTO_IP, libc::IP_TTL),
    (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
    (libc::IPPROTO_IPV6, libc::IPV6_HOPLIMIT),
    (libc::IPPROTO_UDP, libc::UDP_SEGMENT),
];

impl Supervisor {
    pub(super) fn send(
        &self,
        caller: &Caller,
        read: impl FnOnce(&Caller) -> Result<Message, Errno>,
    ) -> Result<CallResult, Errno> {
        let Some(socket) = self.copy_of(caller).ok().flatten().filter(|it| it.kind.is_relayed()) else {
            return Ok(CallResult::Proceed);
        };
        match socket.kind {
            SocketKind::UnixDatagram { .. } => self.send_unix(caller, socket, read(caller)?),
            _ => self.send_udp(&socket, &read(caller)?).map(CallResult::Value),
        }
    }

    /// `sendmmsg`, which may send fewer messages than it is given. This sends one.
    pub(super) fn send_several(&self, caller: &Caller) -> Result<CallResult, Errno> {
        if caller.int(2) == 0 {
            return Ok(CallResult::Proceed);
        }
        let first = caller.arguments[1];
        note_length(
            caller.clone(),
            first,
            self.send(caller, |caller| caller.message_at(first, caller.int(3)))?,
        )
    }

    /// With `SO_REUSEADDR`, the jail could otherwise take a host server's datagrams.
    pub(super) fn bind_udp(&self, socket: &Socket, address: &[u8]) -> Result<(), Errno> {
        let sockets = self.sockets();
        match ip_address(address) {
            Ok(wanted) if wanted.port() == 0 || receivers(&sockets, wanted)? != Receivers::Others => {
                sys::bind_raw(&socket.fd, address)
            }
            wanted => wanted.and(Err(Errno::ADDRINUSE)),
        }
    }

    fn send_udp(&self, socket: &Socket, message: &Message) -> Result<i64, Errno> {
        let peer = rustix::net::getpeername(&socket.fd).ok().flatten().map(SocketAddr::try_from);
        let to = message.address.as_deref().map(ip_address).or(peer).unwrap_or(Err(Errno::DESTADDRREQ))?;
        let to = on_loopback(to).ok_or(Errno::NETUNREACH)?;
        if to.port() == 0 {
            return Err(Errno::INVAL);
        }
        // The lock keeps a second sender from binding the same port.
        let sockets = self.sockets();
        match receivers(&sockets, to)? {
            Receivers::Own => {}
            // The kernel too would tell only a connected socket.
            Receivers::Nobody if peer.is_none() => return Ok(message.data.len() as i64),
            Receivers::Nobody | Receivers::Others => return Err(Errno::CONNREFUSED),
        }
        let control = message.control.iter().filter(|it| HARMLESS_CONTROL.contains(&(it.level, it.kind)));
        let control = Vec::from_iter(control.flat_map(Control::encode));
        let flags = message.flags & !libc::MSG_MORE | libc::MSG_DONTWAIT;
        sys::send_raw(&udp_sender(&socket.fd)?, Some(&to.into()), &message.data, &control, flags)
    }

    fn send_unix(&self, caller: &Caller, socket: Arc<Socket>, message: Message) -> Result<CallResult, Errno> {
        let server = message.address.as_deref().map(|it| self.unix_server(caller, it)).transpose()?;
        let mut passed = Vec::new();
        for rights in
            message.control.iter().filter(|it| (it.level, it.kind) == (libc::SOL_SOCKET, libc::SCM_RIGHTS))
        {
            let process = caller.process()?;
            for number in rights.data.as_chunks().0 {
                passed.push(processes::copy_descriptor(process, i32::from_ne_bytes(*number))?);
            }
        }
        let waits = message.flags & libc::MSG_DONTWAIT == 0
            && !rustix::fs::fcntl_getfl(&socket.fd)?.contains(OFlags::NONBLOCK);
        let send = move |flags: i32| {
            let SocketKind::UnixDatagram { sender } = &socket.kind else { return Err(Errno::INVAL) };
            let data = Vec::from_iter(passed.iter().flat_map(|fd| fd.as_raw_fd().to_ne_bytes()));
            let rights = Control { level: libc::SOL_SOCKET, kind: libc::SCM_RIGHTS, data }.encode();
            let to = server.as_ref().map(|it| SocketAddrAny::from(it.address.clone()));
            let control = if passed.is_empty() { &[][..] } else { &rights };
            sys::send_raw(sender, to.as_ref(), &message.data, control, flags | libc::MSG_NOSIGNAL)
                .map(CallResult::Value)
        };
        match send(libc::MSG_DONTWAIT) {
            Err(Errno::AGAIN) if waits => Ok(CallResult::Later(Box::new(move || send(0)))),
            sent => sent,
        }
    }
}

/// Stores the length that was sent in the `mmsghdr` at `header`.
fn note_length(caller: Caller, header: u64, sent: CallResult) -> Result<CallResult, Errno> {
    match sent {
        CallResult::Value(length) => {
            caller.write(
                header.wrapping_add(size_of::<libc::msghdr>() as u64),
                &(length as u32).to_ne_bytes(),
            )?;
            Ok(CallResult::Value(1))
        }
        CallResult::Later(send) => {
            Ok(CallResult::Later(Box::new(move || note_length(caller, header, send()?))))
        }
        other => Ok(other),
    }
}

#[derive(PartialEq, Eq)]
enum Receivers {
    Nobody,
    Own,
    Others,
}

fn receivers(sockets: &Sockets, address: SocketAddr) -> Result<Receivers, Errno> {
    Ok(match port_table::serving(Transport::Udp, address)? {
        all if all.is_empty() => Receivers::Nobody,
        all if all.iter().all(|inode| sockets.copies.contains_key(inode)) => Receivers::Own,
        _ => Receivers::Others,
    })
}

/// A socket with the address of `theirs`. It is bound to no device, so the kernel prefers `theirs` for what arrives.
fn udp_sender(theirs: &OwnedFd) -> Result<OwnedFd, Errno> {
    let name = || SocketAddr::try_from(rustix::net::getsockname(theirs)?);
    let is_ipv6 = name()?.is_ipv6();
    if name()?.port() == 0 {
        let any = if is_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() };
        rustix::net::bind(theirs, &SocketAddr::new(any, 0))?;
    }
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let sender = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    if is_ipv6 {
        sockopt::set_ipv6_v6only(&sender, sockopt::ipv6_v6only(theirs)?)?;
    }
    sockopt::set_socket_reuseaddr(&sender, true)?;
    let was_shared = sockopt::socket_reuseaddr(theirs)?;
    sockopt::set_socket_reuseaddr(theirs, true)?;
    let bind = || rustix::net::bind(&sender, &name()?);
    // Several sockets may share the port. Only then is it worth losing that preference.
    let bound = bind().or_else(|_| sockopt::set_socket_reuseport(&sender, true).and_then(|()| bind()));
    sockopt::set_socket_reuseaddr(theirs, was_shared)?;
    bound.map(|()| sender)
}
