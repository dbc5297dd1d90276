//! Which files a checkpoint saves.

use std::path::Path;

use serde_json::json;

use crate::meanwhile::with_a_ledger;
use crate::support::harness::{Project, UNJAILED};
use crate::support::{assert_has, each_case};
use crate::tasks::{assert_same, state};

const IGNORED: &str = r"printf '\357\273\277notes/\r\n*.db\r\ntarget/\r\nmany/\r\nsome/\r\n' > .gitignore
    mkdir -p notes target node_modules/a build {many,some}/{empty,sub,target}; touch {notes,target,node_modules/a,build}/x
    touch small.db {.,many}/target/CACHEDIR.TAG some/.gitkeep; git add -f some/.gitkeep; chmod 750 many many/sub
    head -c 33M /dev/urandom > large.db; ln -s 1 many/link; for name in {1..2001}; do echo $name | tee {many,some}/$name; done
    echo inner | tee {many,some}/sub/x";

#[test]
fn whatever_is_ignored_comes_back_at_any_size_except_build_folders() {
    with_a_ledger(|project| {
        project.user(IGNORED);
        let mut before = state(&project.root);
        assert!(!project.task("git clean -fdxq").stderr.contains("does not cover"));
        let report = project.undo();
        before.retain(|path, _| {
            !["target", "node_modules", "many/target/CACHEDIR.TAG"].iter().any(|it| path.starts_with(it))
        });
        before.remove(Path::new("many/target"));
        assert_same(&state(&project.root), &before);
        for name in each_case(["target", "node_modules"]) {
            assert_has(&report, &format!("gone     {name}: checkpoints do not cover build output"));
        }
    });
}

#[test]
fn of_a_large_ignored_folder_only_what_the_task_touches_is_saved_and_shown() {
    for script in each_case([
        "echo task > many/7; rm many/8; echo task > many/sub/new; mv many/9 nine; echo task >> some/7",
        "mv many moved; echo task > moved/7; rm moved/sub/x",
        "ln many/7 seven; echo task >> seven; echo task >> large.db",
        "mv many/sub sub; chmod 700 many; mv large.db README.md; echo task > sub/x",
    ]) {
        with_a_ledger(|project| {
            project.user(&format!("{IGNORED}; rm -r many/target; echo untouched > many/1"));
            let before = state(&project.root);
            project.task(script);
            let after = state(&project.root);
            assert_has(&project.enter("diff").stdout, "+task");
            let is_saved = project.world.host("grep -rq untouched ~/.autohand/checkpoints").code == 0;
            assert_eq!(is_saved, script.contains("moved"));
            project.undo();
            assert_same(&state(&project.root), &before);
            project.enter("undo --redo").succeeded();
            assert_same(&state(&project.root), &after);
        });
    }
}

#[test]
fn what_is_moved_into_a_build_folder_and_deleted_there_comes_back() {
    with_a_ledger(|project| {
        project.user(&format!("{IGNORED}; rm -r many/target"));
        let before = state(&project.root);
        project.task("touch target/a; rm target/a; mkdir d; mv many large.db d; mv d target; rm -r target/d");
        project.undo();
        assert_same(&state(&project.root), &before);
    });
}

#[test]
fn what_is_lost_with_no_supervisor_fails_the_undo() {
    for script in each_case(["rm -r many", "echo > large.db"]) {
        let project = Project::new();
        project.user(IGNORED);
        assert_has(
            &project.task_with(UNJAILED, script).stderr,
            "ignored and large, or unreadable: large.db, many",
        );
        let ran = project.enter("undo --yes");
        assert!(ran.code == 1 && ran.stdout.contains("LOST     "), "{ran:?}");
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

#[test]
fn changes_under_dependency_folders_are_named() {
    with_a_ledger(|project| {
        project.user("mkdir -p node_modules/a; touch node_modules/a/{index.js,other.js}");
        project.task("echo planted >> node_modules/a/index.js; touch node_modules/{temp,a/new.js} b; rm node_modules/temp");
        let note = "also changed node_modules, which checkpoints do not cover: a/index.js, a/new.js";
        assert_has(&project.enter("diff").stderr, &format!("{note}\n"));
        assert_has(&project.undo(), note);
    });
}
