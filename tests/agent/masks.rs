//! Masked files, as the model meets them.

use serde_json::json;

use crate::support::harness::{JAILED, Project, finish, on_every_backend};
use crate::support::model::{Model, Step, call, held, shell};
use crate::support::{SECRET, assert_has, on_macos, shell_wait_for, skip, wait_until};

/// What the model hears of each call, if the user runs `meanwhile` between `before` and `after`.
fn around(project: &Project, before: Step, meanwhile: &str, after: Vec<Step>) -> Vec<String> {
    let mut after = after.into_iter();
    let (next, release) = held(after.next().unwrap());
    let model = Model::new([before, next].into_iter().chain(after));
    let task = project.command(&model, JAILED).spawn().unwrap();
    wait_until("the first call has ended", || model.requests().len() == 2);
    project.world.host(&format!("set -e; SECRET={SECRET}; {meanwhile}")).succeeded();
    release();
    finish(task).succeeded();
    model.heard("tool")
}

#[test]
fn the_user_and_the_model_are_told_once() {
    on_every_backend(|project| {
        project.write(".env", SECRET);
        let model = Model::new([shell("true"), shell("true")]);
        let run = project.run(&model, JAILED).succeeded();
        assert_eq!(run.stderr.matches("--allow-read").count(), 1, "{}", run.stderr);
        assert_has(&model.heard("system")[0], ".env. To show one: --allow-read");
        assert_eq!(model.heard("tool"), ["[exit status 0]"; 2]);
    });
}

#[test]
fn a_key_typed_into_the_models_own_file_is_masked_and_that_is_told() {
    on_every_backend(|project| {
        project.write(".env.example", "KEY=changeme\n");
        let after = vec![call("read_file", json!({"path": ".env"})), call("search", json!({"query": "KEY"}))];
        let told = around(&project, shell("cp .env.example .env"), "echo KEY=$SECRET > .env", after).concat();
        assert!(!told.contains(SECRET) && told.matches("now masked").count() == 1, "{told}");
    });
}

#[test]
fn a_job_never_reads_the_first_secret_file() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    on_every_backend(|project| {
        let job =
            "until [ -e done ]; do read -r line < .env && echo $line >> seen; done 2> /dev/null; touch ended";
        let job = call("run_command", json!({"command": job, "background": true}));
        let saves = "for _ in {1..200}; do echo KEY=$SECRET > ../next; mv ../next .env; done
            until [ -e seen ]; do sleep 0.01; done; touch done";
        let told =
            around(&project, job, saves, vec![shell(&format!("{}; sort -u seen", shell_wait_for("ended")))]);
        assert!(told[1].contains("AUTOHAND_MASKED") && !told[1].contains(SECRET), "{told:?}");
    });
}

#[test]
fn search_shows_what_a_command_could_read_and_no_more() {
    on_every_backend(|project| {
        let project = project.with(json!({"sandbox": {"filesystem": {"denyRead": ["private", "**/*.sql"]}}}));
        let prepare = "echo KEY=fixture > .env.test; git add -A; git commit -qm env; mkdir conf private
            echo KEY=$SECRET | tee conf/dev private/a a.sql prod.env ../other/notes.txt; ln prod.env hard
            ln -s conf/dev .env; ln -s ../other out; ln -s private in";
        project.world.host(&format!("set -e; SECRET={SECRET}; {prepare}")).succeeded();
        let searches = [".", "conf", "private", "out", "in", "hard", ".env", "../other"]
            .map(|path| call("search", json!({"query": "KEY=", "path": path})));
        let told = project.results(JAILED, searches);
        assert!(
            told[0].starts_with(".env.test:1:KEY=fixture\n") && !told.concat().contains(SECRET),
            "{told:#?}"
        );
    });
}

#[test]
fn a_commit_does_not_take_back_the_users_commit_of_a_masked_file() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    on_every_backend(|project| {
        project.world.host("echo A=1 > .env; git add .env; git commit -qm env; echo A=22 > .env").succeeded();
        let commit = shell("echo x >> README.md; git stash -q && git stash pop -q && git commit -qam docs");
        let told = around(&project, shell("git status"), "git commit -qam user", vec![commit]);
        assert_eq!(
            project.world.host("git diff --name-only HEAD~; git show HEAD:.env").stdout,
            "README.md\nA=22\n",
            "{told:?}"
        );
    });
}

#[test]
fn a_tracked_file_that_the_user_edits_in_mid_session_stays_out_of_the_next_commit() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    on_every_backend(|project| {
        project.world.host("echo 'use nix' > .envrc; git add .envrc; git commit -qm env").succeeded();
        let commit = shell("echo x >> README.md; git commit -qam docs; cat .envrc");
        let told = around(&project, shell("true"), "echo export KEY=$SECRET >> .envrc", vec![commit]);
        assert!(told[1].starts_with("use nix\n") && !told[1].contains(SECRET), "{told:?}");
        assert_eq!(project.world.host("git diff --name-only HEAD~ HEAD").stdout, "README.md\n");
    });
}

#[test]
fn undo_keeps_a_key_that_was_typed_in_beside_a_job() {
    on_every_backend(|project| {
        let job = call(
            "run_command",
            json!({"command": "echo KEY= > .env; touch made; sleep 60", "background": true}),
        );
        let typing = "until [ -e made ]; do sleep 0.01; done; echo KEY=$SECRET > .env";
        around(&project, job, typing, vec![shell("true")]);
        project.autohand(&["undo"]).succeeded();
        assert!(!project.has("made") && project.world.host("cat .env").shows(SECRET));
    });
}
