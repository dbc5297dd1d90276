//! The promise `closed`.

use crate::support::{Ran, World, backends, each_case, has_backend, on_macos};

#[test]
fn without_a_jail_nothing_runs_whatever_the_settings_say() {
    let mut world = World::new();
    world.write(".autohand/config.json", r#"{"sandbox": {"enabled": false, "failIfUnavailable": false}}"#);
    world.write_program("bin/bwrap", "#!/bin/sh\necho 'bwrap: broken' >&2; exit 1");
    world.put_first_on_path("bin");
    let foreign = if on_macos() { "landlock" } else { "seatbelt" };
    for (backend, cause) in
        each_case([("bubblewrap", "bubblewrap cannot start"), (foreign, "another operating system")])
    {
        let ran = Ran::of(&mut world.jail_command(backend, &[], "touch ran"));
        assert!(
            ran.code == 125 && ran.shows("`closed`") && ran.shows(cause) && !world.has("project/ran"),
            "{ran:?}"
        );
    }
    if has_backend("landlock") {
        assert_ne!(world.jail("auto", "touch ran && touch ../outside").code, 0);
        assert!(world.has("project/ran") && !world.has("outside"));
    }
}

#[test]
fn a_bwrap_that_confines_nothing_is_found_out() {
    let mut world = World::new();
    // It skips its options, and runs what follows them.
    world.write_program("bin/bwrap", "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"");
    world.put_first_on_path("bin");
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
    world.put_first_on_path("project/bin");
    world.put_first_on_path("linked");
    for backend in each_case(backends()) {
        assert_eq!(world.jail(backend, "cat .env").stdout, if on_macos() { "" } else { "A=1\n" });
    }
    assert!(!world.has("other/ran"));
}

/// WSL with mirrored networking already has a seccomp listener, and gVisor supports none.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn where_no_supervisor_can_start_the_error_says_so() {
    let wrapper = "import ctypes, os, struct, sys
c = ctypes.CDLL(None); allow = (6, 0, 0, 0x7fff0000); is_taken = sys.argv[1] == 'taken'
steps = [allow] if is_taken else [(0x20, 0, 0, 0), (0x15, 0, 1, 317), (6, 0, 0, 0x50016), allow]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
c.prctl(38, 1, 0, 0, 0); assert c.syscall(317, 1, 8 * is_taken, struct.pack('HP', len(steps), ctypes.addressof(code))) >= 0
sys.exit(os.waitstatus_to_exitcode(os.waitpid(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)[1]))";
    let world = World::new();
    for (state, cause, remedy) in each_case([
        ("taken", "has been given one already", "outer sandbox"),
        ("lacking", "no seccomp user notifications", "gVisor"),
    ]) {
        let inner = world.jail_command("auto", &[], "echo ran");
        let ran = Ran::of(
            world.command("python3").args(["-c", wrapper, state]).args(crate::support::words_of(&inner)),
        );
        assert!(
            ran.code == 125 && ran.shows(cause) && ran.shows(remedy) && !ran.shows("Install"),
            "{ran:#?}"
        );
    }
}
