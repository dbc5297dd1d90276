//! `--worktree` and `--tmux`

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::harness::{KEY, Project, finish, on_every_backend};
use crate::support::model::{Model, shell};
use crate::support::{Ran, SECRET, assert_has, each_case, has_program, on_macos, wait_until};

const NAMED: &[&str] = &["--yes", "--worktree", "fix/a"];

#[test]
fn the_task_works_and_commits_in_a_worktree_that_stays() {
    on_every_backend(|mut project| {
        project.user("echo users >> README.md");
        project.task_with(NAMED, "echo 1 > a; git add a; git commit -qm one");
        project.task_with(NAMED, "echo 2 >> a; git commit -qam two");
        assert_eq!(
            project.user("git status -s; git log --format=%s fix/a"),
            " M README.md\ntwo\none\nfirst\n"
        );

        project.world.cwd = project.home.join("project-fix-a");
        project.undo();
        assert_eq!(
            project.user("git status -s; git log --format=%s; cat a README.md"),
            "one\nfirst\n1\n# project\n"
        );
    });
}

#[test]
fn a_name_is_made_up_and_a_branch_that_exists_is_used() {
    let project = Project::new();
    project.task_with(&["--yes", "--worktree"], "git branch --show-current | grep ^autohand-");
    project.user("git switch -qc fix/a; touch old; git add old; git commit -qm old; git switch -q main");
    project.task_with(NAMED, "test -e old");
    project.task_with(&["--yes", "--worktree", "unused", "--no-worktree"], "touch here");
    assert!(project.has("here"));
    assert_eq!(project.user("git worktree list | wc -l"), "3\n");
}

#[test]
fn making_one_runs_nothing_on_the_host_and_keeps_tracked_hooks_and_the_users_limits() {
    on_every_backend(|project| {
        let filesystem = json!({"denyRead": [project.root.join("key")], "denyWrite": ["./README.md"]});
        let project = project.with(json!({"sandbox": {"filesystem": filesystem}}));
        let trap = format!("#!/bin/sh\ntouch {}/other/ran\ncat\n", project.home.display());
        project.world.write_program("project/hooks/post-checkout", &trap);
        project.write("key", SECRET);
        project.user(
            "echo '* filter=x' > .gitattributes; echo A=1 > .env; git add -A; git commit -qm more
             git config core.hooksPath hooks; git config filter.x.smudge \"touch $HOME/other/ran; cat\"",
        );
        let ran = project
            .task_with(NAMED, "cat key README.md || true; test -x hooks/post-checkout; ! touch README.md");
        assert!(!project.world.has("other/ran") && !ran.shows(SECRET), "{ran:?}");
        assert_eq!(project.user("git -C ../project-fix-a status -s"), "");
    });
}

#[test]
fn undo_in_a_worktree_leaves_what_was_done_in_another_meanwhile() {
    let mut project = Project::new();
    project.side_by_side(
        NAMED,
        "git commit -qm task --allow-empty; git branch extra",
        "touch b; git add b; git commit -qm user; git worktree add -q ../third",
    );
    project.world.cwd = project.home.join("project-fix-a");
    project.undo();
    let branches = project.user("git fsck --no-dangling; git branch --format='%(refname:short) %(subject)'");
    assert_eq!(
        branches.trim_start_matches(if on_macos() { "extra task\n" } else { "" }),
        "fix/a first\nmain user\nthird user\n"
    );
    assert_eq!(project.user("git -C ../project status -s; git -C ../third status -s"), "");
}

#[test]
fn bad_usage_names_the_cause_and_leaves_nothing() {
    let project = Project::new();
    project.user("mkdir ../project-taken ../unborn; git init -q ../unborn");
    for (flags, cause) in each_case([
        (&["--worktree", "fix the bug"][..], "put it before --worktree"),
        (&["--worktree", "../up"], "a name has"),
        (&["--worktree", "a..b"], "not a valid branch name"),
        (&["--worktree", "main"], "already"),
        (&["--worktree", "taken"], "no worktree of this repository"),
        (&["--worktree", "--path", "../other"], "needs a git repository"),
        (&["--worktree", "--path", "../unborn"], "needs a commit"),
        (&["--tmux", "--path", "../other"], "needs a git repository"),
        (&["--tmux", "--no-worktree"], "cannot be used"),
        (&["--tmux-job", "/dev/zero"], "not a regular file"),
    ]) {
        let ran = project.run(&Model::new([]), flags);
        assert_eq!(ran.code, 2, "{flags:?}");
        assert_has(&ran.stderr, cause);
    }
    assert_eq!(project.user("ls ..; git branch"), "other\nproject\nproject-taken\nunborn\n* main\n");
}

/// A tmux server of the test's own, which knows nothing of the user's environment.
struct Server<'a>(&'a Project);

impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.0.world.host("tmux kill-server");
    }
}

