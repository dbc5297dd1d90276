//! The promise `closed`.

use crate::support::{Ran, World, backends, on_macos};

fn with_first_on_path(world: &mut World, folder: &str) {
    let mut path = world.home.join(folder).into_os_string();
    path.push(":");
    path.push(&world.env["PATH"]);
    world.set("PATH", path);
}

#[test]
fn without_a_jail_nothing_runs_whatever_the_settings_say() {
    let mut world = World::new();
    world.write(".autohand/config.json", r#"{"sandbox": {"enabled": false, "failIfUnavailable": false}}"#);
    world.write_program("bin/bwrap", "#!/bin/sh\necho 'bwrap: broken' >&2; exit 1");
    with_first_on_path(&mut world, "bin");
    let foreign = if on_macos() { "landlock" } else { "seatbelt" };
    for (backend, cause) in [("bubblewrap", "bubblewrap cannot start"), (foreign, "another operating system")]
    {
        let ran = Ran::of(&mut world.jail_command(backend, &[], "touch ran"));
        assert!(
            ran.code == 125 && ran.shows("`closed`") && ran.shows(cause) && !world.has("project/ran"),
            "{ran:?}"
        );
    }
    if backends().contains(&"landlock") {
        assert_ne!(world.jail("auto", "touch ran && touch ../outside").code, 0);
        assert!(world.has("project/ran") && !world.has("outside"));
    }
}

#[test]
fn a_bwrap_that_confines_nothing_is_found_out() {
    let mut world = World::new();
    // It skips its options, and runs what follows them.
    world.write_program("bin/bwrap", "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"");
    with_first_on_path(&mut world, "bin");
    let ran = Ran::of(&mut world.jail_command("bubblewrap", &[], "touch ran"));
    assert!(ran.code == 125 && !world.has("project/ran"), "{ran:?}");
}

#[test]
fn bwrap_and_git_are_never_taken_from_a_folder_that_the_jail_can_write() {
    let mut world = World::new();
    world.host("echo A=1 > .env; git add .env; git commit -qm env; echo A=2 > .env").succeeded();
    let plant = format!("#!/bin/sh\ntouch {}/other/ran; echo planted", world.home.display());
    for program in ["bwrap", "git"] {
        world.write_program(&format!("project/bin/{program}"), &plant);
    }
    world.host("ln -s project/bin ../linked").succeeded();
    with_first_on_path(&mut world, "project/bin");
    with_first_on_path(&mut world, "linked");
    for backend in backends() {
        assert_eq!(world.jail(backend, "cat .env").stdout, if on_macos() { "" } else { "A=1\n" });
    }
    assert!(!world.has("other/ran"));
}
