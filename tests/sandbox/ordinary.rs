//! Ordinary work with files and processes, where the supervisor must do just what the kernel does.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::support::runner::{Runner, python, script_works, supervised, works};
use crate::support::{SECRET, World, backends, each_case, is_root, on_macos, shell_wait, skip};

#[test]
fn shell_plumbing() {
    script_works(
        "",
        "diff <(echo a) <(echo a); echo x > /dev/stdout; echo y > /dev/stderr; echo z | cat /dev/stdin; whoami
         head -c1 /dev/urandom > /dev/null; cat <<< here; cd; cd -; cat /etc/passwd > /dev/null",
    );
    if on_macos() {
        return skip("macOS has no /proc");
    }
    script_works(
        "",
        "grep -q bash /proc/$$/comm; grep -q grep /proc/self/comm; test $(readlink /proc/self/cwd) = $PWD
         cat /proc/thread-self/stat /proc/mounts /proc/cpuinfo > /dev/null",
    );
}

#[test]
fn fifos_block_until_their_other_end_comes_and_can_be_interrupted() {
    // A non-blocking open for writing succeeds only once the reader waits.
    let write = shell_wait("echo x | dd of=p oflag=nonblock 2> /dev/null");
    let script = format!(
        "mkfifo p; {write} & test $(cat p) = x; wait $!; echo y > p & test $(cat p) = y; wait $!
         timeout 0.2 cat p || test $? = 124"
    );
    script_works("", &script);
    let program = "import os, signal
os.mkfifo('p')
signal.signal(signal.SIGALRM, signal.default_int_handler); signal.setitimer(signal.ITIMER_REAL, 0.1)
try: open('p')
except KeyboardInterrupt: pass
try: os.open('p', os.O_WRONLY | os.O_NONBLOCK)
except OSError: pass
else: raise SystemExit('the abandoned open still holds the FIFO')";
    script_works("", &python(program));
}

#[test]
fn modes_times_and_archives() {
    script_works(
        "mkdir src; echo x > src/f; tar --owner=4321 -cf src.tar src; rm -r src",
        "(umask 077; touch a; mkdir b; mkfifo c); test \"$(stat -c %a a b c | xargs)\" = '600 700 600'
         touch -d 2001-01-01 a; cp -p a d; test $(date -r d +%Y) = 2001; ln -s a link; touch -h -d 2002-01-01 link
         test $(date -r a +%Y) = 2001; tar -xf src.tar; install -D -m 750 src/f x/y/f; truncate -s 9 a; mkdir -p $PWD/x/y",
    );
}

#[test]
fn a_program_runs_as_soon_as_it_is_written() {
    if on_macos() {
        return skip("on macOS the jail cannot write in /tmp");
    }
    script_works(
        "",
        "d=$(mktemp -d -p /tmp); for n in {1..100}; do cp /bin/true $d/$n; $d/$n; done; cp $d/1 $d.top; $d.top; rm -r $d $d.top",
    );
}

#[test]
fn pythons_use_of_the_system() {
    let program = "import asyncio, fcntl, multiprocessing, os, pty, shutil, sqlite3, tempfile, threading
from multiprocessing import shared_memory
if __name__ == '__main__':
    with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
        assert pool.map(abs, [-1]) == [1] and len(manager.list([1])) == 1
    memory = shared_memory.SharedMemory(create=True, size=9); memory.close(); memory.unlink()
    asyncio.run(asyncio.wait_for(asyncio.to_thread(os.getpid), 60))
    open('locked', 'w').close()
    for _ in range(200):
        with open('locked') as file: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    db = sqlite3.connect('db'); db.execute('pragma journal_mode=wal'); db.execute('create table t(a)')
    master, terminal = pty.openpty(); os.close(os.open(os.ttyname(terminal), os.O_RDWR | os.O_NOCTTY))
    assert pty.spawn(['sh', '-c', 'echo x > /dev/tty']) == 0
if __name__ == '__main__' and os.uname().sysname == 'Linux':
    for folder in ['.', '/tmp']:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.fchmod(file.fileno(), 0o644); open(f'/proc/self/fd/{file.fileno()}', 'w').close()
    unnamed = os.open('.', os.O_TMPFILE | os.O_WRONLY)
    os.link(f'/proc/self/fd/{unnamed}', 'named', src_dir_fd=unnamed, follow_symlinks=True)
    open(f'/proc/self/fd/{os.memfd_create(\"x\")}', 'w').close()
    thread = threading.Thread(target=lambda: shutil.copy2('/proc/self/status', 'status')); thread.start(); thread.join()
    assert f'Pid:\\t{os.getpid()}\\n' in open('status').read()";
    script_works("", &format!("cat > check.py <<'END'\n{program}\nEND\npython3 check.py"));
}

