use std::time::Instant;

use super::*;
use crate::proxy::limits::MAX_HEAD_BYTES;

#[test]
fn a_stalled_request_is_dropped() {
    let rig = Rig::start(allowing(&["a.test"]), ProxyLimits { request: SHORT, ..ProxyLimits::DEFAULT });
    let starts = [&b""[..], b"CONNECT a.test:443 HTTP/1.1\r\n", &[5], &[5, 1, 0, 5, 1, 0, 3, 200, b'a']];
    for (start, mut client) in starts.map(|start| (start, rig.send(start))) {
        assert!(client.is_closed(), "{}", start.escape_ascii());
    }
    assert!(rig.dials().is_empty());
}

#[test]
fn an_oversized_request_is_dropped() {
    let rig = Rig::allowing(&["a.test"]);
    let mut client =
        rig.send(format!("GET http://a.test/ HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(MAX_HEAD_BYTES)));
    assert_eq!(client.status(), 431);
    assert!(client.is_closed());
    assert!(rig.dials().is_empty());
}

#[test]
fn a_connection_lasts_while_bytes_move() {
    let rig = Rig::start(allowing(&["a.test"]), ProxyLimits { idle: SHORT * 4, ..ProxyLimits::DEFAULT });
    let (mut client, mut server) = (rig.connect("a.test:443"), rig.accept());
    assert_eq!(client.status(), 200);
    let mut tick = || {
        server.send("tick");
        client.expect("tick");
    };
    // This connection is the younger, so the busy one has outlived the timeout when this one is closed.
    let mut stalled = rig.send("PUT http://a.test/ HTTP/1.1\r\nContent-Length: 9\r\n\r\npart");
    let mut stalled_server = rig.accept();
    let deadline = Instant::now() + TIMEOUT;
    while !stalled.is_readable_within(SHORT) {
        assert!(Instant::now() < deadline, "the stalled connection was never closed");
        tick();
    }
    tick();
    assert!(stalled.is_closed() && stalled_server.is_closed());
    assert!(client.is_closed() && server.is_closed());
}

#[test]
fn clients_beyond_the_limit_wait_their_turn() {
    let rig = Rig::start(allowing(&["a.test"]), ProxyLimits { proxied: 1, ..ProxyLimits::DEFAULT });
    let mut first = rig.connect("a.test:443");
    assert_eq!(first.status(), 200);
    let mut second = rig.connect("a.test:443");
    rig.catch_up();
    assert_eq!(rig.lookups(), ["a.test"]);
    assert!(!second.is_readable_within(Duration::ZERO));
    assert_joined(first, rig.accept());
    assert_eq!(second.status(), 200);
}

#[test]
fn a_second_listener_is_served_and_dropping_ends_everything() {
    let rig = Rig::allowing(&["a.test"]);
    let (listener, address) = listen();
    rig.proxy.serve(listener).unwrap();
    let mut client = Peer::connect(address);
    client.send("CONNECT a.test:443 HTTP/1.1\r\n\r\n");
    assert_eq!(client.status(), 200);
    let (mut server, mut unserved) = (rig.accept(), Peer::connect(rig.address));
    drop(rig);
    assert!(client.is_closed() && server.is_closed() && unserved.is_closed());
}

#[test]
fn a_forwarded_port_passes_on_a_half_close() {
    let rig = Rig::allowing(&[]);
    let ((listener, address), server) = (listen(), rig.server.local_addr().unwrap());
    rig.proxy.forward(listener, Arc::new(move || TcpStream::connect(server))).unwrap();
    assert_joined(Peer::connect(address), rig.accept());
}

#[test]
fn a_forwarded_port_with_no_server_hangs_up() {
    let proxy = Proxy::start(ProxySettings::default(), Arc::new(|_| None)).unwrap();
    let (listener, address) = listen();
    proxy.forward(listener, Arc::new(|| Err(io::ErrorKind::ConnectionRefused.into()))).unwrap();
    assert!(Peer::connect(address).is_closed());
}
