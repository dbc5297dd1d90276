//! Undo and diff run on the host, over files that a jail has written.

use std::fs;

use crate::support::harness::{Project, UNJAILED, on_every_backend};
use crate::support::model::{Model, shell};
use crate::support::{assert_has, each_case, mode_of, on_macos, skip};
use crate::tasks::{assert_same, state};

#[test]
fn undo_writes_through_no_link() {
    on_every_backend(|project| {
        project.user("mkdir folder; echo mine | tee folder/notes.txt file hard; echo other > twin");
        let (before, outside) = (state(&project.root), state(&project.home.join("other")));
        project.task("rm -r folder file; ln -s ../other folder; ln -s ../other/notes.txt file; ln -f twin hard; ln -s ../other new");
        project.undo();
        assert_same(&state(&project.root), &before);
        assert_same(&state(&project.home.join("other")), &outside);
    });
}

#[test]
fn a_link_that_has_replaced_a_folder_since_is_not_followed() {
    let project = Project::new();
    project.user("mkdir folder; echo mine > folder/notes.txt");
    project.task("echo original > folder/notes.txt");
    project.user("rm -r folder; ln -s ../other folder");
    assert_has(&project.undo(), "kept     folder");
    project.enter("undo --force 1").succeeded();
    assert_eq!(project.user("cat ../other/notes.txt"), "original\n");
}

#[test]
fn the_jail_cannot_reach_the_checkpoints() {
    on_every_backend(|project| {
        let folder = project.checkpoints();
        project.task(&format!(
            "cd {0} && cat records/1 && exit 1; touch {0}/x && exit 1; true",
            folder.display()
        ));
        assert!(folder.join("records/1").exists());
        assert_eq!(mode_of(&folder), 0o700);
    });
}

#[test]
fn what_the_guard_has_quarantined_does_not_come_back() {
    let project = Project::new();
    project.user("echo lib > .gitignore");
    let script = "git init -q lib; printf '#!/bin/sh\\ntouch ~/ran\\n' > lib/.git/hooks/post-commit";
    let ran = project.run(&Model::new([shell(script)]), &["--yes"]);
    assert_has(&ran.stderr, "was taken out");
    project.undo();
    project.enter("undo --redo").succeeded();
    assert!(project.has("lib/.git/config") && !project.has("lib/.git/hooks/post-commit"));
}

#[test]
fn what_a_killed_task_planted_is_removed_and_never_written_again() {
    let project = Project::new();
    project.user("git config core.hooksPath tools/hooks; git config include.path ../shared.inc");
    let config = project.text(".git/config");
    project.killed_task(UNJAILED, "touch harmless");
    // As if the jail had got these in just before the kill, on a backend that cannot refuse them.
    let plants =
        ["tools/hooks/pre-commit", "shared.inc", ".autohand/settings.local.json", "lib/.git/hooks/pre-push"];
    plants.iter().for_each(|plant| drop(project.write(plant, "# planted\n")));
    project.user("git config core.fsmonitor ./planted");
    project.enter("undo --force 1").succeeded();
    let report = project.enter("undo --force 2").succeeded().stdout;
    assert!(project.has("harmless"));
    assert_eq!(project.text(".git/config"), config);
    for plant in each_case(plants) {
        assert!(!project.has(plant), "{plant}");
        assert_has(&report, &format!("{plant}: git or autohand would act on the saved version"));
    }
}

#[test]
fn the_users_own_hooks_do_come_back() {
    let project = Project::new();
    project.world.write_program("project/.git/hooks/pre-commit", "#!/bin/sh\n");
    let before = state(&project.root);
    project.task_with(UNJAILED, "rm .git/hooks/pre-commit; git config core.pager cat");
    project.enter("undo --yes").succeeded();
    assert_same(&state(&project.root), &before);
}

#[test]
fn diff_runs_nothing_that_the_repository_names_or_holds() {
    let mut project = Project::new();
    let trap = "#!/bin/sh\ntouch \"$0.ran\"\n";
    let traps = ["project/bin/git", "project/bin/tool"].map(|name| project.world.write_program(name, trap));
    project.user(
        "for key in core.fsmonitor diff.external filter.x.clean; do git config $key $PWD/bin/tool; done",
    );
    project.task("echo '* filter=x -diff' > .gitattributes; echo changed > README.md");
    project.world.put_first_on_path("project/bin");
    assert_has(&project.enter("diff").succeeded().stdout, "+changed");
    project.undo();
    assert!(traps.iter().all(|trap| fs::metadata(trap.with_extension("ran")).is_err()));
}

#[test]
fn a_setting_of_the_tasks_is_told_and_taken_back_task_by_task() {
    if on_macos() {
        return skip("on macOS git's config is read-only");
    }
    on_every_backend(|project| {
        let ran = project.run(&Model::new([shell("git config user.email bot@example.com")]), &["--yes"]);
        assert_has(&ran.stderr, ".git/config: user.email=bot@example.com");
        project.task("git remote add mirror https://git.example/mirror.git");
        project.undo();
        assert_eq!(project.user("git remote; git config user.email"), "bot@example.com\n");
        project.undo();
        assert_eq!(project.user("git config user.email"), "dev@example.com\n");
    });
}