#[test]
fn a_hidden_config_above_the_project_looks_absent() {
    crate::support::runner::in_each_jail(|world, runner| {
        world.write("package.json", "{}");
        runner
            .run(
                world,
                "test ! -e ../package.json -a ! -r ~/package.json -a -d ~ -a -e /etc/passwd -a -c /dev/null",
            )
            .succeeded();
    });
}

#[test]
fn stat_access_and_listings_agree_with_open() {
    if on_macos() {
        return skip("Seatbelt refuses hidden files with another error");
    }
    let program = python(
        "import os
def works(call):
    try: call(); return True
    except OSError: return False
for path in ['../.config/tool/config', 'link', '../other', '/etc/passwd', 'README.md', '.env']:
    assert os.path.exists(path) == os.access(path, os.R_OK) == works(lambda: os.open(path, os.O_RDONLY)), path
    assert not os.path.isfile(path) or os.access(path, os.W_OK) == works(lambda: os.open(path, os.O_WRONLY)), path
for folder in ['..', '/', '/etc', '/tmp', '.']:
    assert os.access(folder, os.W_OK) == works(lambda: os.mkdir(folder + '/new%d' % os.getpid())), folder
    assert all(os.path.lexists(folder + '/' + name) for name in os.listdir(folder)), folder
assert 'project' in os.listdir('..') and not works(lambda: os.chdir('../other'))
assert os.stat('.env').st_size == len(open('.env').read())",
    );
    for backend in each_case(backends()) {
        let world = World::new();
        world.write(".config/tool/config", "x");
        world.host("echo KEY=1 > .env; ln -s ../.config/tool/config link").succeeded();
        world.jail(backend, &format!("ls -la .. /tmp > /dev/null && {program}")).succeeded();
    }
}

#[test]
fn a_child_can_be_watched_and_signalled_by_descriptor() {
    if on_macos() {
        return skip("macOS has no pidfd");
    }
    let program = "import os, select, signal, subprocess
child = subprocess.Popen(['sleep', '60']); fd = os.pidfd_open(child.pid)
signal.pidfd_send_signal(fd, signal.SIGTERM)
assert select.select([fd], [], [], 9)[0] and child.wait() == -signal.SIGTERM";
    script_works("", &python(program));
}

#[test]
fn a_workspace_with_an_awkward_name() {
    works(|world, runner| {
        let name = b"-a b/caf\xc3\xa9 \"$x\" [1]\\\n\xff";
        // APFS takes only UTF-8.
        let name = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(
            &name[..name.len() - usize::from(on_macos())],
        );
        world.cwd = world.home.join(name);
        std::fs::create_dir_all(&world.cwd).unwrap();
        world.host("git init -q; echo A=1 > .env").succeeded();
        runner.run(world, "set -e; echo x > f; git add f; git commit -qm first").succeeded();
    });
}

#[test]
fn root_can_work_in_another_accounts_checkout_and_nowhere_else_of_theirs() {
    if !is_root() {
        return skip("it needs root");
    }
    for backend in each_case(backends()) {
        let world = World::new();
        world.host("chown -R 1001:1001 ~; chmod 700 ~").succeeded();
        world
            .jail(backend, "set -e; echo x >> README.md; chmod +x README.md; mkdir out; git commit -qam next")
            .succeeded();
        assert_ne!(
            world
                .jail(
                    backend,
                    "echo x > ../other/notes.txt || cat ~/.aws/credentials || echo x > .git/config"
                )
                .code,
            0
        );
    }
}

