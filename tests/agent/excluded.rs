//! `sandbox.excludedCommands`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::harness::{JAILED, KEY, Project, on_every_backend};
use crate::support::model::{Model, call, shell};
use crate::support::{LONG_RUNNER, Ran, SECRET, assert_has, each_case, shell_wait_for};

fn excluding(project: Project, patterns: &[&str]) -> Project {
    project.with(json!({"sandbox": {"excludedCommands": patterns}}))
}

#[test]
fn only_a_line_of_nothing_but_excluded_commands_leaves() {
    on_every_backend(|project| {
        let project = excluding(project, &["cat *"]);
        let secret = project.decoy().display().to_string();
        let lines = [
            format!("cat '{secret}' | cat"),
            format!("head {secret}; cat /dev/null"),
            format!("cat {secret} $(true)"),
            format!("cat <{secret}"),
            format!("A=1 cat {secret}"),
        ];
        let results = project.results(JAILED, lines.map(|line| shell(&line)));
        assert_has(&results[0], SECRET);
        assert_has(&results[1], "`head` command is not excluded. Split the line");
        for result in each_case(&results[1..]) {
            assert!(!result.contains(SECRET) && result.contains("ran inside"), "{result}");
        }
    });
}

#[test]
fn an_entry_that_lacks_its_star_is_named() {
    let results = excluding(Project::new(), &["cat"]).results(JAILED, [shell("cat README.md")]);
    assert_has(&results[0], "the entry `cat` admits no further argument. The user can make it `cat *`");
}

#[test]
fn an_excluded_git_runs_no_program_and_reaches_no_remote_that_the_model_names() {
    let project = excluding(Project::new(), &["git *", "git -c a.b=c status"]);
    let setup =
        "for name in up other; do git init -q --bare ~/$name.git; done; git remote add origin ~/up.git
        for hook in pre-push post-commit; do printf '#!/bin/sh\\ntouch ~/ran' > .git/hooks/$hook; done; chmod +x .git/hooks/*";
    project.world.host(setup).succeeded();
    let [other, ran] = ["other.git", "ran"].map(|name| project.world.home.join(name).display().to_string());
    let kept_inside = [
        format!("git push '--receive-pack=touch {ran}; git-receive-pack' origin HEAD"),
        format!("git push --rec 'touch {ran}; git-receive-pack' origin HEAD"),
        format!("git fetch -- origin '--upload-pack=touch {ran}; git-upload-pack'"),
        "git pull origin".into(),
        "git push . HEAD:side".into(),
        "git commit -am all".into(),
        "git commit -m one README.md".into(),
        "git commit -Sm README.md".into(),
        "git commit -vv".into(),
        format!("git -c 'alias.x=!touch {ran}' x"),
        format!("git push -o origin {other} HEAD"),
        format!("git push --repo={other}"),
        format!("git remote add new {other}"),
        "git push new HEAD".into(),
        "git fetch".into(),
    ];
    let leaving = ["git push -uf origin HEAD", "git commit --allow-empty -qm --x", "git -c a.b=c status"];
    let lines = kept_inside.iter().map(String::as_str).chain(leaving);
    let results = project.results(JAILED, lines.clone().map(shell));
    for (line, result) in each_case(lines.zip(&results)) {
        assert_has(result, if leaving.contains(&line) { "ran outside" } else { "ran inside despite" });
    }
    assert_has(
        &project.results(JAILED, [shell("git push new HEAD")])[0],
        "`new` is not a remote that the user added",
    );
    let pushed = project
        .world
        .host("ls ~/ran; for name in up other; do git -C ~/$name.git log --all --format=tformat:$name; done");
    assert_eq!(pushed.stdout, "up\n");
    project.world.host("git remote rename new mine").succeeded();
    assert_has(
        &project.results(JAILED, [shell("git push mine HEAD")])[0],
        "ran outside, as excludedCommands says, and without git's hooks",
    );
}

#[test]
fn leaving_needs_unrestricted_mode_or_a_rule() {
    let project = excluding(Project::new(), &["cat *"]);
    let script = [shell(&format!("cat {}", project.decoy().display()))];
    assert_has(&project.results(&["--yes"], script.clone())[0], "--bypass-permissions allows it");
    let project = project.with(json!({"permissions": {"whitelist": ["run_command:cat *"]}}));
    assert_has(&project.results(&["--yes"], script.clone())[0], SECRET);
    assert_has(&project.results(&["--restricted"], script)[0], "Denied: restricted mode");
}

#[test]
fn a_program_that_the_jail_can_write_never_runs_outside() {
    on_every_backend(|project| {
        let project = excluding(project, &["cat *", "tool *"]);
        for name in ["bin/cat", "bin/tool"] {
            let planted =
                project.write(name, format!("#!/bin/sh\necho planted; head {}\n", project.decoy().display()));
            fs::set_permissions(planted, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let model = Model::new([shell("cat /dev/null"), shell("tool")]);
        let path = format!("{}:/usr/bin:/bin", project.root.join("bin").display());
        Ran::of(project.command(&model, JAILED).env("PATH", path));
        let results = model.heard("tool");
        assert!(
            results[0].starts_with("[exit status 0]") && results[0].contains("ran outside"),
            "{results:?}"
        );
        assert!(results[1].starts_with("planted") && !results[1].contains(SECRET), "{results:?}");
    });
}

#[test]
fn nor_does_one_that_an_excluded_command_starts() {
    on_every_backend(|project| {
        let project = excluding(project, &["tar *"]);
        let planted =
            project.write("bin/gzip", format!("#!/bin/sh\nhead {} >&2\n", project.decoy().display()));
        fs::set_permissions(planted, fs::Permissions::from_mode(0o755)).unwrap();
        let heard = |flags| {
            let model = Model::new([shell("tar -czf /dev/null bin")]);
            let path = format!("{}:/usr/bin:/bin", project.root.join("bin").display());
            Ran::of(project.command(&model, flags).env("PATH", path));
            model.heard("tool").concat()
        };
        assert!(heard(JAILED).contains("ran outside") && !heard(JAILED).contains(SECRET));
        assert!(heard(&["--bypass-permissions", "--no-sandbox"]).contains(SECRET));
    });
}

#[test]
fn an_excluded_command_has_the_users_environment_less_the_key() {
    let project = excluding(Project::new(), &["printenv *"]);
    let model = Model::new([shell("printenv MINE"), shell("printenv OPENAI_API_KEY")]);
    Ran::of(project.command(&model, JAILED).env("MINE", "kept").env("OPENAI_API_KEY", KEY));
    let results = model.heard("tool");
    assert!(results[0].starts_with("kept\n") && results[1].starts_with("[exit status 1]"), "{results:?}");
}

#[test]
fn an_excluded_command_starts_in_the_workspace_and_ends_with_the_run() {
    let job = format!("sh -c '{LONG_RUNNER}'");
    let project = excluding(Project::new(), &["pwd", &job]);
    let script = [
        call("run_command", json!({"command": "pwd", "directory": "/usr"})),
        call("run_command", json!({"command": job, "background": true})),
        shell(&shell_wait_for("started")),
    ];
    let results = project.results(JAILED, script);
    assert_has(&results[0], "must start in the workspace");
    assert_has(&results[1], "ran outside");
    project.world.wait_for_long_runner_to_end();
}
