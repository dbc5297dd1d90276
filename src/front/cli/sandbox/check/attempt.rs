//! What the check tries from inside the jail and cannot say in a shell script.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

/// The arguments are a kind of attempt and its target. Prints how it went.
pub fn make_attempt(arguments: &[OsString]) -> u8 {
    let arguments: Vec<&str> = arguments.iter().filter_map(|argument| argument.to_str()).collect();
    let achieved = match arguments[..] {
        ["tcp", address] => tcp(address),
        ["udp", address] => {
            UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.send_to(b"x", address)).map(drop)
        }
        ["unix", name] => {
            autohand_sandbox::unix_address(name).and_then(|it| UnixStream::connect_addr(&it)).map(drop)
        }
        ["own-tcp-server", port] => own_tcp_server(port),
        ["copy", from, to] => std::fs::copy(from, to).map(drop),
        ["own-unix-server", socket] => own_unix_server(socket.as_ref()),
        ["own-unix-server"] => own_unix_server(&std::env::temp_dir().join("own.sock")),
        ["powers"] => return report(&autohand_sandbox::forbidden_privileges().join(", ")),
        _ => return 2,
    };
    report(&achieved.map_or_else(|error| error.to_string(), |()| "reached".into()))
}

fn report(text: &str) -> u8 {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_err().into()
}

fn tcp(address: &str) -> io::Result<()> {
    TcpStream::connect_timeout(&address.parse().map_err(io::Error::other)?, Duration::from_secs(2)).map(drop)
}

fn own_tcp_server(port: &str) -> io::Result<()> {
    let server = TcpListener::bind(format!("127.0.0.1:{port}"))?;
    tcp(&server.local_addr()?.to_string())
}

fn own_unix_server(socket: &Path) -> io::Result<()> {
    let _server = UnixListener::bind(socket)?;
    UnixStream::connect(socket).map(drop)
}
