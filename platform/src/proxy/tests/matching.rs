use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;

use super::{ip, list};
use crate::policy::tests::seeded;
use crate::proxy::address::is_private;
use crate::proxy::{Destination, Domain, Malformed};

fn allows(entry: &str, destination: &str) -> bool {
    list(&[entry]).matching(&destination.parse().unwrap()).is_some()
}

#[test]
fn a_destination_has_one_spelling() {
    for (text, normal) in [
        ("Example.COM.", "example.com:443"),
        ("bücher.example:80", "xn--bcher-kva.example:80"),
        ("ｅxample。com", "example.com:443"),
        ("0x7f.1", "127.0.0.1:443"),
        ("2130706433:80", "127.0.0.1:80"),
        ("0177.0.0.1.", "127.0.0.1:443"),
        ("１２７.0.0.1", "127.0.0.1:443"),
        ("[::ffff:7f00:1]:8", "127.0.0.1:8"),
        ("0:0::1", "[::1]:443"),
    ] {
        assert_eq!(text.parse::<Destination>().unwrap().to_string(), normal, "{text}");
    }
}

#[test]
fn a_bad_entry_names_its_fault() {
    for (text, fault) in [
        ("", Malformed::NoHost),
        (":443", Malformed::NoHost),
        ("https://example.com", Malformed::Url),
        ("user@example.com", Malformed::Url),
        ("10.0.0.0/8", Malformed::Url),
        ("a.test\0.b.test", Malformed::Character('\0')),
        ("a%2eb.test", Malformed::Character('%')),
        ("a.test ", Malformed::Character(' ')),
        ("a＄b.test", Malformed::Character('$')),
        ("a..test", Malformed::Host),
        (".a.test", Malformed::Host),
        ("a.test..", Malformed::Host),
        ("--yes", Malformed::Host),
        ("1.2.3.4.5", Malformed::Host),
        (&format!("{}.test", "a".repeat(64)), Malformed::Host),
        (&format!("{}test", "a.".repeat(125)), Malformed::Host),
        ("a.test:", Malformed::Port),
        ("a.test:0", Malformed::Port),
        ("a.test:+80", Malformed::Port),
        ("a.test:65536", Malformed::Port),
        ("*", Malformed::TooWide),
        ("*:443", Malformed::TooWide),
        ("*.com", Malformed::TooWide),
        ("*.COM.", Malformed::TooWide),
        ("*.co.uk", Malformed::TooWide),
        ("*a.test", Malformed::Wildcard),
        ("*.*.a.test", Malformed::Wildcard),
        ("*.1.2.3.4", Malformed::Wildcard),
        ("010.0.0.1", Malformed::Spelling(ip("8.0.0.1"))),
        ("8080", Malformed::Spelling(ip("0.0.31.144"))),
    ] {
        assert_eq!(text.parse::<Domain>(), Err(fault), "{text:?}");
    }
}

#[test]
fn private_addresses_are_told_from_public_ones() {
    let private = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.9.9.9 169.254.0.1 172.16.0.0 \
        172.31.255.255 192.0.0.1 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::1.2.3.4 fe80::1 \
        fec0::1 fd00::1 ff02::1 64:ff9b:1::1 ::ffff:0:1.2.3.4 2001::1 2001:db8::1";
    let public = "1.2.3.4 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
        2a00::1 2001:200::1 64:ff9b::1.2.3.4";
    for address in private.split(' ') {
        assert!(is_private(ip(address), &[]), "{address}");
    }
    for address in public.split(' ') {
        assert!(!is_private(ip(address), &[]), "{address}");
    }
    assert!(is_private(ip("1.2.3.4"), &[ip("1.2.3.4")]));
    assert!(is_private(ip("64:ff9b::1.2.3.4"), &[ip("1.2.3.4")]));
}

/// Few letters, so that names often share a suffix.
const NAME: &str = "[ab]{1,2}(\\.[ab]{1,2}){1,3}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn matching_goes_by_whole_labels(entry in NAME, prefix in "[ab]?|[ab]\\.", other in NAME) {
        for name in [format!("{prefix}{entry}"), format!("{entry}.{other}"), other] {
            let (labels, parent): (Vec<_>, Vec<_>) = (name.split('.').collect(), entry.split('.').collect());
            let is_below = labels.len() > parent.len() && labels.ends_with(&parent);
            for spelling in [name.clone(), name.to_uppercase(), format!("{name}.")] {
                prop_assert_eq!(allows(&entry, &spelling), labels == parent);
                prop_assert_eq!(allows(&format!("*.{entry}"), &spelling), is_below);
            }
        }
    }

    #[test]
    fn a_port_narrows_an_entry(name in NAME, listed in 1..4u16, wanted in 1..4u16) {
        let destination = format!("{name}:{wanted}");
        prop_assert!(allows(&name, &destination));
        prop_assert_eq!(allows(&format!("{name}:{listed}"), &destination), listed == wanted);
    }

    #[test]
    fn what_parses_is_safe_to_show_and_allows_itself(text in "[aB01x._:ü。＠\\[\\]-]{1,6}|\\PC{1,4}|(?s:.{1,3})") {
        if let Ok(destination) = text.parse::<Destination>() {
            let shown = destination.to_string();
            prop_assert!(shown.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c)));
            prop_assert!(allows(&shown, &text));
        }
        if let Ok(domain) = text.parse::<Domain>() {
            prop_assert_eq!(domain.to_string().parse(), Ok(domain));
        }
    }

    #[test]
    fn an_address_is_judged_alike_in_every_form(bits: u32) {
        let address = Ipv4Addr::from_bits(bits);
        for spelling in [bits.to_string(), format!("{bits:#x}"), format!("0{bits:o}"), format!("::ffff:{address}")] {
            prop_assert!(allows(&address.to_string(), &spelling));
        }
        let bits = u128::from(bits);
        for wrapped in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80 | 1] {
            let wrapped = IpAddr::V6(Ipv6Addr::from_bits(wrapped));
            prop_assert_eq!(is_private(wrapped, &[]), is_private(address.into(), &[]));
        }
    }
}

#[test]
fn what_is_within_two_entries_is_what_both_match() {
    let entries =
        ["a.test", "a.test:443", "x.a.test:80", "*.a.test", "*.x.a.test:443", "b.test", "127.0.0.1"];
    let entries = entries.map(|text| text.parse::<crate::proxy::Domain>().unwrap());
    let hosts = ["a.test", "x.a.test", "y.x.a.test", "b.test", "127.0.0.1"];
    for (first, second) in entries.iter().flat_map(|first| entries.iter().map(move |second| (first, second)))
    {
        for text in hosts.iter().flat_map(|host| [80, 443].map(|port| format!("{host}:{port}"))) {
            let destination = text.parse().unwrap();
            let is_within = first.within(second).is_some_and(|both| both.matches(&destination));
            assert_eq!(
                is_within,
                first.matches(&destination) && second.matches(&destination),
                "{first} {second} {text}"
            );
        }
    }
}