#[test]
fn root_changes_read_only_files_and_reads_no_other_accounts_private_ones() {
    if !is_root() || on_macos() {
        return skip("it needs root, and a supervisor");
    }
    for backend in each_case(backends()) {
        let world = World::new();
        let prepare =
            "mkdir -p module/inner; echo x > module/inner/f; chmod -R a-w module; tar cf module.tar module
            chown 1001 ../other/notes.txt; chmod 600 ../other/notes.txt";
        world.host(prepare).succeeded();
        let script = "set -e; echo y >> module/inner/f; rm -r module; tar xf module.tar; cat module/inner/f
            tar xf module.tar -C $TMPDIR; grep ^Cap /proc/self/status | cut -f2 | sort -u; ! cat ../other/notes.txt";
        let ran = world.jail_with(backend, &["--allow-read", "../other"], script).succeeded();
        assert_eq!(ran.stdout, "x\n0000000000000000\n");
    }
}

#[test]
fn root_cannot_read_a_private_file_by_opening_it_for_both() {
    if !is_root() {
        return skip("it needs root");
    }
    supervised(|world, runner| {
        let prepare = format!(
            "mkdir build; echo build >> .git/info/exclude; echo {SECRET} > build/f; chown 1001 build/f; chmod 600 build/f"
        );
        world.host(&prepare).succeeded();
        let ran = runner.run(world, "cat <> build/f");
        assert!(ran.stdout.is_empty() && ran.stderr.contains("Permission denied"), "{}", ran.stderr);
    });
}

#[test]
fn root_changes_a_linked_file_and_makes_an_unnamed_one_in_a_read_only_folder() {
    if !is_root() {
        return skip("it needs root");
    }
    supervised(|world, runner| {
        world
            .host("mkdir module; echo x > ../other/stored; ln ../other/stored module/f; chmod 555 module")
            .succeeded();
        let unnamed = "python3 -c 'import os; os.open(\"module\", os.O_TMPFILE | os.O_WRONLY)'";
        runner.run(world, &format!("echo y >> module/f && {unnamed}")).succeeded();
        assert_eq!(world.host("cat module/f ../other/stored").stdout, "x\ny\nx\n");
    });
}

fn file_call() -> impl Strategy<Value = String> {
    let name = || {
        prop::sample::select(
            ["a", "b", "a/b", "a/", "b/", "a/.", "a/../b", "c", "./c", "b/c", "a//b", ""].as_slice(),
        )
    };
    let flags = prop::sample::subsequence(
        ["O_CREAT", "O_EXCL", "O_TRUNC", "O_NOFOLLOW", "O_RDWR", "O_APPEND"].as_slice(),
        0..4,
    );
    let one = prop::sample::select(
        [
            "mkdir({})",
            "rmdir({})",
            "unlink({})",
            "chmod({}, 0o750)",
            "truncate({}, 3)",
            "utime({})",
            "listdir({})",
        ]
        .as_slice(),
    );
    let two = prop::sample::select(["rename", "link", "symlink"].as_slice());
    prop_oneof![
        (name(), flags).prop_map(|(name, flags)| format!(
            "close(open({name:?}, {}, 0o640))",
            [&["0"], &flags[..]].concat().join("|")
        )),
        (one, name()).prop_map(|(call, name)| call.replace("{}", &format!("{name:?}"))),
        (two, name(), name()).prop_map(|(call, from, to)| format!("{call}({from:?}, {to:?})")),
    ]
}

#[test]
fn random_file_calls_succeed_and_fail_as_they_do_outside() {
    let rounds = prop::collection::vec(prop::collection::vec(file_call(), 25), 200);
    let rounds = rounds.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let program = "from os import *
import json, sys
for number, calls in enumerate(json.load(sys.stdin)):
    mkdir(str(number)); chdir(str(number))
    for call in calls:
        try: eval(call); print(number, call)
        except OSError as error: print(number, call, error.strerror)
    chdir('..')";
    let outcome = |runner: Runner| {
        let world = World::new();
        world.write("project/calls.py", program);
        world.write("project/calls.json", serde_json::to_string(&rounds).unwrap());
        let script =
            "python3 calls.py < calls.json > log; find [0-9]* -printf '%p %y %m %n %l\\n' | sort >> log";
        runner.run(&world, script).succeeded();
        world.read("project/log").unwrap()
    };
    let expected = outcome(Runner::Unconfined);
    for backend in each_case(backends()) {
        let actual = outcome(Runner::Jail(backend));
        let differences: Vec<_> =
            expected.lines().zip(actual.lines()).filter(|(a, b)| a != b).take(12).collect();
        assert!(differences.is_empty() && actual.len() == expected.len(), "{backend}: {differences:#?}");
    }
}
