//! SOCKS5 (RFC 1928): the CONNECT command, without authentication.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::destination::{Destination, HostName};
use super::failure::ConnectFailure;
use super::gate::ClientGate;
use super::limits::ProxyLimits;
use super::stream::{Watched, relay};

pub const VERSION: u8 = 5;

const NO_AUTHENTICATION: u8 = 0;
const NO_ACCEPTABLE_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

enum SocksReply {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    UnsupportedCommand = 7,
    UnsupportedAddress = 8,
}

impl From<ConnectFailure> for SocksReply {
    fn from(failure: ConnectFailure) -> Self {
        match failure {
            ConnectFailure::Refused { .. } => Self::NotAllowed,
            ConnectFailure::Unreachable(ErrorKind::ConnectionRefused) => Self::ConnectionRefused,
            ConnectFailure::Unreachable(_) | ConnectFailure::Unresolved => Self::HostUnreachable,
            _ => Self::Failed,
        }
    }
}

pub async fn serve(mut client: Watched, gate: &ClientGate, limits: ProxyLimits) -> io::Result<()> {
    let request = timeout(limits.request, async {
        greet(&mut client).await?;
        read_request(&mut client).await
    });
    let destination = match request.await?? {
        Ok(destination) => destination,
        Err(fault) => return reply(&mut client, fault).await,
    };
    let server = tokio::select! {
        server = gate.tunnel(&destination) => server,
        () = client.abandoned() => return Ok(()),
    };
    match server {
        Ok(server) => {
            reply(&mut client, SocksReply::Succeeded).await?;
            relay(client, server).await
        }
        Err(failure) => reply(&mut client, failure.into()).await,
    }
}

async fn greet(client: &mut Watched) -> io::Result<()> {
    let [_version] = read_array(client).await?;
    if read_counted(client).await?.contains(&NO_AUTHENTICATION) {
        return client.write_all(&[VERSION, NO_AUTHENTICATION]).await;
    }
    client.write_all(&[VERSION, NO_ACCEPTABLE_METHOD]).await?;
    Err(ErrorKind::Unsupported.into())
}

/// Reads the whole request before judging it: closing with bytes unread would lose the reply.
async fn read_request(client: &mut Watched) -> io::Result<Result<Destination, SocksReply>> {
    let [version, command, _reserved, address_type] = read_array(client).await?;
    let host: Option<HostName> = match address_type {
        IPV4 => Some(IpAddr::from(read_array::<4>(client).await?).into()),
        IPV6 => Some(IpAddr::from(read_array::<16>(client).await?).into()),
        NAME => str::from_utf8(&read_counted(client).await?).ok().and_then(|name| name.parse().ok()),
        _ => return Ok(Err(SocksReply::UnsupportedAddress)),
    };
    Ok(match (version, command, host, client.read_u16().await?) {
        (VERSION, CONNECT, Some(host), port @ 1..) => Ok(Destination { host, port }),
        (VERSION, CONNECT, ..) => Err(SocksReply::Failed),
        _ => Err(SocksReply::UnsupportedCommand),
    })
}

/// The bound address is left as zeros, since the jail has no use for the host's.
async fn reply(client: &mut Watched, reply: SocksReply) -> io::Result<()> {
    client.write_all(&[VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]).await
}

async fn read_array<const N: usize>(client: &mut Watched) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn read_counted(client: &mut Watched) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
