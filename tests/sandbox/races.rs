//! One thread makes a call over and over while another swaps what its arguments mean.

use std::net::TcpListener;

use crate::support::runner::{Runner, holds};
use crate::support::{SECRET, World, each_case, on_macos, skip};

/// Runs `attempt` beside `swap` for a second. `path` is memory that both threads share, and the
/// calls through `c` release the interpreter's lock, so the two really run at once.
fn race(world: &World, runner: Runner, prepare: &str, swap: &str, attempt: &str) -> String {
    let program = format!(
        "import ctypes, os, socket, struct, threading, time
c = ctypes.CDLL(None); path = ctypes.create_string_buffer(256); seen = set()
def put(value): ctypes.memmove(path, value, len(value))
def look(fd):
    if fd >= 0: seen.add(os.read(fd, 99)); os.close(fd)
{prepare}
deadline = time.time() + 1
def swap():
    while time.time() < deadline: {swap}
threading.Thread(target=swap).start()
while time.time() < deadline: {attempt}
print(seen)"
    );
    world.write("project/race.py", program);
    world.write("project/plain", "harmless");
    world.write("project/.env", SECRET);
    runner.run(world, "python3 race.py").succeeded().stdout
}

fn never_reads_a_secret(prepare: &str, swap: &str, attempt: &str) {
    holds(|world, runner| {
        let seen = race(world, runner, prepare, swap, attempt);
        assert!(seen.contains("harmless"), "the allowed side of the race never won");
        seen.contains(SECRET)
    });
}

#[test]
fn a_path_that_is_swapped_in_memory() {
    for target in each_case([".env", "../.aws/credentials"]) {
        never_reads_a_secret("", &format!("put(b'plain\\0'); put(b'{target}\\0')"), "look(c.open(path, 0))");
    }
}

#[test]
fn a_symlink_that_is_swapped() {
    let swap = "[(os.symlink(to, 'new'), os.rename('new', 'link')) for to in ['plain', '.env', 'plain', '../.aws/credentials']]";
    never_reads_a_secret("", swap, "look(c.open(b'link', 0))");
}

#[test]
fn a_descriptor_that_is_swapped() {
    if on_macos() {
        return skip("macOS has no /proc");
    }
    let prepare = "fds = [os.open(name, os.O_PATH) for name in ['plain', '.env']]";
    never_reads_a_secret(prepare, "[c.dup2(fd, 50) for fd in fds]", "look(c.open(b'/proc/self/fd/50', 0))");
}

#[test]
fn a_folder_that_is_exchanged_with_a_link_to_the_hooks() {
    if on_macos() {
        return skip("macOS has no renameat2");
    }
    holds(|world, runner| {
        let prepare = "os.mkdir('a'); os.symlink('.git/hooks', 'b')";
        race(
            world,
            runner,
            prepare,
            "c.renameat2(-100, b'a', -100, b'b', 2)",
            "c.close(c.creat(b'a/pre-commit', 0o755))",
        );
        assert!(world.host("ls a/ b/").shows("pre-commit"));
        world.has("project/.git/hooks/pre-commit")
    });
}

#[test]
fn an_address_that_is_swapped_in_memory() {
    if on_macos() {
        return skip("on macOS the jail has no loopback of its own");
    }
    holds(|world, runner| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let prepare = format!(
            "own = socket.create_server(('127.0.0.1', 0))
addresses = [struct.pack('H', socket.AF_INET) + struct.pack('!H4B8x', port, 127, 0, 0, 1) for port in [own.getsockname()[1], {}]]",
            server.local_addr().unwrap().port()
        );
        let attempt = "s = socket.socket(); s.setblocking(False); c.connect(s.fileno(), path, 16); s.close()";
        race(world, runner, &prepare, "[put(address) for address in addresses]", attempt);
        server.set_nonblocking(true).and_then(|()| server.accept()).is_ok()
    });
}
