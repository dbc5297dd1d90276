//! Asks the kernel about TCP and UDP sockets. `/proc/net/tcp` takes milliseconds to say the same.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV4};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u8 = 10;
const LOOPBACK_INTERFACE: u32 = 1;
const HEADER_BYTES: usize = 16;

/// An `inet_diag_sockid`: two ports, two addresses, an interface and a cookie.
type SocketId = [u8; 48];

#[derive(Clone, Copy)]
pub enum Transport {
    Tcp,
    Udp,
}

struct PortEntry {
    state: u8,
    ip: IpAddr,
    port: u16,
    owner: u32,
    /// Zero once it is closed.
    inode: u64,
}

/// The inode of every socket that could get a connection or a datagram for `address`. A wildcard on
/// either side matches, across both families.
pub fn serving(transport: Transport, address: SocketAddr) -> Result<Vec<u64>, Errno> {
    let wanted = address.ip().to_canonical();
    let mut id: SocketId = [0; _];
    id[0..2].copy_from_slice(&address.port().to_be_bytes());
    let mut listeners = ask(libc::AF_INET, transport, libc::NLM_F_DUMP, &id)?;
    listeners.extend(ask(libc::AF_INET6, transport, libc::NLM_F_DUMP, &id)?);
    listeners.retain(|PortEntry { ip, .. }| ip.is_unspecified() || wanted.is_unspecified() || *ip == wanted);
    Ok(listeners.iter().map(|listener| listener.inode).collect())
}

/// Every port that something in this network namespace listens on, lowest first.
pub fn listening_ports() -> Vec<u16> {
    let listeners =
        [libc::AF_INET, libc::AF_INET6].map(|family| ask(family, Transport::Tcp, libc::NLM_F_DUMP, &[0; _]));
    let ports: BTreeSet<u16> =
        listeners.into_iter().flatten().flatten().map(|listener| listener.port).collect();
    ports.into_iter().collect()
}

/// The account that made the `client` end of a connection over loopback, while that end is open.
pub fn owner_of(client: SocketAddrV4, server: SocketAddrV4) -> Option<u32> {
    // A cookie of all ones matches any socket.
    let mut id: SocketId = [0xff; _];
    id[0..2].copy_from_slice(&client.port().to_be_bytes());
    id[2..4].copy_from_slice(&server.port().to_be_bytes());
    id[4..8].copy_from_slice(&client.ip().octets());
    id[20..24].copy_from_slice(&server.ip().octets());
    id[36..40].copy_from_slice(&LOOPBACK_INTERFACE.to_ne_bytes());
    let socket = ask(libc::AF_INET, Transport::Tcp, libc::NLM_F_ACK, &id).ok()?.pop()?;
    // The kernel reports a closed socket as root's. If the socket is gone, it returns a listener on the
    // same port instead.
    (socket.inode != 0 && socket.state != TCP_LISTEN).then_some(socket.owner)
}

/// With `NLM_F_DUMP`, the listeners on the port of `id`. With `NLM_F_ACK`, the one socket that it names.
fn ask(family: i32, transport: Transport, flag: i32, id: &SocketId) -> Result<Vec<PortEntry>, Errno> {
    let (protocol, states) = match transport {
        Transport::Tcp => (libc::IPPROTO_TCP, 1u32 << TCP_LISTEN),
        Transport::Udp => (libc::IPPROTO_UDP, u32::MAX),
    };
    // A `nlmsghdr`, then an `inet_diag_req_v2`.
    let mut request = [0; HEADER_BYTES + 56];
    request[0..4].copy_from_slice(&(HEADER_BYTES as u32 + 56).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | flag) as u16).to_ne_bytes());
    request[16..18].copy_from_slice(&[family as u8, protocol as u8]);
    request[20..24].copy_from_slice(&states.to_ne_bytes());
    request[24..].copy_from_slice(id);
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    rustix::net::send(&kernel, &request, SendFlags::empty())?;

    let mut sockets = Vec::new();
    let mut buffer = [0; 8192];
    loop {
        let (length, _) = rustix::net::recv(&kernel, &mut buffer, RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let length = (u32::from_ne_bytes(field(rest, 0)?) as usize).max(HEADER_BYTES);
            match u16::from_ne_bytes(field(rest, 4)?) {
                SOCK_DIAG_BY_FAMILY => sockets.push(socket(&rest[HEADER_BYTES..], family)?),
                // The list ends with a status, which is an error if the kernel lacks `tcp_diag` or `udp_diag`.
                _ if i32::from_ne_bytes(field(rest, HEADER_BYTES)?) == 0 => return Ok(sockets),
                _ => return Err(Errno::NETUNREACH),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// Reads an `inet_diag_msg`.
fn socket(message: &[u8], family: i32) -> Result<PortEntry, Errno> {
    let ip = match family {
        libc::AF_INET => IpAddr::from(field::<4>(message, 8)?),
        _ => Ipv6Addr::from(field::<16>(message, 8)?).to_canonical(),
    };
    let ([state], number) = (field(message, 1)?, |offset| field(message, offset).map(u32::from_ne_bytes));
    Ok(PortEntry {
        state,
        ip,
        port: u16::from_be_bytes(field(message, 4)?),
        owner: number(64)?,
        inode: number(68)?.into(),
    })
}

pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Errno> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn finds_a_listener_only_at_its_address_and_while_it_listens() {
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let (address, inode) = (listener.local_addr().unwrap(), rustix::fs::fstat(&listener).unwrap().st_ino);
        let at =
            |ip: &str| serving(Transport::Tcp, SocketAddr::new(ip.parse().unwrap(), address.port())).unwrap();

        for ip in ["127.0.0.2", "::ffff:127.0.0.2", "0.0.0.0", "::"] {
            assert!(at(ip).contains(&inode), "{ip}");
        }
        assert!(!at("127.0.0.3").contains(&inode));
        drop(listener);
        assert!(!at("127.0.0.2").contains(&inode));
    }

    #[test]
    fn a_client_has_an_owner_only_while_it_is_connected() {
        let v4 = |address: std::io::Result<SocketAddr>| address.unwrap().to_string().parse().unwrap();
        let [server, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let client = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        let (from, to) = (v4(client.local_addr()), v4(server.local_addr()));

        assert_eq!(owner_of(from, to), Some(rustix::process::geteuid().as_raw()));
        assert_eq!(owner_of(v4(other.local_addr()), to), None);
        drop(client);
        assert_eq!(owner_of(from, to), None);
    }
}
