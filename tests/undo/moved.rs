//! What the task moves out of a place that checkpoints do not cover has no other copy.

use crate::support::harness::{Project, UNJAILED};
use crate::support::{assert_has, each_case};
use crate::tasks::{assert_same, state};

#[test]
fn what_was_renamed_is_renamed_back_and_forth() {
    let project = Project::new();
    project.user(
        r"printf '*.db\ndata/\n' > .gitignore; truncate -s 33M big.db; mkdir -p data web/node_modules
          touch web/{a,node_modules/b}; cd data; touch $(seq 2001)",
    );
    let before = state(&project.root);
    project.task("mv big.db big.bak; mv data data2; mv web app");
    let after = state(&project.root);
    let report = project.undo();
    assert!(report.contains("moved    data2 back to data") && !report.contains("lost"), "{report}");
    assert_same(&state(&project.root), &before);
    project.enter("undo --redo").succeeded();
    assert_same(&state(&project.root), &after);
    project.undo();
    assert_same(&state(&project.root), &before);
}

#[test]
fn it_is_followed_through_several_tasks() {
    for lines in each_case([&["undo --to 1"][..], &["undo", "undo"]]) {
        let project = Project::new();
        project.user("mkdir -p {web,lib}/node_modules; touch {web,lib}/node_modules/a");
        let before = state(&project.root);
        project.task("mv web app; mv lib/node_modules plain");
        project.task("mv app site; mv plain other");
        lines.iter().for_each(|line| drop(project.enter(line).succeeded()));
        assert_same(&state(&project.root), &before);
    }
}

#[test]
fn a_file_from_inside_an_uncovered_folder_is_kept() {
    let project = Project::new();
    project
        .user("mkdir node_modules; echo only | tee node_modules/{a,hook}; git config core.hooksPath hooks");
    project.task("mv node_modules/a a; mv README.md b; cp b README.md; touch c");
    assert_has(&project.undo(), "kept     a: it was moved here");
    project.enter("undo --force 1").succeeded();
    assert_eq!(project.user("ls; cat a"), "README.md\na\nnode_modules\nonly\n");

    project.task_with(UNJAILED, "mkdir -p hooks; mv node_modules/hook hooks/pre-commit");
    project.enter("undo --yes").succeeded();
    assert!(!project.has("hooks/pre-commit"));
}

#[test]
fn a_new_folder_is_not_taken_for_a_removed_one_whose_inode_it_has() {
    let project = Project::new();
    project.user("mkdir node_modules");
    project.task("rmdir node_modules; mkdir new");
    assert_has(&project.undo(), "gone     node_modules");
    assert_eq!(project.user("ls"), "README.md\n");
}

#[test]
fn nothing_is_renamed_to_where_git_would_run_it() {
    let project = Project::new();
    project.user("mkdir -p node_modules/hooks; git config core.hooksPath node_modules/hooks");
    project.task_with(UNJAILED, "mv node_modules away; touch away/hooks/pre-commit");
    assert_has(
        &project.enter("undo --yes").stdout,
        "kept     away: it is the only copy of what was node_modules",
    );
    assert!(!project.has("node_modules") && project.has("away/hooks/pre-commit"));
}

#[test]
fn with_no_ledger_what_has_replaced_a_saved_file_stays_until_the_user_has_moved_it() {
    let project = Project::new();
    project.user("echo big > .gitignore; truncate -s 33M big");
    project.task_with(UNJAILED, "mv big README.md");
    assert_has(
        &project.enter("undo --yes").stdout,
        "kept     README.md: it is the only copy of what was big",
    );
    project.user("mv README.md big");
    project.enter("undo --force 1");
    assert_eq!(project.user("cat README.md; stat -c %s big"), "# project\n34603008\n");
}
