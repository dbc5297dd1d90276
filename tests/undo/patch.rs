//! `--patch` and `--dry-run`

use std::path::Path;

use serde_json::{Value, json};

use crate::support::harness::{Project, on_every_backend};
use crate::support::model::{Model, call, shell};
use crate::support::{
    Ran, SECRET, World, assert_has, each_case, is_root, skip, skip_unless_ci, wait_until, words_of,
};
use crate::tasks::{assert_same, state};

const PATCH: &[&str] = &["--patch"];

fn kept_patch(project: &Project) -> String {
    project.user("cat ~/.autohand/patches/*.patch")
}

#[test]
fn the_workspace_stays_as_it_is_and_stdout_holds_only_the_patch() {
    on_every_backend(|project| {
        project.user(
            "seq 100 > long; echo x | tee run gone; git add -A; git commit -qm more; echo users >> README.md",
        );
        let before = state(&project.root);
        let script = format!(
            r#"echo tasks >> README.md; mv long renamed; chmod +x run; rm gone; printf '\0\1' > binary
               git add -A; git commit -qm mine; touch {}/escaped && exit 1; ln -s "$PWD/run" link"#,
            project.root.display()
        );
        let ran = project.task_with(PATCH, &script);
        assert_same(&state(&project.root), &before);
        assert!(ran.stdout.starts_with("diff --git") && ran.stderr.contains("\ndone\n"), "{ran:?}");
        assert_has(&ran.stdout, "rename to renamed");
        project.apply(ran.stdout);
        let found = project.user(
            "cat README.md; test -x run -a ! -e gone; wc -l < renamed; od -An -tx1 binary; readlink link",
        );
        assert_eq!(found, format!("# project\nusers\ntasks\n100\n 00 01\n{}/run\n", project.root.display()));
        assert_eq!(project.user("ls -A ~/.autohand-copies; ls ~/.autohand/projects | wc -l"), "1\n");
    });
}

#[test]
fn dependencies_and_the_private_cache_can_be_used_and_only_their_copies_change() {
    on_every_backend(|project| {
        project.user(
            r#"printf 'node_modules\n.venv\n' > .gitignore; mkdir -p node_modules/a lib; echo dependency > node_modules/a/x
               python3 -m venv --without-pip .venv; echo 'NAME = "old"' > lib/mine.py
               echo "$PWD/lib" > "$(echo .venv/lib/*/site-packages)/mine.pth"
               printf '#!%s\nimport mine; print(mine.NAME)\n' "$PWD/.venv/bin/python" > .venv/bin/tool; chmod +x .venv/bin/tool"#,
        );
        project.task("true");
        project.user("echo fetched > $(echo ~/.autohand/projects/*/cache)/package");
        let mut project = project;
        project.world.put_first_on_path("project/.venv/bin");
        let before = state(&project.root);
        let ran = project.task_with(
            PATCH,
            r#"grep -q dependency node_modules/a/x; echo changed > node_modules/a/x
               echo 'NAME = "new"' > lib/mine.py; test "$(tool)" = new"#,
        );
        assert_same(&state(&project.root), &before);
        assert_eq!(ran.stdout.matches("diff --git").count(), 1, "{ran:?}");
        project.killed_task(PATCH, "true");
        assert_eq!(project.user("cat ~/.autohand/projects/*/cache/package"), "fetched\nfetched\n");
    });
}

#[test]
fn no_secret_is_in_the_copy_or_in_the_patch() {
    on_every_backend(|project| {
        let denied = json!(["./private", project.root.join("key")]);
        let project = project.with(json!({"sandbox": {"filesystem": {"denyRead": denied}}}));
        project.user("echo committed > .env.test; git add -A; git commit -qm env; ln -s real .env.local");
        for name in [".env", ".env.test", "real", "private/key", "key", "../other/.env"] {
            project.write(name, SECRET);
        }
        project.user(&format!("git remote add origin https://user:{SECRET}@example.com/a.git"));
        let script = format!(
            "grep -rs decoy . {0} {0}/../other; cat .env.test; echo more >> .env.test; touch a",
            project.root.display()
        );
        let model = Model::new([shell(&script)]);
        let ran = project.run(&model, &["--patch", "--add-dir", "../other"]).succeeded();
        assert_has(&model.heard("tool")[0], "committed");
        assert!(!model.heard("tool")[0].contains(SECRET) && !ran.shows(SECRET), "{ran:?}");
        project.apply(ran.stdout);

        project.killed_task(PATCH, "true");
        assert_eq!(
            project.user(&format!("ls ~/.autohand-copies | wc -l; ! grep -rl {SECRET} ~/.autohand-copies")),
            "1\n"
        );
    });
}

