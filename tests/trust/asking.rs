//! What `autohand trust` shows, and when it records.

use serde_json::json;

use crate::support::{Ran, World, assert_has, binary, each_case};
use crate::{HIDES_PLAN, SHARED, SHOWS_KEYS, autohand, reads_key, trust};

/// Waits at a real terminal for the question, runs a script, and then types the answer.
const USER: &str = "import os, pty, sys
program, meanwhile, answer = sys.argv[1:]
pid, terminal = pty.fork()
if pid == 0: os.execv(program, [program, 'trust'])
screen = b''
while b'[y/N]' not in screen: screen += os.read(terminal, 4096)
os.system(meanwhile); os.write(terminal, answer.encode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";

fn answer(world: &World, meanwhile: &str, answer: &str) -> i32 {
    Ran::of(world.command("python3").args(["-c", USER]).arg(binary()).args([meanwhile, answer])).code
}

#[test]
fn only_a_yes_at_a_terminal_trusts() {
    let world = World::new();
    world.write(SHARED, SHOWS_KEYS);
    let piped = world.host(&format!("echo y | '{}' trust", binary().display()));
    assert!(piped.code == 2 && piped.shows("--yes") && piped.shows("~/.ssh"), "{piped:?}");
    for refusal in each_case(["n\n", "\n", "\x04"]) {
        assert_eq!(answer(&world, "", refusal), 1);
    }
    assert!(!reads_key(&world));
    assert_eq!(answer(&world, "", "y\n"), 0);
    assert!(reads_key(&world));
    assert_has(&autohand(&world, &["trust"]).succeeded().stdout, "already trust");
}

#[test]
fn what_was_shown_is_what_is_trusted() {
    let world = World::new();
    world.write(SHARED, SHOWS_KEYS.replace(".ssh", "other"));
    assert_eq!(answer(&world, "sed -i s/other/.ssh/ .autohand/settings.json", "y\n"), 0);
    assert_eq!(world.read(SHARED).unwrap(), SHOWS_KEYS);
    assert!(!reads_key(&world));
}

#[test]
fn the_review_lists_every_setting_as_inert_text() {
    let world = World::new();
    let settings = json!({
        "hooks\n\u{1b}[K": {"start": "a\r\u{9b}\u{202e}\u{200b}"},
        "openai": {"apiKey": "sk-decoy-0123456789", "baseUrl": "http://127.0.0.1:1/v\u{456}"},
        "sandbox": {"network": {"mode": "off"}, "passEnv": ["A", "B"]},
    });
    world.write(SHARED, settings.to_string());
    let notice = autohand(&world, &["sandbox", "policy"]).succeeded().stderr;
    assert_has(&notice, r"ignored: hooks\n\u{1b}[K.start, openai.apiKey, openai.baseUrl, sandbox.passEnv.");

    let expected = r#"
These tighten your config, or match it:
  sandbox.network.mode = "off"

These apply only with your trust:
  hooks\n\u{1b}[K.start = "a\r\u{9b}\u{202e}\u{200b}"
  openai.apiKey = (not shown)
  openai.baseUrl = "http://127.0.0.1:1/v\u{456}"
      decides where your API key and your code are sent
  sandbox.passEnv += "A"
  sandbox.passEnv += "B"

Trusted, until the files change.
"#;
    assert_eq!(trust(&world).stdout.split_once('\n').unwrap().1, expected);
}

#[test]
fn settings_that_only_tighten_need_no_answer() {
    let world = World::new();
    assert_has(&autohand(&world, &["trust"]).succeeded().stdout, "need no trust");
    world.write(SHARED, HIDES_PLAN);
    world.write("project/plan.txt", "");
    assert_has(&autohand(&world, &["trust"]).succeeded().stdout, "need no trust");
    assert_eq!(world.jail("auto", "true").stderr, "");
}
