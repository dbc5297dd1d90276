//! The scrubber of each format, with every name on the allowlist: the worst that a profile could ask.

use autohand::base::scrub::{MAX_CONFIG_BYTES, ScrubError, ScrubFormat};
use proptest::prelude::*;

use crate::seeded;
use crate::support::each_case;

/// A config, and what is left of it.
const SAMPLES: [(ScrubFormat, &str, &str); 7] = [
    (
        ScrubFormat::Lines,
        "; old: SECRET\nfund = false\n//h/:_authToken=SECRET\n_auth=SECRET\n//h/:_password=SECRET\nSECRET\n\
         @a:registry=https://me:SECRET@h/npm/ ; SECRET\nomit[]=dev\n",
        "fund=false\n@a:registry=https://h/npm/\nomit[]=dev\n",
    ),
    (
        ScrubFormat::Ini,
        "[global]\nextra-index-url =\n  https://me:SECRET@a/simple\n  # SECRET\n  https://SECRET@b/simple\n\
         password = one\n  SECRET = two\nproxy: me:SECRET@p:1\n",
        "[global]\nextra-index-url = \n    https://a/simple\n    https://b/simple\nproxy = p:1\n",
    ),
    (
        ScrubFormat::Properties,
        "! SECRET\nrepoPassword=one\\\n  SECRET\norg.gradle.jvmargs : -Xmx2g \\\n  -Da=b\n\
         url=https\\://me\\:SECRET@h/\nargs=-Djavax.net.ssl.keyStorePassword=SECRET\n",
        "org.gradle.jvmargs=-Xmx2g -Da=b\nurl=https://h/\n",
    ),
    (
        ScrubFormat::Properties,
        "\"//h/:_authToken\" SECRET\n\"@a:registry\" \"https://h/x?t=SECRET\"\n",
        "\"@a:registry\" \"https://h/x\"\n",
    ),
    (
        ScrubFormat::Toml,
        "# SECRET\n[alias]\nup = ['publish', '--token', 'SECRET']\nt = ['test', '-q']\n\
         [registries.own]\nindex = 'sparse+https://me:SECRET@h/'\ntoken = '''\nSECRET'''\n",
        "[alias]\nt = [\"test\", \"-q\"]\n\n[registries.own]\nindex = \"sparse+https://h/\"\n",
    ),
    (
        ScrubFormat::Yaml,
        "channels:\n  - https://h/t/SECRET/own\n  - defaults\nnpmScopes:\n  a:\n    npmAuthToken: SECRET\n\
         \x20   npmRegistryServer: https://h/0123456789abcdefSECRET/ # SECRET\n",
        "channels: [\"https://h/t/hidden/own\",\"defaults\"]\n\
         npmScopes: {\"a\":{\"npmRegistryServer\":\"https://h/hidden/\"}}\n",
    ),
    (
        ScrubFormat::Xml,
        "<?xml version=\"1.0\"?>\n<settings a=\"SECRET\"><!-- SECRET -->\n<servers><server>\n\
         <password><![CDATA[SECRET]]></password></server></servers>\n<url>\nhttps://me:SECRET@h/a&amp;b\n</url>\n\
         </settings>\n",
        "<settings>\n<url>https://h/a&amp;b</url>\n</settings>\n",
    ),
];

fn scrub(format: ScrubFormat, input: impl AsRef<[u8]>) -> Result<String, ScrubError> {
    format.scrub(input.as_ref(), &|_| true).map(|scrubbed| scrubbed.text)
}

#[test]
fn settings_stay_and_secrets_go() {
    for (format, input, expected) in each_case(SAMPLES) {
        assert_eq!(scrub(format, input).unwrap(), expected);
        assert_eq!(scrub(format, expected).unwrap(), expected);
    }
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    for (format, input, expected) in each_case(SAMPLES) {
        assert_eq!(scrub(format, format!("\u{feff}{}", input.replace('\n', "\r\n"))).unwrap(), expected);
    }
}