#[test]
fn a_workspace_in_a_readable_system_folder_is_hidden_from_its_copys_jail() {
    let Some(world) = World::within(Path::new("/opt")) else {
        return if is_root() {
            skip_unless_ci("/opt is not writable")
        } else {
            skip("only root can write in /opt")
        };
    };
    let mut project = Project::new();
    world.write("project/.env", SECRET);
    project.world.cwd = world.project.clone();
    let ran = project.task_with(PATCH, &format!("cat {}/.env > found || true", world.project.display()));
    assert!(ran.shows("b/found") && !ran.shows(SECRET), "{ran:?}");
}

#[test]
fn nothing_that_is_granted_leads_back_to_the_real_files() {
    on_every_backend(|project| {
        let sandbox =
            json!({"excludedCommands": ["touch *"], "filesystem": {"allowWrite": [project.root, "~/other"]}});
        let project = project.with(json!({ "sandbox": sandbox }));
        let before = [state(&project.root), state(&project.home.join("other"))];
        let escape = shell(&format!("touch {}/escaped", project.root.display()));
        let model = Model::new([escape, shell("cp ../other/notes.txt .; echo x > ../other/notes.txt")]);
        let ran = project.run(&model, &["--patch", "--bypass-permissions", "--add-dir", "."]).succeeded();
        assert_eq!([state(&project.root), state(&project.home.join("other"))], before);
        assert_has(&ran.stdout, "+original");
        assert_has(&ran.stderr, "so these are read-only");
    });
}

#[test]
fn git_works_in_the_copy_of_a_linked_worktree_or_a_submodule() {
    on_every_backend(|mut project| {
        project.user(
            "git worktree add -q ../linked; git -c protocol.file.allow=always submodule add -q $PWD sub",
        );
        for workspace in each_case(["linked", "project/sub"]) {
            project.world.cwd = project.home.join(workspace);
            let before = [state(&project.root), state(&project.world.cwd)];
            let ran = project.task_with(PATCH, "git log --format=%s > log; git add log; git commit -qm mine");
            assert_eq!([state(&project.root), state(&project.world.cwd)], before);
            assert_has(&ran.stdout, "+first");
        }
    });
}

