//! The jail builds from the host's caches, and cannot change them.

use std::process::Child;

use crate::support::{SECRET, World, backends, each_case, shell_wait};
use crate::{assert_kept_secret, assert_prints, share_rustup};

const PROFILE: &str = r#"
when.always = true

[[jail.cache]]
name = "own"
variables = ["OWN"]
host = "~/.own"
seed.link = ["store/*/*"]
seed.copy = ["index/**"]
seed.skip = ["**/*.lock"]
"#;

fn world_with_cache(more_profile: &str) -> World {
    let world = World::new();
    world.write(".autohand/sandbox-profiles/own.toml", format!("{PROFILE}{more_profile}"));
    world.write(".own/store/a/1/text", "a1\n");
    world.write(".own/store/a/busy.lock", "");
    world.write(".own/index/a", "1\n");
    world.write(".own/login", SECRET);
    world
}

fn snapshot(world: &World, folder: &str) -> String {
    world.host(&format!("find {folder} -printf '%p %s %m %T@\\n' | sort")).succeeded().stdout
}

#[test]
fn writes_land_in_the_private_cache() {
    for backend in each_case(backends()) {
        let world = world_with_cache("");
        let before = snapshot(&world, "~/.own");
        let script =
            "cd $OWN; echo own >> index/a; mkdir store/a/2; echo x >> store/a/1/text; rm ~/.own/index/a";
        world.jail(backend, script);
        assert_eq!(snapshot(&world, "~/.own"), before, "{backend}");
        let ran = world.jail(backend, "cd $OWN; echo $(cat index/a store/a/1/text; ls store/a)");
        assert_eq!(ran.stdout, "1 own a1 1 2\n", "{backend}: {ran:#?}");
        assert_kept_secret(&world, &[], "cat ~/.own/login $OWN/login");
    }
}

#[test]
fn the_private_cache_follows_the_hosts_and_recovers_from_being_emptied() {
    for backend in each_case(backends()) {
        for watch in each_case(["", "seed.watch = ['store/*']"]) {
            let world = world_with_cache(watch);
            let contents = || world.jail(backend, "cd $OWN; echo $(cat index/*; ls store/a)").stdout;
            assert_eq!(contents(), "1 1\n", "{backend}");
            world.host("cd ~/.own; mkdir store/a/2; rm -r store/a/1; echo 2 >> index/a").succeeded();
            assert_eq!(contents(), "1 2 2\n", "{backend} {watch}");
            // The removal must get a later timestamp than the seeding.
            let tick = shell_wait("touch now; [ now -nt seeded ]");
            world
                .jail(backend, &format!("cd $TMPDIR; touch seeded; {tick}; rm -r $OWN/store $OWN/index"))
                .succeeded();
            assert_eq!(contents(), "1 2 2\n", "{backend} {watch}");
        }
    }
}

#[test]
fn the_hosts_entry_can_take_the_place_of_one_that_the_jail_made_first() {
    for (setting, expected) in each_case([("", "jail\n"), ("seed.prefer_host = true", "host\n")]) {
        let (world, backend) = (world_with_cache(setting), backends()[0]);
        world.jail(backend, "mkdir $OWN/store/a/2; echo jail > $OWN/store/a/2/text").succeeded();
        world.write(".own/store/a/2/text", "host\n");
        assert_eq!(world.jail(backend, "cat $OWN/store/a/2/text").stdout, expected);
    }
}

#[test]
fn a_link_planted_in_the_private_cache_leads_no_write_out() {
    for backend in each_case(backends()) {
        let world = world_with_cache("");
        world.jail(backend, "rm -r $OWN/index && ln -s ~/other $OWN/index").succeeded();
        world.write(".own/index/notes.txt", "changed\n");
        world.jail(backend, "true");
        assert_eq!(world.read("other/notes.txt").unwrap(), "original\n", "{backend}");
    }
}

#[test]
fn jails_that_start_together_each_find_the_whole_cache() {
    for backend in each_case(backends()) {
        let world = world_with_cache("seed.watch = ['store']");
        world
            .host("cd ~/.own; mkdir -p store/{1..200}/1 index/{1..200}; tee index/{1..200}/f <<<x")
            .succeeded();
        let script = "cd $OWN; test $(cat index/*/f | wc -l) = 200 -a $(ls -d store/*/1/ | wc -l) = 201";
        let jails: Vec<Child> =
            (0..4).map(|_| world.jail_command(backend, &[], script).spawn().unwrap()).collect();
        for mut jail in jails {
            assert!(jail.wait().unwrap().success(), "{backend}");
        }
    }
}

