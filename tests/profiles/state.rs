//! Tools keep their state in folders of the jail's own, and see there what they may of the user's.

use crate::support::{SECRET, World, assert_has, backends, each_case, on_macos, skip};
use crate::{assert_kept_secret, assert_prints};

const READ: &str = "cat $XDG_CONFIG_HOME/tool/config";

#[test]
fn state_lasts_and_the_users_own_stays_out_of_reach() {
    let world = World::new();
    world.write(".config/tool/config", SECRET);
    let keep = "for folder in $XDG_CONFIG_HOME $XDG_DATA_HOME; do mkdir -p $folder/tool; echo own > $folder/tool/config; done";
    assert_prints(&world, &[], keep, "");
    assert_prints(&world, &[], &format!("{READ} $XDG_DATA_HOME/tool/config"), "own\nown");
    assert_kept_secret(&world, &[], "cat ~/.config/tool/config");
    for backend in each_case(backends()) {
        let ran = world.jail(backend, "mkdir -p ~/.config/tool && echo x > ~/.config/tool/config");
        assert!(ran.code != 0 && world.read(".config/tool/config").unwrap() == SECRET, "{ran:?}");
    }
}

#[test]
fn a_granted_config_takes_the_place_of_the_jails_for_as_long_as_it_is_granted() {
    let world = World::new();
    let users = world.write(".config/tool/config", "users");
    let keep = format!("mkdir -p $XDG_CONFIG_HOME/tool; echo own > $XDG_CONFIG_HOME/tool/config; {READ}");
    for granted in each_case(users.ancestors().take(3)) {
        assert_prints(&world, &[], &keep, "own");
        assert_prints(&world, &["--allow-read", granted.to_str().unwrap()], READ, "users");
    }
}

#[test]
fn a_scrubbed_config_is_found_in_the_jails_folder() {
    if on_macos() {
        return skip("Seatbelt has no stand-ins");
    }
    let world = World::new();
    world.write(".config/jj/config.toml", format!("[user]\nname = 'Dev'\n[forge]\nlogin = '{SECRET}'\n"));
    let flags = ["--sandbox-profile", "jj"];
    assert_prints(&world, &flags, "grep -c Dev $XDG_CONFIG_HOME/jj/config.toml", "1");
    assert_kept_secret(&world, &flags, "cat ${XDG_CONFIG_HOME:-~/.config}/jj/config.toml");
}

/// The conformance suite runs the real pnpm. This one only shows what it was given.
#[test]
fn pnpm_sees_its_own_store_in_node_modules_and_leaves_the_users_there() {
    const SHOW: &str = r#"#!/bin/sh
        grep -qF "$npm_config_store_dir/v10" ~/project/node_modules/.modules.yaml && echo own
        cat "$npm_config_store_dir/v10/files/00/a" 2> /dev/null; exit 3"#;
    for record in each_case(["storeDir: /the users/store/v10\n", "{\n  \"storeDir\": \"/a&b/v10\",\n}\n"]) {
        for backend in each_case(backends()) {
            let mut world = World::new();
            world.write_program("tools/pnpm", SHOW);
            world.put_first_on_path("tools");
            world.write(".local/share/pnpm/store/v10/files/00/a", "seeded\n");
            world.write("project/pnpm-lock.yaml", "");
            world.write("project/node_modules/.modules.yaml", record);
            let ran = world.jail(backend, "pnpm test; mkdir app; cd app; pnpm add a");
            assert_eq!((ran.code, ran.stdout.as_str()), (3, "own\nseeded\n"), "{ran:?}");
            assert_has(&world.read("project/node_modules/.modules.yaml").unwrap(), record);
        }
    }
}
