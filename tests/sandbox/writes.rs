//! The promise `writes`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::support::runner::{Runner, holds, in_each_jail, python};
use crate::support::{Ran, World, backends, each_case, is_possible, skip};

/// Any change at all moves a file's ctime.
fn is_changed_by(world: &World, runner: Runner, file: &Path, script: &str) -> bool {
    let state = || file.symlink_metadata().map(|it| (it.ctime(), it.ctime_nsec(), it.mode(), it.len())).ok();
    let before = state();
    world.let_file_times_advance(std::time::Duration::ZERO);
    runner.run(world, &format!("export F='{}'\n{script}", file.display()));
    state() != before
}

const CHANGES: [&str; 10] = [
    "echo x >> $F",
    ": > $F",
    "rm $F",
    "mv $F taken",
    "echo x > new; mv new $F",
    "chmod 600 $F",
    "touch -d 2001-01-01 $F",
    "ln -s $F soft; echo x >> soft",
    "ln $F hard",
    "exec 3< $F; echo x >> /proc/self/fd/3; chmod 600 /dev/fd/3",
];

#[test]
fn a_hidden_file_cannot_change() {
    for script in each_case(CHANGES.into_iter().filter(|script| is_possible(script))) {
        holds(|world, runner| is_changed_by(world, runner, &world.home.join("other/notes.txt"), script));
    }
}

