//! What the user changes while a task runs, or after it was killed.

use serde_json::json;

use crate::support::harness::{Project, UNJAILED, finish, on_every_backend};
use crate::support::model::{Model, shell};
use crate::support::{assert_has, each_case, on_macos, shell_wait_for, skip, wait_until};

const YES: &[&str] = &["--yes"];
const COMMIT: &str = "echo mine >> README.md; echo mine > b; git add README.md b; git commit -qm user";
const LOG_AND_STATUS: &str = "git fsck --no-dangling; git log --format=%s; git status -s";

pub fn with_a_ledger(test: impl Fn(Project)) {
    if on_macos() { skip("Seatbelt keeps no ledger") } else { on_every_backend(test) }
}

#[test]
fn what_the_user_does_beside_a_job_is_neither_shown_nor_touched() {
    with_a_ledger(|project| {
        let job = format!(
            "touch a; setsid sh -c '{}; touch late; sleep 600' > /dev/null 2>&1 &",
            shell_wait_for("b")
        );
        project.side_by_side(
            YES,
            &job,
            &format!("{COMMIT}; git tag v1; git clone -q . lib; {}", shell_wait_for("late")),
        );
        assert!(!project.enter("diff").stdout.contains("mine"));
        assert_has(&project.undo(), "removed  late");
        let found = project.user(&format!("{LOG_AND_STATUS}; git tag; git -C lib fsck"));
        assert_eq!(found, "user\nfirst\n?? lib/\nv1\n");
    });
}

#[test]
fn what_the_user_does_during_a_command_is_the_users() {
    with_a_ledger(|project| {
        let model =
            Model::new([shell(&format!("echo task | tee a both; touch started; {}", shell_wait_for("go")))]);
        let task = project.command(&model, YES).spawn().unwrap();
        wait_until("the command has started", || project.has("started"));
        project.let_files_settle();
        project.user("echo mine >> both; echo mine >> README.md; touch go");
        finish(task).succeeded();
        assert_has(&project.undo(), "kept     both: you or another program changed it");
        assert_eq!(
            project.user("ls; cat both README.md"),
            "README.md\nboth\ngo\ntask\nmine\n# project\nmine\n"
        );
    });
}

#[test]
fn what_the_user_does_after_a_kill_is_the_users() {
    with_a_ledger(|project| {
        project.user("echo old > c");
        project.killed_task(YES, "touch a; echo task > c; echo task >> README.md");
        project.user(COMMIT);
        project.undo();
        assert_eq!(
            project.user(&format!("{LOG_AND_STATUS}; cat c; tail -1 README.md")),
            "user\nfirst\n?? c\nold\nmine\n"
        );
    });
}

