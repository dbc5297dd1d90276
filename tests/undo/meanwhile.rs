//! What the user saves while a task runs.

use crate::harness::{Project, UNJAILED, assert_has, on_every_backend};

#[test]
fn what_is_saved_while_the_task_waits_is_kept() {
    on_every_backend(|project| {
        for flags in [&["--yes"][..], UNJAILED] {
            let tasks = "echo task | tee tasks both touched; rm README.md";
            project.side_by_side(flags, tasks, "mkdir new; echo mine | tee new/notes both; chmod +x touched");
            assert_has(&project.enter("diff").stderr, "your changes are shown too: both, new/notes");
            let report = project.undo();
            assert_has(&report, "kept     new/notes: you saved it while the task was waiting");
            assert_eq!(project.user("ls; cat both new/notes"), "README.md\nboth\nnew\nmine\nmine\n");
            let force = report.split('`').find_map(|part| part.strip_prefix("autohand ")).unwrap();
            project.enter(force).succeeded();
            assert_eq!(project.user("ls"), "README.md\n");
        }
    });
}

#[test]
fn a_commit_a_tag_and_a_clone_that_are_made_while_the_task_waits_stay_whole() {
    let project = Project::new();
    let users = "echo mine > b; git add b; git commit -qm user; git tag v1; git clone -q . lib";
    project.side_by_side(&["--yes"], "touch a; git branch tasks", users);
    project.undo();
    let found =
        "git fsck --no-dangling; git -C lib fsck; git log --format=%s; git tag; git branch; git status -s";
    assert_eq!(project.user(found), "user\nfirst\nv1\n* main\n?? lib/\n");
}

#[test]
fn an_editors_git_status_does_not_keep_the_tasks_commit() {
    let project = Project::new();
    let tasks = "touch a; git add a; git commit -qm task";
    project.side_by_side(&["--yes"], tasks, "touch -d 2020-01-01 README.md; git status");
    project.undo();
    assert_eq!(project.user("git log --format=%s; git status -s"), "first\n");
}

#[test]
fn what_is_written_while_a_process_of_the_tasks_lives_is_the_tasks_and_undo_says_so() {
    on_every_backend(|project| {
        let daemon = "setsid sh -c 'until [ -e notes ]; do sleep 0.02; done; touch late' > /dev/null 2>&1 &";
        for flags in [&["--yes"][..], UNJAILED] {
            project.side_by_side(flags, daemon, "echo mine > notes; until [ -e late ]; do sleep 0.02; done");
            let report = project.undo();
            for part in ["removed  late", "removed  notes", "while a task's command or job ran", "--redo"] {
                assert_has(&report, part);
            }
        }
        project.enter("undo --redo").succeeded();
        assert_eq!(project.text("notes"), "mine\n");
    });
}
