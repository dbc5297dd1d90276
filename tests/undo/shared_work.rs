//! The user and the task work in one repository: its refs, its stash and its index.

use crate::support::harness::{Project, UNJAILED};
use crate::support::{assert_has, each_case};

fn refs(project: &Project) -> String {
    project.user("git fsck --no-dangling; git for-each-ref --format='%(refname:short) %(subject)' refs/heads refs/tags")
}

#[test]
fn undo_in_a_worktree_keeps_the_stash_branches_and_tags_that_were_made_meanwhile() {
    let flags = [&["--yes", "--worktree", "w"][..], &[UNJAILED, &["--worktree", "w"]].concat()];
    for (packing, flags) in
        each_case(["true", "git pack-refs --all"].into_iter().flat_map(|it| flags.map(|flags| (it, flags))))
    {
        let mut project = Project::new();
        project.side_by_side(flags,
            "git commit -qm task --allow-empty; git switch -qc side; git switch -q w",
            &format!(
                "echo edit >> README.md; git stash -qm mine; git switch -qc feat; git commit -qm user --allow-empty
                 git tag v1; git switch -q main; git merge -q --no-ff --no-commit feat; {packing}"
            ),
        );
        project.world.cwd = project.home.join("project-w");
        let report = project.enter("undo --yes").succeeded().stdout;
        assert_eq!(refs(&project), "feat user\nmain first\nw first\nv1 user\n", "{report}");
        assert_has(&project.user("git stash list; git -C ../project rev-parse MERGE_HEAD"), "mine");
        for part in ["refs/heads/side, which was at", "refs/heads/w, which"] {
            assert_has(&report, part);
        }
    }
}

#[test]
fn with_no_ledger_a_tag_leaves_no_trace_of_its_worktree_and_goes_only_by_force() {
    let mut project = Project::new();
    project.side_by_side(&[UNJAILED, &["--worktree", "w"]].concat(), "touch x", "git tag v1");
    project.world.cwd = project.home.join("project-w");
    assert_has(&project.enter("undo --yes").stdout, "refs/tags/v1: all worktrees share it");
    assert_has(&refs(&project), "v1");
    assert_has(&project.enter("undo --force 1").succeeded().stdout, "refs/tags/v1, which was at");
    assert_eq!(refs(&project), "main first\nw first\n");
}

#[test]
fn a_stash_that_the_task_dropped_comes_back_below_the_users_later_one() {
    let project = Project::new();
    project.user("echo old > README.md; git stash -qm old");
    project.task("git stash drop");
    project.user("echo new > README.md; git stash -qm new; git gc -q --prune=now");
    let report = project.undo();
    assert!(report.contains("restored .git/refs/stash") && !report.contains("--force"), "{report}");
    let stashes = "git show stash@{0}:README.md stash@{1}:README.md 2>&1; git fsck --no-dangling";
    assert_eq!(project.user(stashes), "new\nold\n");
    project.enter("undo --redo").succeeded();
    assert_eq!(project.user("git stash list --format=%s"), "On main: new\n");
}

#[test]
fn the_tasks_work_that_stays_staged_is_named_with_a_command_that_unstages_it() {
    let project = Project::new();
    project.task("git switch -qc side; touch 't t'; git add -A; git commit -qm task");
    project.user("touch u; git add u");
    let report = project.undo();
    let command = report.split('`').find(|part| part.starts_with("git reset")).expect(&report);
    project.user(command);
    assert_eq!(project.user("git status -s"), "A  u\n");
}

#[test]
fn a_push_stands_and_undo_says_so() {
    let excluded = serde_json::json!({"sandbox": {"excludedCommands": ["git push origin main"]}});
    for is_known in each_case([true, false]) {
        let project = Project::new().with(excluded.clone());
        project.user("git init -q --bare ../remote.git; git remote add origin ../remote.git");
        project.user(if is_known { "git push -q origin main" } else { "true" });
        let turns = [("touch a; git add a; git commit -qm task", "true"), ("git push origin main", "true")];
        project.by_turns(&["--unrestricted"], &turns);
        assert_has(&project.undo(), "origin/main was pushed during task 1, and the push stands");
        assert_eq!(project.user("git log --format=%s; git log -1 --format=%s origin/main"), "first\ntask\n");
    }
}
