use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::config::{Anchors, Mode};
use crate::protocol::Tool;

const MODES: [Mode; 6] =
    [Mode::Interactive, Mode::AcceptEdits, Mode::Restricted, Mode::Unrestricted, Mode::Auto, Mode::Plan];

const REMOTE: Confinement = Confinement { is_jailed: false, is_connected_outward: true };

fn build(mode: Mode, settings: Value, confined: bool) -> anyhow::Result<Permissions> {
    let anchors = Anchors {
        workspace: "/home/me/app".into(),
        original: "/home/me/app".into(),
        home: "/home/me".into(),
    };
    let permissions = Permissions::new(&serde_json::from_value(settings)?, mode, anchors);
    if confined { Ok(permissions) } else { permissions.without_jail() }
}

fn permissions(mode: Mode, settings: Value) -> Permissions {
    build(mode, settings, true).unwrap()
}

fn command(line: &str) -> Action<'_> {
    Action::Command { line, placement: Placement::Inside }
}

fn file(tool: Tool, path: &str) -> Action<'_> {
    Action::File { tool, named: Path::new(path), resolved: Path::new(path) }
}

fn letter(decision: Judgement) -> char {
    match decision {
        Judgement::Allow => 'y',
        Judgement::Classify => 'c',
        Judgement::Ask(_) => '?',
        Judgement::Deny(_) => 'n',
    }
}

#[test]
fn what_each_mode_allows() {
    let cases = [
        (file(Tool::ReadFile, "/home/me/app/a"), "yyyyyy"),
        (file(Tool::EditFile, "/home/me/app/a"), "?ynycn"),
        (command("make"), "?yyycy"),
        (Action::Command { line: "docker ps", placement: Placement::Excluded }, "??nycn"),
        (Action::Command { line: "ls", placement: Placement::AskedToLeave }, "??n??n"),
        (Action::UserMemory, "??n??n"),
        (Action::External("mcp__db__query", REMOTE), "???yc?"),
    ];
    for (action, expected) in cases {
        let decisions = MODES.map(|mode| letter(permissions(mode, json!({})).decide(action)));
        assert_eq!(String::from_iter(decisions), expected, "{action:?}");
    }
}

#[test]
fn without_a_jail_only_unrestricted_mode_approves_on_its_own() {
    let decide = |mode| build(mode, json!({}), false).map(|it| letter(it.decide(command("make")))).ok();
    assert_eq!(MODES.map(decide), [Some('?'), Some('?'), None, Some('y'), Some('c'), None]);
}

#[test]
fn an_allow_rule_must_cover_the_whole_line() {
    let permissions =
        permissions(Mode::Interactive, json!({"whitelist": ["run_command:npm *", "run_command:ls"]}));
    for line in ["npm", "npm test", "npm ci && npm test 2>&1 | ls", "npm test src/*.js > /dev/null"] {
        assert_eq!(permissions.decide(command(line)), Judgement::Allow, "{line}");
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
        assert_ne!(letter(permissions.decide(command("echo rm -rf x"))), 'n');
    }
}

#[test]
fn no_rule_approves_leaving_and_a_prompt_rule_holds_in_every_mode() {
    let rules = json!([{"tool": "run_command", "pattern": "git push *", "action": "prompt"}]);
    let permissions = permissions(Mode::Unrestricted, json!({"whitelist": ["*"], "rules": rules}));
    assert_eq!(letter(permissions.decide(command("git push"))), '?');
    assert_eq!(
        letter(permissions.decide(Action::Command { line: "ls", placement: Placement::AskedToLeave })),
        '?'
    );
}

