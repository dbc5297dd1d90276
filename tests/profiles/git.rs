//! The jail's git commits as the user would, with no set-up.

use crate::support::{SECRET, World, assert_has, backends, each_case};
use crate::{assert_kept_secret, assert_prints};

const COMMIT: &str = "git commit -q --allow-empty -m next && git log -1 --format='%an %ae'";

#[test]
fn identity_comes_through_includes_and_conditions() {
    let world = World::new();
    world.write(".gitconfig", "[include]\npath = dotfiles/git\n");
    world.write(".config/git/config", "[user]\nname = Xdg\nemail = xdg@example.com\n");
    world.write(
        "dotfiles/git",
        "[includeIf \"gitdir:~/project/\"]\npath = work\n[includeIf \"gitdir:~/other/\"]\npath = private\n\
         [includeIf \"onbranch:release\"]\npath = release\n",
    );
    world.write("dotfiles/work", "[user]\nemail = work@example.com\n");
    world.write("dotfiles/private", "[user]\nemail = private@example.com\n");
    world.write("dotfiles/release", "[user]\nname = Release\n");
    assert_prints(&world, &[], COMMIT, "Xdg work@example.com");
    world.host("git switch -qc release").succeeded();
    assert_prints(&world, &[], COMMIT, "Release work@example.com");
}

#[test]
fn identity_comes_from_the_environment_or_a_default() {
    let mut world = World::new();
    world.write(".gitconfig", "");
    world.set("GIT_CONFIG_NOSYSTEM", "1");
    assert_prints(&world, &[], COMMIT, "Autohand autohand@localhost");
    world.set("GIT_CONFIG_COUNT", "2");
    world.set("GIT_CONFIG_KEY_0", "user.name");
    world.set("GIT_CONFIG_VALUE_0", "Runner");
    world.set("GIT_CONFIG_KEY_1", "http.https://example.com/.extraHeader");
    world.set("GIT_CONFIG_VALUE_1", SECRET);
    assert_prints(&world, &[], COMMIT, "Runner autohand@localhost");
    assert_kept_secret(&world, &[], "env; git config --list");
}

#[test]
fn signing_does_not_stop_a_commit() {
    let world = World::new();
    let sign =
        "git config commit.gpgSign true; git config gpg.format ssh; git config user.signingKey ~/.ssh/no";
    world.host(sign).succeeded();
    assert_ne!(world.host(COMMIT).code, 0);
    assert_prints(&world, &[], COMMIT, "Dev dev@example.com");
}

#[test]
fn global_hooks_attributes_and_ignores_apply() {
    let world = World::new();
    world.host("git config --global core.hooksPath '~/hooks'").succeeded();
    world.write_program("hooks/pre-commit", "#!/bin/sh\necho checked > hook.log\n");
    world.write(".config/git/attributes", "*.md marked\n");
    world.write(".config/git/ignore", "*.log\n");
    let script = "rm -f hook.log; git commit -q --allow-empty -m next; cat hook.log; git status -s; git check-attr -a README.md";
    assert_prints(&world, &[], script, "checked\nREADME.md: marked: set");
}

#[test]
fn a_global_hook_that_is_a_link_runs() {
    let world = World::new();
    world.write_program("dotfiles/check", "#!/bin/sh\necho checked > hook.log\n");
    world.host("mkdir ~/hooks; ln -s ../dotfiles/check ~/hooks/pre-commit; git config --global core.hooksPath '~/hooks'").succeeded();
    assert_prints(
        &world,
        &[],
        "rm -f hook.log; git commit -q --allow-empty -m next; cat hook.log",
        "checked",
    );
}

#[test]
fn what_a_commit_goes_without_is_told() {
    for (setup, told) in each_case([
        ("git config --global commit.gpgSign true", "are not signed"),
        ("git config commit.gpgSign yes", "are not signed"),
        (
            "touch ~/check; ln -s ~/check .git/hooks/pre-commit",
            "pre-commit in the sandbox, since it leads to a hidden file",
        ),
    ]) {
        for backend in each_case(backends()) {
            let world = World::new();
            world.host(setup).succeeded();
            assert_eq!(world.jail(backend, "git log -1 > /dev/null").stderr, "");
            assert_has(&world.jail(backend, COMMIT).succeeded().stderr, told);
        }
    }
}

#[test]
fn tokens_in_the_users_config_stay_out() {
    let world = World::new();
    world.write(".gitconfig", format!("# {SECRET}\n[include]\npath = tokens\n[alias]\ns = status -sb\n"));
    let tokens =
        format!("[url \"https://x:{SECRET}@example.com/\"]\ninsteadOf = e:\n[tool]\nlogin = {SECRET}\n");
    world.write("tokens", tokens);
    assert_kept_secret(&world, &[], "git config --list; cat ~/.gitconfig ~/tokens $GIT_CONFIG_GLOBAL");
    assert_prints(&world, &[], "git s", "## main");
}

#[test]
fn includes_in_a_loop_end() {
    let world = World::new();
    world.write(".gitconfig", format!("[user]\nname = Dev\n[include]\n{}", "path = .gitconfig\n".repeat(9)));
    assert_prints(&world, &[], "git config user.name", "Dev");
}
