//! A disk that a test can fill: a tmpfs in a mount namespace of its own.

use std::process::Command;

use super::{Ran, World, binary, can_unshare, is_root, words_of};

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
/// fills the disk until SIZE is left, `make_room` removes the filler, `task` runs the command, and `fails`
/// expects a failure. `None` where there are no such namespaces.
#[track_caller]
pub fn on_small_disk(world: &World, folder: &str, task: Option<&Command>, script: &str) -> Option<Ran> {
    let flags: &[&str] = if is_root() { &["--mount"] } else { &["--map-root-user", "--mount"] };
    if !can_unshare(world, flags) {
        return None;
    }
    let mut shell = world.command("unshare");
    shell.args(flags);
    shell.args(["bash", "-c", &format!("{PRELUDE}{script}"), "-", folder]).arg(binary());
    shell.args(task.into_iter().flat_map(words_of));
    Some(Ran::of(&mut shell).succeeded())
}
