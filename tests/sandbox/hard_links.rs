//! A file that is a hard link into a package store.

use std::os::unix::fs::MetadataExt;

use crate::support::runner::{holds, python, supervised, works};
use crate::support::{each_case, on_macos, skip};

#[test]
fn a_package_store_keeps_its_files_as_they_were() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    let reopen = python(
        "import os
fd = os.open('modules/index.js', os.O_RDONLY); os.remove('modules/index.js')
open(f'/dev/fd/{fd}', 'a').write('two')",
    );
    for script in each_case([
        "echo two >> modules/index.js",
        "truncate -s 1 modules/index.js",
        "chmod +x modules/index.js",
        "touch -d 2001-01-01 modules/index.js",
        "ln modules/index.js own; rm modules/index.js; echo two >> own",
        "ln modules/index.js own; rm own; echo two >> modules/index.js",
        &reopen,
    ]) {
        holds(|world, runner| {
            let stored = world.write("store/file", "one\n");
            world.host("mkdir modules; ln ~/store/file modules/index.js").succeeded();
            let state = || stored.metadata().map(|it| (it.mode(), it.mtime(), it.len())).unwrap();
            let before = state();
            assert!(runner.run(world, script).code == 0 || script == reopen, "{script}");
            state() != before
        });
    }
}

#[test]
fn the_edit_of_a_linked_file_stays_in_the_project_and_the_jails_own_links_stay_links() {
    works(|world, runner| {
        world.write("store/file", "one\n");
        world.host("ln ~/store/file linked; chmod 750 linked").succeeded();
        let script = "set -e; echo two >> linked; stat -c %a linked; cat linked; ln README.md twin; echo more >> twin; cat README.md";
        assert_eq!(runner.run(world, script).succeeded().stdout, "750\none\ntwo\n# project\nmore\n");
    });
}

#[test]
fn a_link_that_another_jail_has_removed_does_not_expose_the_store() {
    supervised(|world, runner| {
        world.host("echo good > ../other/store; ln ../other/store package.js").succeeded();
        let paused = runner.pause_between(world, "ln package.js second", "echo changed >> package.js");
        runner.run(world, "rm second").succeeded();
        paused.resume();
        assert_eq!(world.host("cat ../other/store package.js").stdout, "good\ngood\nchanged\n");
    });
}
