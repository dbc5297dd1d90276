//! `--verify`.

use crate::support::harness::{Project, events, on_every_backend};
use crate::support::model::{Model, say, shell};
use crate::support::{assert_has, each_case, wait_until};

#[test]
fn a_failure_goes_back_to_the_model_and_only_the_last_answer_is_printed() {
    on_every_backend(|project| {
        let model = Model::new([say("too early"), shell("echo 42 > answer"), say("mended")]);
        let ran = project.run(&model, &["--yes", "--verify", "grep 42 answer"]).succeeded();
        assert_eq!(ran.stdout, "mended\n");
        let told = model.heard("user").concat();
        for part in ["grep 42 answer", "the check has failed", "No such file"] {
            assert_has(&told, part);
        }
    });
}

#[test]
fn a_check_that_never_passes_is_status_3() {
    let (project, model) = (Project::new(), Model::new([]));
    let ran = project.run(&model, &["--yes", "--json", "--verify", "exit 7", "--verify-retries", "2"]);
    let (checks, finish) = (events(&ran, "check"), &events(&ran, "finish")[0]);
    assert_eq!((ran.code, checks.len(), model.requests().len()), (3, 3, 3));
    assert!(
        finish["reason"] == "unverified" && finish["answer"].is_null() && checks[2]["exit_code"] == 7,
        "{ran:#?}"
    );
    assert_eq!(project.run(&model, &["--verify", " "]).code, 2);
}

#[test]
fn the_check_is_jailed_and_nothing_that_the_model_left_reaches_it() {
    on_every_backend(|project| {
        let plant = "touch $XDG_CACHE_HOME/mark $TMPDIR/mark; git config --global alias.check '!true'
            (while :; do touch alive; sleep 0.01; done) > /dev/null 2>&1 &";
        let model = Model::new([shell(plant), say("done")]);
        let check = "rm -f alive; sleep 0.2; ! ls alive && ! ls $XDG_CACHE_HOME/mark && ! ls $TMPDIR/mark && ! git check && ! cat ~/.ssh/id_ed25519 \
            && mkdir -p $XDG_CACHE_HOME/a/b && chmod 500 $XDG_CACHE_HOME/a";
        project.run(&model, &["--yes", "--verify", check, "--verify-retries", "0"]).succeeded();
        assert_eq!(project.world.host("ls ~/.autohand/run").stdout, "");
    });
}

#[test]
fn with_a_patch_the_check_sees_only_what_the_patch_gives() {
    on_every_backend(|project| {
        project.world.host("printf 'vendor/\n*.out' > .gitignore; git add -A; git commit -qm ignore; mkdir vendor; echo 1 > vendor/lib").succeeded();
        let script = [
            shell("echo 2 > vendor/lib; echo 0 > main; touch mine.out"),
            say("first"),
            shell("cat vendor/lib; ls *.out; echo 1 > main"),
            say("second"),
        ];
        let model = Model::new(script);
        let ran = project
            .run(
                &model,
                &[
                    "--patch",
                    "--verify",
                    "touch check.txt; echo $(($(cat vendor/lib) + $(cat main))) | grep 2",
                ],
            )
            .succeeded();
        assert!(ran.stdout.contains("+1") && !ran.stdout.contains("check.txt"), "{ran:#?}");
        assert!(model.heard("tool")[1].starts_with("2\nmine.out") && !project.has("main"));
    });
}

#[test]
fn a_patch_is_checked_in_a_subfolder_and_outside_a_repository() {
    for (prepare, path) in each_case([("mkdir sub", "sub"), ("rm -rf .git", ".")]) {
        let (project, model) = (Project::new(), Model::new([shell("echo 1 > made"), say("done")]));
        project.world.host(prepare).succeeded();
        project
            .run(&model, &["--patch", "--path", path, "--verify", "cat made", "--verify-retries", "0"])
            .succeeded();
    }
}

#[test]
fn work_that_fails_its_check_or_is_killed_in_it_is_kept_apart() {
    let (project, script) = (Project::new(), || Model::new([shell("echo 1 > made"), say("done")]));
    let ran = project.run(&script(), &["--patch", "--verify", "false", "--verify-retries", "0"]);
    assert!(ran.code == 3 && ran.stdout.is_empty() && ran.shows("kept as a patch"), "{ran:#?}");

    let model = script();
    let mut child =
        project.command(&model, &["--patch", "--verify", "mv made checking; sleep 60"]).spawn().unwrap();
    wait_until("the check runs", || {
        !project.world.host("find ~/.autohand-copies -name checking").stdout.is_empty()
    });
    let _ = (child.kill(), child.wait());
    wait_until("the work is recovered", || project.run(&Model::new([]), &[]).shows("did not finish"));
    assert_eq!(
        project.world.host("cat ~/.autohand/patches/* | grep '^+++'").stdout,
        "+++ b/made\n+++ b/made\n"
    );
}
