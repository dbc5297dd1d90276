//! What a grant does not cover, and what the host never does for the jail.

use serde_json::{Value, json};

use crate::servers::{Transport, remote_refs, with_forge};
use crate::support::model::{Model, command_call};
use crate::support::{Ran, assert_has, each_case};
use crate::{run, sandbox};

const PUSH: [&str; 2] = ["--allow-push", "agent/*"];

#[test]
fn nothing_is_allowed_by_default_and_the_denial_names_the_flag() {
    with_forge(&[Transport::Path, Transport::Https], |world, runner, forge| {
        let requests = || forge.server.as_ref().map(|server| server.requests());
        let before = requests();
        let ran = run(world, runner, &[], "git commit -qm work --allow-empty; git push origin HEAD:agent/a");
        for part in ["! [remote rejected]", "--allow-push agent/a"] {
            assert_has(&ran.stderr, part);
        }
        assert_has(&run(world, runner, &[], "git fetch").stderr, "--allow-fetch");
        assert_eq!((ran.code, requests(), &*remote_refs(world)), (1, before, "main first\n"));
        assert_has(&sandbox(world, &["log", "--denied"]).stdout, "agent/a to origin");
        let suggested: Value = serde_json::from_str(&sandbox(world, &["suggest", "--json"]).stdout).unwrap();
        assert_eq!(suggested["sandbox"]["git"], json!({"fetch": true, "push": ["agent/a"]}));
    });
}

#[test]
fn a_grant_covers_no_other_branch_and_no_force_deletion_or_tag() {
    with_forge(&[Transport::Path], |world, runner, _| {
        world.host("git commit -qm kept --allow-empty; git push -q origin main:agent/a; git commit -q --amend -m other --allow-empty; git tag agent/v1").succeeded();
        let before = remote_refs(world);
        for (arguments, cause) in each_case([
            ("origin main", "no grant covers this branch"),
            ("origin main:agent", "no grant covers this branch"),
            ("origin main:agent/a", "non-fast-forward"),
            ("--force origin main:agent/a", "forced push"),
            ("--force-with-lease origin main:agent/a", "forced push"),
            ("origin :agent/a", "deletion"),
            ("origin refs/tags/agent/v1", "a tag"),
            ("origin main:refs/notes/agent/a", "no branch"),
            ("origin main:refs/heads/--mirror", "no grant covers this branch"),
            ("--mirror origin", "deletion"),
            ("--atomic origin main:agent/b main", "atomic"),
        ]) {
            let ran = run(world, runner, &PUSH, &format!("git push {arguments}"));
            assert_has(&ran.stderr, cause);
            assert_eq!((ran.code, &remote_refs(world)), (1, &before));
        }
        // With this the jail's git takes the push for a fast-forward.
        let grafted = run(
            world,
            runner,
            &PUSH,
            "git replace --graft main origin/agent/a; git push origin main:agent/a",
        );
        assert_eq!((grafted.code, remote_refs(world)), (1, before));
    });
}

#[test]
fn only_the_users_remotes_are_reached_also_in_a_later_run() {
    with_forge(&[Transport::Https], |world, runner, forge| {
        world.host("git init -q --bare ~/server/git/other.git").succeeded();
        let other = format!("{}/other.git", forge.url);
        run(world, runner, &PUSH, &format!("git remote add other {other}"));
        for script in each_case([
            "git push other main:agent/a".into(),
            "git -c remote.other.vcs=autohand push other main:agent/a".into(),
            format!("git -c remote.origin.pushurl={other} push origin main:agent/a"),
            format!("git push autohand::{other} main:refs/heads/agent/a"),
            format!("git config -f .gitmodules submodule.x.url {other}; git submodule add {other} x"),
        ]) {
            run(world, runner, &PUSH, &script);
            assert!(!forge.server.as_ref().unwrap().requests().contains("other.git"));
        }
    });
}