#[test]
fn npm_installs_what_the_host_has_cached() {
    for (backend, is_large) in
        each_case(backends().iter().flat_map(|backend| [(backend, false), (backend, true)]))
    {
        let world = World::new();
        for entry in 0..if is_large { 20 } else { 1 } {
            world.write(&format!(".npm/_cacache/index-v5/00/{entry:02}/unrelated"), "");
        }
        world.write("other/package.json", r#"{"name": "dependency", "version": "1.0.0"}"#);
        world.write("other/index.js", "console.log('loaded')");
        world.write("project/package.json", "{}");
        world.jail(backend, "true").succeeded();
        // The tarball is then only in the cache, under the digest in the lock file.
        let fetch =
            "npm pack ../other && npm install --offline --no-audit ./*.tgz && rm -r *.tgz node_modules";
        world.host(fetch).succeeded();
        let before = snapshot(&world, "~/.npm");
        let ran = world.jail(backend, "npm ci --silent && node -r dependency -e ''").succeeded();
        assert_eq!((ran.stdout.as_str(), snapshot(&world, "~/.npm")), ("loaded\n", before), "{backend}");
        let unrelated = world.jail(backend, "test -e $npm_config_cache/_cacache/index-v5/00/00/unrelated");
        assert_eq!(unrelated.code != 0, is_large, "{backend}");
    }
}

/// A project with a git dependency that the host has built, and whose origin is gone.
fn cargo_world() -> World {
    let mut world = World::new();
    share_rustup(&mut world);
    let package = |name| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    world.write("origin/Cargo.toml", package("dependency"));
    world.write("origin/src/lib.rs", "pub const TEXT: &str = \"built\";");
    let dependency = format!("[dependencies]\ndependency.git = 'file://{}/origin'\n", world.home.display());
    world.write("project/Cargo.toml", package("app") + &dependency);
    world.write("project/src/main.rs", "fn main() { print!(\"{}\", dependency::TEXT) }");
    world
        .host("(cd ~/origin; git init -q; git add .; git commit -qm one) && cargo build && rm -rf ~/origin")
        .succeeded();
    world
}

#[test]
fn cargo_shares_a_warm_target_with_the_host() {
    let world = cargo_world();
    let before = snapshot(&world, "~/.cargo");
    for backend in each_case(backends()) {
        let ran = world.jail(backend, "cargo run").succeeded();
        assert!(ran.stdout == "built" && !ran.shows("Compiling"), "{backend}: {ran:#?}");
    }
    assert_eq!(snapshot(&world, "~/.cargo"), before);
}

#[test]
fn cargo_unpacks_into_the_private_cache_what_the_host_has_cleaned_up() {
    let world = cargo_world();
    world.host("rm -rf ~/.cargo/git/checkouts target").succeeded();
    let before = snapshot(&world, "~/.cargo");
    assert_prints(&world, &[], "cargo run -q", "built");
    assert_eq!(snapshot(&world, "~/.cargo"), before);
}

#[test]
fn of_a_large_cargo_home_only_what_the_lock_names_is_seeded_when_online() {
    let world = cargo_world();
    let script = "cd ~/.cargo; mkdir -p git/db/other-0 registry/cache/r registry/index/r/.cache/{3/a,un/us}; \
        touch git/db/other-0/x registry/cache/r/{abc-1.0.0,unused{0..1000}-1.0.0}.crate \
        registry/index/r/.cache/{3/a/abc,un/us/unused0}";
    world.host(script).succeeded();
    world.write("project/inner/Cargo.lock", "name = \"abc\"\nversion = \"1.0.0\"\n");
    let script =
        "cargo run -q; echo; cd $CARGO_HOME; find registry git/db/other* ! -type d ! -name *.TAG | sort";
    let seeded = "built\nregistry/cache/r/abc-1.0.0.crate\nregistry/index/r/.cache/3/a/abc";
    assert_prints(&world, &["--allow-domain", "example.com"], script, seeded);
}

#[test]
fn a_cache_with_nothing_to_watch_is_refreshed_when_its_program_starts() {
    for backend in each_case(backends()) {
        let mut world = world_with_cache("refreshed_by = 'own'\n");
        world.write_program("bin/own", "#!/bin/sh\necho \"$1\" $(ls $OWN/store/a)");
        world.put_first_on_path("bin");
        let run = |script| world.jail_with(backend, &["--allow-read", "../bin"], script).succeeded().stdout;
        assert_eq!(run("ls $OWN/store/a"), "1\n");
        world.write(".own/store/a/2/text", "");
        assert_eq!(run("ls $OWN/store/a; own 'a  b'"), "1\na  b 1 2\n");
        world.write(".own/store/a/3/text", "");
        world.write("project/ownw", "");
        assert_eq!(run("ls $OWN/store/a"), "1\n2\n3\n");
    }
}
