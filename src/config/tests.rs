use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::base::host::Host;

const KEY: &str = "sk-or-v1-0123456789abcdef0123456789abcdef";

const JSON: &str = r#"{
  "provider": "openrouter",
  "openrouter": { "apiKey": "abc", "model": "m" },
  "agent": { "maxIterations": 7 },
  "permissions": { "blacklist": ["run_command:rm *"] },
  "sandbox": { "excludedCommands": ["docker *"], "network": { "mode": "on" } }
}
"#;
const YAML: &str = "provider: openrouter
openrouter:
  apiKey: abc
  model: m
agent:
  maxIterations: 7
network:
  # timeout: 5
permissions:
  blacklist:
    - run_command:rm *
sandbox:
  excludedCommands: ['docker *']
  network:
    mode: on
";
const TOML: &str = r#"provider = "openrouter"
openrouter = { apiKey = "abc", model = "m" }
agent.maxIterations = 7
[permissions]
blacklist = ["run_command:rm *"]
[sandbox]
network.mode = "on"
excludedCommands = ["docker *"]
"#;

fn host_with(files: &[(&str, &[u8])]) -> (tempfile::TempDir, Host) {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let host = Host { env: BTreeMap::new(), home: folder.path().into(), autohand_home: folder.path().into() };
    (folder, host)
}

fn refusal(name: &str, contents: impl AsRef<[u8]>) -> String {
    let (_folder, host) = host_with(&[(name, contents.as_ref())]);
    format!("{:#}", load(&host, None).unwrap_err())
}

#[test]
fn every_format_gives_the_same_settings_also_as_windows_saves_it() {
    let read = |name, bytes: &[u8]| {
        let (_folder, host) = host_with(&[(name, bytes)]);
        let mut config = load(&host, None).unwrap();
        (config.file, config.notices) = (None, Vec::new());
        config
    };
    let expected = read("config.json", JSON.as_bytes());
    assert_eq!(expected.agent.max_iterations.get(), 7);
    assert_eq!(expected.sandbox.excluded_commands, ["docker *"]);
    for (name, text) in [("config.json", JSON), ("config.yaml", YAML), ("config.toml", TOML)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), windows.as_bytes(), &wide] {
            assert_eq!(format!("{:?}", read(name, bytes)), format!("{expected:?}"), "{text}");
        }
    }
}

#[test]
fn no_file_and_an_empty_file_mean_the_defaults() {
    for files in [&[][..], &[("config.json", &b"\n"[..])], &[("config.yaml", &b"# nothing\n"[..])]] {
        let (_folder, host) = host_with(files);
        let config = load(&host, None).unwrap();
        assert!(config.sandbox.enabled && config.provider.is_none() && config.notices.is_empty());
    }
}

#[test]
fn the_flag_wins_over_the_variable_which_wins_over_the_home() {
    let files =
        [("config.yml", &b"provider: home"[..]), ("b.yml", b"provider: env"), ("c.yml", b"provider: flag")];
    let (folder, mut host) = host_with(&files);
    assert_eq!(load(&host, None).unwrap().provider.unwrap(), "home");
    host.env.insert("AUTOHAND_CONFIG".into(), folder.path().join("b.yml").into());
    assert_eq!(load(&host, None).unwrap().provider.unwrap(), "env");
    assert_eq!(load(&host, Some(&folder.path().join("c.yml"))).unwrap().provider.unwrap(), "flag");
    assert!(
        load(&host, Some(&folder.path().join("absent.yml"))).unwrap_err().to_string().contains("absent.yml")
    );
}

#[test]
fn a_shadowed_file_and_unused_keys_are_announced() {
    let yaml = b"ui: {theme: dark, glow: 1}\nauth: {token: hunter2}\nagent: {colour: true}\n";
    let (_folder, host) = host_with(&[("config.yaml", yaml), ("config.json", b"{}")]);
    let notices = load(&host, None).unwrap().notices;
    assert_eq!(notices.len(), 2);
    assert!(notices[0].contains("config.json is not read"));
    assert!(notices[1].ends_with("these keys have no effect: auth, agent.colour, ui.glow"), "{notices:?}");
}

#[test]
fn errors_name_the_file_and_line_and_never_the_key() {
    let cases = [
        ("config.json", format!("{{\n\"openai\": {{\n\"apiKey\": \"{KEY}\" oops }} }}"), 3),
        ("config.json", format!("{{\n\"openai\": \"{KEY}\"\n}}"), 2),
        ("config.json", format!("{{\n\"permissions\": {{\n\"mode\": \"{KEY}\"}}\n}}"), 3),
        ("config.json", format!("{{\n\"sandbox\": {{\n\"{KEY}\": 1}}\n}}"), 3),
        ("config.yaml", format!("provider: openai\nopenai:\n  apiKey: *{KEY}\n"), 3),
        ("config.yaml", format!("provider: openai\nopenai:\n  apiKey: {KEY}: x\n"), 3),
        ("config.yaml", format!("provider: openai\nopenai: apiKey={KEY}\n"), 2),
        ("config.yaml", format!("provider: openai\n{KEY}: 1\n{KEY}: 2\n"), 3),
        ("config.yaml", format!("agent:\n  debug: true\n  maxIterations: {KEY}\n"), 3),
        ("config.toml", format!("[openai]\napiKey = {KEY}\n"), 2),
        ("config.toml", format!("[openai]\nmodel = 'm'\napiKey = ['{KEY}']\n"), 3),
    ];
    for (name, text, line) in cases {
        let message = refusal(name, &text);
        assert!(message.contains(&format!("{name}, line {line}: ")), "{text}\n{message}");
        assert!(!message.contains("0123456789"), "{message}");
    }
}

#[test]
fn a_restriction_is_never_lost_to_a_typo() {
    let cases = [
        (r#"{"sandbox": {"excludeCommands": []}}"#, "did you mean `excludedCommands`?"),
        (r#"{"sandbox": {"filesystem": {"denyread": []}}}"#, "did you mean `denyRead`?"),
        (r#"{"permissions": {"blaklist": []}}"#, "`permissions.blaklist`; did you mean `blacklist`?"),
        (r#"{"permisions": {}}"#, "did you mean `permissions`?"),
        (r#"{"sandbox.network.mode": "off"}"#, "did you mean `sandbox`?"),
        (r#"{"permissions": {"blacklist": ["run_comand:rm *"]}}"#, "names no tool"),
        (r#"{"permissions": {"blacklist": "run_command:rm *"}}"#, "must be a list"),
        (r#"{"permissions": {"blacklist": ["search"], "blacklist": []}}"#, "blacklist appears twice"),
        (r#"{"network": {"maxRetries": 9}}"#, "the most allowed is 5"),
    ];
    for (text, expected) in cases {
        let message = refusal("config.json", text);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn huge_deep_and_binary_files_are_refused() {
    let doubling = (1..60).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    assert!(
        refusal("config.yaml", format!("a0: &a0 [x]\n{}", String::from_iter(doubling))).contains("not valid")
    );
    assert!(refusal("config.json", " ".repeat(2 << 20)).contains("larger than 1 MiB"));
    assert!(refusal("config.json", b"{\"provider\": \"\xe9\"}").contains("save it as UTF-8"));
    for (name, start) in [("config.json", ""), ("config.yaml", "a: "), ("config.toml", "a = ")] {
        assert!(refusal(name, format!("{start}{}", "[".repeat(100_000))).contains("not valid"));
    }
}
