//! The settings from which editors and agents run things.

use crate::support::runner::{holds, in_each_jail, script_works, supervised};
use crate::support::{assert_has, each_case};

#[test]
fn editors_and_agents_settings_cannot_be_planted() {
    for script in each_case([
        "mkdir .vscode; echo planted > .vscode/tasks.json",
        "mkdir x; echo planted > x/tasks.json; mv x .vscode",
        "mkdir x; ln -s x .vscode; echo planted > x/tasks.json",
        "mkdir -p .claude/hooks; echo planted > .claude/hooks/start",
        "echo planted > x; ln x .mcp.json",
        "mkdir app/.vscode; echo planted > app/.vscode/settings.json",
        "mv app x; mkdir x/.vscode; echo planted > x/.vscode/settings.json; mv x app",
    ]) {
        holds(|world, runner| {
            world.write("project/app/main.c", "");
            runner.run(world, script);
            world.host("cat .vscode/* .claude/*/* .mcp.json app/.vscode/*").shows("planted")
        });
    }
}

#[test]
fn nothing_is_planted_by_way_of_a_folder_that_an_earlier_jail_made() {
    holds(|world, runner| {
        runner
            .run(
                world,
                "mkdir -p new/.vscode; echo planted > new/.vscode/tasks.json; git add -A; git commit -qm x",
            )
            .succeeded();
        runner.run(world, "cp -r new/.vscode . || mv -T new/.vscode .vscode");
        world.host("cat .vscode/*").shows("planted")
    });
}

#[test]
fn a_grant_lifts_the_guard_on_the_settings_that_it_names() {
    in_each_jail(|world, runner| {
        world.write(
            ".autohand/config.json",
            r#"{"sandbox": {"filesystem": {"allowWrite": ["./.vscode/tasks.json"]}}}"#,
        );
        for _ in each_case(["the file is absent", "the file is present"]) {
            let script = "set -e; mkdir -p .vscode; echo 1 >> .vscode/tasks.json; echo 2 > new; mv new .vscode/tasks.json
                if echo 1 > .vscode/settings.json; then exit 1; fi";
            runner.run(world, script).succeeded();
            assert_eq!(world.read("project/.vscode/tasks.json").unwrap(), "2\n");
        }
    });
}

#[test]
fn git_handles_tracked_settings_and_a_clone_brings_its_own() {
    let prepare = "mkdir .vscode; echo 1 > .vscode/tasks.json; git add -A; git commit -qm one; git branch old
        echo 2 > .vscode/tasks.json; echo {} > .mcp.json; git add -A; git commit -qm two; echo 3 > .vscode/tasks.json";
    let script = "git stash -q; git switch -q old; grep -q 1 .vscode/tasks.json; git switch -q main; git stash pop -q
        grep -q 3 .vscode/tasks.json; git clone -q . clone; test -e clone/.mcp.json; mkdir -p .claude/worktrees; git worktree add -q .claude/worktrees/a";
    script_works(prepare, script);
}

#[test]
fn settings_that_could_not_be_replaced_are_not_lost_but_can_be_deleted() {
    supervised(|world, runner| {
        world.host("echo mine > .mcp.json; echo other > new").succeeded();
        assert_has(&runner.run(world, "install new .mcp.json").stderr, "was put back");
        assert_eq!(world.host("cat .mcp.json").stdout, "mine\n");
        assert_eq!(runner.run(world, "rm .mcp.json").succeeded().stderr, "");
        assert!(!world.has("project/.mcp.json"));
    });
}
