//! The stored records. Every later version must still read the samples.

use std::fs;

use sha2::{Digest, Sha256};

use crate::support::{Ran, SECRET, World, assert_has, each_case, mode_of};
use crate::{HIDES_PLAN, LOCAL, SHARED, SHOWS_KEYS, autohand, reads_key, trust};

fn record_name(world: &World) -> String {
    let digest = Sha256::digest(world.project.as_os_str().as_encoded_bytes());
    format!(".autohand/trust/{}.json", digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

#[test]
fn a_record_of_version_1_keeps_its_meaning() {
    let world = World::new();
    world.write("project/plan.txt", SECRET);
    world.write(SHARED, include_str!("samples/v1-settings.json"));
    assert!(!reads_key(&world) && world.jail("auto", "cat plan.txt /etc/passwd").shows("root:"));

    world.write(&record_name(&world), include_str!("samples/v1-record.json"));
    assert!(reads_key(&world));
    let ran = world.jail("auto", "cat plan.txt /etc/passwd");
    assert!(!ran.shows(SECRET) && !ran.shows("root:"), "{ran:?}");
}

#[test]
fn a_record_of_version_1_with_approvals_keeps_its_meaning() {
    let world = World::new();
    world.write(SHARED, include_str!("samples/v1-settings.json"));
    world.write(&record_name(&world), include_str!("samples/v1-record-with-approvals.json"));
    assert!(reads_key(&world));

    world
        .write(LOCAL, r#"{"permissions": {"whitelist": ["run_command:make test", "run_command:make all"]}}"#);
    assert_has(&autohand(&world, &["--permissions"]).stdout, "Allowed (1)\n  run_command:make test\n");
    assert!(!reads_key(&world));
}

#[test]
fn a_record_is_private_and_holds_no_secret() {
    let world = World::new();
    world.write(SHARED, format!(r#"{{"openai": {{"apiKey": "{SECRET}"}}}}"#));
    trust(&world);
    let mode = |name: &str| mode_of(&world.home.join(name));
    assert_eq!((mode(".autohand/trust"), mode(&record_name(&world))), (0o700, 0o600));
    assert_eq!(fs::read_dir(world.home.join(".autohand/trust")).unwrap().count(), 1);
    assert!(!world.read(&record_name(&world)).unwrap().contains(SECRET));
}

#[test]
fn a_damaged_or_newer_record_stops_the_run() {
    for (record, reason) in
        each_case([("{\"version\": 1, \"work", "EOF"), ("{\"version\": 2}", "a newer autohand")])
    {
        let world = World::new();
        world.write(SHARED, SHOWS_KEYS);
        world.write(&record_name(&world), record);
        let ran = Ran::of(&mut world.jail_command("auto", &[], "true"));
        assert!(ran.code == 125 && ran.shows(&record_name(&world)) && ran.shows(reason), "{ran:?}");
    }
}

#[test]
fn a_fifo_in_a_records_place_is_refused_at_once() {
    let world = World::new();
    world.host(&format!("mkdir -p ~/.autohand/trust; mkfifo ~/{}", record_name(&world))).succeeded();
    assert_has(&autohand(&world, &["trust"]).stderr, "not a regular file");
}

#[test]
fn a_restriction_that_cannot_be_recorded_stops_the_run() {
    let world = World::new();
    world.write(".autohand/trust", "not a folder");
    world.jail("auto", "true").succeeded();
    world.write(SHARED, HIDES_PLAN);
    let ran = Ran::of(&mut world.jail_command("auto", &[], "true"));
    assert_eq!(ran.code, 125);
    assert_has(&ran.stderr, "cannot record the project's settings");
}
