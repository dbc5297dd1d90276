use std::process::{Command, Stdio};

use super::*;

#[test]
fn connect_keeps_bytes_that_were_sent_early() {
    let rig = Rig::allowing(&["a.test"]);
    let mut client = rig.send("CONNECT a.test:443 HTTP/1.0\r\n\r\nearly");
    assert_eq!(client.status(), 200);
    let mut server = rig.accept();
    server.expect("early");
    assert_joined(client, server);
}

#[test]
fn socks_takes_names_and_addresses() {
    let rig = Rig::allowing(&["a.test", PUBLIC, "2a00::1"]);
    let v6 = [4, 0x2a, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];
    for address in [&b"\x03\x06a.test"[..], &[1, 1, 2, 3, 4], &v6] {
        let mut client = rig.socks(1, address, 22);
        assert_eq!(client.socks_reply(), 0, "{address:?}");
        assert_joined(client, rig.accept());
    }
    assert_eq!(rig.dials(), ["1.2.3.4:22", "1.2.3.4:22", "[2a00::1]:22"]);
}

#[test]
fn socks_offers_nothing_but_connect() {
    let rig = Rig::allowing(&[PUBLIC]);
    for bind_or_udp in [2, 3] {
        assert_eq!(rig.socks(bind_or_udp, &[1, 1, 2, 3, 4], 53).socks_reply(), 7, "command {bind_or_udp}");
    }
    rig.send([5, 1, 2]).expect([5, 0xff]);
    assert!(rig.dials().is_empty());
}

#[test]
fn headers_follow_the_checked_target_and_stop_at_their_hop() {
    let rig = Rig::allowing(&["a.test"]);
    let mut client = rig.send(
        "GET http://A.test.:81?q HTTP/1.1\r\nHost: b.test\r\nHost: c.test\r\nx-KEPT: 1\r\nX-Hop: 1\r\n\
         Connection: x-hop, Upgrade\r\nUpgrade: h2c\r\nProxy-Authorization: Basic eA==\r\n\r\n",
    );
    let mut server = rig.accept();
    assert_eq!(server.head(), "GET /?q HTTP/1.1\r\nHost: a.test:81\r\nx-KEPT: 1\r\n\r\n");
    server.send("HTTP/1.1 404 Gone Out\r\nContent-Length: 0\r\nConnection: close, x-hop\r\nX-Hop: 1\r\n\r\n");
    assert_eq!(client.head(), "HTTP/1.1 404 Gone Out\r\nContent-Length: 0\r\n\r\n");
}

#[test]
fn bodies_stream_both_ways_with_one_framing() {
    let rig = Rig::allowing(&["a.test"]);
    let mut client = rig.send(
        "POST http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nup\r\n",
    );
    let mut server = rig.accept();
    assert!(!server.head().contains("Content-Length"));
    server.expect("2\r\nup\r\n");
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ndown\r\n");
    assert_eq!(client.status(), 200);
    client.expect("4\r\ndown\r\n");
    client.send("0\r\n\r\n");
    server.expect("0\r\n\r\n");
    // A download that is cut short must not look whole.
    drop(server);
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn only_a_websocket_that_was_asked_for_becomes_a_tunnel() {
    const SWITCH: &str =
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let rig = Rig::allowing(&["a.test"]);
    let mut client =
        rig.send("GET http://a.test/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut server = rig.accept();
    assert!(server.head().contains("Upgrade: websocket"));
    server.send(SWITCH);
    assert_eq!(client.head(), SWITCH);
    assert_joined(client, server);

    let (mut client, mut server) = (rig.get("http://a.test/"), rig.accept());
    server.head();
    server.send(SWITCH);
    assert_eq!(client.status(), 502);
}

#[test]
fn other_addresses_are_tried_when_one_fails() {
    let rig = Rig::start(allowing(&["flaky.test"]), ProxyLimits { dial: SHORT * 3, ..ProxyLimits::DEFAULT });
    assert_eq!(rig.connect("flaky.test:1").status(), 200);
    assert_eq!(rig.dials(), ["1.2.3.5:1", "1.2.3.6:1", "1.2.3.4:1"]);

    let rig = Rig::start(allowing(&["dual.test"]), ProxyLimits { dial: TIMEOUT * 2, ..ProxyLimits::DEFAULT });
    assert_eq!(rig.connect("dual.test:1").status(), 200);
    assert_eq!(rig.dials(), ["[2a00::6]:1", "1.2.3.4:1"]);
}

#[test]
fn a_server_that_is_down_is_not_a_refusal() {
    let rig = Rig::allowing(&["*.a.test"]);
    assert_eq!(rig.connect("unknown.a.test:1").status(), 502);
    assert_eq!(rig.get("http://closed.a.test/").status(), 502);
    assert_eq!(rig.socks_to("unknown.a.test", 1).socks_reply(), 4);
    assert_eq!(rig.socks_to("closed.a.test", 1).socks_reply(), 5);
    assert!(rig.reasons().is_empty());

    let rig = Rig::start(allowing(&["silent.test"]), ProxyLimits { reach: SHORT, ..ProxyLimits::DEFAULT });
    assert_eq!(rig.connect("silent.test:1").status(), 504);
}

#[test]
fn curl_gets_through_in_all_three_ways() {
    let rig = Rig::allowing(&["a.test"]);
    let home = tempfile::tempdir().unwrap();
    let body = "0123456789".repeat(300_000);
    for (scheme, tunnel) in
        [("http", "--no-proxytunnel"), ("http", "--proxytunnel"), ("socks5h", "--no-proxytunnel")]
    {
        let curl = |url| {
            Command::new("curl")
                .args(["--disable", "--silent", "--fail", "--max-time", "20", "--noproxy", "", tunnel, url])
                .args(["--proxy", &format!("{scheme}://{}", rig.address)])
                .env("HOME", home.path())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let allowed = curl("http://a.test/file");
        let mut server = rig.accept();
        assert!(server.head().starts_with("GET /file HTTP/1.1\r\n"));
        let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        thread::spawn(move || server.send(response));
        let output = allowed.wait_with_output().unwrap();
        assert!(output.status.success() && output.stdout == body.as_bytes(), "{scheme} {tunnel}");
        assert!(!curl("http://b.test/file").wait().unwrap().success(), "{scheme} {tunnel}");
    }
    assert_eq!(rig.reasons(), [Reason::NotListed; 3]);
}
