//! Each test plays both the client and the server. The proxy's resolver and dialler are stand-ins that
//! lead to the test's own listener or nowhere, so a broken guard still dials nothing real.

mod asking;
mod guards;
mod lifetime;
mod matching;
mod protocols;
mod upstream;

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use super::limits::ProxyLimits;
use super::network::{Dial, Dialer, Resolve};
use super::{Allowlist, Proxy, ProxySettings, Reason, Refusal};

const TIMEOUT: Duration = Duration::from_secs(20);
/// For the timeout that a test is about.
const SHORT: Duration = Duration::from_millis(300);

const PUBLIC: &str = "1.2.3.4";
const REFUSING: &str = "1.2.3.5";
const SILENT: &str = "1.2.3.6";
const SILENT_V6: &str = "2a00::6";

#[derive(Default)]
struct Record {
    lookups: Mutex<Vec<String>>,
    dials: Mutex<Vec<SocketAddr>>,
    refusals: Mutex<Vec<Refusal>>,
}

impl Resolve for Record {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.lookups.lock().unwrap().push(name.to_owned());
        let addresses: &[&str] = match name.split('.').next().unwrap() {
            "unknown" => return Err(io::ErrorKind::NotFound.into()),
            "slow" => loop {
                thread::park();
            },
            "loopback" => &["127.0.0.1"],
            "private" => &["10.0.0.7"],
            "mapped" => &["::ffff:10.0.0.7"],
            "mixed" => &["10.0.0.7", PUBLIC],
            "closed" => &[REFUSING],
            "silent" => &[SILENT],
            "flaky" => &[REFUSING, SILENT, PUBLIC],
            "dual" => &[SILENT_V6, PUBLIC],
            _ => &[PUBLIC],
        };
        Ok(addresses.iter().map(|address| ip(address)).collect())
    }
}

fn dialler(record: Arc<Record>, server: SocketAddr) -> Dial {
    Arc::new(move |address| {
        record.dials.lock().unwrap().push(address);
        Box::pin(async move {
            match address.ip().to_string().as_str() {
                REFUSING => Err(io::ErrorKind::ConnectionRefused.into()),
                SILENT | SILENT_V6 => std::future::pending().await,
                _ => tokio::net::TcpStream::connect(server).await,
            }
        })
    })
}

struct Rig {
    proxy: Proxy,
    address: SocketAddr,
    server: TcpListener,
    record: Arc<Record>,
}

impl Rig {
    fn allowing(entries: &[&str]) -> Self {
        Self::start(allowing(entries), ProxyLimits::DEFAULT)
    }

    fn start(mut settings: ProxySettings, limits: ProxyLimits) -> Self {
        let record = Arc::new(Record::default());
        let (server, server_address) = listen();
        let network = Dialer::new(record.clone(), dialler(record.clone(), server_address));
        let notes = record.clone();
        settings.on_refusal = Arc::new(move |refusal| notes.refusals.lock().unwrap().push(refusal.what));
        settings.remedy = |refusal| format!(" Allow {}.", refusal.grant());
        let proxy = Proxy::start_on(network, limits, settings, Arc::new(|_| None)).unwrap();
        let (listener, address) = listen();
        proxy.serve(listener).unwrap();
        Self { proxy, address, server, record }
    }

    fn send(&self, bytes: impl AsRef<[u8]>) -> Peer {
        let mut client = Peer::connect(self.address);
        client.send(bytes);
        client
    }

    fn connect(&self, target: &str) -> Peer {
        self.send(format!("CONNECT {target} HTTP/1.1\r\n\r\n"))
    }

    fn get(&self, url: &str) -> Peer {
        self.send(format!("GET {url} HTTP/1.1\r\n\r\n"))
    }

    fn socks(&self, command: u8, address: &[u8], port: u16) -> Peer {
        let mut client = self.send([&[5, 1, 0, 5, command, 0], address, &port.to_be_bytes()].concat());
        client.expect([5, 0]);
        client
    }

    fn socks_to(&self, name: impl AsRef<[u8]>, port: u16) -> Peer {
        let name = name.as_ref();
        self.socks(1, &[&[3, name.len() as u8], name].concat(), port)
    }

    /// The far end of the proxy's next outgoing connection.
    fn accept(&self) -> Peer {
        Peer::accept(&self.server)
    }

    /// Sends a connection through a forwarded port and back. The proxy has one thread, so by then it has
    /// taken up the requests that were sent earlier.
    fn catch_up(&self) {
        let ((near, near_address), (far, far_address)) = (listen(), listen());
        self.proxy.forward(near, Arc::new(move || TcpStream::connect(far_address))).unwrap();
        assert_joined(Peer::connect(near_address), Peer::accept(&far));
    }

    fn lookups(&self) -> Vec<String> {
        self.record.lookups.lock().unwrap().clone()
    }

    fn dials(&self) -> Vec<String> {
        self.record.dials.lock().unwrap().iter().map(ToString::to_string).collect()
    }

    fn reasons(&self) -> Vec<Reason> {
        self.record.refusals.lock().unwrap().iter().map(|refusal| refusal.reason).collect()
    }
}

struct Peer(TcpStream);

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(stream)
    }

    fn accept(listener: &TcpListener) -> Self {
        let (server, (sender, accepted)) = (listener.try_clone().unwrap(), mpsc::channel());
        thread::spawn(move || sender.send(server.accept().unwrap().0));
        Self::new(accepted.recv_timeout(TIMEOUT).unwrap())
    }

    fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    fn stop_sending(&self) {
        self.0.shutdown(Shutdown::Write).unwrap();
    }

    fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let expected = expected.as_ref();
        assert_eq!(self.take(expected.len()).escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    fn head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.take(1));
        }
        String::from_utf8(head).unwrap()
    }

    fn response(&mut self) -> (u16, String) {
        let head = self.head().to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let body = self.take(length.map_or(0, |length| length.parse().unwrap()));
        (head[9..12].parse().unwrap(), String::from_utf8(body).unwrap())
    }

    fn status(&mut self) -> u16 {
        self.response().0
    }

    fn socks_reply(&mut self) -> u8 {
        self.take(10)[1]
    }

    /// Passes over whatever is still to be read.
    fn is_closed(&mut self) -> bool {
        self.0
            .read_to_end(&mut Vec::new())
            .err()
            .is_none_or(|error| error.kind() == io::ErrorKind::ConnectionReset)
    }

    /// Whether bytes or the end of the stream arrive within `time`.
    fn is_readable_within(&self, time: Duration) -> bool {
        crate::posix::is_readable(self.0.as_fd(), time)
    }
}

/// Bytes pass both ways, and the server can still answer a client that has finished sending.
fn assert_joined(mut client: Peer, mut server: Peer) {
    client.send("question");
    client.stop_sending();
    server.expect("question");
    assert!(server.is_closed());
    server.send("answer");
    drop(server);
    client.expect("answer");
    assert!(client.is_closed());
}

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn list(entries: &[&str]) -> Allowlist {
    entries.iter().map(|entry| entry.parse().unwrap()).collect()
}

fn allowing(entries: &[&str]) -> ProxySettings {
    ProxySettings { allowlist: list(entries), ..ProxySettings::default() }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}
