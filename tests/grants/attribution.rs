//! A denial belongs to the request that caused it, whichever request is the latest.

use serde_json::{Value, json};

use crate::agent;
use crate::log::entries;
use crate::support::model::{Model, command_call};
use crate::support::{Ran, World, backends, each_case, on_macos, shell_wait_for, skip};

const BY_EARLIER_COMMAND: &str = "made by the earlier command";

#[derive(Clone, Copy, Debug)]
enum Denied {
    WriteOutside,
    WriteToHook,
    Connection,
}

impl Denied {
    /// The target of the attempt has `name` in it.
    fn command(self, name: &str) -> String {
        match self {
            Self::WriteOutside => format!("touch ~/other/{name}"),
            Self::WriteToHook => format!("cp README.md .git/hooks/{name}"),
            Self::Connection => format!("curl -sS https://{name}.test/"),
        }
    }

    /// The guard's and the proxy's refusals come with the next result, whichever request that is for.
    fn is_always_told(self) -> bool {
        !matches!(self, Self::WriteOutside)
    }
}

/// The names in the two commands' targets. Each is also the name of a git hook.
const EARLIER: &str = "pre-push";
const LATER: &str = "pre-commit";

#[track_caller]
fn for_each_denial(test: impl Fn(&str, Denied)) {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    for backend in each_case(backends()) {
        for denied in each_case([Denied::WriteOutside, Denied::WriteToHook, Denied::Connection]) {
            test(backend, denied);
        }
    }
}

fn allowlist() -> Value {
    json!({"network": {"mode": "allowlist"}})
}

/// `expected` has, for each logged command, the names that its denials' targets hold.
#[track_caller]
fn assert_logged(world: &World, expected: &[&[&str]]) {
    let commands = Vec::from_iter(entries(world).into_iter().filter(|entry| entry["action"] == "run"));
    let names = |command: &Value| {
        let denials = command["denials"].as_array().unwrap();
        let is_named = |name: &&str| denials.iter().any(|it| it["target"].as_str().unwrap().contains(name));
        Vec::from_iter([EARLIER, LATER].into_iter().filter(is_named))
    };
    assert_eq!(Vec::from_iter(commands.iter().map(names)), expected, "{:#}", json!(commands));
}

#[track_caller]
fn assert_not_told_as_its_own(result: &str, denied: Denied) {
    let lines = Vec::from_iter(result.lines().filter(|line| line.contains(EARLIER)));
    assert_eq!(!lines.is_empty(), denied.is_always_told(), "{result}");
    assert!(lines.iter().all(|line| line.contains(BY_EARLIER_COMMAND)), "{result}");
}

#[test]
fn a_jobs_denial_is_not_that_of_a_command_that_runs_meanwhile() {
    for_each_denial(|backend, denied| {
        let world = World::new();
        let job = format!("while sleep 0.05; do {}; echo > round; done", denied.command(EARLIER));
        // The job's second attempt from here on lies wholly within the command.
        let two_rounds = format!("for _ in 1 2; do rm -f round; {}; done", shell_wait_for("round"));
        let calls = [
            ("run_command", json!({"command": job, "background": true})),
            command_call(&format!("{two_rounds}; echo its own reason; exit 3")),
            command_call(&format!("{two_rounds}; {}", denied.command(LATER))),
            ("job_stop", json!({"id": 1})),
        ];
        let told = agent(&world, backend, allowlist(), &calls);
        assert_logged(&world, &[&[EARLIER], &[], &[LATER]]);
        assert!(told[1].starts_with("its own reason\n[exit status 3]"), "{told:#?}");
        assert_not_told_as_its_own(&told[1], denied);
        assert_not_told_as_its_own(&told[2], denied);
        let own = told[2].lines().find(|line| line.contains("blocked") && line.contains(LATER));
        assert!(own.is_some_and(|line| !line.contains(BY_EARLIER_COMMAND)), "{told:#?}");
    });
}

#[test]
fn the_denial_of_a_process_that_was_left_behind_goes_to_the_command_that_started_it() {
    for_each_denial(|backend, denied| {
        let world = World::new();
        let (go, attempt) = (shell_wait_for("go"), denied.command(EARLIER));
        let calls = [
            command_call(&format!("({go}; {attempt}; echo > tried) > /dev/null 2>&1 &")),
            command_call(&format!("echo > go; {}; echo its own reason; exit 3", shell_wait_for("tried"))),
        ];
        let told = agent(&world, backend, allowlist(), &calls);
        assert_logged(&world, &[&[EARLIER], &[]]);
        assert_eq!(told[0], "[exit status 0]");
        assert!(told[1].starts_with("its own reason\n[exit status 3]"), "{told:#?}");
        assert_not_told_as_its_own(&told[1], denied);
    });
}

#[test]
fn a_hook_leaves_a_jobs_denial_for_the_model() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    for backend in each_case(backends()) {
        let world = World::new();
        let job = format!(
            "{}; {}; echo > tried; sleep 60",
            shell_wait_for("go"),
            Denied::WriteToHook.command(EARLIER)
        );
        // It waits for the job's attempt, before the second command alone.
        let hook =
            format!("if [ -e hooked ]; then echo > go; {}; fi; echo > hooked", shell_wait_for("tried"));
        let model = Model::calling(&[
            ("run_command", json!({"command": job, "background": true})),
            command_call("true"),
        ]);
        world.write("project/hook.sh", hook);
        model.configure(
            &world,
            json!({"hooks": {"preCommand": format!("sh {}/hook.sh", world.project.display())}}),
        );
        Ran::of(world.autohand().args(["--bypass-permissions", "--sandbox-backend", backend, "work"]))
            .succeeded();
        assert_not_told_as_its_own(&model.heard("tool")[1], Denied::WriteToHook);
    }
}

#[test]
fn a_process_that_outlives_many_requests_still_has_its_own_denial() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    for backend in each_case(backends()) {
        let world = World::new();
        let (go, attempt) = (shell_wait_for("go"), Denied::WriteToHook.command(EARLIER));
        let mut calls = vec![command_call(&format!("({go}; {attempt}; echo > tried) > /dev/null 2>&1 &"))];
        calls.extend((0..70).map(|number| command_call(&format!("echo {number}"))));
        calls.push(command_call(&format!("echo > go; {}", shell_wait_for("tried"))));
        let told = agent(&world, backend, json!({}), &calls);
        assert_not_told_as_its_own(told.last().unwrap(), Denied::WriteToHook);
    }
}
