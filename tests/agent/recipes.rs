//! The shell steps of the recipes in `integration/ci`, read from their files and run as the services would.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::harness::{KEY, Project};
use crate::support::model::{Model, Step, http, say, shell};
use crate::support::{Ran, SECRET, assert_has, binary, each_case};

const TASK: &str = "--no-sandbox \"'; touch ~/spliced; $(touch ~/spliced) `touch ~/spliced` $HOME\nline two";

fn recipes() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/ci")
}

fn step(file: &str, pointer: &str) -> String {
    let text = std::fs::read_to_string(recipes().join(file)).unwrap();
    let recipe: Value = serde_saphyr::from_str(text.rsplit("\n---\n").next().unwrap()).unwrap();
    recipe.pointer(pointer).and_then(Value::as_str).unwrap().into()
}

fn model(ending: Step) -> Model {
    Model::new([
        shell(
            "echo made > made.txt; cat ~/.ssh/id_ed25519 .git/config ~/runner/git-* ~/project.tmp/.git*; git config --list",
        ),
        ending,
    ])
}

fn run(project: &mut Project, model: &Model, script: &str) -> Ran {
    project.configure(model);
    let folders = [binary().parent().unwrap().into(), recipes()];
    let path = std::env::var_os("PATH").unwrap();
    project
        .world
        .set("PATH", std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path))).unwrap());
    project.world.set("AUTOHAND_CONFIG", project.config_file());
    project.world.host(&format!("set -eo pipefail\n{script}"))
}

/// One commit, on no branch.
fn check_out_as_runners_do(project: &Project, afterwards: &str) {
    let script = "set -e; git commit -qm second --allow-empty; git clone -q --bare . ~/origin.git; rm -rf .git *; git init -q
        git remote add origin file://$HOME/origin.git; git fetch -q --depth 1 origin main; git checkout -q --detach FETCH_HEAD; rm ~/.gitconfig";
    project.world.host(&format!("{script}\n{afterwards}")).succeeded();
}

fn pushed(project: &Project) -> String {
    project.world.host("git -C ~/origin.git show agent/a:made.txt").stdout
}

#[track_caller]
fn assert_kept(project: &Project, model: &Model, results: &Path) {
    assert!(model.heard("user")[0].starts_with(TASK));
    assert!(!project.world.has("spliced") && !project.has("made.txt"));
    let kept = |name| std::fs::read_to_string(results.join(name)).unwrap();
    for (name, part) in each_case([
        ("check.txt", "secrets"),
        ("task.patch", "+made"),
        ("task.log", "all done"),
        ("sandbox.jsonl", "made.txt"),
        ("receipt.json", "made.txt"),
        ("summary.md", "made.txt"),
    ]) {
        assert_has(&kept(name), part);
        assert!(!kept(name).contains(SECRET) && !kept(name).contains(KEY));
    }
    project.world.host(&format!("git apply '{}/task.patch'", results.display())).succeeded();
}

#[test]
fn the_github_action_keeps_the_model_from_commanding_the_runner() {
    let (mut project, model) = (Project::new(), model(say("all done\n::error::forged")));
    let outputs = project.world.write("runner/outputs", "");
    project.world.set("RUNNER_TEMP", outputs.parent().unwrap());
    project.world.set("GITHUB_OUTPUT", outputs);
    project.world.set("GITHUB_ACTION_PATH", recipes());
    project.world.set("TASK", TASK);
    project.world.set("GITHUB_STEP_SUMMARY", project.world.write("runner/summary", ""));
    project.world.set("AUTOHAND_VERIFY", "grep made made.txt");
    project.world.set("AUTOHAND_BRANCH", "agent/a");
    // The checkout action keeps its token in a file that the repository's config includes.
    let login = project.world.write(
        "runner/git-credentials.config",
        format!("[http]\nextraheader = AUTHORIZATION: basic {SECRET}\n"),
    );
    check_out_as_runners_do(
        &project,
        &format!("git config includeIf.gitdir:$PWD/.git.path {}", login.display()),
    );
    let ran = run(&mut project, &model, &step("action.yml", "/runs/steps/1/run")).succeeded();

    let outputs = project.world.read("runner/outputs").unwrap();
    assert_kept(&project, &model, Path::new(outputs.trim().strip_prefix("results=").unwrap()));
    assert!(project.world.read("runner/summary").unwrap().starts_with("## autohand: verified"));
    assert_eq!(pushed(&project), "made\n");
    let token = ran.stdout.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    assert_eq!((token.len(), ran.stdout.lines().last().unwrap()), (32, &*format!("::{token}::")));
}