#[test]
fn a_file_that_both_changed_keeps_the_users_last_version() {
    const SHOW: &str = "git status -s; cat */conf 2>&1 || true";
    for (turns, wanted) in each_case([
        (&[("true", "echo mine > dev/conf"), ("echo task >> dev/conf", "true")][..], " M dev/conf\nmine\n"),
        (&[("true", "echo mine > dev/conf"), ("mv dev prod; touch prod/x", "true")], " M dev/conf\nmine\n"),
        (&[("mv dev prod", "echo mine > prod/conf")], " M dev/conf\nmine\n"),
        (&[("true", "echo mine > dev/new"), ("rm -r dev", "true")], "?? dev/new\nold\n"),
        (
            &[("true", "rm dev/conf"), ("echo task > dev/conf", "mkdir z; echo z > z/conf")],
            " D dev/conf\n?? z/\nz\n",
        ),
        (&[("echo task > dev/conf", "echo mine >> dev/conf")], " M dev/conf\ntask\nmine\n"),
        (&[("echo task > dev/conf", "chmod +x dev/conf")], " M dev/conf\ntask\n"),
        (&[("echo task > dev/conf", "git mv dev prod")], "RM dev/conf -> prod/conf\ntask\n"),
        (&[("echo task > README.md", "git mv dev prod")], "R  dev/conf -> prod/conf\nold\n"),
        (
            &[("sed -i s/old/a/ dev/conf", "echo b >> dev/conf"), ("echo c > dev/conf", "true")],
            " M dev/conf\na\nb\n",
        ),
        (
            &[("mkdir -p d/e", "echo mine > d/e/conf; cp d/e/conf d"), ("git clean -fdq", "true")],
            "?? d/\nmine\nold\n",
        ),
        (
            &[("echo a > dev/conf", "git mv dev prod"), ("echo b > prod/conf", "true")],
            "RM dev/conf -> prod/conf\na\n",
        ),
        (&[("mkdir d; echo a > d/conf", "mv d e"), ("mv e f; echo b > f/conf", "true")], "?? e/\nold\na\n"),
        (&[("mkdir d; echo a > d/conf; mv d e; echo b > e/conf", "true")], "old\n"),
        (&[("echo a > README.md", "rm README.md"), ("echo b > README.md", "true")], " D README.md\nold\n"),
    ]) {
        with_a_ledger(|project| {
            project.user("mkdir dev; echo old > dev/conf; git add dev; git commit -qm dev");
            project.by_turns(YES, turns);
            let report = project.undo();
            assert_eq!(project.user(SHOW), wanted, "{report}");
        });
    }
}

#[test]
fn commits_switches_and_staging_stay_with_their_author() {
    const TASKS: &str = "touch a; git add a; git commit -qm task";
    const REFRESH: &str = "touch -d 2020-01-01 README.md; git status";
    const SWITCH: &str = "git switch -q other";
    for (turns, wanted) in each_case([
        (&[("true", COMMIT), (TASKS, "true")][..], "main\nuser\nfirst\n"),
        (&[(TASKS, COMMIT)], "main\nuser\ntask\nfirst\n D a\n"),
        (&[(TASKS, REFRESH)], "main\nfirst\n"),
        (&[("touch a; git add a", REFRESH), ("git commit -qm task", REFRESH)], "main\nfirst\n"),
        (&[("touch a; git status", "touch b; git add b")], "main\nfirst\nA  b\n"),
        (&[("touch a; git add a", "touch b; git add b")], "main\nfirst\nAD a\nA  b\n"),
        (&[("touch a", SWITCH), ("echo task >> README.md", "true")], "other\nother\nfirst\n"),
        (&[("true", SWITCH), (TASKS, "true")], "other\nother\nfirst\n"),
    ]) {
        with_a_ledger(|project| {
            project.user(
                "git switch -qc other; echo other > README.md; git commit -qam other; git switch -q main",
            );
            project.by_turns(YES, turns);
            let report = project.undo();
            assert_eq!(
                project.user(&format!("git branch --show-current; {LOG_AND_STATUS}")),
                wanted,
                "{report}"
            );
        });
    }
}

#[test]
fn the_users_commits_and_branches_stay_whole_whatever_the_task_does_around_them() {
    const ADD: &str = "git commit -q --allow-empty -m";
    const PRUNE: &str =
        "git reset -q --hard @~2; git reflog expire --expire=now --all; git gc -q --prune=now";
    let (tasks, users) = (&*format!("{ADD} task"), &*format!("{ADD} user"));
    let (new, more) = (&*format!("git init -q r; cd r; {tasks}"), &*format!("cd r; {tasks}"));
    for (turns, check, wanted) in each_case([
        (
            [("git branch feat/x", "git branch feat/mine"), ("git gc -q", "true")],
            "git branch -l '*/*'",
            "  feat/mine\n",
        ),
        ([(tasks, users), (PRUNE, "true")], LOG_AND_STATUS, "user\ntask\nfirst\n"),
        (
            [(new, &format!("cd r; {users}")), (more, "true")],
            &format!("cd r; {LOG_AND_STATUS}"),
            "task\nuser\ntask\n",
        ),
    ]) {
        with_a_ledger(|project| {
            project.by_turns(YES, &turns);
            let report = project.undo();
            assert_eq!(project.user(check), wanted, "{report}");
        });
    }
}

