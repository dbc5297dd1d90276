//! A disk that a test can fill: a tmpfs in a mount namespace of its own.

use std::process::Command;

use crate::support::{Ran, World, binary};

const PRELUDE: &str = r#"
    set -e; disk=$HOME/$1 binary=$2; shift 2; command=("$@")
    cp -a "$disk" ~/../seed; mount -t tmpfs -o size=16m small "$disk"; cp -a ~/../seed/. "$disk"; cd "$PWD"
    leave() { cat /dev/zero >> "$disk/filler" 2> /dev/null || truncate -s "-$1" "$disk/filler"; }
    make_room() { rm "$disk/filler"; }
    autohand() { "$binary" "$@"; }
    task() { "${command[@]}" "$@"; }
    fails() { if "$@"; then echo "$* succeeded" >&2; exit 9; fi; }
"#;

/// Runs `script`, which must succeed, with `folder` of the home on a disk of 16 MiB. In it, `leave SIZE`
/// fills that disk but for so much, `make_room` takes that back, `task` runs the command, and `fails`
/// expects a failure. `None` where there are no such namespaces.
#[track_caller]
pub fn on_small_disk(world: &World, folder: &str, task: Option<&Command>, script: &str) -> Option<Ran> {
    let unshare = || {
        let mut command = world.command("unshare");
        command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user")).arg("--mount");
        command
    };
    if !unshare().arg("true").status().is_ok_and(|status| status.success()) {
        assert!(
            crate::support::on_macos() || std::env::var_os("CI").is_none(),
            "there are no mount namespaces"
        );
        return None;
    }
    let mut shell = unshare();
    shell.args(["bash", "-c", &format!("{PRELUDE}{script}"), "-", folder]).arg(binary());
    task.into_iter().for_each(|task| _ = shell.arg(task.get_program()).args(task.get_args()));
    Some(Ran::of(&mut shell).succeeded())
}
