//! The promise `roots`, and which folder is the workspace.

use crate::support::{Ran, World, backends, binary, each_case, on_macos};

fn policy(world: &World, flags: &[&str]) -> Ran {
    Ran::of(world.autohand().args(["sandbox", "policy", "--json"]).args(flags))
}

fn workspace(world: &World, flags: &[&str]) -> String {
    let policy: serde_json::Value = serde_json::from_str(&policy(world, flags).succeeded().stdout).unwrap();
    policy["workspace"].as_str().unwrap().into()
}

#[test]
fn dangerous_folders_are_refused_before_anything_else() {
    let world = World::new();
    world.host("ln -s ~ ../other/home-link; ln -s /etc ../other/etc-link").succeeded();
    for folder in each_case([
        "/",
        "/etc",
        "/usr",
        "/tmp",
        "..",
        "../..",
        "../.ssh",
        "../other/home-link",
        "../other/etc-link",
    ]) {
        for flag in each_case(["--path", "--add-dir"]) {
            let ran = Ran::of(&mut world.jail_command("auto", &[flag, folder], "echo ran"));
            assert!(
                ran.code == 125 && ran.stdout.is_empty() && ran.shows("refusing"),
                "{flag} {folder}: {ran:?}"
            );
            assert_eq!(policy(&world, &[flag, folder]).code, 2);
        }
    }
    assert!(!world.has(".autohand"));
}

#[test]
fn the_settings_cannot_make_a_home_writable() {
    let world = World::new();
    world.write(".autohand/config.json", r#"{"sandbox": {"filesystem": {"allowWrite": ["~"]}}}"#);
    assert!(policy(&world, &[]).shows("it is a home folder"));
}

#[test]
fn the_workspace_is_the_repository_unless_that_is_refused() {
    let mut world = World::new();
    world.cwd = world.write("project/src/deep/file", "").parent().unwrap().into();
    assert_eq!(workspace(&world, &[]), world.project.to_str().unwrap());
    assert_eq!(workspace(&world, &["--path", "."]), world.cwd.to_str().unwrap());
    for backend in each_case(backends()) {
        assert_eq!(
            world.jail(backend, "pwd; touch ../../top").succeeded().stdout.trim(),
            world.cwd.to_str().unwrap()
        );
    }

    world.host("git -C ~ init -q").succeeded();
    world.cwd = world.home.join("other");
    assert_eq!(workspace(&world, &[]), world.cwd.to_str().unwrap());
    world.cwd = world.home.clone();
    assert!(policy(&world, &[]).shows("it is a home folder"));
}

#[test]
fn a_workspace_that_is_gone_is_named_as_the_cause() {
    let world = World::new();
    assert!(policy(&world, &["--path", "absent"]).shows("cannot use --path absent"));
    assert!(policy(&world, &["--path", "README.md"]).shows("not a folder"));
    let ran = world
        .host(&format!("mkdir gone; cd gone; rmdir ../gone; '{}' sandbox run -- true", binary().display()));
    assert!(ran.code == 125 && ran.shows("the current folder is gone"), "{ran:?}");
}

#[test]
fn the_policy_names_each_rules_source() {
    let world = World::new();
    world.write("project/.env", "A=1");
    let shown = Ran::of(world.autohand().args(["sandbox", "policy", "--allow-read", "../other"])).succeeded();
    let home = world.home.display();
    for line in each_case([
        format!("write        {home}/project  (the workspace)"),
        format!("read         {home}/other  (--allow-read)"),
        format!("stand-in     {home}/project/.env  (a secret file)"),
        format!(
            "{:12} {home}/project/.git/hooks  (git hooks)",
            if on_macos() { "read-only" } else { "guarded" }
        ),
        "read         /usr  (profile base)".into(),
    ]) {
        assert!(shown.stdout.lines().any(|it| it == line), "{line}\n{}", shown.stdout);
    }
}
