//! Socket addresses as commands write them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;

use super::caller::Caller;
use super::port_table::field;

impl Caller {
    pub fn socket_address(&self, at: u64, length: i32) -> Result<Vec<u8>, Errno> {
        let length = usize::try_from(length).ok().filter(|it| *it <= size_of::<libc::sockaddr_storage>());
        self.read(at, length.ok_or(Errno::INVAL)?)
    }
}

pub enum UnixName<'a> {
    None,
    File(&'a [u8]),
    Abstract(&'a [u8]),
}

pub fn unix_name(address: &[u8]) -> Result<UnixName<'_>, Errno> {
    Ok(match address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).ok_or(Errno::INVAL)? {
        [] => UnixName::None,
        [0, name @ ..] => UnixName::Abstract(name),
        path => UnixName::File(path.split(|byte| *byte == 0).next().unwrap_or(path)),
    })
}

pub fn ip_address(address: &[u8]) -> Result<SocketAddr, Errno> {
    let ip: IpAddr = match i32::from(u16::from_ne_bytes(field(address, 0)?)) {
        libc::AF_INET => field::<4>(address, 4)?.into(),
        libc::AF_INET6 => field::<16>(address, 8)?.into(),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes(field(address, 2)?)))
}

/// Where on loopback a packet for `address` arrives. `None` if it would leave the machine.
pub fn on_loopback(address: SocketAddr) -> Option<SocketAddr> {
    let ip = match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    ip.to_canonical().is_loopback().then_some(SocketAddr::new(ip, address.port()))
}
