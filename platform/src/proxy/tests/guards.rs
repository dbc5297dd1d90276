use super::*;
use crate::proxy::network::own_addresses;

#[test]
fn an_unlisted_name_is_refused_without_a_lookup() {
    let rig = Rig::allowing(&["a.test:443"]);
    let (status, body) = rig.connect("b.test:443").response();
    assert_eq!(status, 403);
    assert_eq!(
        body,
        "The sandbox blocked a connection to b.test:443: it is not among the allowed domains. Allow b.test:443.\n"
    );
    assert_eq!(rig.get("http://a.test/").status(), 403);
    assert_eq!(rig.socks_to("b.test", 443).socks_reply(), 2);
    assert_eq!(rig.reasons(), [Reason::NotListed; 3]);
    assert!(rig.lookups().is_empty() && rig.dials().is_empty());
}

#[test]
fn a_listed_name_does_not_open_a_private_address() {
    let rig = Rig::allowing(&["*.a.test", "10.0.0.7:22"]);
    let (status, body) = rig.connect("private.a.test:443").response();
    assert_eq!(status, 403);
    assert!(body.contains("Allow 10.0.0.7:443."), "{body}");
    assert_eq!(rig.get("http://private.a.test/").status(), 403);
    assert_eq!(rig.socks_to("mapped.a.test", 443).socks_reply(), 2);
    assert_eq!(rig.reasons(), [Reason::Private(ip("10.0.0.7")); 3]);
    assert!(rig.dials().is_empty());
}

#[test]
fn a_private_address_that_is_written_out_is_reached() {
    let rig = Rig::allowing(&["private.test", "10.0.0.7:22"]);
    assert_eq!(rig.connect("10.0.0.7:22").status(), 200);
    assert_eq!(rig.connect("private.test:22").status(), 200);
    assert_eq!(rig.connect("private.other.test:22").status(), 403);
    assert_eq!(rig.dials(), ["10.0.0.7:22"; 2]);
}

#[test]
fn odd_spellings_of_a_private_address_are_refused() {
    let rig = Rig::allowing(&[]);
    let hosts =
        ["0x7f.1", "2130706433", "127.1.", "0", "[::ffff:127.0.0.1]", "[64:ff9b::a00:7]", "[2002:a00:7::]"];
    for host in hosts {
        assert_eq!(rig.connect(&format!("{host}:80")).status(), 403, "{host}");
        assert_eq!(rig.socks_to(host, 80).socks_reply(), 2, "{host}");
    }
    let reasons = rig.reasons();
    assert!(reasons.iter().all(|reason| matches!(reason, Reason::Private(_))), "{reasons:?}");
    assert!(rig.lookups().is_empty() && rig.dials().is_empty());
}

#[test]
fn this_machines_addresses_are_found() {
    assert!(own_addresses().unwrap().contains(&ip("127.0.0.1")));
}

#[test]
fn only_checked_addresses_are_dialled_after_one_lookup() {
    let rig = Rig::allowing(&["mixed.test"]);
    assert_eq!(rig.connect("MIXED.test.:443").status(), 200);
    assert_eq!(rig.lookups(), ["mixed.test"]);
    assert_eq!(rig.dials(), ["1.2.3.4:443"]);
}

#[test]
fn a_malformed_request_goes_nowhere() {
    let rig = Rig::allowing(&["a.test", "*.a.test"]);
    for url in ["http://a.test@b.test/", "http://b.test@a.test/", "https://a.test/", "http://a.test:0/", "/"]
    {
        assert_eq!(rig.send(format!("GET {url} HTTP/1.1\r\nHost: a.test\r\n\r\n")).status(), 400, "{url}");
    }
    for target in ["b.test@a.test:443", "a.test:99999", "b.test\0.a.test:443", "http://a.test/", "/"] {
        assert_eq!(rig.connect(target).status(), 400, "{target:?}");
    }
    for name in [&b"b.test\0.a.test"[..], b"b.test\r\n.a.test", b"b.test:1#.a.test", b"\xff.a.test", b""] {
        assert_eq!(rig.socks_to(name, 443).socks_reply(), 1, "{name:?}");
    }
    assert_eq!(rig.socks_to("a.test", 0).socks_reply(), 1);
    assert!(rig.lookups().is_empty() && rig.dials().is_empty());
}

#[test]
fn every_request_on_a_connection_is_checked() {
    let rig = Rig::allowing(&["a.test"]);
    let mut client =
        rig.send("GET http://a.test/ HTTP/1.1\r\n\r\nGET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n");
    let mut server = rig.accept();
    server.head();
    server.send("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok");
    assert_eq!(client.response(), (200, "ok".into()));
    assert_eq!(client.status(), 403);
    assert_eq!(rig.dials(), ["1.2.3.4:80"]);
}
