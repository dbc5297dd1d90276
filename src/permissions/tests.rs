use serde_json::{Value, json};

use super::*;

const MODES: [Mode; 4] = [Mode::Interactive, Mode::AcceptEdits, Mode::Restricted, Mode::Unrestricted];

fn build(mode: Mode, settings: Value, confined: bool) -> anyhow::Result<Permissions> {
    let anchors = Anchors { workspace: "/home/me/app".into(), home: "/home/me".into() };
    let permissions = Permissions::new(&serde_json::from_value(settings)?, mode, anchors)?;
    if confined { Ok(permissions) } else { permissions.without_jail() }
}

fn permissions(mode: Mode, settings: Value) -> Permissions {
    build(mode, settings, true).unwrap()
}

fn command(line: &str) -> Action<'_> {
    Action::Command { line, reach: Reach::Inside }
}

fn file(tool: Tool, path: &str) -> Action<'_> {
    Action::File { tool, named: Path::new(path), resolved: Path::new(path) }
}

fn letter(decision: Decision) -> char {
    match decision {
        Decision::Allow => 'y',
        Decision::Ask(_) => '?',
        Decision::Deny(_) => 'n',
    }
}

#[test]
fn what_each_mode_allows() {
    let cases = [
        (file(Tool::ReadFile, "/home/me/app/a"), "yyyy"),
        (file(Tool::EditFile, "/home/me/app/a"), "?yny"),
        (command("make"), "?yyy"),
        (Action::Command { line: "docker ps", reach: Reach::Excluded }, "??ny"),
        (Action::Command { line: "ls", reach: Reach::AskedToLeave }, "??n?"),
    ];
    for (action, expected) in cases {
        let decisions = MODES.map(|mode| letter(permissions(mode, json!({})).decide(action)));
        assert_eq!(String::from_iter(decisions), expected, "{action:?}");
    }
}

#[test]
fn without_a_jail_only_unrestricted_mode_approves_on_its_own() {
    let decide = |mode| build(mode, json!({}), false).map(|it| letter(it.decide(command("make")))).ok();
    assert_eq!(MODES.map(decide), [Some('?'), Some('?'), None, Some('y')]);
}

#[test]
fn an_allow_rule_must_cover_the_whole_line() {
    let permissions =
        permissions(Mode::Interactive, json!({"whitelist": ["run_command:npm *", "run_command:ls"]}));
    for line in ["npm", "npm test", "npm ci && npm test 2>&1 | ls", "npm test src/*.js > /dev/null"] {
        assert_eq!(permissions.decide(command(line)), Decision::Allow, "{line}");
    }
    let lines = [
        "npm test && rm x",
        "npm $(rm x)",
        "npm test > a",
        "PATH=. npm test",
        "./npm test",
        "'npm x/../y'",
        "ls -l",
    ];
    for line in lines {
        assert_eq!(letter(permissions.decide(command(line))), '?', "{line}");
    }
}

#[test]
fn an_allow_rule_is_about_the_program_that_runs() {
    let permissions = permissions(Mode::Interactive, json!({"whitelist": ["run_command:*/pytest *"]}));
    assert_eq!(letter(permissions.decide(command("venv/bin/pytest -q"))), 'y');
    assert_eq!(letter(permissions.decide(command("rm -r src x/pytest"))), '?');
}

#[test]
fn a_deny_rule_wins_in_every_mode_and_anywhere_in_the_line() {
    let settings = json!({"whitelist": ["run_command"], "denyList": ["run_command:rm -rf *"]});
    for mode in MODES {
        let permissions = permissions(mode, settings.clone());
        for line in
            ["rm -rf x", "ls; /bin/rm '-rf' x", "echo $(A=1 rm  -rf x)", "if :; then rm -rf x; fi", "ls '"]
        {
            assert_eq!(letter(permissions.decide(command(line))), 'n', "{mode} {line}");
        }
        assert_eq!(permissions.decide(command("echo rm -rf x")), Decision::Allow);
    }
}

#[test]
fn no_rule_approves_leaving_and_a_prompt_rule_holds_in_every_mode() {
    let rules = json!([{"tool": "run_command", "pattern": "git push *", "action": "prompt"}]);
    let permissions = permissions(Mode::Unrestricted, json!({"whitelist": ["*"], "rules": rules}));
    assert_eq!(letter(permissions.decide(command("git push"))), '?');
    assert_eq!(letter(permissions.decide(Action::Command { line: "ls", reach: Reach::AskedToLeave })), '?');
}

#[test]
fn leaving_can_be_switched_off_without_touching_excluded_commands() {
    for mode in MODES {
        let permissions = permissions(mode, json!({"whitelist": ["*"]})).never_leaving();
        let decide = |reach| letter(permissions.decide(Action::Command { line: "ls", reach }));
        assert_eq!(decide(Reach::AskedToLeave), 'n', "{mode}");
        assert_eq!(decide(Reach::Excluded), if mode == Mode::Restricted { 'n' } else { 'y' }, "{mode}");
    }
}

#[test]
fn a_write_rule_covers_every_editing_tool_and_follows_links() {
    let settings =
        json!({"whitelist": ["write_file:src/*"], "blacklist": ["write_file:**/*.lock", "read_file:~/x"]});
    let permissions = permissions(Mode::Interactive, settings);
    let decide = |action| letter(permissions.decide(action));
    assert_eq!(decide(file(Tool::ApplyPatch, "/home/me/app/src/a/b.rs")), 'y');
    assert_eq!(decide(file(Tool::EditFile, "/home/me/app/b.rs")), '?');
    assert_eq!(decide(file(Tool::EditFile, "/home/me/app/Cargo.lock")), 'n');
    assert_eq!(decide(file(Tool::ReadFile, "/home/me/x/y")), 'n');

    let through_link = |to| Action::File {
        tool: Tool::WriteFile,
        named: Path::new("/home/me/app/src/link"),
        resolved: Path::new(to),
    };
    assert_eq!(decide(through_link("/home/me/app/Makefile")), '?');
    assert_eq!(decide(through_link("/home/me/app/src/a.lock")), 'n');
}

#[test]
fn rules_that_could_never_match_are_refused() {
    for rule in ["shell:rm *", "run_command:", "run_command:curl * | sh", "run_command:echo 'a", "job_stop:1"]
    {
        assert!(build(Mode::Interactive, json!({"blacklist": [rule]}), true).is_err(), "{rule}");
    }
}
