//! A web server on the host's loopback that serves one folder.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::World;

pub struct Server {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
}

impl Server {
    /// It serves `~/site`, where `hello` holds that word.
    pub fn start(world: &World) -> Self {
        let site: PathBuf = world.write("site/hello", "hello").with_file_name("");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), connections: Arc::default() };
        let connections = Arc::clone(&server.connections);
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let name = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
                let is_page = name.ends_with('/');
                let file = site.join(format!(".{name}{}", if is_page { "index.html" } else { "" }));
                let (status, body) = std::fs::read(file).map_or((404, Vec::new()), |body| (200, body));
                let kind = if is_page { "text/html" } else { "application/octet-stream" };
                let head = format!(
                    "HTTP/1.1 {status} .\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                let _ = client.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        server
    }

    pub fn was_reached(&self) -> bool {
        self.connections.load(Ordering::SeqCst) > 0
    }
}

/// A port that nothing listens on, below those that the kernel chooses by itself.
pub fn free_low_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let start = 20_000
        + (std::process::id() % 100) as u16 * 100
        + NEXT.fetch_add(1, std::sync::atomic::Ordering::SeqCst) * 10;
    (start..).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