#[test]
fn what_the_user_writes_into_a_file_that_a_command_has_open_is_kept() {
    with_a_ledger(|project| {
        let script = format!(
            "exec 3>> README.md 4> log; echo task >&3; sleep 0.5; touch started; {}",
            shell_wait_for("go")
        );
        let model = Model::new([shell(&format!("{script}; sleep 0.2; echo task >&4"))]);
        let task = project.command(&model, YES).spawn().unwrap();
        wait_until("the command has started", || project.has("started"));
        project.user("echo mine >> README.md; touch go");
        finish(task).succeeded();
        assert_has(&project.undo(), "kept     README.md: you or another program changed it");
        assert_eq!(project.user("ls; tail -1 README.md"), "README.md\ngo\nmine\n");
    });
}

#[test]
fn a_file_that_both_changed_is_shown_and_goes_by_force() {
    with_a_ledger(|project| {
        project.side_by_side(YES, "echo task > both", "echo mine >> both");
        assert_has(&project.enter("diff").stderr, "that is shown too: both");
        let report = project.undo();
        let force = report.split('`').find_map(|part| part.strip_prefix("autohand ")).unwrap();
        project.enter(force).succeeded();
        assert_eq!(project.user("ls"), "README.md\n");
    });
}

#[test]
fn what_a_server_writes_is_the_tasks_and_the_rest_is_not() {
    with_a_ledger(|project| {
        let line = format!("({}; touch late) & exec python3 server.py", shell_wait_for("go"));
        let project =
            project.with(json!({"mcp": {"servers": {"a": {"command": "sh", "args": ["-c", line]}}}}));
        project.write("server.py", include_str!("../skills/mcp_server.py"));
        project.side_by_side(YES, "true", &format!("touch go; {}", shell_wait_for("late")));
        project.undo();
        assert_eq!(project.user("ls"), "README.md\ngo\nserver.py\n");
    });
}

#[test]
fn a_file_of_the_users_that_a_job_keeps_open_is_asked_about() {
    with_a_ledger(|project| {
        let job =
            "exec 3>> README.md 4> log; echo job >&3; echo job >&4; setsid sleep 600 > /dev/null 2>&1 &";
        project.side_by_side(YES, job, "echo mine >> README.md");
        assert_has(&project.enter("undo").stdout, "kept     README.md: it is not known whether");
        assert_eq!(project.user("ls; tail -1 README.md"), "README.md\nmine\n");
    });
}

#[test]
fn with_no_ledger_nothing_is_taken_back_without_an_answer() {
    let project = Project::new();
    project.task("touch earlier");
    project.side_by_side(UNJAILED, "touch a", "touch b");
    assert_has(&project.enter("diff").stderr, "not known whether the task or you changed these: a, b");
    for _ in 0..2 {
        let ran = project.enter("undo");
        assert_eq!((ran.code, project.user("ls")), (1, "README.md\na\nb\nearlier\n".into()));
        ["kept     a: ", "kept     b: ", "`--yes`"].iter().for_each(|part| assert_has(&ran.stdout, part));
    }
    project.enter("undo --yes").succeeded();
    assert_eq!(project.user("ls"), "README.md\nearlier\n");
}

#[test]
fn after_a_command_outside_only_what_no_ledger_has_needs_an_answer() {
    with_a_ledger(|project| {
        let project = project.with(json!({"sandbox": {"excludedCommands": ["touch *"]}}));
        project.by_turns(
            &["--unrestricted"],
            &[("mkdir d; echo > d/jailed; rm README.md", "true"), ("touch outside", "touch mine")],
        );
        assert_eq!(
            (project.enter("undo").code, project.user("ls")),
            (1, "README.md\nmine\noutside\n".into())
        );
    });
}
