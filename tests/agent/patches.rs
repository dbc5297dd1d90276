//! `apply_patch` with several files.

use serde_json::json;

use crate::support::harness::{JAILED, Project, on_every_backend};
use crate::support::model::{Step, call};
use crate::support::{assert_has, each_case};

const UNIFIED: &str = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-one\n+ONE\n--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-two\n\
    --- /dev/null\n+++ b/new/c\n@@ -0,0 +1 @@\n+three\n";
const ENVELOPE: &str = "*** Begin Patch\n*** Update File: a\n@@\n-one\n+ONE\n*** Delete File: b\n*** Add File: new/c\n+three\n*** End Patch\n";

fn apply(patch: &str) -> Step {
    call("apply_patch", json!({"patch": patch}))
}

fn files(project: &Project) -> String {
    project.world.host("grep -r '' a b new moved 2> /dev/null; git status --short -uall | wc -l").stdout
}

fn with_files(project: Project) -> Project {
    project.write("a", "one\n");
    project.write("b", "two\n");
    project
}

#[test]
fn both_forms_change_add_and_delete() {
    for patch in each_case([
        UNIFIED.into(),
        ENVELOPE.into(),
        ENVELOPE.replace('\n', "\r\n"),
        ENVELOPE.replace("*** Del", "*** End Patch\n*** Begin Patch\n*** Del"),
        UNIFIED.replace("b/new/c", "\"b/new/\\143\""),
    ]) {
        let project = with_files(Project::new());
        project.results(JAILED, [apply(&patch)]);
        assert!(files(&project).starts_with("a:ONE\nnew/c:three\n"), "{}", files(&project));
    }
}

#[test]
fn a_file_can_be_moved_and_changed_at_an_anchor() {
    let project = with_files(Project::new());
    project.write("a", "def f():\n  x\ndef g():\n  x\n");
    project.results(
        JAILED,
        [apply(
            "*** Begin Patch\n*** Update File: a\n*** Move to: moved\n@@ def g():\n-  x\n+  y\n*** End Patch",
        )],
    );
    assert_eq!(project.world.read("project/moved").unwrap(), "def f():\n  x\ndef g():\n  y\n");
    assert!(!project.has("a"));
}

#[test]
fn if_one_file_fails_none_changes() {
    on_every_backend(|project| {
        let project = with_files(project);
        let before = files(&project);
        for last in each_case([
            "*** Update File: README.md\n@@\n-absent",
            "*** Add File: ../other/made\n+x",
            "*** Add File: .git/hooks/pre-push\n+x",
        ]) {
            let patch = ENVELOPE.replace("*** End Patch", &format!("{last}\n*** End Patch"));
            assert_has(&project.results(JAILED, [apply(&patch)])[0], "nothing was changed");
            assert_eq!((files(&project), project.has("new")), (before.clone(), false));
        }
    });
}

#[test]
fn a_deny_rule_for_any_of_its_files_stops_it() {
    let project = with_files(Project::new()).with(json!({"permissions": {"blacklist": ["write_file:./b"]}}));
    assert_has(&project.results(JAILED, [apply(ENVELOPE)])[0], "Denied");
    assert!(files(&project).starts_with("a:one\nb:two\n"));
}
