//! `autohand schedule`. The schedulers' programs are stand-ins that keep what they are given.

use serde_json::json;

use crate::support::harness::Project;
use crate::support::model::{Model, say, shell};
use crate::support::{Ran, SECRET, assert_has, backends, binary, each_case, has_program};

const TASK: &str = "--no-sandbox 100% \"it's\" $(touch ~/spliced)\nExecStartPost=/bin/false";
const CRONTAB: &str = "#!/bin/sh\nif [ $1 = - ]; then cat > ~/crontab; else cat ~/crontab; fi";

fn project_with(has_systemd: bool, model: &Model) -> Project {
    let mut project = Project::new();
    project
        .world
        .write_program("bin/systemctl", &format!("#!/bin/sh\necho \"$@\" >> ~/systemctl; {has_systemd}"));
    project.world.write_program("bin/crontab", CRONTAB);
    project.world.put_first_on_path("bin");
    project.configure(model);
    project
}

fn add(project: &Project, flags: &[&str]) -> Ran {
    project.autohand(
        &[&["schedule", "add", "Nightly", "--at", "30 2 * * mon-fri"], flags, &["--", TASK]].concat(),
    )
}

#[test]
fn crons_line_runs_a_jailed_task_in_a_worktree_and_the_list_has_its_result() {
    let model = Model::new([shell("cat ~/.ssh/id_ed25519; echo 1 > made"), say("done")]);
    let project = project_with(false, &model);
    project.world.write("crontab", "0 1 * * * mine");
    assert_has(
        &add(&project, &["--verify", "grep 1 made", "--max-iterations=5"]).succeeded().stdout,
        "not run yet",
    );
    let table = project.world.read("crontab").unwrap();
    let command = table.strip_prefix("0 1 * * * mine\n30 2 * * 1,2,3,4,5 ").unwrap();
    Ran::of(project.world.command("sh").env_clear().current_dir("/").args(["-c", command])).succeeded();
    assert!(model.heard("user")[0].starts_with(TASK) && !model.heard("tool")[0].contains(SECRET));
    assert!(!project.has("made") && !project.world.has("spliced"));
    let listed = project.autohand(&["schedule", "list"]).stdout;
    assert_has(&listed, &format!("done, 1 changed files in {}-autohand-nightly-", project.root.display()));
    assert_has(&project.world.host("cat ~/.autohand/schedules/nightly/2*.json").stdout, r#""passed": true"#);

    project.autohand(&["schedule", "remove", "nightly"]).succeeded();
    assert_eq!(project.world.read("crontab").unwrap(), "0 1 * * * mine\n");
    assert!(project.autohand(&["schedule", "list"]).stdout.is_empty());
}

#[test]
fn systemds_units_hold_no_task_and_a_run_with_no_changes_leaves_no_worktree() {
    let project = project_with(true, &Model::new([]));
    add(&project, &[]).succeeded();
    let units = project.world.host("cat ~/.config/systemd/user/*").stdout;
    assert!(
        units.contains("OnCalendar=Mon,Tue,Wed,Thu,Fri *-*-* 02:30:00") && !units.contains("spliced"),
        "{units}"
    );
    assert_has(&project.world.read("systemctl").unwrap(), "--user enable --now autohand-nightly-");
    if has_program("systemd-analyze") {
        assert_eq!(
            project.world.host("systemd-analyze verify ~/.config/systemd/user/* 2>&1").succeeded().stdout,
            ""
        );
    }
    project.autohand(&["schedule", "run", "nightly"]).succeeded();
    let left =
        project.world.host("git worktree list | wc -l; git branch | wc -l; ls -d ~/project* | wc -l").stdout;
    assert_eq!(left, "1\n1\n1\n", "{}", project.world.host("cat ~/.autohand/schedules/*/*.log").stdout);
    project.world.write(".autohand/schedules/nightly/schedule.json", "{");
    assert_has(&project.autohand(&["schedule", "list"]).stdout, "schedule.json");
    project.autohand(&["schedule", "remove", "nightly"]).succeeded();
    assert_eq!(project.world.host("ls ~/.config/systemd/user").stdout, "");
}

#[test]
fn a_large_output_that_git_ignores_keeps_its_worktree() {
    let project = project_with(true, &Model::new([shell("head -c 5000000 /dev/zero > report.db")]));
    project.write(".git/info/exclude", "*.db");
    add(&project, &[]).succeeded();
    project.autohand(&["schedule", "run", "nightly"]).succeeded();
    project.world.host("ls ~/project-*/report.db").succeeded();
}

#[test]
fn only_the_user_makes_one_and_only_a_jailed_one() {
    let line = format!("{} schedule add x --at daily -- task", binary().display());
    let project = project_with(false, &Model::new([]))
        .with(json!({"sandbox": {"excludedCommands": [format!("{} *", binary().display())]}}));
    project.world.write("crontab", "");
    for flags in each_case([&["--bypass-permissions"][..], &["--bypass-permissions", "--no-sandbox"]]) {
        assert!(!project.results(flags, [shell(&line)])[0].contains("exit status 0"));
    }
    for backend in each_case(backends()) {
        let flags =
            ["--allow-read", &binary().display().to_string(), "--allow-read", "../bin"].map(String::from);
        let flags = flags.each_ref().map(String::as_str);
        assert_ne!(
            project.world.jail_with(backend, &flags, &format!("AUTOHAND_HOME=$TMPDIR/home {line}")).code,
            0
        );
    }
    assert_has(&add(&project, &["--no-sandbox"]).stderr, "needs the sandbox");
    assert_has(&add(&project, &["--trust-project"]).stderr, "autohand trust");
    assert!(
        project.world.read("crontab").unwrap().is_empty()
            && project.autohand(&["schedule", "list"]).stdout.is_empty()
    );
}

#[test]
fn a_crontab_that_cannot_be_read_is_not_replaced() {
    let project = project_with(false, &Model::new([]));
    project.world.write_program(
        "bin/crontab",
        "#!/bin/sh\n[ $1 = - ] && cat > ~/crontab || { echo busy >&2; exit 1; }",
    );
    assert!(add(&project, &[]).shows("busy") && !project.world.has("crontab"));
    assert!(project.autohand(&["schedule", "list"]).stdout.is_empty());
}

#[test]
fn a_mode_in_the_settings_is_not_overridden() {
    let model = Model::new([shell("touch made")]);
    let project = project_with(true, &model).with(json!({"permissions": {"mode": "restricted"}}));
    project.configure(&model);
    add(&project, &["--no-worktree"]).succeeded();
    project.autohand(&["schedule", "run", "nightly"]).succeeded();
    assert!(!project.has("made") && model.requests().len() == 2);
}
