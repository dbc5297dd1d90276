//! `autohand diff`

use serde_json::json;

use crate::support::harness::{Project, UNJAILED};
use crate::support::{SECRET, assert_has, binary, each_case};
use crate::tasks::{assert_back, state};

#[test]
fn the_diff_is_the_tasks_alone_and_applies_to_what_was_there() {
    let project = Project::new();
    project.user("echo users >> README.md; seq 100 > long; echo x > run; echo x > gone");
    project.task(r"echo tasks >> README.md; mv long renamed; chmod +x run; rm gone; printf '\0\1' > binary; ln -s run link");
    let after = state(&project.root);
    let patch = project.enter("diff").succeeded().stdout;
    for part in [" users\n+tasks", "rename to renamed", "new mode 100755", "deleted file", "GIT binary patch"]
    {
        assert_has(&patch, part);
    }
    assert_has(&project.enter("diff --stat").stdout, "6 files changed");
    project.undo();
    project.apply(patch);
    assert_back(&project.root, &after);
}

#[test]
fn no_secret_is_shown() {
    let project = Project::new().with(json!({"sandbox": {"filesystem": {"denyRead": ["./private"]}}}));
    for name in ["api/.env", "private/key", "linked/real", "local.txt"] {
        project.write(name, SECRET);
    }
    project.user(&format!(
        "echo local.txt > .gitignore; ln -s linked/real .env.local; git config http.extraHeader 'Authorization: {SECRET}'"
    ));
    for (flags, script) in each_case([
        (&["--yes"][..], "mv api moved; mv linked elsewhere; rm local.txt; git branch new"),
        (UNJAILED, "rm -r moved; mv private public; git config a.b c; git branch newer"),
    ]) {
        project.task_with(flags, script);
        let diff = project.enter("diff").succeeded();
        assert!(!diff.shows(SECRET), "{diff:?}");
        assert_has(&diff.stderr, "because they may hold secrets");
        assert_has(&diff.stderr, "refs/heads/new");
    }
}

#[test]
fn an_ignored_file_that_the_task_only_deleted_is_named_and_not_shown() {
    let project = Project::new();
    project.user("echo notes > .gitignore; echo private > notes");
    project.task("rm notes");
    let ran = project.enter("diff");
    assert_eq!(ran.stdout, "");
    assert_has(&ran.stderr, "because git ignores them: notes");
}

#[test]
fn an_added_folder_has_a_patch_of_its_own() {
    let project = Project::new();
    project.task_with(&["--yes", "--add-dir", "../other"], "echo changed > ../other/notes.txt");
    let diff = project.enter("diff").succeeded();
    assert_eq!(diff.stdout, "");
    assert_has(&diff.stderr, "autohand diff --folder");
    assert_has(&project.enter("diff --folder ../other").stdout, "+++ b/notes.txt");
}

#[test]
fn a_terminal_gets_no_control_sequence_and_a_pipe_gets_every_byte() {
    let project = Project::new();
    project.task(r"printf '\033]0;title\007\n' > $'name\033[2J'");
    assert_has(&project.enter("diff").stdout, "+\x1b]0;title\x07");
    for command in each_case(["diff", "undo"]) {
        let shown = project.user(&format!("script -qec '{} {command}' /dev/null", binary().display()));
        assert!(shown.contains("\\u{1b}") && !shown.contains('\x1b'), "{shown:?}");
    }
}

#[test]
fn a_running_task_can_be_looked_at_and_not_undone() {
    let project = Project::new();
    let mut task = project.unfinished_task(&["--yes"], "echo early > a");
    assert_has(&project.enter("diff").stdout, "+early");
    assert_has(&project.enter("undo").stderr, "task 1 is still running");
    assert!(project.has("a"));
    task.kill().unwrap();
    task.wait().unwrap();
}

#[test]
fn a_task_that_changed_nothing_is_passed_over() {
    let project = Project::new();
    project.task("echo work > a");
    project.user("touch -d 2020-01-01 README.md");
    project.task("git status");
    let diff = project.enter("diff").succeeded();
    assert_has(&diff.stdout, "+work");
    assert_has(&diff.stderr, "this is task 1, as no later one changed a covered file");
    assert_has(&project.undo(), "Took back task 1");
    assert!(!project.has("a"));
}