#[test]
fn a_lone_cr_cannot_carry_a_token_past_the_filter() {
    let scrubbed = ScrubFormat::Lines.scrub(b"tag=a\rkey=SECRET\r", &|name| name == "tag").unwrap();
    assert_eq!(scrubbed.text, "tag=a\n");
}

#[test]
fn only_switches_need_no_listing() {
    let scrubbed =
        ScrubFormat::Lines.scrub(b"fund=False\nmine=SECRET\ntag=next\n", &|name| name == "tag").unwrap();
    assert_eq!(scrubbed.text, "fund=False\ntag=next\n");
    assert!(scrubbed.withheld);
}

#[test]
fn what_does_not_parse_is_refused_by_line() {
    let deep = "<a>".repeat(100_000);
    for (format, input, message) in each_case([
        (ScrubFormat::Lines, &b"a=1\n[SECRET]\n"[..], "line 2: a section, in a format that has none"),
        (ScrubFormat::Lines, b"a=1\nb=\xe9\n", "line 2: not UTF-8; save the file as UTF-8"),
        (ScrubFormat::Ini, b"[a]\nSECRET\n", "line 2: expected `key = value`"),
        (ScrubFormat::Toml, b"a = 1\ntoken = SECRET\n", "line 2: not valid TOML"),
        (ScrubFormat::Yaml, b"a: 1\nb: [SECRET", "line 2: not a valid YAML mapping"),
        (ScrubFormat::Xml, b"<a>\n<b>SECRET</a>", "line 2: a closing tag that does not match"),
        (ScrubFormat::Xml, b"<!DOCTYPE a [<!ENTITY b 'c'>]><a/>", "line 1: a DOCTYPE"),
        (ScrubFormat::Xml, deep.as_bytes(), "line 1: elements nested more than 32 deep"),
    ]) {
        assert_eq!(scrub(format, input).unwrap_err().to_string(), message);
    }
}

#[test]
fn a_config_past_a_limit_is_refused() {
    assert_eq!(scrub(ScrubFormat::Yaml, vec![b'['; MAX_CONFIG_BYTES + 1]), Err(ScrubError::TooLarge));
    assert_eq!(scrub(ScrubFormat::Lines, "a=1\n".repeat(50_001)), Err(ScrubError::TooManySettings));
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let aliases = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    for (format, input) in each_case([
        (ScrubFormat::Toml, format!("a = {}", nested(100))),
        (ScrubFormat::Toml, format!("a = {}", nested(100_000))),
        (ScrubFormat::Toml, format!("{}a = 1", "a.".repeat(100_000))),
        (ScrubFormat::Yaml, format!("a: {}", nested(100))),
        (ScrubFormat::Yaml, format!("a:\n{}b", "- ".repeat(100_000))),
        (ScrubFormat::Yaml, format!("a0: &a0 x\n{}", aliases.collect::<String>())),
    ]) {
        assert!(scrub(format, &input).is_err(), "{input:.40}");
    }
}

#[test]
fn closing_tags_do_not_each_read_the_file_again() {
    let many = format!("<a>{}</a>", "<b/>".repeat(200_000));
    assert_eq!(scrub(ScrubFormat::Xml, many).unwrap(), "<a/>\n");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_password_survives_in_a_url(
        user in "[a-z@.]{0,8}",
        password in "[a-z%!*:@?+=]{0,4}SECRET[a-z0-9%!*:@?+=]{0,4}|[a-z+]{0,4}/SECRET[a-z0-9/+=]{0,4}",
    ) {
        let url = format!("https://{user}:{password}@example.com/simple");
        for (format, config) in each_case([
            (ScrubFormat::Lines, format!("a={url},{url}")),
            (ScrubFormat::Ini, format!("[s]\na = {url}\n {url}")),
            (ScrubFormat::Properties, format!("a {url}")),
            (ScrubFormat::Toml, format!("a = ['{url}']")),
            (ScrubFormat::Yaml, format!("'{url}': true\na: '{url}'")),
            (ScrubFormat::Xml, format!("<a><b>{url}</b></a>")),
        ]) {
            let text = scrub(format, config).unwrap();
            prop_assert!(!text.contains("SECRET"), "{text}");
        }
    }
}
