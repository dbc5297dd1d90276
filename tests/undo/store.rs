//! The checkpoints themselves: their cost, their limits, their format, and what goes wrong with them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use autohand::base::host::Host;
use autohand::broker::Owner;
use autohand::broker::store::Store;
use autohand::undo::checkpoint::{History, Retention};
use serde_json::{Value, json};

use crate::support::harness::{Project, finish};
use crate::support::model::{Model, shell};
use crate::support::{assert_has, each_case, on_macos, shell_wait, wait_until};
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
    project.user("touch -d '25 hours ago' ~/.autohand/checkpoints/*/pruned");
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
fn the_last_task_that_changed_something_is_never_pruned() {
    let project = Project::new();
    for script in ["touch a", "rm README.md", "true", "true"] {
        project.task(script);
    }
    prune(&project, Retention { bytes: 0, age: Duration::ZERO, records: 0 });
    assert_eq!(numbers(&project), [2, 4]);
    assert_has(&project.undo(), "restored README.md");
    for (line, message) in
        each_case([("undo", "before number 2 have been pruned"), ("undo 1", "1 has been pruned")])
    {
        let ran = project.enter(line);
        assert!(ran.code == 1 && ran.stderr.contains(message), "{ran:?}");
    }
}

#[test]
fn the_checkpoints_of_a_workspace_are_cleared_once_it_has_long_been_gone() {
    for (is_gone, records) in each_case([(false, 1), (true, 0)]) {
        let mut project = Project::new();
        project.task("touch a");
        edit_record(&project, 1, "started", json!(1));
        for name in ["records/1", "pruned"] {
            fs::File::open(project.checkpoints().join(name))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
        }
        project.world.cwd = project.home.join("other");
        project.user(if is_gone { "rm -rf ../project" } else { "true" });
        project.task("true");
        assert_eq!(project.checkpoints().join("records").read_dir().unwrap().count(), records);
        assert_eq!(stored_bytes(&project) == 0, is_gone);
    }
}

#[test]
fn worktrees_share_their_repositorys_objects_and_pruning_spares_each_others() {
    let mut project = Project::new();
    project.user("head -c 900000 /dev/urandom > a; git add a; git commit -qm a");
    project.task("true");
    let first = stored_bytes(&project);
    project.task_with(&["--yes", "--worktree", "w"], "echo only-here > b");
    project.world.cwd = project.home.join("project-w");
    project.task("rm a b");
    assert!((first..first + 100_000).contains(&stored_bytes(&project)));
    prune(&project, Retention { bytes: 0, age: Duration::ZERO, records: 0 });
    project.undo();
    assert_eq!(project.user("cat b; git status -s"), "only-here\n?? b\n");
}

#[test]
fn with_no_checkpoint_no_tool_runs() {
    let project = Project::new();
    // The file is sparse, but a copy would not fit on any test machine.
    project.user("truncate -s 15T huge");
    let model = Model::new([shell("rm README.md")]);
    let ran = project.run(&model, &["--yes"]);
    assert!(ran.code == 1 && project.has("README.md"));
    for part in each_case(["the task was not started", "project/huge", "No space left"]) {
        assert_has(&ran.stderr, part);
    }
    assert_eq!(stored_bytes(&project), 0);
    project.user("echo huge > .gitignore");
    project.task("true");
}

#[test]
fn a_long_checkpoint_runs_beside_the_first_request_shows_progress_and_can_be_interrupted() {
    let project = Project::new();
    project.user("truncate -s 20M $(seq 5000)");
    let model = Model::new([shell("rm README.md")]);
    let mut task = project.command(&model, &["--yes"]).spawn().unwrap();
    let mut lines = BufReader::new(task.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("taking the first checkpoint: ")));
    assert_eq!((interrupt(task).code, model.requests().len(), project.has("README.md")), (130, 1, true));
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
    project.user("perl -pi -e s/precious/precioux/ ~/.autohand/checkpoints/*/objects/pack");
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
    project.undo();
    assert_eq!(project.user("ls").lines().count(), if on_macos() { 1 } else { 3 });
    project.enter("undo --yes --to 1");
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

    edit_record(&project, 1, "format", json!(3));
    assert_has(&project.enter("undo --redo").stderr, "needs a later autohand");
}