#[test]
fn leaving_can_be_switched_off_without_touching_excluded_commands() {
    for mode in MODES {
        let permissions = permissions(mode, json!({"whitelist": ["run_command:ls"]})).never_leaving();
        let decide = |placement| letter(permissions.decide(Action::Command { line: "ls", placement }));
        assert_eq!(decide(Placement::AskedToLeave), 'n', "{mode}");
        assert_eq!(decide(Placement::Excluded), if mode.is_read_only() { 'n' } else { 'y' }, "{mode}");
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
    for rule in [
        "shell:rm *",
        "run_command:",
        "run_command:curl * | sh",
        "run_command:echo 'a",
        "job_stop:1",
        "run_skill:deploy",
        "run_command:rm\u{a0}*",
        "mcp__",
        "mcp__db__query:x",
    ] {
        assert!(build(Mode::Interactive, json!({"blacklist": [rule]}), true).is_err(), "{rule}");
    }
}

#[test]
fn a_deny_rule_sees_through_programs_that_start_another() {
    let permissions = permissions(Mode::Unrestricted, json!({"blacklist": ["run_command:git push *"]}));
    let hidden = [
        "env A=1 -u B git push",
        "/usr/bin/env -i /usr/bin/git push origin",
        "env -S 'git push'",
        "sh -c 'cd x && git push'",
        "bash -eo pipefail -lc \"env sh -c 'git push'\"",
        "eval git push",
        "command git push",
        "timeout -s KILL 5 nice -n 3 nohup git push",
        "echo a | xargs -n 1 git push",
        "find . -name x -exec git push {} ';'",
        "flock lock -c 'git push'",
        "true && git >/dev/null push",
        "bash <<'END'\ngit push\nEND",
        "sh <<< 'git push'",
        "cat <<END\nsee `git push`\nEND",
        "echo git push | sh",
        "env -iu X git push",
        "sh -c $'git push'",
        "time { git push; }",
        "trap 'git push' EXIT",
        "git -C sub --no-pager push",
        &format!("{}ls", "env ".repeat(20)),
    ];
    for line in hidden {
        assert_eq!(letter(permissions.decide(command(line))), 'n', "{line}");
    }
    for line in [
        "env echo git push",
        "sh -c 'echo git push'",
        "sh run.sh -c 'git push'",
        "timeout 5 git pull",
        "bash <<END\ngit pull\nEND",
        "git -C push pull",
        "cat <<'END'\nsee `git push`\nEND",
    ] {
        assert_eq!(letter(permissions.decide(command(line))), 'y', "{line}");
    }
}

#[test]
fn the_built_in_blocks_are_few_and_no_rule_lifts_them() {
    let permissions = permissions(Mode::Unrestricted, json!({"whitelist": ["*"]}));
    let blocked = [
        "sudo ls",
        "env /sbin/mkfs.ext4 x",
        "rm -rf /",
        "rm -r -f /*",
        "sh -c 'rm -fR ~/'",
        "rm --recursive \"$HOME\"",
        "rm -rf x /home/me/.",
    ];
    for line in blocked {
        assert_eq!(letter(permissions.decide(command(line))), 'n', "{line}");
    }
    for line in
        ["grep sudo x", "command -v sudo", "rm -rf ./ /tmp/x ~/app/target *", "rm ~", "ls -R /", "echo '"]
    {
        assert_eq!(letter(permissions.decide(command(line))), 'y', "{line}");
    }
}

#[test]
fn auto_mode_sets_aside_the_rules_that_allow_any_code() {
    let cases = [
        ("*", "ls", 'c'),
        ("run_command:python3.12 *", "python3.12 x.py", 'c'),
        ("run_command:/bin/bash -c *", "/bin/bash -c ls", 'c'),
        ("run_command:npm *", "npm test", 'c'),
        ("run_command:uv run *", "uv run x", 'c'),
        ("run_command:py*", "python x", 'c'),
        ("run_command:git *", "git -c core.pager=sh log", 'c'),
        ("run_command:npm x *", "npm x a", 'c'),
        ("run_command:ls *", "ls -l", 'y'),
        ("run_command:python3 x.py", "python3 x.py", 'y'),
        ("run_command:cargo test *", "cargo test -q", 'y'),
    ];
    for (rule, line, expected) in cases {
        let with = |mode| permissions(mode, json!({ "whitelist": [rule] }));
        assert_eq!(letter(with(Mode::Auto).decide(command(line))), expected, "{rule}");
        assert_eq!(letter(with(Mode::Auto).classifying_all_shell().decide(command(line))), 'c');
        assert_eq!(letter(with(Mode::Interactive).classifying_all_shell().decide(command(line))), 'y');
    }
}

#[test]
fn rules_can_name_an_mcp_tool_or_a_whole_server() {
    let settings = json!({
        "whitelist": ["mcp__db"],
        "blacklist": ["mcp__db__drop*"],
        "availableTools": ["mcp__db", "mcp__db2__query"],
    });
    let permissions = permissions(Mode::Interactive, settings);
    let names = ["mcp__db__query", "mcp__db__drop_table", "mcp__db2__query", "mcp__db2__other"];
    assert_eq!(
        names.map(|name| letter(permissions.decide(Action::External(name, REMOTE)))),
        ['y', 'n', '?', 'n']
    );
}

#[test]
fn a_saved_approval_covers_its_call_and_no_wider_one() {
    let rule =
        |action| permissions(Mode::Interactive, json!({})).rule_for_always(action).map(|it| it.to_string());
    for action in
        [command("git commit -m 'a b'"), command("make X=1 2>&1"), file(Tool::EditFile, "/home/me/app/~/a")]
    {
        let saved = json!({ "whitelist": [rule(action).unwrap()] });
        assert_eq!(permissions(Mode::Interactive, saved).decide(action), Judgement::Allow, "{action:?}");
    }
    for action in
        [command("rm *.o"), command("cd x && rm -r y"), command("echo $A"), file(Tool::WriteFile, "/a*")]
    {
        assert_eq!(rule(action), None, "{action:?}");
    }
}

#[test]
fn always_covers_an_everyday_commands_other_arguments_only_inside_the_jail() {
    let rule =
        |action| permissions(Mode::Interactive, json!({})).rule_for_always(action).unwrap().to_string();
    assert_eq!(rule(command("git status --short")), "run_command:git status *");
    assert_eq!(rule(command("rm -r build")), "run_command:rm -r build");
    assert_eq!(
        rule(Action::Command { line: "git status -s", placement: Placement::Excluded }),
        "run_command:git status -s"
    );
}
