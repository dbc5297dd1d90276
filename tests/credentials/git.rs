//! Everyday git, with the network off.

use serde_json::json;

use crate::servers::{Transport, remote_refs, with_forge};
use crate::support::model::{Model, command_call};
use crate::support::{Ran, SECRET, assert_has, has_program};
use crate::{LOOK_AROUND, run};

const ALL: [Transport; 3] = [Transport::Path, Transport::Https, Transport::Ssh];
const PUSH: [&str; 2] = ["--allow-push", "agent/*"];

#[test]
fn pull_and_push_work_with_the_users_login() {
    with_forge(&ALL, |world, runner, _| {
        world.host("cd ~/theirs; git commit -qm theirs --allow-empty; git tag v1; git push -q --tags origin main main:side").succeeded();
        let script = "git pull -q; git log -1 --format=%s; git tag; git branch -r
            git switch -qc agent/fix; git commit -qm one --allow-empty; git push -u origin agent/fix
            git commit -qm two --allow-empty; git push; git push; git status -sb; git ls-remote --heads | wc -l";
        let ran = run(world, runner, &PUSH, script).succeeded();
        for part in ["theirs\nv1\n", "origin/side", "## agent/fix...origin/agent/fix\n3\n"] {
            assert_has(&ran.stdout, part);
        }
        for part in
            ["* [new branch]      agent/fix -> agent/fix", "Everything up-to-date", "the host has pushed"]
        {
            assert_has(&ran.stderr, part);
        }
        assert_has(&remote_refs(world), "agent/fix two");
        assert!(!world.read("project/.git/config").unwrap().contains("vcs"));
    });
}

#[test]
fn submodules_are_fetched_also_when_they_nest() {
    with_forge(&ALL, |world, runner, _| {
        let prepare = "set -e; git config --global protocol.file.allow always
            for name in inner lib; do
              git init -q --bare ~/server/git/$name.git; git clone -q ~/server/git/$name.git ~/$name; cd ~/$name; echo $name > $name.txt
              [ $name = inner ] || git submodule -q add ../inner.git
              git add -A; git commit -qm $name; git push -q origin main
            done
            cd ~/theirs; git submodule -q add ../lib.git; git commit -qm lib; git push -q; cd ~/project; git pull -q";
        world.host(prepare).succeeded();
        let ran = run(
            world,
            runner,
            &["--allow-fetch"],
            "git submodule -q update --init --recursive; cat lib/lib.txt lib/inner/inner.txt",
        );
        assert_eq!(ran.succeeded().stdout, "lib\ninner\n");
        world.host("cd ~/lib; git commit -qm newer --allow-empty; git push -q").succeeded();
        let ran = run(
            world,
            runner,
            &["--allow-fetch"],
            "git submodule -q update --remote; git -C lib log -1 --format=%s",
        );
        assert_eq!(ran.succeeded().stdout, "newer\n");
    });
}

#[test]
fn lfs_objects_go_along_both_ways() {
    if !has_program("git-lfs") {
        return;
    }
    with_forge(&[Transport::Path, Transport::Https], |world, runner, forge| {
        world
            .host(
                "git lfs install && git lfs track '*.bin' && git add -A && git commit -qm lfs && git push -q",
            )
            .succeeded();
        let script = "git switch -qc agent/big; echo large > a.bin; git add -A; git commit -qm big; git push -qu origin agent/big";
        run(world, runner, &PUSH, script).succeeded();
        let theirs = format!(
            "set -e; git clone -qb agent/big {}/app.git ~/check; cd ~/check; cat a.bin; echo more > b.bin; git add -A; git commit -qm more; git push -q",
            forge.url
        );
        assert_eq!(world.host(&theirs).succeeded().stdout.lines().next(), Some("large"));
        assert_eq!(
            run(world, runner, &["--allow-fetch"], "git pull -q; cat b.bin").succeeded().stdout,
            "more\n"
        );
    });
}