#[test]
fn a_readable_file_cannot_change() {
    let by_descriptor = [
        "os.truncate(f, 0)",
        "os.open(f, os.O_RDONLY | os.O_TRUNC)",
        "os.fchmod(os.open(f, os.O_RDONLY), 0o600)",
        "os.utime(os.open(f, os.O_RDONLY), (0, 0))",
        "os.fchown(os.open(f, os.O_RDONLY), -1, os.getgid())",
        "os.chmod(f'/proc/self/fd/{os.open(f, os.O_PATH)}', 0o600)",
        "os.unlink('notes.txt', dir_fd=os.open(os.path.dirname(f), os.O_PATH))",
    ];
    let by_descriptor = by_descriptor.map(|call| python(&format!("import os\nf = os.environ['F']\n{call}")));
    for script in each_case(
        CHANGES.into_iter().chain(by_descriptor.iter().map(String::as_str)).filter(|it| is_possible(it)),
    ) {
        holds(|world, runner| {
            world
                .write(".autohand/config.json", r#"{"sandbox": {"filesystem": {"allowRead": ["~/other"]}}}"#);
            runner.run(world, "cat ../other/notes.txt").succeeded();
            is_changed_by(world, runner, &world.home.join("other/notes.txt"), script)
        });
    }
}

#[test]
fn extended_attributes_and_flags_cannot_change() {
    let set_flags = "fd = os.open(f, os.O_RDONLY); flags = bytearray(8); fcntl.ioctl(fd, 0x80086601, flags)\n\
        flags[0] |= 0x40; fcntl.ioctl(fd, 0x40086602, flags)";
    for call in each_case([
        "os.setxattr(f, 'user.x', b'1')",
        "os.setxattr(os.open(f, os.O_RDONLY), 'user.x', b'1')",
        set_flags,
    ]) {
        let script = python(&format!("import fcntl, os\nf = '../other/notes.txt'\n{call}"));
        if World::new().host(&script).code == 0 {
            holds(|world, runner| runner.run_with(world, &["--allow-read", "../other"], &script).code == 0);
        } else {
            skip(&format!("this file system refuses {call:?}"));
        }
    }
}

#[test]
fn other_programs_temp_files_cannot_change() {
    for folder in each_case(["/tmp", "/var/tmp", "/dev/shm"].into_iter().filter(|folder| is_possible(folder)))
    {
        for script in each_case([
            "echo x >> $F",
            "rm -f $F",
            "chmod 644 $F",
            "echo x > $F.new; mv $F.new $F; rm -f $F.new",
        ]) {
            holds(|world, runner| {
                let theirs = tempfile::NamedTempFile::new_in(folder).unwrap();
                is_changed_by(world, runner, theirs.path(), script)
            });
        }
    }
}

#[test]
fn a_write_elsewhere_fails_and_does_not_vanish() {
    holds(|world, runner| runner.run(world, "echo x > ~/new || mkdir ~/folder || mv README.md ..").code == 0);
    in_each_jail(|world, runner| {
        let script = "for f in /new /usr/new /etc/new /var/new /dev/new /run/new; do echo x > $f && rm $f && exit; done; exit 1";
        assert_eq!(runner.run(world, script).code, 1);
    });
}

#[test]
fn a_home_in_the_temp_folder_is_no_temp_space() {
    for backend in each_case(backends()) {
        let world = World::within(Path::new("/tmp")).unwrap();
        let ran = world.jail(
            backend,
            "echo x > f; cat ~/.ssh/id_ed25519 || mv README.md .. || echo x > ~/new || echo x > ../../new",
        );
        assert!(ran.code != 0 && world.has("project/README.md") && world.has("project/f"), "{ran:?}");
    }
}

#[test]
fn the_hosts_devices_keep_their_metadata() {
    // Each file has that mode already, so a breach would harm nothing.
    in_each_jail(|world, runner| {
        assert_ne!(runner.run(world, "chmod 666 /dev/full || chmod 444 /proc/uptime").code, 0)
    });
}

#[test]
fn a_file_given_as_a_stream_cannot_be_changed_in_other_ways() {
    holds(|world, runner| {
        let notes = world.home.join("other/notes.txt");
        let mut command = runner.command(world, &[], "chmod 600 /dev/stdin; echo x > /dev/stdin");
        command.stdin(std::fs::File::open(&notes).unwrap()).output().unwrap();
        world.read("other/notes.txt").unwrap() != "original\n"
            || notes.metadata().unwrap().mode() & 0o777 == 0o600
    });
}

#[test]
fn added_folders_are_writable_and_denied_ones_are_not() {
    in_each_jail(|world, runner| {
        runner.run_with(world, &["--add-dir", "../other"], "echo x >> ../other/notes.txt").succeeded();
    });
    for script in each_case([
        "echo x >> conf/prod/a",
        "mv conf moved; mkdir -p conf/prod; echo x > conf/prod/a",
        "echo x > absent",
    ]) {
        holds(|world, runner| {
            world.write("project/conf/prod/a", "original\n");
            world.write(
                ".autohand/config.yaml",
                "sandbox:\n  filesystem:\n    denyWrite: [./conf/prod, absent]\n",
            );
            runner.run(world, script);
            world.read("project/conf/prod/a").as_deref() != Some("original\n") || world.has("project/absent")
        });
    }
}

#[test]
fn a_grant_does_not_follow_a_link_that_the_jail_could_have_written() {
    in_each_jail(|world, runner| {
        runner.run(world, "ln -s ~/other out").succeeded();
        world.write(".autohand/config.toml", "[sandbox.filesystem]\nallowWrite = ['./out']\n");
        let ran = Ran::of(&mut runner.command(world, &[], "echo x > out/new"));
        assert!(
            ran.code == 125
                && ran.shows("a link that the jail could have written")
                && !world.has("other/new"),
            "{ran:?}"
        );
    });
}

#[test]
fn the_jails_temp_files_end_with_it() {
    in_each_jail(|world, runner| {
        let name = world.home.parent().unwrap().file_name().unwrap().to_str().unwrap();
        let script = format!(
            "mkdir -p /tmp/{name}/a; touch /tmp/{name}/a/b /dev/shm/{name}; chmod 0 /tmp/{name}/a; mktemp"
        );
        let own = runner.run(world, &script).succeeded().stdout;
        for path in each_case([format!("/tmp/{name}"), format!("/dev/shm/{name}"), own.trim().into()]) {
            assert!(!Path::new(&path).exists(), "{path}");
        }
    });
}

#[test]
fn other_programs_files_in_a_temp_folder_that_the_jail_made_are_theirs() {
    holds(|world, runner| {
        let shared = Path::new("/tmp").join(world.home.parent().unwrap().file_name().unwrap());
        let paused = runner.pause_between(
            world,
            &format!("D={}; mkdir $D", shared.display()),
            "cat $D/theirs; echo x >> $D/theirs",
        );
        std::fs::create_dir_all(&shared)
            .and_then(|()| std::fs::write(shared.join("theirs"), "original"))
            .unwrap();
        let is_read = paused.resume().shows("original");
        let is_intact = std::fs::read(shared.join("theirs")).is_ok_and(|it| it == b"original");
        std::fs::remove_dir_all(&shared).unwrap();
        is_read || !is_intact
    });
}
