//! Many jails at once, crashes and full disks. Tests that kill or fill run in namespaces of their own.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::harness::{JAILED, Project, assert_paired, finish, on_every_backend};
use crate::support::model::{Model, call, shell};
use crate::support::{
    Ran, World, assert_has, each_case, has_backend, in_own_pid_namespace, is_root, shell_wait, skip,
    wait_until, words_of,
};

#[test]
fn two_dozen_jails_share_a_workspace_and_each_keeps_its_promises() {
    on_every_backend(|project| {
        project.write(".env", "KEY=not-for-the-jail");
        // None ends before all have started.
        let work = "touch up-$0; echo $0 > $TMPDIR/own
            read -r _
            cat $TMPDIR/own; ! grep -s not-for-the-jail .env && ! (echo > .git/hooks/pre-push) 2> /dev/null";
        let start = |number: u32| {
            let mut jail = project.world.jail_command(project.backend, &[], work);
            jail.arg(number.to_string())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut jails: Vec<_> = (0..24).map(start).collect();
        for number in 0..24 {
            wait_until(&format!("jail {number} is up"), || project.has(&format!("up-{number}")));
        }
        jails.iter_mut().for_each(|jail| jail.stdin = None);
        for (number, jail) in each_case(0..24).zip(jails) {
            assert_eq!(finish(jail).succeeded().stdout, format!("{number}\n"));
        }
        assert_eq!(project.world.host("git status --short | grep -v up-").stdout, "?? .env\n");
        assert_eq!(project.autohand(&["sandbox", "log", "--json"]).stdout.lines().count(), 24);
    });
}

#[test]
fn a_kill_at_any_moment_leaves_nothing_and_the_next_start_works() {
    // The shell is the namespace's first process, so every other process in it is autohand's.
    let script = r#"
        files() { find . "$TMPDIR" | sort; }
        "$@" done && before=$(files) && RANDOM=7
        for round in {1..20}; do
            "$@" & sleep "$(printf 0.%03d $((RANDOM % (round * 15))))"; kill -9 $!; wait $! 2> /dev/null
        done
        trap 'tail -n +2 ~/left' EXIT; WAIT
        "$@" done && diff <(echo "$before") <(files)"#
        .replace("WAIT", &shell_wait("pgrep -a . > ~/left; (($(wc -l < ~/left) <= 1))"));
    on_every_backend(|mut project| {
        project.write(".env", "KEY=1");
        project.world.host("mkdir ~/../temp").succeeded();
        project.world.set("TMPDIR", project.home.with_file_name("temp"));
        let work = "echo > $TMPDIR/a; [[ $0 == done ]] || { setsid sleep 100 & sleep 100; }";
        let jail = project.world.jail_command(project.backend, &[], work);
        let mut rounds = project.world.command("bash");
        rounds.args(["-c", &script, "-"]).args(words_of(&jail));
        if let Some(ran) = in_own_pid_namespace(&project.world, &rounds) {
            assert_eq!(ran.succeeded().stdout, "", "on {}", project.backend);
        }
    });
}

#[test]
fn the_task_goes_on_after_a_command_has_killed_or_stopped_all_it_can() {
    on_every_backend(|project| {
        let lines = ["kill -9 $PPID 1 -1 0", "echo alive", "kill -STOP $PPID 1 -1 0", "echo alive"];
        let model = Model::new(lines.map(shell));
        let mut agent = project.command(&model, JAILED);
        agent.args(["--tool-timeout", "5"]);
        let Some(ran) = in_own_pid_namespace(&project.world, &agent) else { return };
        ran.succeeded();
        let told = model.heard("tool");
        assert_eq!(told.len(), lines.len());
        for pair in each_case(told.chunks(2)) {
            assert!(!pair[0].contains("[exit status 0]"), "{told:?}");
            assert_has(&pair[1], "alive\n[exit status 0]");
        }
    });
}

const NO_SPACE: &str = "No space left on device";

/// The command is bounded, in case the disk is not the small one.
fn fill(file: &str) -> String {
    format!("head -c 40000000 /dev/zero > {file}")
}

/// Runs `script` with a disk of 16 MiB at `folder`, which no other process sees. Its `"$@"` is `inner`.
fn with_small_disk(project: &Project, folder: &str, script: &str, inner: &Command) -> Option<Ran> {
    let mut command = project.world.command("unshare");
    if !is_root() {
        command.arg("--map-root-user");
    }
    // The disk may cover the program's own folder.
    let script = format!(
        r#"exec 9< "$1"; set -- /proc/self/fd/9 "${{@:2}}"
        mkdir -p {folder} && mount -t tmpfs -o size=16m small {folder} || exit
        {script}"#
    );
    command.args(["--mount", "bash", "-c", &script, "-"]).args(words_of(inner));
    in_own_pid_namespace(&project.world, &command)
}

/// Has bwrap make temp folders as on a machine with 32 MiB of memory. Version 0.6 cannot.
fn shrink_bubblewraps_temp(project: &mut Project) -> bool {
    let wrapper = format!(
        "#!/bin/bash\nfor word; do [[ $word == --perms ]] && words+=(--size {}); words+=(\"$word\"); done
        exec {} \"${{words[@]}}\"",
        16 << 20,
        which::which("bwrap").unwrap().display()
    );
    let can_shrink = project.world.host("bwrap --help").shows("--size");
    let folder = project.world.write_program("bin/bwrap", &wrapper).with_file_name("");
    project.world.set("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    can_shrink
}

#[test]
fn a_command_that_fills_its_temp_space_gets_an_error_and_the_next_a_fresh_jail() {
    on_every_backend(|mut project| {
        if project.backend == "bubblewrap" && !shrink_bubblewraps_temp(&mut project) {
            return skip("this bwrap has no --size");
        }
        let next = "ls $TMPDIR; head -c 2000000 /dev/zero > $TMPDIR/next && echo alive";
        let model = Model::new([&fill("$TMPDIR/big"), next, "ls $TMPDIR"].map(shell));
        let agent = project.command(&model, JAILED);
        let Some(ran) = with_small_disk(&project, "/tmp", "\"$@\" && ls -A /tmp", &agent) else { return };
        assert_eq!(ran.succeeded().stdout, "done\n");
        let told = model.heard("tool");
        assert_has(&told[0], NO_SPACE);
        assert_has(&told[0], "the jail was ended: its temp space is full");
        assert!(told[1].starts_with("alive\n") && told[1].contains("a fresh jail"), "{told:?}");
        assert!(told[2].starts_with("next\n"), "{told:?}");
    });
}

#[test]
fn temp_folders_in_memory_can_take_only_half_of_it() {
    if !has_backend("bubblewrap") {
        return;
    }
    let script = "read -r _ memory _ < /proc/meminfo
            df --output=size,itotal /tmp /var/tmp /dev/shm | awk -v memory=$memory '
                NR > 1 { kib += $1; files += $2 } END { printf \"%.2f %.2f\", kib / memory, files * 4 / memory }'";
    assert_eq!(World::new().jail("bubblewrap", script).succeeded().stdout, "0.50 0.50");
}

#[test]
fn on_a_full_workspace_edits_fail_whole_and_the_task_can_make_room() {
    on_every_backend(|project| {
        project.write(".env", "KEY=not-for-the-jail");
        let longer = "x".repeat(100_000);
        let model = Model::new([
            shell(&fill("big")),
            call("write_file", json!({"path": "README.md", "contents": longer})),
            call("edit_file", json!({"path": "README.md", "old_string": "project", "new_string": longer})),
            shell("cat .env; mkdir -p new/.git && ln -s /bin/true new/.git/hooks"),
            shell("rm big && cat README.md && echo more > made && git add made && git commit -qm made"),
        ]);
        let script =
            "cp -a . ~/disk && cd ~/disk && \"$@\" && git status --short && ! test -L new/.git/hooks";
        let agent = project.command(&model, JAILED);
        let Some(ran) = with_small_disk(&project, "~/disk", script, &agent) else { return };
        assert_eq!(ran.succeeded().stdout, "done\n?? .env\n");
        let told = model.heard("tool");
        told[..3].iter().for_each(|result| assert_has(result, NO_SPACE));
        assert!(!told[3].contains("not-for-the-jail"), "{told:?}");
        assert_has(&told[4], "# project\n[exit status 0]");
    });
}

#[test]
fn a_home_that_fills_ends_the_task_and_the_session_goes_on_once_there_is_room() {
    on_every_backend(|mut project| {
        project.world.set("AUTOHAND_HOME", project.home.join("disk"));
        project.world.set("AUTOHAND_CONFIG", project.config_file());
        // The cache is the part of that home which a jail can write. The output is too long for the
        // session's last block.
        let filling = format!("cd ~/disk/projects/*/cache; {}; seq 3000", fill("big"));
        let model = Model::new([shell(&filling), shell("echo alive")]);
        let script = r#""$@"; echo "status $?"; rm ~/disk/projects/*/cache/big
            "$@" --continue && "$1" sandbox log"#;
        let agent = project.command(&model, JAILED);
        let Some(ran) = with_small_disk(&project, "~/disk", script, &agent) else { return };
        let ran = ran.succeeded();
        assert!(ran.stdout.starts_with("status 1\ndone\n"), "{ran:?}");
        assert_has(&ran.stderr, &format!(".jsonl: {NO_SPACE}"));
        assert!(ran.stdout.contains("seq 3000") && ran.stdout.contains("run echo alive"), "{ran:?}");
        assert_has(&model.heard("tool")[1], "alive");
        assert_paired(&model.requests().pop().unwrap());
    });
}

#[test]
fn with_a_full_home_nothing_runs_until_there_is_room() {
    on_every_backend(|mut project| {
        project.write(".env", "KEY=1");
        project.world.set("AUTOHAND_HOME", project.home.join("disk"));
        let jail = project.world.jail_command(project.backend, &[], "echo ran");
        let script = format!(r#"{} 2> ~/filled; "$@"; echo $?; rm ~/disk/big; "$@""#, fill("~/disk/big"));
        let Some(ran) = with_small_disk(&project, "~/disk", &script, &jail) else { return };
        assert!(ran.stdout == "125\nran\n" && ran.shows("/disk/") && ran.shows(NO_SPACE), "{ran:?}");
    });
}
