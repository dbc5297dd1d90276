//! Toolchain profiles, config scrubbers and private caches.

mod caches;
mod configs;
mod git;
mod git_syntax;
mod own_profiles;
mod scrubbers;
mod state;
#[path = "../support/mod.rs"]
mod support;
mod tools;

use proptest::test_runner::{Config, RngSeed};

use support::{SECRET, World, backends, each_case};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The script shows the secret on the host, and not in any jail.
#[track_caller]
fn assert_kept_secret(world: &World, flags: &[&str], script: &str) {
    assert!(world.host(script).shows(SECRET), "the control shows no secret");
    for backend in each_case(backends()) {
        let ran = world.jail_with(backend, flags, script);
        assert!(!ran.shows(SECRET), "{backend}: {ran:#?}");
    }
}

#[track_caller]
fn assert_prints(world: &World, flags: &[&str], script: &str, expected: &str) {
    for backend in each_case(backends()) {
        let ran = world.jail_with(backend, flags, script).succeeded();
        assert_eq!(ran.stdout.trim(), expected, "{backend}: {ran:#?}");
    }
}

/// Lets the host's cargo find its toolchain from a throwaway home.
fn share_rustup(world: &mut World) {
    let usual = std::env::home_dir().map(|home| home.join(".rustup").into());
    world.set("RUSTUP_HOME", std::env::var_os("RUSTUP_HOME").or(usual).unwrap_or_default());
}
