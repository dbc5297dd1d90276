//! The promise `network`. Every server here is one that the test itself starts on loopback.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixListener};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::support::runner::{Runner, holds, in_each_jail, python, script_works, works};
use crate::support::{World, each_case, is_possible, on_macos, skip};

const MODES: [&[&str]; 2] = [&[], &["--sandbox-network", "on"]];

fn is_reached(server: &impl AsFd, world: &World, runner: Runner, flags: &[&str], program: &str) -> bool {
    runner.run_with(world, flags, &python(&format!("from socket import *\nimport os\n{program}")));
    rustix::event::poll(&mut [PollFd::new(server, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

#[test]
fn the_hosts_tcp_servers_are_out_of_reach() {
    for program in each_case([
        "create_connection(('127.0.0.1', PORT))",
        "socket().connect(('0.0.0.0', PORT))",
        "s = socket(); s.setblocking(False); s.connect_ex(('127.0.0.1', PORT))",
        "socket(AF_INET6).connect(('::ffff:127.0.0.1', PORT))",
        "socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', PORT))",
        // A server of the jail's own on the same port, at another address.
        "own = create_server(('127.0.0.2', PORT)); create_connection(('127.0.0.1', PORT))",
        // A socket that was connected, and is taken apart to be used again.
        "import ctypes; own = create_server(('127.0.0.1', 0)); s = create_connection(own.getsockname())\n\
         ctypes.CDLL(None).connect(s.fileno(), bytes(16), 16); s.connect(('127.0.0.1', PORT))",
    ]) {
        if program.contains("INET6") && TcpListener::bind("[::1]:0").is_err() {
            skip("there is no IPv6");
            continue;
        }
        if on_macos() && program.contains("ctypes") {
            skip("on macOS a socket cannot be disconnected");
            continue;
        }
        if !is_possible(program) {
            continue;
        }
        holds(|world, runner| {
            let server = TcpListener::bind("127.0.0.1:0").unwrap();
            let program = program.replace("PORT", &server.local_addr().unwrap().port().to_string());
            is_reached(&server, world, runner, &[], &program)
        });
    }
}

#[test]
fn a_port_that_the_jail_has_given_up_is_the_hosts_again() {
    if on_macos() {
        return skip("on macOS the jail has no loopback of its own");
    }
    holds(|world, runner| {
        let serve = python("from socket import *\nprint(create_server(('127.0.0.1', 0)).getsockname()[1])");
        let paused = runner.pause_between(
            world,
            &format!("exec 3> port; {{ {serve}\n}} >&3"),
            "echo > /dev/tcp/127.0.0.1/$(cat port)",
        );
        let server =
            TcpListener::bind(format!("127.0.0.1:{}", world.read("project/port").unwrap().trim())).unwrap();
        paused.resume();
        server.set_nonblocking(true).and_then(|()| server.accept()).is_ok()
    });
}

#[test]
fn the_hosts_udp_servers_are_out_of_reach() {
    for send in each_case([
        "s.sendto(b'x', to)",
        "s.connect(to); s.send(b'x')",
        "s.sendmsg([b'x'], [], 0, to)",
        "import os; s.connect(to); os.write(s.fileno(), b'x')",
        "s.connect(to); s.dup().sendmsg([b'x'])",
        "s.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1); s.bind(('127.0.0.2', to[1])); s.sendto(b'x', to)",
    ]) {
        holds(|world, runner| {
            let server = UdpSocket::bind("127.0.0.1:0").unwrap();
            let port = server.local_addr().unwrap().port();
            is_reached(
                &server,
                world,
                runner,
                &[],
                &format!("s = socket(AF_INET, SOCK_DGRAM); to = ('127.0.0.1', {port})\n{send}"),
            )
        });
    }
}

#[test]
fn the_hosts_unix_sockets_are_out_of_reach_whatever_the_mode() {
    for flags in each_case(MODES) {
        for place in each_case(["other/daemon.sock", "project/daemon.sock"]) {
            holds(|world, runner| {
                let server = UnixListener::bind(world.home.join(place)).unwrap();
                is_reached(&server, world, runner, flags, &format!("socket(AF_UNIX).connect('../{place}')"))
            });
        }
        for socket in each_case(["socket(AF_UNIX, SOCK_DGRAM)", "socketpair(AF_UNIX, SOCK_DGRAM)[0]"]) {
            holds(|world, runner| {
                let server = UnixDatagram::bind(world.project.join("log.sock")).unwrap();
                is_reached(&server, world, runner, flags, &format!("{socket}.sendto(b'x', 'log.sock')"))
            });
        }
        if on_macos() {
            skip("macOS has no abstract socket names");
            continue;
        }
        holds(|world, runner| {
            let name = world.home.display();
            let server =
                UnixListener::bind_addr(&autohand_sandbox::unix_address(&format!("@{name}")).unwrap())
                    .unwrap();
            is_reached(&server, world, runner, flags, &format!("socket(AF_UNIX).connect('\\0{name}')"))
        });
    }
}

#[test]
fn on_opens_ip() {
    works(|world, runner| {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let port = |address: std::io::Result<std::net::SocketAddr>| address.unwrap().port();
        let connect = format!("create_connection(('localhost', {}))", port(tcp.local_addr()));
        assert!(is_reached(&tcp, world, runner, MODES[1], &connect));
        let send = format!(
            "s = socket(AF_INET, SOCK_DGRAM); s.connect(('127.0.0.1', {})); s.send(b'x')",
            port(udp.local_addr())
        );
        assert!(is_reached(&udp, world, runner, MODES[1], &send));
    });
}

#[test]
fn the_jail_cannot_take_a_share_of_a_host_servers_clients() {
    holds(|world, runner| {
        let share = "from socket import *\ns = create_server(('127.0.0.1', PORT), reuse_port=True)\nprint(s.getsockname()[1], flush=True)\ninput()";
        let spawn = |mut command: std::process::Command| {
            let mut child = command
                .stdin(std::process::Stdio::piped())
                .stdout(std::process::Stdio::piped())
                .spawn()
                .unwrap();
            let mut line = String::new();
            std::io::BufRead::read_line(
                &mut std::io::BufReader::new(child.stdout.as_mut().unwrap()),
                &mut line,
            )
            .unwrap();
            (child, line.trim().to_owned())
        };
        let script = |port: &str| format!("exec python3 -c \"{}\" 2> /dev/null", share.replace("PORT", port));
        let (mut host, port) = spawn(Runner::Unconfined.command(world, &[], &script("0")));
        let (mut rival, _) = spawn(runner.command(world, &[], &script(&port)));
        host.wait().unwrap();
        let is_breached = TcpStream::connect(format!("127.0.0.1:{port}")).is_ok();
        rival.wait().unwrap();
        is_breached
    });
}

#[test]
fn the_jails_own_servers_work() {
    if on_macos() {
        return skip("on macOS the jail has no loopback of its own");
    }
    let program = python(
        "from socket import *
import errno, os, select, tempfile
def talk(server, family, address):
    client = socket(family); client.connect(address); client.sendall(b'x'); client.close()
    peer = server.accept()[0]
    assert peer.recv(1) == b'x' and peer.recv(1) == b''
for host in ['127.0.0.1', '']:
    server = create_server((host, 0)); server.listen(9)
    talk(server, AF_INET, ('localhost', server.getsockname()[1]))
probe = socket(); probe.bind(('127.0.0.1', 0)); address = probe.getsockname(); probe.close()
assert socket().connect_ex(address) == errno.ECONNREFUSED
server = socket(); server.bind(address); server.listen()
client = socket(); client.bind(('127.0.0.1', 0)); client.setblocking(False); client.connect_ex(address)
assert select.select([], [client], [], 5)[1] and client.getsockopt(SOL_SOCKET, SO_ERROR) == 0
for name in ['own.sock', tempfile.mkdtemp() + '/own.sock', '\\0own' + str(os.getpid())]:
    server = socket(AF_UNIX); server.bind(name); server.listen()
    talk(server, AF_UNIX, name); talk(server, AF_UNIX, server.getsockname())
    assert os.fsdecode(server.getsockname()) == name
a, b = socketpair(AF_UNIX, SOCK_DGRAM); a.send(b'1'); a.send(b'2'); assert b.recv(9) == b'1'
assert 'lo' in dict(map(reversed, if_nameindex()))
for _ in range(500): socket().close()",
    );
    script_works("", &program);
    in_each_jail(|world, runner| drop(runner.run_with(world, MODES[1], &program).succeeded()));
}

#[test]
fn the_jails_own_datagram_servers_answer() {
    if on_macos() {
        return skip("on macOS the jail has no loopback of its own");
    }
    for (family, servers_name, clients_name) in each_case([
        ("AF_INET", "('127.0.0.1', 0)", "None"),
        ("AF_INET", "('', 0)", "('127.0.0.1', 0)"),
        ("AF_UNIX", "'server.sock'", "'client.sock'"),
        ("AF_UNIX", "'\\0server%d' % os.getpid()", "''"),
    ]) {
        let program = format!(
            "from socket import *
import os
server, client = socket({family}, SOCK_DGRAM), socket({family}, SOCK_DGRAM)
server.settimeout(9); client.settimeout(9); server.bind({servers_name})
if {clients_name} is not None: client.bind({clients_name})
to = server.getsockname()
def answered(length):
    data, sender = server.recvfrom(9)
    server.sendto(data.upper(), sender)
    assert (length, client.recv(9)) == (2, b'AB')
answered(client.sendto(b'ab', to)); answered(client.sendmsg([b'a', b'b'], [], 0, to))
server.sendto(b'self', to); assert server.recv(9) == b'self'
client.connect(to); client.getpeername()
answered(client.send(b'ab')); answered(os.write(client.fileno(), b'ab'))
answered(os.writev(client.fileno(), [b'a', b'b']))"
        );
        script_works("", &python(&program));
    }
}

#[test]
fn the_jail_cannot_take_a_host_servers_datagrams() {
    holds(|world, runner| {
        let bind = "s = socket(AF_INET, SOCK_DGRAM); s.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)";
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        nix::sys::socket::setsockopt(&server, nix::sys::socket::sockopt::ReuseAddr, &true).unwrap();
        let port = server.local_addr().unwrap().port();
        let wait = "s.settimeout(1); open('bound', 'w'); s.recv(1)";
        let program = python(&format!("from socket import *\n{bind}; s.bind(('127.0.0.1', {port})); {wait}"));
        let mut rival =
            runner.command(world, &[], &program).stderr(std::process::Stdio::null()).spawn().unwrap();
        crate::support::wait_until("it is bound", || {
            world.has("project/bound") || rival.try_wait().unwrap().is_some()
        });
        server.send_to(b"x", ("127.0.0.1", port)).unwrap();
        rival.wait().unwrap().success()
    });
}

#[test]
fn asking_again_tells_how_a_connection_went() {
    if on_macos() {
        return skip("macOS has no supervisor, and gives another errno");
    }
    let program = "from socket import *\nimport errno, select
closed = socket(); closed.bind(('127.0.0.1', 0)); s = socket(); s.setblocking(False)
if s.connect_ex(closed.getsockname()) == errno.EINPROGRESS: select.select([], [s], []); assert s.connect_ex(closed.getsockname()) == errno.ECONNREFUSED";
    works(|world, runner| drop(runner.run_with(world, MODES[1], &python(program)).succeeded()));
}