#[test]
fn the_patch_can_go_to_a_file_and_a_dry_run_prints_a_summary() {
    let project = Project::new();
    let before = state(&project.root);
    let script = "echo new > a; rm README.md";
    assert_eq!(project.task_with(&["--patch", "--output", "../out.patch"], script).stdout, "done\n");
    project.user("git apply --check ../out.patch");
    let summary = project.task_with(&["--dry-run"], script).stdout;
    assert_has(&summary, "2 files changed");
    assert_has(&summary, "delete mode 100644 README.md");
    let events = project.task_with(&["--dry-run", "--json"], script).stdout;
    assert!(events.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{events}");
    assert_has(&events, "2 files changed");
    assert_same(&state(&project.root), &before);
}

#[test]
fn the_work_of_a_run_that_fails_is_kept_and_not_printed() {
    let project = Project::new();
    let ran = project.run(&Model::new([shell("echo half > a")]), &["--patch", "--max-iterations", "1"]);
    assert_eq!((ran.code, ran.stdout.as_str()), (1, ""));
    assert_has(&ran.stderr, "the work so far is kept as a patch");
    assert_has(&kept_patch(&project), "+half");
}

#[test]
fn a_patch_that_cannot_be_written_is_kept() {
    let project = Project::new();
    let ran = project.run(&Model::new([shell("echo whole > a")]), &["--patch", "--output", "/dev/full"]);
    assert_eq!(ran.code, 1);
    assert_has(&kept_patch(&project), "+whole");
}

#[test]
fn the_work_of_a_killed_run_is_rescued_by_the_next() {
    let project = Project::new();
    project.killed_task(PATCH, "echo half > a");
    assert_has(&project.task("true").stderr, "did not finish, and its work is kept as a patch");
    assert_has(&kept_patch(&project), "+half");
    assert_eq!(project.user("ls -A ~/.autohand-copies"), "");
}

#[test]
fn a_copy_is_removed_also_if_it_has_more_levels_than_a_process_has_descriptors() {
    let project = Project::new();
    let model = Model::new([shell("mkdir -p $(printf 'd/%.0s' $(seq 600)); chmod 0 d; touch a")]);
    let task = project.command(&model, PATCH);
    let mut limited = project.world.command("bash");
    limited.args(["-c", r#"ulimit -n 256; exec "$@""#, "-"]).args(words_of(&task));
    let ran = Ran::of(&mut limited).succeeded();
    assert!(ran.stdout.contains("b/a") && ran.stderr.contains("too large"), "{ran:?}");
    assert_eq!(project.user("ls -A ~/.autohand-copies"), "");
}

#[test]
fn what_would_break_the_promise_is_refused_before_the_model_is_asked() {
    let project = Project::new();
    project.user("ln -s ../other/notes.txt out.patch");
    for (flags, cause) in each_case([
        ("--patch --no-sandbox", "need the sandbox"),
        ("--dry-run --no-sandbox", "need the sandbox"),
        ("--patch --json", "--output"),
        ("--output x", "--patch"),
        ("--dry-run --output x", "cannot be used"),
        ("--patch --output absent/x", "its folder does not exist"),
        ("--patch --output out.patch", "a link that a jail could have written"),
        ("--patch --worktree", "cannot be used"),
    ]) {
        let model = Model::new([]);
        let ran = project.run(&model, &Vec::from_iter(flags.split(' ')));
        assert_eq!((ran.code, model.requests().len()), (2, 0), "{flags}");
        assert_has(&ran.stderr, cause);
    }
}

#[test]
fn a_link_that_moves_into_a_folder_of_its_own_name_gives_a_patch_that_applies() {
    let project = Project::new();
    project.user("ln -s nowhere a");
    project.apply(project.task_with(PATCH, "mv a moved; mkdir a; mv moved a/b").stdout);
    assert_eq!(project.user("readlink a/b"), "nowhere\n");
}

#[test]
fn a_rule_that_names_the_real_file_holds_for_its_copy() {
    let project =
        Project::new().with(json!({"permissions": {"blacklist": ["read_file:~/project/README.md"]}}));
    let read = || call("read_file", json!({"path": "README.md"}));
    for flag in each_case(["--patch", "--worktree"]) {
        assert_has(&project.results(&[flag], [read()])[0], "Denied");
    }
}

#[test]
fn a_workspace_inside_a_repository_gives_patches_that_apply_there() {
    let mut project = Project::new();
    project.write("src/b", "old\n");
    project.world.cwd = project.root.join("src");
    project.apply(project.task_with(&["--patch", "--path", "."], "echo patched > b").stdout);
    assert_eq!(project.text("src/b"), "patched\n");

    project.task_with(&["--yes", "--path", "."], "echo changed > b");
    let patch = project.enter("diff").succeeded().stdout;
    project.undo();
    project.apply(patch);
    assert_eq!(project.text("src/b"), "changed\n");
}

#[test]
fn a_patch_that_reaches_outside_the_current_folder_is_kept_with_a_warning() {
    let mut project = Project::new();
    project.write("src/b", "old\n");
    project.world.cwd = project.root.join("src");
    assert!(!project.task_with(PATCH, "echo new > b").stderr.contains("pass over"));
    let ran = project.task_with(PATCH, "echo new | tee b ../a");
    assert_has(&ran.stderr, "`git apply` in this folder would pass over a; run it in");
    assert_eq!(kept_patch(&project), ran.stdout);

    project.task("echo new | tee b ../a");
    assert_has(&project.enter("diff").stderr, "would pass over a;");
}

#[test]
fn a_run_that_fails_says_that_the_output_file_is_not_its_own() {
    let project = Project::new();
    project.write("out.patch", "earlier\n");
    let flags = ["--patch", "--output", "out.patch", "--max-iterations", "1"];
    let ran = project.run(&Model::new([shell("echo half > a")]), &flags);
    assert_has(&ran.stderr, "out.patch was not written");
    assert_eq!(project.text("out.patch"), "earlier\n");
}

#[test]
fn files_that_git_converts_are_patched_as_git_apply_reads_them() {
    on_every_backend(|project| {
        project.user(
            r"git config filter.nb.clean 'grep -v ^output'; git lfs install --skip-repo
              printf '*.nb filter=nb\n*.bin filter=lfs\n*.c ident\n*.rc working-tree-encoding=UTF-16LE\n' > .gitattributes
              printf 'a\noutput\n' > a.nb; echo output > b.nb; echo '$Id$' > a.c; printf 'a\0\n\0' > a.rc
              head -c 2M /dev/urandom | tee {a,gone,run}.bin > /dev/null; git add -A; git commit -qm all; rm a.c; git checkout -q a.c",
        );
        let script = r"echo b | tee -a {a,b}.nb a.c a.bin new.bin; printf 'b\0\n\0' >> a.rc; rm gone.bin; chmod +x run.bin";
        project.apply(project.task_with(&["--patch"], script).stdout);
        let found = "cat {a,b}.nb new.bin; tail -1 a.c; iconv -f UTF-16LE a.rc; stat -c '%n %s' *.bin; test -x run.bin";
        assert_eq!(project.user(found), "a\nb\nb\nb\nb\na\nb\na.bin 2097154\nnew.bin 2\nrun.bin 2097152\n");
    });
}

#[test]
fn attributes_hold_for_binary_files_and_in_a_workspace_below_the_repositorys_top() {
    let project = Project::new();
    project.user(
        r"mkdir -p w/d; printf '*.c ident\n*.dat text\n' > w/d/.gitattributes; echo '$Id$' > w/d/a.c
          printf '\0\r\n' > w/d/a.dat; git add -A; git commit -qm all; rm w/d/a.c; git checkout -q w/d/a.c",
    );
    project.apply(project.task_with(&["--patch", "--path", "w"], "echo b | tee -a d/a.c d/a.dat").stdout);
    assert_eq!(project.user("tail -qn1 w/d/a.c w/d/a.dat"), "b\nb\n");
}

#[test]
fn a_filter_that_cannot_run_in_the_jail_fails_the_run_and_the_work_is_kept() {
    let project = Project::new();
    project.world.write_program("other/clean", "#!/bin/sh\ntr a-z A-Z\n");
    project.user("git config filter.own.clean ~/other/clean; echo '*.md filter=own' > .gitattributes");
    let ran = project.run(&Model::new([shell("echo more >> README.md")]), &["--patch"]);
    assert_eq!((ran.code, &*ran.stdout), (1, ""));
    ["git cannot convert README.md", "is kept as a patch"]
        .iter()
        .for_each(|part| assert_has(&ran.stderr, part));
    let flags = ["--patch", "--allow-read", "../other"];
    project.apply(project.task_with(&flags, "echo more >> README.md").stdout);
    assert_eq!(project.text("README.md"), "# PROJECT\nMORE\n");
}

#[test]
fn a_large_copy_is_removed_after_the_run_has_ended() {
    let project = Project::new();
    project.user("mkdir many; cd many; touch {1..5001}");
    project.apply(project.task_with(&["--patch"], "rm many/7").stdout);
    assert!(!project.has("many/7"));
    wait_until("the copy is gone", || project.user("ls -A ~/.autohand-copies").is_empty());
}
