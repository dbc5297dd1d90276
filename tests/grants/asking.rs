//! On a terminal, `sandbox run` asks about a host that is not listed. The host here is `localhost`,
//! so a yes gets as far as the refusal of its address.

use serde_json::json;

use crate::configure;
use crate::support::runner::{at_terminal, in_each_jail};
use crate::support::shell_wait_for;

const SCRIPT: &str =
    "for _ in 1 2; do curl -s --noproxy '' localhost:1; done; echo; read -p ready line; echo got $line";
const ASKED: &str = "see('let the jail connect to localhost:1?')";
/// The terminal is the command's again, and is left as it was.
const AFTER: &str = "see('ready'); type('keys\\r'); see('got keys'); assert status() == 0 and termios.tcgetattr(terminal) == modes";

fn answering(keys: &str, expected: &str) {
    in_each_jail(|world, runner| {
        configure(world, json!({"network": {"mode": "allowlist"}}));
        let user = format!("{ASKED}; type('{keys}\\r'); see('{expected}'); see('{expected}'); {AFTER}");
        at_terminal(world, runner, SCRIPT, &user).succeeded();
    });
}

#[test]
fn one_yes_does_for_the_whole_command() {
    answering("once", "is a private or local address");
}

#[test]
fn always_is_saved_and_needs_no_trust() {
    in_each_jail(|world, runner| {
        configure(world, json!({"network": {"mode": "allowlist"}}));
        at_terminal(world, runner, SCRIPT, &format!("{ASKED}; type('a\\r'); {AFTER}")).succeeded();
        at_terminal(world, runner, SCRIPT, &format!("see('is a private or local address'); {AFTER}"))
            .succeeded();
    });
}

#[test]
fn anything_else_is_a_no() {
    answering("", "the user declined it");
    answering("2;1$y", "the user declined it");
}

#[test]
fn a_command_that_gives_up_takes_its_question_along() {
    in_each_jail(|world, runner| {
        configure(world, json!({"network": {"mode": "allowlist"}}));
        let user = format!("{ASKED}; assert status() == 28 and termios.tcgetattr(terminal) == modes");
        at_terminal(world, runner, "curl -s --max-time 3 --noproxy '' localhost:1", &user).succeeded();
    });
}

#[test]
fn a_question_is_withdrawn_when_its_client_gives_up_and_a_late_answer_goes_nowhere() {
    in_each_jail(|world, runner| {
        configure(world, json!({"network": {"mode": "allowlist"}}));
        // A client that came at once would keep the question open.
        let script =
            format!("curl -s --max-time 2 --noproxy '' localhost:1; {}; {SCRIPT}", shell_wait_for("seen"));
        let user = format!(
            "{ASKED}; see('withdrawn'); type('a\\r'); open('seen', 'w'); {ASKED}; type('n\\r'); see('the user declined it'); {AFTER}"
        );
        at_terminal(world, runner, &script, &user).succeeded();
        assert!(!world.has("project/.autohand/settings.local.json"));
    });
}
