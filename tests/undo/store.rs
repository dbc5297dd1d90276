//! The checkpoints themselves: their cost, their limits, their format, and what goes wrong with them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use autohand::base::host::Host;
use autohand::broker::store::Store;
use autohand::broker::{JailSpec, Owner, Workspace};

use autohand::undo::checkpoint::{History, Pauses, Recorder, Retention, Target, Waiting};
use serde_json::{Value, json};

use crate::support::harness::{Project, finish};
use crate::support::model::{Model, shell};
use crate::support::{Quiet, assert_has, each_case, shell_wait, wait_until};
use crate::tasks::{assert_same, interrupt, state};

fn host(project: &Project) -> Host {
    Host {
        env: Default::default(),
        home: project.home.clone(),
        autohand_home: project.home.join(".autohand"),
    }
}

fn prune(project: &Project, limits: Retention) {
    History::of(&Store::open(&host(project), &project.root, &Owner::Session).unwrap(), &project.root)
        .prune(limits)
        .unwrap();
}

fn stored_bytes(project: &Project) -> usize {
    state(&project.checkpoints().join("objects")).values().map(|(_, contents)| contents.len()).sum()
}

fn numbers(project: &Project) -> Vec<u64> {
    let list = project.enter("undo --list").stdout;
    list.lines().map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect()
}

fn edit_record(project: &Project, number: u64, field: &str, value: Value) {
    let file = project.checkpoints().join(format!("records/{number}"));
    let mut record: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    record[field] = value;
    fs::write(file, record.to_string()).unwrap();
}

#[test]
fn contents_are_stored_once_and_an_unchanged_tree_adds_nothing() {
    let project = Project::new();
    project.user("head -c 1200000 /dev/urandom > a; cp a b");
    project.let_files_settle();
    project.task("true");
    let first = stored_bytes(&project);
    assert!((1_200_000..1_400_000).contains(&first), "{first}");
    project.task("true");
    assert_eq!(stored_bytes(&project), first);
}

#[test]
fn old_checkpoints_go_by_age_and_by_size_and_the_rest_still_work() {
    let project = Project::new();
    for _ in 0..4 {
        project.task("head -c 300000 /dev/urandom > a");
    }
    edit_record(&project, 1, "started", json!(1));
    project.task("echo last > a");
    assert_eq!(numbers(&project), [2, 3, 4, 5]);

    prune(&project, Retention { bytes: 450_000, ..Retention::default() });
    assert_eq!(numbers(&project), [4, 5]);
    assert!(stored_bytes(&project) < 700_000);
    project.enter("undo --to 4").succeeded();
    assert_eq!(project.user("wc -c < a"), "300000\n");

    prune(&project, Retention { bytes: 0, age: Duration::ZERO, records: 0 });
    project.enter("undo --redo").succeeded();
    assert_eq!(project.text("a"), "last\n");
}

#[test]
fn the_checkpoints_of_a_workspace_that_is_no_longer_used_are_cleared() {
    let mut project = Project::new();
    project.task("true");
    let record = fs::File::open(project.checkpoints().join("records/1")).unwrap();
    record.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    project.world.cwd = project.home.join("other");
    project.task("true");
    assert!(!project.checkpoints().join("objects").exists());
}

#[test]
fn with_no_checkpoint_the_task_does_not_start() {
    let project = Project::new();
    // The file is sparse, but a copy would not fit on any test machine.
    project.user("truncate -s 15T huge");
    let model = Model::new([shell("rm README.md")]);
    let ran = project.run(&model, &["--yes"]);
    assert_eq!((ran.code, model.requests().len()), (1, 0));
    for part in each_case(["the task was not started", "project/huge", "No space left"]) {
        assert_has(&ran.stderr, part);
    }
    assert_eq!(stored_bytes(&project), 0);
    project.user("echo huge > .gitignore");
    project.task("true");
}

#[test]
fn a_long_checkpoint_shows_progress_and_can_be_interrupted() {
    let project = Project::new();
    project.user("truncate -s 20M $(seq 5000)");
    let model = Model::new([]);
    let mut task = project.command(&model, &["--yes"]).spawn().unwrap();
    let mut lines = BufReader::new(task.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("taking the first checkpoint: ")));
    assert_eq!((interrupt(task).code, model.requests().len()), (130, 0));
}

