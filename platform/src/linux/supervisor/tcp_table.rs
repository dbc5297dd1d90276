//! Asks the kernel which TCP sockets listen. `/proc/net/tcp` takes milliseconds to say the same.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
const HEADER_BYTES: usize = 16;

/// The inode of every listener that could get a connection to `address`. A wildcard on either
/// side matches, across both families.
pub fn serving(address: SocketAddr) -> Result<Vec<u64>, Errno> {
    let wanted = address.ip().to_canonical();
    let mut listeners = on_port(libc::AF_INET, address.port())?;
    listeners.extend(on_port(libc::AF_INET6, address.port())?);
    listeners.retain(|(ip, _)| ip.is_unspecified() || wanted.is_unspecified() || *ip == wanted);
    Ok(listeners.into_iter().map(|(_, inode)| inode).collect())
}

fn on_port(family: i32, port: u16) -> Result<Vec<(IpAddr, u64)>, Errno> {
    // A `nlmsghdr`, then an `inet_diag_req_v2`.
    let mut request = [0; HEADER_BYTES + 56];
    request[0..4].copy_from_slice(&(HEADER_BYTES as u32 + 56).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16..18].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
    request[20..24].copy_from_slice(&(1u32 << TCP_LISTEN).to_ne_bytes());
    request[24..26].copy_from_slice(&port.to_be_bytes());
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    rustix::net::send(&kernel, &request, SendFlags::empty())?;

    let mut listeners = Vec::new();
    let mut buffer = [0; 8192];
    loop {
        let (length, _) = rustix::net::recv(&kernel, &mut buffer, RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let length = (u32::from_ne_bytes(field(rest, 0)?) as usize).max(HEADER_BYTES);
            match u16::from_ne_bytes(field(rest, 4)?) {
                SOCK_DIAG_BY_FAMILY => listeners.push(listener(&rest[HEADER_BYTES..], family)?),
                // The list ends with a status, which is an error if the kernel lacks `tcp_diag`.
                _ if i32::from_ne_bytes(field(rest, HEADER_BYTES)?) == 0 => return Ok(listeners),
                _ => return Err(Errno::NETUNREACH),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// Reads an `inet_diag_msg`.
fn listener(message: &[u8], family: i32) -> Result<(IpAddr, u64), Errno> {
    let ip = match family {
        libc::AF_INET => IpAddr::from(field::<4>(message, 8)?),
        _ => Ipv6Addr::from(field::<16>(message, 8)?).to_canonical(),
    };
    Ok((ip, u32::from_ne_bytes(field(message, 68)?).into()))
}

pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Errno> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn finds_a_listener_only_at_its_address_and_while_it_listens() {
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let (address, inode) = (listener.local_addr().unwrap(), rustix::fs::fstat(&listener).unwrap().st_ino);
        let at = |ip: &str| serving(SocketAddr::new(ip.parse().unwrap(), address.port())).unwrap();

        for ip in ["127.0.0.2", "::ffff:127.0.0.2", "0.0.0.0", "::"] {
            assert!(at(ip).contains(&inode), "{ip}");
        }
        assert!(!at("127.0.0.3").contains(&inode));
        drop(listener);
        assert!(!at("127.0.0.2").contains(&inode));
    }
}
