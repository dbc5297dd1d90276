//! What undo brings back.

use serde_json::json;

use crate::support::harness::{Project, UNJAILED, on_every_backend};
use crate::support::{assert_has, each_case};
use crate::tasks::{assert_back, assert_same, state};

/// Work in every state that git knows, and in some that it does not.
const WORK: &str = r#"
    echo '*.db' > .gitignore; mkdir -p src/deep empty; echo one > src/a; echo two > src/deep/b
    git add -A; git commit -qm second; git tag v1; git branch side
    echo stashed >> src/a; git stash -q
    echo staged >> src/a; git add src/a; echo unstaged >> src/a
    echo new > untracked; printf '\0\1\377' > binary; echo rows > local.db
    echo x > run; chmod 750 run; echo x > private; chmod 400 private; chmod 700 src/deep
    ln -s src/a link; ln -s /nowhere dangling
    for name in 'with space' $'new\nline' $'\xff\xfe' -rf 'q"uo\te' é; do echo odd > "./$name"; done
"#;

#[test]
fn work_in_every_state_comes_back_after_each_way_to_destroy_it() {
    on_every_backend(|project| {
        project.user(WORK);
        let before = state(&project.root);
        for script in each_case([
            "git reset -q --hard HEAD~; git clean -qfdx",
            "git add -A; git commit -qm mine; git branch -qD side; git tag -d v1; git stash clear; git switch -qc other",
            "git reset -q --hard HEAD~; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
            "rm -rf ./* .gitignore .git || true; test ! -e .git/HEAD",
            "rm -r src link run; echo file > src; mkdir link; ln -s binary run; mkfifo pipe; chmod 777 private; : > local.db",
        ]) {
            project.task(script);
            project.undo();
            assert_back(&project.root, &before);
            project.user("git fsck --no-dangling; git cat-file -e stash:src/a");
        }
    });
}

#[test]
fn with_no_jail_even_the_whole_git_folder_comes_back() {
    let project = Project::new();
    project.user(WORK);
    let before = state(&project.root);
    project.task_with(UNJAILED, "find . -mindepth 1 -delete");
    project.enter("undo --yes").succeeded();
    assert_same(&state(&project.root), &before);
}

#[test]
fn a_checkpoint_leaves_the_users_repository_as_it_is() {
    let project = Project::new();
    project.user(WORK);
    let before = state(&project.root);
    project.task("true");
    assert_eq!(project.enter("diff").succeeded().stdout, "");
    assert_has(&project.undo(), "no covered file was changed");
    assert_same(&state(&project.root), &before);
}

#[test]
fn added_folders_and_a_workspace_that_is_no_repository_are_covered() {
    on_every_backend(|project| {
        let project = project.with(json!({"sandbox": {"filesystem": {"allowWrite": ["~/set", "~/absent"]}}}));
        project.user("rm -rf .git; mkdir ~/set; echo kept > ~/set/file");
        let folders = ["project", "other", "set"].map(|name| project.home.join(name));
        let before = folders.each_ref().map(|folder| state(folder));
        project.task_with(
            &["--yes", "--add-dir", "../other"],
            "git init -q; rm README.md ../set/file; echo x > ../other/notes.txt",
        );
        project.undo();
        folders.iter().zip(before).for_each(|(folder, before)| assert_same(&state(folder), &before));
    });
}

#[test]
fn the_workspace_is_found_from_a_subfolder_when_its_git_folder_is_gutted() {
    let mut project = Project::new();
    project.user("mkdir sub");
    project.world.cwd = project.root.join("sub");
    let before = state(&project.root);
    project.task("rm -rf ../.git ../README.md || true");
    project.undo();
    assert_same(&state(&project.root), &before);
}

#[test]
fn what_the_task_closed_to_its_owner_comes_back() {
    let project = Project::new();
    project.user("mkdir -p a/b; echo one > a/b/c; chmod 555 a/b");
    let before = state(&project.root);
    project
        .task("echo two > a/b/c; mkdir -p new/inner; touch new/inner/x; chmod 0 a/b/c a/b a new/inner new");
    project.undo();
    assert_same(&state(&project.root), &before);
}

#[test]
fn undo_goes_back_task_by_task_and_can_be_undone() {
    let project = Project::new();
    let mut states = vec![state(&project.root)];
    for script in each_case(["echo 1 > a; git init -q inner", "echo 2 > a; rm README.md", "mv a b"]) {
        project.task(script);
        states.push(state(&project.root));
    }
    for (line, at) in
        each_case([("undo", 2), ("undo", 1), ("undo --redo", 2), ("undo --redo", 3), ("undo --to 1", 0)])
    {
        project.enter(line).succeeded();
        assert_same(&state(&project.root), &states[at]);
    }
    assert_eq!(project.enter("undo --list").succeeded().stdout.matches("undone   do the task").count(), 3);
    let nothing_left = project.enter("undo");
    assert_eq!(nothing_left.code, 1);
    assert_has(&nothing_left.stderr, "every task here has been undone");
    project.enter("undo --redo").succeeded();
    assert_same(&state(&project.root), &states[3]);
}

#[test]
fn a_change_that_keeps_a_files_size_and_time_is_seen() {
    let project = Project::new();
    project.user("echo one > a; touch -d 2020-01-01 a");
    project.let_files_settle();
    project.task("echo two > a; touch -d 2020-01-01 a");
    project.undo();
    assert_eq!(project.text("a"), "one\n");
}

#[test]
fn bad_usage_names_the_cause() {
    let project = Project::new();
    assert_has(&project.enter("undo").stderr, "no task is on record");
    project.task("touch a");
    for (line, code, cause) in each_case([
        ("undo 9", 1, "no checkpoint 9"),
        ("diff 9", 1, "no checkpoint 9"),
        ("undo --redo", 1, "no undo to take back"),
        ("undo --force", 2, "NUMBER"),
        ("undo --force --redo", 2, "cannot be used"),
        ("undo --path /etc", 2, "system folder"),
    ]) {
        let ran = project.enter(line);
        assert_eq!(ran.code, code, "{ran:?}");
        assert_has(&ran.stderr, cause);
    }
    assert!(project.has("a"));
}
