use super::*;
use crate::proxy::upstream::TrafficKind;
use crate::proxy::{BadUpstream, Upstream};

const URL: &str = "http://me:p%40ss@private.corp.test:3128";
const AUTHORIZATION: &str = "Proxy-Authorization: Basic bWU6cEBzcw==\r\n";
const HOP: &str = "10.0.0.7:3128";

fn from(variables: &[(&str, &str)]) -> Result<Upstream, BadUpstream> {
    Upstream::from_variables(&|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
}

fn chained(entries: &[&str]) -> Rig {
    let upstream = from(&[("ALL_PROXY", URL), ("NO_PROXY", "direct.test")]).unwrap();
    Rig::start(ProxySettings { upstream, ..allowing(entries) }, ProxyLimits::DEFAULT)
}

fn route(upstream: &Upstream, destination: &str, traffic: TrafficKind) -> Option<String> {
    upstream.hop(&destination.parse().unwrap(), traffic).map(|hop| hop.address.to_string())
}

#[test]
fn the_most_specific_variable_wins() {
    let variables =
        [("http_proxy", "lower"), ("HTTP_PROXY", "upper"), ("https_proxy", ""), ("ALL_PROXY", "[::1]:8")];
    let upstream = from(&variables).unwrap();
    assert_eq!(route(&upstream, "a.test", TrafficKind::PlainHttp).unwrap(), "lower:80");
    assert_eq!(route(&upstream, "a.test", TrafficKind::Tunnel).unwrap(), "[::1]:8");
    assert!(from(&[("http_proxy", URL), ("https_proxy", URL), ("all_proxy", "socks5://unused")]).is_ok());
}

#[test]
fn no_proxy_exempts_names_ports_and_ranges() {
    let upstream =
        from(&[("all_proxy", URL), ("no_proxy", "a.test, .b.test:22,<local>,10.0.0.0/8,::1,")]).unwrap();
    for direct in ["a.test", "x.a.test", "x.b.test:22", "10.1.1.1", "::1"] {
        assert_eq!(route(&upstream, direct, TrafficKind::Tunnel), None, "{direct}");
    }
    for proxied in ["xa.test", "b.test:443", "11.1.1.1"] {
        assert!(route(&upstream, proxied, TrafficKind::Tunnel).is_some(), "{proxied}");
    }
    assert_eq!(
        route(&from(&[("all_proxy", URL), ("no_proxy", "*")]).unwrap(), "a.test", TrafficKind::Tunnel),
        None
    );
}

#[test]
fn the_value_of_a_variable_is_never_shown() {
    let fault = |url| from(&[("HTTPS_PROXY", url)]).unwrap_err();
    assert_eq!(fault("https://me:secret@corp.test"), BadUpstream::Scheme("HTTPS_PROXY".into()));
    assert_eq!(fault("socks5://corp.test"), BadUpstream::Scheme("HTTPS_PROXY".into()));
    assert_eq!(fault("http://me:secret@corp.test:x"), BadUpstream::Malformed("HTTPS_PROXY".into()));
    assert_eq!(format!("{:?}", from(&[("all_proxy", URL)]).unwrap()), "Upstream { .. }");
}

#[test]
fn a_tunnel_is_chained_by_name_even_if_it_does_not_resolve_here() {
    let rig = chained(&["*.a.test"]);
    for name in ["www.a.test", "unknown.a.test", "slow.a.test"] {
        let (mut client, mut hop) = (rig.socks_to(name, 22), rig.accept());
        assert_eq!(
            hop.head(),
            format!("CONNECT {name}:22 HTTP/1.1\r\nHost: {name}:22\r\n{AUTHORIZATION}\r\n")
        );
        hop.send("HTTP/1.1 200 OK\r\n\r\nbanner");
        assert_eq!(client.socks_reply(), 0, "{name}");
        client.expect("banner");
        assert_joined(client, hop);
    }
    assert_eq!(rig.dials(), [HOP; 3]);
}

#[test]
fn plain_http_is_chained_in_absolute_form() {
    let rig = chained(&["a.test"]);
    let (mut client, mut hop) = (rig.get("http://A.test/x?y"), rig.accept());
    assert_eq!(hop.head(), format!("GET http://a.test/x?y HTTP/1.1\r\nHost: a.test\r\n{AUTHORIZATION}\r\n"));
    hop.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
    assert_eq!(client.response(), (200, "ok".into()));
}

#[test]
fn the_guards_hold_behind_an_upstream_proxy() {
    let rig = chained(&["*.a.test", "unknown", "unknown.internal"]);
    for target in ["b.test:443", "private.a.test:443", "mixed.a.test:443", HOP] {
        assert_eq!(rig.connect(target).status(), 403, "{target}");
    }
    for local in ["unknown:443", "unknown.internal:443"] {
        assert_eq!(rig.connect(local).status(), 502, "{local}");
    }
    assert!(rig.dials().is_empty());
}

#[test]
fn exempt_hosts_and_loopback_are_dialled_directly_without_the_password() {
    let rig = chained(&["direct.test", "loopback.test", "127.0.0.1"]);
    for host in ["direct.test", "loopback.test"] {
        let _client = rig.get(&format!("http://{host}/"));
        assert_eq!(rig.accept().head(), format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"));
    }
    assert_eq!(rig.dials(), ["1.2.3.4:80", "127.0.0.1:80"]);
}

#[test]
fn the_password_is_not_echoed_into_the_jail() {
    let rig = chained(&["a.test"]);
    for request in ["CONNECT a.test:443", "GET http://a.test/"] {
        let (mut client, mut hop) = (rig.send(format!("{request} HTTP/1.1\r\n\r\n")), rig.accept());
        let echo = hop.head();
        hop.send(format!("HTTP/1.1 407 No\r\nContent-Length: {}\r\n\r\n{echo}", echo.len()));
        let explanation =
            "The upstream proxy refused the request with status 407 Proxy Authentication Required.\n";
        assert_eq!(client.response(), (502, explanation.into()), "{request}");
    }
    assert_eq!(rig.send("TRACE http://a.test/ HTTP/1.1\r\nMax-Forwards: 0\r\n\r\n").status(), 501);
}