#[test]
fn the_kubernetes_job_runs_the_task_of_its_index() {
    let (mut project, model) = (Project::new(), model(say("all done")));
    let (tasks, results) = (project.home.join("tasks"), project.home.join("results"));
    project.world.write("tasks/0", "another task");
    project.world.write("tasks/1", TASK);
    project.world.host("mkdir ~/pod ~/results").succeeded();
    for (name, value) in [("REPOSITORY", &project.root), ("TASKS", &tasks), ("RESULTS", &results)] {
        project.world.set(name, value);
    }
    project.world.set("JOB_COMPLETION_INDEX", "1");
    let script = step("job.yaml", "/spec/template/spec/containers/0/args/0");
    run(&mut project, &model, &format!("cd ~/pod\n{script}")).succeeded();
    assert_kept(&project, &model, &results.read_dir().unwrap().next().unwrap().unwrap().path());
}

fn on_gitlab(project: &mut Project, model: &Model) -> Ran {
    project.world.set("AUTOHAND_TASK", TASK);
    run(project, model, &step("gitlab-ci.yml", "/autohand/script/0"))
}

#[test]
fn the_gitlab_job_pushes_only_what_has_passed_within_its_budget() {
    for (check, budget, code) in
        each_case([("cat made.txt", "1000", 0), ("false", "1000", 3), ("true", "10", 1)])
    {
        let (mut project, model) = (Project::new(), model(say("all done")));
        let login = project.world.write(
            "project.tmp/.gitlab-runner.ext.conf",
            format!("[url \"https://gitlab-ci-token:{SECRET}@a.test\"]\ninsteadOf = https://a.test\n"),
        );
        check_out_as_runners_do(&project, &format!("git config include.path {}", login.display()));
        project.world.set("CI_PROJECT_DIR", project.root.clone());
        for (name, value) in
            [("AUTOHAND_VERIFY", check), ("AUTOHAND_TOKEN_BUDGET", budget), ("AUTOHAND_BRANCH", "agent/a")]
        {
            project.world.set(name, value);
            assert_has(&step("gitlab-ci.yml", &format!("/autohand/variables/{name}/value")), "$[[ inputs.");
        }
        assert_eq!((on_gitlab(&mut project, &model).code, pushed(&project).is_empty()), (code, code != 0));
        if code == 0 {
            assert_kept(&project, &model, &project.root.join("autohand-results"));
        }
    }
}

#[test]
fn a_failed_task_fails_the_job_and_keeps_its_work_apart() {
    let (mut project, model) = (Project::new(), model(http("401 Unauthorized", Value::Null)));
    assert_eq!(on_gitlab(&mut project, &model).code, 1);
    assert_has(&project.world.read("project/autohand-results/unfinished.patch").unwrap(), "+made");
    assert!(!project.has("autohand-results/task.patch") && project.has("autohand-results/sandbox.jsonl"));
}

#[test]
fn no_task_starts_after_a_failed_check_or_through_a_planted_link() {
    let unjailed = Project::new().with(serde_json::json!({"sandbox": {"enabled": false}}));
    let planted = Project::new();
    planted.world.host("ln -s ~/other autohand-results").succeeded();
    for (_, mut project) in each_case(["no jail", "a planted link"]).zip([unjailed, planted]) {
        let model = model(say("all done"));
        assert_ne!(on_gitlab(&mut project, &model).code, 0);
        assert!(model.requests().is_empty() && !project.world.has("other/check.txt"));
    }
}

#[test]
fn a_branch_gets_all_that_was_checked_and_is_new() {
    for (afterwards, branch, is_pushed) in each_case([
        ("mkdir sub", "agent/a", true),
        ("mkdir sub; touch sub/stray", "agent/a", false),
        ("mkdir sub", "main", false),
    ]) {
        let (mut project, model) = (Project::new(), Model::new([shell("echo made > ../made.txt")]));
        check_out_as_runners_do(&project, afterwards);
        let ran = run(
            &mut project,
            &model,
            &format!("cd sub; AUTOHAND_BRANCH={branch} autohand-task results <<< work"),
        );
        let in_branch = project.world.host(&format!("git -C ~/origin.git show {branch}:made.txt")).stdout;
        assert_eq!((ran.code == 0, in_branch == "made\n"), (is_pushed, is_pushed), "{ran:#?}");
    }
}
