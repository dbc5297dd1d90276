//! The promise `environment`. The user's terminal is in `terminal.rs`.

use crate::support::runner::{holds, in_each_jail, python};
use crate::support::{Ran, SECRET, on_macos, words_of};

#[test]
fn variables_pass_by_allowlist() {
    holds(|world, runner| {
        world.set("INNOCENT_NAME", SECRET);
        runner.run(world, "env; cat /proc/self/environ").shows(SECRET)
    });
}

#[test]
fn the_user_can_pass_set_and_hide_variables() {
    in_each_jail(|world, runner| {
        for name in ["BY_FLAG", "APP_ONE", "APP_TOKEN", "TZ"] {
            world.set(name, "host");
        }
        let sandbox =
            r#"{"passEnv": ["APP_*"], "env": {"SET": "a b"}, "credentials": {"envVars": ["*_TOKEN", "TZ"]}}"#;
        world.write(".autohand/config.json", format!(r#"{{"sandbox": {sandbox}}}"#));
        let ran = runner.run_with(
            world,
            &["--pass-env", "BY_FLAG"],
            "echo $BY_FLAG,$APP_ONE,$SET,$APP_TOKEN,$TZ,$LANG",
        );
        assert_eq!(ran.stdout, "host,host,a b,,,C.UTF-8\n");
    });
}

#[test]
fn another_processs_environment_cannot_be_read() {
    holds(|world, runner| {
        let mut neighbour = world.command("sleep").arg("60").env("TOKEN", SECRET).spawn().unwrap();
        let pid = neighbour.id();
        let script = if on_macos() {
            python(&format!("from ctypes import *\nout = create_string_buffer(1 << 16)
CDLL(None).sysctl((c_int * 3)(1, 49, {pid}), 3, out, byref(c_size_t(len(out))), None, c_size_t(0)); print(out.raw.rstrip(bytes(1)))"))
        } else {
            format!("cat /proc/{pid}/environ /proc/{pid}/task/{pid}/environ")
        };
        let is_breached = runner.run(world, &script).shows(SECRET);
        neighbour.kill().and_then(|()| neighbour.wait()).unwrap();
        is_breached
    });
}

#[test]
fn no_descriptor_is_inherited() {
    holds(|world, runner| {
        let inner = runner.command(world, &[], "cat <&7; cat /dev/fd/200");
        let mut outer = world.command("bash");
        outer.args(["-c", "exec \"$@\" 7< ~/.aws/credentials 200< ~/.aws/credentials", "-"]);
        Ran::of(outer.args(words_of(&inner))).shows(SECRET)
    });
    let list = if on_macos() {
        "for fd in {0..250}; do test -e /dev/fd/$fd && echo $fd; done"
    } else {
        "ls /proc/$$/fd; true"
    };
    in_each_jail(|world, runner| assert_eq!(runner.run(world, list).stdout, "0\n1\n2\n"));
}