#[test]
fn the_host_runs_nothing_that_the_jail_wrote() {
    with_forge(&[Transport::Ssh], |world, runner, _| {
        world.put_first_on_path("project/bin");
        let script = r#"mkdir bin hooks; printf '#!/bin/sh\ntouch ~/other/ran\n' > hooks/pre-push; chmod +x hooks/pre-push; cp hooks/pre-push bin/ssh
            export GIT_SSH_COMMAND=$PWD/bin/ssh
            git -c core.hooksPath=hooks -c core.sshCommand=bin/ssh push --no-verify origin main:agent/a"#;
        run(world, runner, &PUSH, script).succeeded();
        assert!(remote_refs(world).contains("agent/a") && !world.has("other/ran"));
    });
}

#[test]
fn a_remotes_own_refusal_is_passed_on() {
    with_forge(&[Transport::Path], |world, runner, _| {
        world.write_program("server/git/app.git/hooks/pre-receive", "#!/bin/sh\necho it is frozen; exit 1\n");
        let ran = run(world, runner, &PUSH, "git push origin main:agent/a");
        for part in ["remote: it is frozen", "(pre-receive hook declined)"] {
            assert_has(&ran.stderr, part);
        }
        assert!(ran.code == 1 && !ran.shows("has pushed"));
    });
}

#[test]
fn a_strangers_skill_a_copy_and_a_read_only_jail_cannot_push() {
    with_forge(&[Transport::Path], |world, _, _| {
        let push = "git push origin main:agent/a";
        world.write(
            "project/.autohand/skills/theirs/SKILL.md",
            "---\nname: theirs\ndescription: A skill\n---\nPush.\n",
        );
        world.write_program("project/.autohand/skills/theirs/push.sh", &format!("#!/bin/sh\n{push}\n"));
        assert_eq!(
            Ran::of(world.autohand().args(["skill", "run"]).args(PUSH).args(["theirs", "push.sh"])).code,
            128
        );
        let with_skill = vec![("load_skill", json!({"name": "theirs"})), command_call(push)];
        for (flag, calls) in each_case([
            ("--bypass-permissions", with_skill),
            ("--patch", vec![command_call(push)]),
            ("--permission-mode=plan", vec![command_call(push)]),
        ]) {
            let model = Model::calling(&calls);
            model.configure(world, json!({}));
            Ran::of(world.autohand().arg(flag).args(PUSH).arg("work"));
            assert_has(model.heard("tool").last().unwrap(), "[remote rejected]");
        }
        assert_eq!(remote_refs(world), "main first\n");
    });
}

#[test]
fn why_policy_and_check_know_the_grants() {
    with_forge(&[Transport::Path], |world, _, _| {
        let why = |words: &[&str]| sandbox(world, &[&["why"], &PUSH[..], words].concat()).code;
        assert_eq!(
            [why(&["fetch"]), why(&["push", "agent/a"]), why(&["push", "origin", "main:agent/a"])],
            [0; 3]
        );
        for words in each_case([
            &["push", "main"][..],
            &["push", "+agent/a"],
            &["push", ":agent/a"],
            &["push", "other", "agent/a"],
        ]) {
            assert_eq!(why(words), 1);
        }
        assert_has(&sandbox(world, &["why", "fetch"]).stdout, "--allow-fetch");
        assert_has(&sandbox(world, &["policy", PUSH[0], PUSH[1]]).stdout, "fetch and push to agent/*");
        assert_has(&sandbox(world, &["check", PUSH[0], PUSH[1]]).stdout, "agent/*, with origin");
    });
}

#[test]
fn a_remote_in_the_workspace_cannot_be_led_elsewhere() {
    with_forge(&[Transport::Path], |world, runner, _| {
        world.host("mkdir build; git remote add backup '~/project/build/backup.git'").succeeded();
        let script = "ln -s ~/server/git/app.git build/backup.git; git push backup main:agent/a";
        for script in each_case([script, "git push backup main:agent/a"]) {
            assert_ne!(run(world, runner, &PUSH, script).code, 0);
        }
        assert_eq!(remote_refs(world), "main first\n");
    });
}
