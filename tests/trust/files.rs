//! Settings files that are odd, broken or hostile.

use crate::support::{Ran, SECRET, World, assert_has, each_case};
use crate::{LOCAL, SHARED, SHOWS_KEYS, autohand, reads_key, trust};

/// Nothing runs and nothing can be trusted. Returns the reason.
#[track_caller]
fn refusal(world: &World) -> String {
    let ran = Ran::of(&mut world.jail_command("auto", &[], "touch ran"));
    assert!(ran.code == 125 && !world.has("project/ran") && !ran.shows(SECRET), "{ran:?}");
    let trusting = autohand(world, &["trust", "--yes"]);
    assert_eq!((trusting.code, &trusting.stderr), (2, &ran.stderr));
    ran.stderr
}

#[test]
fn a_file_that_windows_saved_stays_trusted() {
    let world = World::new();
    world.write(SHARED, SHOWS_KEYS);
    trust(&world);
    world.write(SHARED, format!("\u{feff}{}", SHOWS_KEYS.replace('\n', "\r\n")));
    assert!(reads_key(&world));
}

#[test]
fn a_broken_file_stops_the_run_and_names_the_line() {
    for (text, reason) in each_case([
        ("{\n\"sandbox\": {,}}", "not valid JSON"),
        ("{\r\n\"sandbox\": {\"passenv\": []}}", "unknown key `sandbox.passenv`; did you mean `passEnv`?"),
        ("{\"sandbox\": {},\n\"sandbox\": {}}", "not valid JSON: the key sandbox appears twice"),
        ("{\"sandbox\":\n{\"enabled\": \"no\"}}", "`sandbox.enabled` must be true or false"),
        ("{\"sandbox\": {\"filesystem\":\n{\"denyRead\": [\"$HOME/x\"]}}}", "sandbox.filesystem.denyRead"),
    ]) {
        let world = World::new();
        world.write(LOCAL, text);
        assert_has(&refusal(&world), &format!("settings.local.json, line 2: {reason}"));
    }
}

#[test]
fn only_a_small_regular_file_is_read() {
    for (prepare, reason) in each_case([
        ("ln -s ~/.ssh/id_ed25519 .autohand/settings.json", "symlink"),
        ("ln -s nowhere .autohand/settings.json", "symlink"),
        ("mv .autohand real; ln -s real .autohand; echo {} >real/settings.json", "symlink"),
        ("mkfifo .autohand/settings.json", "not a regular file"),
        ("mkdir .autohand/settings.json", "not a regular file"),
        ("truncate -s 2M .autohand/settings.json", "larger than 1 MiB"),
        ("printf '\\351' >.autohand/settings.json", "not UTF-8"),
        (r#"echo "{\"a\": [$(seq -s, 1001)]}" >.autohand/settings.json"#, "more than 1000"),
        (
            r#"echo "{\"$(printf %0400000d 0)\": [$(seq -s, 50000)]}" >.autohand/settings.json"#,
            "a key of more than 1024",
        ),
    ]) {
        let world = World::new();
        world.host(&format!("set -e; mkdir .autohand; {prepare}")).succeeded();
        let message = refusal(&world);
        assert!(message.contains("settings.json") && message.contains(reason), "{prepare}: {message}");
    }
}
