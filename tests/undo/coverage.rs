//! Which files a checkpoint saves.

use serde_json::json;

use crate::support::harness::Project;
use crate::support::{assert_has, each_case};
use crate::tasks::{assert_same, state};

#[test]
fn small_ignored_files_are_covered_and_build_folders_are_not() {
    let project = Project::new();
    project.write(".gitignore", "\u{feff}notes/\r\n*.db\r\ntarget/\r\nmany/\r\n");
    project.user(
        "mkdir -p notes target node_modules/a many build; touch {notes,target,node_modules/a,build}/x small.db target/CACHEDIR.TAG
         truncate -s 33M large.db; cd many; touch $(seq 2001)",
    );
    assert_has(
        &project.task("rm -r ./*").stderr,
        "undo does not cover what is ignored and large, or unreadable: large.db, many",
    );
    let report = project.undo();
    assert_eq!(project.user("ls -d * */*"), "README.md\nbuild\nbuild/x\nnotes\nnotes/x\nsmall.db\n");
    for name in each_case(["target", "node_modules", "many", "large.db"]) {
        assert_has(&report, &format!("{name}: it was removed or replaced, and cannot come back"));
    }
}

#[test]
fn a_tracked_file_is_covered_wherever_it_is_and_however_the_index_is_written() {
    for (init, rewrite) in each_case([
        ("", "--index-version 2"),
        ("", "--index-version 4"),
        ("", "--skip-worktree README.md"),
        ("", "--split-index"),
        ("--object-format=sha256", "--index-version 4"),
    ]) {
        let project = Project::new();
        project.user(&format!(
            "rm -rf .git; git init -q {init}; mkdir -p dist/a; echo dist > .gitignore; echo old > dist/a/tracked
             git add -Af; git update-index {rewrite}; echo edited > dist/a/tracked; touch dist/a/built dist/CACHEDIR.TAG"
        ));
        project.task("rm -r dist");
        assert_has(&project.enter("diff").stdout, "-edited");
        project.undo();
        assert_eq!(project.user("cat dist/a/*; ls dist/a"), "edited\ntracked\n", "{init} {rewrite}");
    }
}

#[test]
fn editing_gitignore_neither_hides_a_change_nor_exposes_a_build_folder() {
    let project = Project::new();
    project
        .user("echo target > .gitignore; mkdir target build; touch target/CACHEDIR.TAG; echo built > target/x; echo source > build/x");
    let before = state(&project.root);
    project.task("echo build > .gitignore; echo changed > build/x; touch build/y");
    project.undo();
    assert_same(&state(&project.root), &before);
}

#[test]
fn what_is_in_the_way_and_has_no_saved_copy_is_moved_aside() {
    let project = Project::new();
    project.task("truncate -s 100G README.md; mkdir -p new/node_modules; touch new/node_modules/x new/y");
    let report = project.undo();
    assert_eq!(
        project.user("cat README.md; stat -c %s README.md.1.kept; ls new"),
        "# project\n107374182400\nnode_modules\n"
    );
    assert_has(&report, "moved    README.md to README.md.1.kept");
    assert_has(&report, "new/node_modules: it is new, and checkpoints do not cover it");
}

#[test]
fn folders_nested_without_end_do_not_keep_undo_from_working() {
    let project = Project::new();
    project.task("rm README.md; mkdir -p $(printf 'd/%.0s' $(seq 300))");
    project.undo();
    assert!(project.has("README.md"));
}

#[test]
fn what_is_granted_inside_something_that_is_left_out_is_covered() {
    let filesystem = json!({"denyRead": ["./private"], "denyWrite": ["./fixed"], "allowWrite": ["./private/open", "./fixed/open"]});
    let mut project = Project::new().with(json!({"sandbox": {"filesystem": filesystem}}));
    project.user("echo build > .gitignore; mkdir -p build/w/{private,fixed}/open; touch build/w/{.,private/open,fixed/open}/a");
    project.world.cwd = project.root.join("build/w");
    let before = state(&project.root);
    project.task_with(&["--yes", "--path", ".", "--add-dir", "../.."], "rm a private/open/a fixed/open/a");
    project.undo();
    assert_same(&state(&project.root), &before);
}

#[test]
fn a_small_ignored_folder_is_covered_under_any_name_and_what_is_not_is_named() {
    let project = Project::new();
    project.user("echo out > .gitignore; mkdir out node_modules; echo mine > out/notes.md");
    project.task("echo task > out/notes.md");
    project.undo();
    assert_eq!(project.text("out/notes.md"), "mine\n");

    project.task("touch node_modules/x");
    assert_has(&project.enter("diff").stderr, "changed no covered file; not covered: node_modules");
    assert_has(&project.undo(), "no covered file was changed; not covered: node_modules");
}