#[test]
fn an_undo_that_is_killed_is_finished_by_the_next() {
    let project = Project::new();
    project.user("for d in $(seq 10 39); do mkdir $d; for f in $(seq 40); do echo $d$f > $d/$f; done; chmod 555 $d; done");
    project.task("touch earlier");
    let before = state(&project.root);
    project.task("chmod u+w ??; rm -r ??; touch 25");
    // On a busy machine an undo can get to its end before the kill.
    let is_cut_short = (0..20).any(|_| {
        let mut undo = project.world.autohand().arg("undo").stdout(Stdio::null()).spawn().unwrap();
        while !project.has("11/2") && undo.try_wait().unwrap().is_none() {}
        undo.kill().unwrap();
        undo.wait().unwrap();
        project.enter("undo --list").stdout.contains("killed") || project.enter("undo --redo").code != 0
    });
    assert!(is_cut_short);
    assert_has(&project.undo(), "Finished an undo");
    assert_same(&state(&project.root), &before);
}

#[test]
fn a_damaged_copy_is_reported_and_not_written() {
    let project = Project::new();
    project.write("a", "precious\n");
    project.task("echo changed > a; rm README.md");
    project.user("echo precioux > $(grep -rlx precious ~/.autohand/checkpoints)");
    let undo = project.enter("undo");
    assert_eq!(undo.code, 1);
    assert_has(&undo.stdout, "FAILED   a: the saved copy");
    assert_eq!(project.user("ls -A; cat a"), ".git\nREADME.md\na\nchanged\n");
}

#[test]
fn sessions_at_the_same_time_share_the_store() {
    let project = Project::new();
    let before = state(&project.root);
    let wait = shell_wait("[ -e 1 -a -e 2 -a -e 3 ]");
    let tasks = [1, 2, 3].map(|name| {
        let model = Model::new([shell(&format!("seq {name}000 > {name}; {wait}"))]);
        let task = project.command(&model, &["--yes"]).spawn().unwrap();
        // They share a config file, which names each one's model.
        wait_until("the model is asked", || !model.requests().is_empty());
        prune(&project, Retention { bytes: 0, age: Duration::ZERO, records: 0 });
        task
    });
    tasks.into_iter().for_each(|task| drop(finish(task).succeeded()));
    assert_has(&project.enter("undo --to 1").succeeded().stdout, "another task ran here at the same time");
    assert_same(&state(&project.root), &before);
}

#[test]
fn an_account_with_no_home_to_write_in_has_undo_and_patches_too() {
    let mut project = Project::new();
    let config = project.config_file();
    project.world.set("TMPDIR", project.home.join("other"));
    project.world.set("HOME", "/proc/nobody");
    project.task_with(&["--yes", "--config", config.to_str().unwrap()], "rm README.md");
    project.undo();
    assert!(project.has("README.md") && !project.checkpoints().exists());
    assert_has(
        &project.task_with(&["--patch", "--config", config.to_str().unwrap()], "rm README.md").stdout,
        "-# project",
    );
}

#[test]
fn one_session_can_run_several_tasks_and_go_back_between_them() {
    let project = Project::new();
    let workspace = Workspace { root: project.root.clone(), cwd: project.root.clone() };
    let spec =
        JailSpec::resolve(host(&project), workspace, &Default::default(), &Default::default()).unwrap();
    let (mut session, waiting) =
        (Recorder::new(&spec).unwrap(), &mut Waiting { stop: None, output: &mut Quiet });
    // A hook comes in the first task and goes in the second. Only a supervisor knows that no job planted it.
    for script in each_case([
        "echo 1 > a; git init -q lib; touch lib/.git/hooks/pre-push",
        "echo 2 > a; rm lib/.git/hooks/pre-push",
        "rm a",
    ]) {
        session.begin(script, waiting).unwrap();
        project.user(script);
        session.end(&Pauses::default(), waiting).unwrap();
    }
    assert_eq!(session.history().list(waiting).unwrap().len(), 3);
    assert_eq!(session.history().undo(Target::BackTo(2), waiting).unwrap().numbers, [3, 2]);
    assert_eq!(
        (project.text("a").as_str(), project.has("lib/.git/hooks/pre-push")),
        ("1\n", cfg!(target_os = "linux"))
    );
    session.close(waiting).unwrap();
}

/// The sample's task turned `old` into `new` in `notes`, and removed `bin/run` and `link`.
#[test]
fn a_checkpoint_in_the_first_format_is_still_undone() {
    let project = Project::new();
    project.user("rm -rf .git README.md; echo new > notes; chmod 644 notes");
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/undo/samples/v1");
    project.user(&format!(
        "mkdir -p {0}; cp -r {1}/. {0}; sed -i \"s|/WORKSPACE|$PWD|g\" {0}/records/1",
        project.checkpoints().display(),
        sample.display()
    ));
    assert_has(&project.enter("diff").stdout, "-old\n+new");
    project.undo();
    assert_eq!(project.user("cat link; stat -c %a bin/run"), "old\n755\n");

    edit_record(&project, 1, "format", json!(2));
    assert_has(&project.enter("undo --redo").stderr, "needs a later autohand");
}
