//! Tells the public internet from everything else, which is called private here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

const PRIVATE_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // Unspecified, which reaches this machine.
    v4([10, 0, 0, 0], 8),       // Private.
    v4([100, 64, 0, 0], 10),    // Carrier-grade NAT, and mesh VPNs.
    v4([127, 0, 0, 0], 8),      // Loopback.
    v4([168, 63, 129, 16], 32), // Azure's channel to a virtual machine's host.
    v4([169, 254, 0, 0], 16),   // Link-local, with the clouds' metadata services.
    v4([172, 16, 0, 0], 12),    // Private.
    v4([192, 0, 0, 0], 24),     // Protocol assignments.
    v4([192, 0, 2, 0], 24),     // Documentation.
    v4([192, 88, 99, 0], 24),   // 6to4 relays.
    v4([192, 168, 0, 0], 16),   // Private.
    v4([198, 18, 0, 0], 15),    // Benchmarks.
    v4([198, 51, 100, 0], 24),  // Documentation.
    v4([203, 0, 113, 0], 24),   // Documentation.
    v4([224, 0, 0, 0], 3),      // Multicast, reserved and broadcast.
];

/// All that lies outside is private: loopback, link-local, unique local, multicast and unassigned.
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);

const PRIVATE_WITHIN_GLOBAL_V6: [Ipv6Net; 3] = [
    v6(0x2001, 0, 23),     // Protocol assignments, with Teredo's tunnels to IPv4.
    v6(0x2001, 0xdb8, 32), // Documentation.
    v6(0x3fff, 0, 20),     // Documentation.
];

const fn v4(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

/// This machine's `own` addresses count as private, since they bypass the firewall in front of it.
pub fn is_private(address: IpAddr, own: &[IpAddr]) -> bool {
    let target = unwrapped(address);
    let reserved = match target {
        IpAddr::V4(v4) => PRIVATE_V4.iter().any(|range| range.contains(&v4)),
        IpAddr::V6(v6) => {
            !GLOBAL_V6.contains(&v6) || PRIVATE_WITHIN_GLOBAL_V6.iter().any(|range| range.contains(&v6))
        }
    };
    reserved || own.contains(&address) || own.contains(&target)
}

/// With the other addresses at which clouds serve a machine's credentials.
pub fn is_link_local_or_metadata(address: IpAddr) -> bool {
    match unwrapped(address) {
        IpAddr::V4(v4) => {
            v4.is_link_local() || matches!(v4.octets(), [168, 63, 129, 16] | [100, 100, 100, 200])
        }
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local() || matches!(v6.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..])
        }
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to; any other as it is.
fn unwrapped(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}