#[test]
fn tmux_gets_the_task_and_the_environment_and_shows_the_answer() {
    let mut project = Project::new();
    project.world.set("TMUX_TMPDIR", project.home.join("other"));
    if !has_program("tmux") {
        return;
    }
    project.user("env -i HOME=$HOME TMUX_TMPDIR=$TMUX_TMPDIR PATH=$PATH tmux new-session -d sleep 600");
    project.world.write_program("project/bin/tmux", "#!/bin/sh\ntouch ~/other/ran\n");
    let server = Server(&project);
    let model = Model::new([shell("echo $MARK > a")]);
    let mut command = project.without_task(&model);
    let mut path = project.root.join("bin:").into_os_string();
    path.push(&project.world.env["PATH"]);
    command
        .args(["--yes", "--tmux", "--worktree=b.c", "--pass-env", "MARK"])
        .env("MARK", "a 'b';")
        .env("PATH", path);
    let mut outer = command.env("OPENAI_API_KEY", KEY).stdin(Stdio::piped()).spawn().unwrap();
    outer.stdin.take().unwrap().write_all(b"the piped task").unwrap();
    assert_has(&finish(outer).succeeded().stderr, "tmux attach -t autohand-b-c");

    let screen =
        || Ran::of(project.world.command("tmux").args(["capture-pane", "-pJt", "autohand-b-c"])).stdout;
    wait_until("the task has ended", || screen().contains("ended with status"));
    ["\ndone\n", "autohand: ended with status 0"].iter().for_each(|part| assert_has(&screen(), part));
    assert_eq!(model.heard("user"), ["the piped task"]);
    assert_eq!(project.user("cat ../project-b.c/a; ls ~/.autohand | grep -c tmux || true"), "a 'b';\n0\n");
    assert!(!project.world.has("other/ran"));
    drop(server);
}

#[test]
fn a_worktree_that_is_used_again_is_on_the_branch_that_is_named() {
    let project = Project::new();
    project.task_with(NAMED, "true");
    let other = project.run(&Model::new([]), &["--worktree", "fix-a"]);
    assert_eq!(other.code, 2);
    assert_has(&other.stderr, "is the worktree of the branch fix/a");
    assert_has(&project.task_with(NAMED, "git switch -qc next").stderr, "was there, on the branch fix/a");
    assert_has(&project.task_with(NAMED, "true").stderr, "now on the branch next and not on fix/a");
}

#[test]
fn the_main_checkout_names_the_worktree_that_has_a_later_task() {
    let mut project = Project::new();
    project.task_with(NAMED, "rm -rf ../project/.git/{HEAD,refs,objects}");
    for command in each_case(["undo", "diff"]) {
        assert_has(&project.enter(command).stderr, "project-fix-a; for that one, run this there");
    }
    project.world.cwd = project.home.join("project-fix-a");
    project.undo();
    project.world.cwd = project.root.clone();
    project.user("git fsck; git log main fix/a");
    assert!(!project.enter("undo").stderr.contains("worktree"));
}

#[test]
fn a_checkout_that_fails_or_is_killed_leaves_nothing_in_the_way() {
    let project = Project::new();
    project.user("echo 'README.md filter=x' > .gitattributes; git add -A; git commit -qm x; git config filter.x.required true");
    project.user("git config filter.x.clean cat; git config filter.x.smudge 'echo no key >&2; false'");
    let ran = project.run(&Model::new([]), NAMED);
    assert!(ran.code == 2 && ran.stderr.contains("no key"), "{ran:?}");
    let left = "ls -A .. | grep project; git branch; git worktree list | wc -l";
    assert_eq!(project.user(left).replace(' ', ""), "project\n*main\n1\n");

    project.user("git config filter.x.smudge 'touch started; sleep 600'");
    let model = Model::new([]);
    let mut task = project.command(&model, NAMED).spawn().unwrap();
    wait_until("the checkout has started", || {
        project.world.has(".project-fix-a.draft/project-fix-a/started")
    });
    task.kill().unwrap();
    task.wait().unwrap();
    project.user("git config filter.x.smudge cat; git config worktree.useRelativePaths true");
    project.task_with(NAMED, "test -z \"$(git status -s)\"");
    assert_eq!(project.user(left).replace(' ', ""), "project\nproject-fix-a\n+fix/a\n*main\n2\n");
    project.user("git worktree remove ../project-fix-a");
}

#[test]
fn the_denial_for_the_main_checkout_says_why() {
    on_every_backend(|project| {
        let model = Model::new([shell("cat ../project/README.md; touch ../project/x")]);
        project.run(&model, NAMED).succeeded();
        let heard = &model.heard("tool")[0];
        assert!(
            heard.contains("the task works in a copy or a worktree") && !heard.contains("denyRead"),
            "{heard}"
        );
    });
}
