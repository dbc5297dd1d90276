//! What the user saves while a task runs.

use serde_json::json;

use crate::support::harness::{Project, UNJAILED, finish, on_every_backend};
use crate::support::model::{Model, held, shell};
use crate::support::{assert_has, each_case, shell_wait_for, wait_until};

#[test]
fn what_is_saved_while_the_task_waits_is_kept() {
    on_every_backend(|project| {
        for flags in each_case([&["--yes"][..], UNJAILED]) {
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
fn a_file_that_the_task_then_moves_with_its_folder_is_the_tasks() {
    for script in each_case(["rm -r prod; mv dev prod", "mv dev moved"]) {
        let project = Project::new();
        project.user("mkdir dev prod; echo dev > dev/conf; echo prod > prod/conf");
        let (step, release) = held(shell(script));
        let model = Model::new([step]);
        let task = project.command(&model, &["--yes"]).spawn().unwrap();
        wait_until("the task waits", || model.requests().len() == 1);
        project.user_during_pause("echo mine > dev/conf");
        release();
        finish(task).succeeded();
        project.undo();
        assert_eq!(project.user("ls; cat dev/conf prod/conf"), "README.md\ndev\nprod\ndev\nprod\n");
    }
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
        let daemon = format!("setsid sh -c '{}; touch late' > /dev/null 2>&1 &", shell_wait_for("notes"));
        for flags in each_case([&["--yes"][..], UNJAILED]) {
            project.side_by_side(flags, &daemon, &format!("echo mine > notes; {}", shell_wait_for("late")));
            let report = project.undo();
            for part in ["removed  late", "removed  notes", "while a task's command or job ran", "--redo"] {
                assert_has(&report, part);
            }
        }
        project.enter("undo --redo").succeeded();
        assert_eq!(project.text("notes"), "mine\n");
    });
}

#[test]
fn what_a_server_writes_while_the_task_waits_is_the_tasks() {
    let line = format!("({}; touch late) & exec python3 server.py", shell_wait_for("go"));
    let project =
        Project::new().with(json!({"mcp": {"servers": {"a": {"command": "sh", "args": ["-c", line]}}}}));
    project.write("server.py", include_str!("../skills/mcp_server.py"));
    project.side_by_side(&["--yes"], "true", &format!("touch go; {}", shell_wait_for("late")));
    assert_has(&project.undo(), "removed  late");
}
