//! Undo touches only what the task changed, and keeps what the user has done since.

use crate::support::harness::Project;
use crate::support::{assert_has, each_case, skip};
use crate::tasks::{assert_same, state};

#[test]
fn a_file_that_the_user_has_changed_since_is_kept_and_reported() {
    let project = Project::new();
    project.user("for name in both tasks users gone; do echo old > $name; done");
    project.task("echo task | tee both tasks made; rm gone; mkdir new; touch new/tasks");
    project.user("echo user | tee both users made gone new/users");
    let report = project.undo();
    assert_eq!(
        project.user("cat both tasks users made gone; ls new"),
        "user\nold\nuser\nuser\nuser\nusers\n"
    );
    for name in each_case(["both", "made", "gone"]) {
        assert_has(&report, &format!("kept     {name}: you have changed it since"));
    }

    assert_has(&report, "autohand undo --force 1");
    let kept = state(&project.root);
    project.enter("undo --force 1").succeeded();
    assert_eq!(project.user("cat both users gone new/users; test ! -e made"), "old\nuser\nold\nuser\n");
    project.enter("undo --redo").succeeded();
    assert_same(&state(&project.root), &kept);
}

#[test]
fn git_status_and_git_gc_are_no_changes_of_the_users() {
    let project = Project::new();
    project.user("echo staged > a; git add a; echo more >> a");
    let look = || project.user("git status --porcelain; git log --format=%H; git show :a");
    let before = look();
    project.task("git commit -qam mine");
    project.user("touch -d 2020-01-01 README.md; git status; git reflog expire --expire=now --all; git gc -q --prune=now");
    project.undo();
    assert_eq!(look(), before);
    project.user("git fsck --no-dangling");
}

#[test]
fn a_commit_that_the_user_has_made_since_stays_whole() {
    for format in each_case(["files", "reftable"]) {
        let project = Project::new();
        if project.world.host(&format!("rm -rf .git; git init -q --ref-format={format}")).code != 0 {
            skip(&format!("this git has no --ref-format={format}, so its default is used"));
            project.user("git init -q");
        }
        project.user("git add -A; git commit -qm first");
        project.task("git switch -qc feature; echo task > a; git add a; git commit -qm task");
        project.user("echo user > b; git add b; git commit -qm user");
        assert_has(&project.undo(), "you have committed or switched branches since");
        let found = project
            .user("git fsck --no-dangling; git branch --show-current; git log --format=%s; git status -s");
        assert_eq!(found, "feature\nuser\ntask\nfirst\n D a\n", "{format}");
    }
}

#[test]
fn a_repository_that_the_task_made_stays_once_the_user_has_used_it() {
    let project = Project::new();
    project.task("git init -q lib; cd lib; echo task > a; git add a; git commit -qm task");
    project.user("cd lib; git commit -qm user --allow-empty");
    project.undo();
    assert_eq!(project.user("cd lib; git fsck; git log --format=%s"), "user\ntask\n");
}

#[test]
fn what_the_jail_cannot_write_is_the_users_also_during_the_task() {
    let project = Project::new();
    project.write(".env", "KEY=old\n");
    project.side_by_side(&["--yes"], "touch a", "echo KEY=new > .env; git remote add origin ../other");
    let report = project.undo();
    assert_eq!(project.user("cat .env; git remote; test ! -e a"), "KEY=new\norigin\n");
    assert!(!report.contains("killed"), "{report}");
}

#[test]
fn a_masked_file_goes_back_with_the_folder_that_the_task_moved() {
    let project = Project::new();
    project.write("api/.env", "KEY=real\n");
    let before = state(&project.root);
    project.task("mv api moved");
    project.undo();
    assert_same(&state(&project.root), &before);
}

#[test]
fn a_killed_task_is_listed_as_such_and_can_be_undone_and_redone() {
    let project = Project::new();
    let before = state(&project.root);
    project.killed_task(&["--yes"], "rm README.md; touch a");
    let killed = state(&project.root);
    assert_has(&project.enter("undo --list").stdout, "killed");
    project.undo();
    assert_same(&state(&project.root), &before);
    project.enter("undo --redo").succeeded();
    assert_same(&state(&project.root), &killed);
}

#[test]
fn a_killed_task_is_not_blamed_for_what_came_after_the_next_one() {
    let project = Project::new();
    project.killed_task(&["--yes"], "touch killed");
    project.task("touch next");
    project.user("touch users");
    project.enter("undo 1").succeeded();
    assert_eq!(project.user("ls"), "README.md\nnext\nusers\n");
}

#[test]
fn a_killed_undo_does_not_count_once_another_task_has_run() {
    let project = Project::new();
    project.task("touch first");
    project.undo();
    // As if it had been killed before its first change.
    project.user("touch first; sed -i s/ended/open/ ~/.autohand/checkpoints/*/records/2");
    project.task("touch second");
    project.undo();
    assert_has(&project.undo(), "Took back task 1");
}

#[test]
fn packed_refs_go_back_one_by_one() {
    let project = Project::new();
    project.user(
        "git branch deleted; git tag -am note v1; git pack-refs --all; git branch moved; git branch both",
    );
    project.task(
        "git commit -qm task --allow-empty; git branch -qD deleted; git tag -d v1; git branch -f moved; git branch made
         git branch -f both; git pack-refs --all",
    );
    project.user(
        "git branch users; git branch -f both $(git commit-tree -m user HEAD^{tree}); git pack-refs --all",
    );
    assert_has(&project.undo(), "kept     .git/refs/heads/both");
    let refs =
        || project.user("git fsck --no-dangling; git for-each-ref --format='%(refname:short) %(subject)'");
    assert_eq!(refs(), "both user\ndeleted first\nmain first\nmoved first\nusers task\nv1 note\n");
    project.enter("undo --force 1").succeeded();
    assert_eq!(refs(), "both first\ndeleted first\nmain first\nmoved first\nusers task\nv1 note\n");
}

#[test]
fn thousands_of_new_refs_go_back() {
    let project = Project::new();
    project.task("seq -f \"create refs/tags/%g $(git rev-parse HEAD)\" 4000 | git update-ref --stdin");
    assert_has(&project.undo(), "and 3950 more");
    assert_eq!(project.user("git tag"), "");
}