#[test]
fn a_shallow_checkout_with_a_token_in_its_config_pushes_and_deepens() {
    with_forge(&[Transport::Https], |world, runner, forge| {
        let prepare = format!(
            "set -e; git commit -qm second --allow-empty; git push -q; git clone -q --depth 1 {0}/app.git ~/job; rm ~/.git-credentials
             git -C ~/job config http.{0}.extraheader \"Authorization: Bearer {SECRET}\"",
            forge.url
        );
        world.host(&prepare).succeeded();
        world.cwd = world.home.join("job");
        let script = "git commit -qm work --allow-empty; git push -q origin HEAD:refs/heads/agent/job; git fetch -q --unshallow; git rev-list --count HEAD";
        assert_eq!(run(world, runner, &PUSH, script).succeeded().stdout, "3\n");
        assert_has(&remote_refs(world), "agent/job work");
    });
}

#[test]
fn a_login_in_the_remotes_url_is_used_and_not_shown() {
    with_forge(&[Transport::Https], |world, runner, forge| {
        let url = forge.url.replace("://", &format!("://dev:{SECRET}@"));
        world.host(&format!("rm ~/.git-credentials; git config --global --unset credential.helper; git remote set-url origin {url}/app.git")).succeeded();
        run(world, runner, &PUSH, "git remote -v; git push origin main:agent/a; git fetch").succeeded();
        assert_has(&remote_refs(world), "agent/a first");
    });
}

#[test]
fn a_test_suites_own_repositories_work_as_ever() {
    with_forge(&[Transport::Https], |world, runner, _| {
        let script = "cd $(mktemp -d); git init -q --bare a; git clone -q a b; cd b; git commit -qm x --allow-empty; git push -qf origin main; git fetch";
        run(world, runner, &[], script).succeeded();
    });
}

#[test]
fn the_model_is_told_its_branches_and_never_sees_the_token() {
    with_forge(&[Transport::Https], |world, runner, _| {
        let crate::support::runner::Runner::Jail(backend) = runner else { return };
        let calls =
            ["git push origin main:agent/a", "git push origin main:release", LOOK_AROUND].map(command_call);
        let model = Model::calling(&calls);
        model.configure(world, json!({"sandbox": {"git": {"push": ["agent/*"]}}}));
        Ran::of(world.autohand().args(["--bypass-permissions", "--sandbox-backend", backend, "work"]))
            .succeeded();
        assert_has(&model.heard("system")[0], "push to agent/*");
        assert_has(&model.heard("tool")[1], "--allow-push release");
        assert_eq!(remote_refs(world), "agent/a first\nmain first\n");
        assert!(!model.heard("tool").concat().contains(SECRET));
        assert_eq!(world.host(&format!("grep -rl {SECRET} ~/.autohand")).stdout, "");
    });
}

#[test]
fn a_worktree_made_in_the_jail_leaves_the_remotes_the_users() {
    with_forge(&[Transport::Path], |world, runner, _| {
        run(world, runner, &[], "git worktree add -q other -b agent/a").succeeded();
        run(world, runner, &PUSH, "git fetch; git -C other push -q origin agent/a").succeeded();
    });
}

#[test]
fn a_partial_clone_pushes_without_its_old_files() {
    with_forge(&[Transport::Https], |world, runner, forge| {
        let prepare = format!(
            "set -e; git -C ~/server/git/app.git config uploadpack.allowFilter true
             for n in 1 2; do echo $n > README.md; git commit -qam $n; done; git push -q; git clone -q --filter=blob:none {}/app.git ~/part",
            forge.url
        );
        world.host(&prepare).succeeded();
        world.cwd = world.home.join("part");
        let script = "git push -q origin HEAD:refs/heads/agent/a; for n in 3 4; do echo $n > README.md; git commit -qam $n; git push -q origin HEAD:agent/a; done
            git rev-list --objects --missing=print HEAD | grep -c '^?'; git show HEAD~3:README.md";
        assert_eq!(run(world, runner, &PUSH, script).succeeded().stdout, "2\n1\n");
        assert_has(&remote_refs(world), "agent/a 4");
    });
}
