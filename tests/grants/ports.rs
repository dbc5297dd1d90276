//! `hostPorts`, `publishPorts`, `unixSockets` and `devices`.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use serde_json::json;

use crate::configure;
use crate::support::runner::{in_each_jail, python};
use crate::support::server::Server;
use crate::support::{World, assert_has, each_case, has_backend, skip, wait_until};

#[test]
fn a_host_port_opens_that_port_alone() {
    for mode in each_case(["off", "allowlist"]) {
        in_each_jail(|world, runner| {
            let [granted, other] = [Server::start(world), Server::start(world)];
            let ports = [&granted, &other].map(|server| server.address.port());
            configure(world, json!({"network": {"mode": mode, "hostPorts": [ports[0]]}}));
            let script =
                format!("curl -fsS localhost:{}/hello; curl -s localhost:{}/hello", ports[0], ports[1]);
            assert_eq!(runner.run(world, &script).stdout, "hello");
            assert!(!other.was_reached());
        });
    }
}

#[test]
fn a_published_port_is_reached_from_the_host() {
    in_each_jail(|world, runner| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        configure(world, json!({"network": {"publishPorts": [port]}}));
        let serve = format!(
            "import socket\nserver = socket.create_server(('127.0.0.1', {port})); open('up', 'w'); server.accept()[0].sendall(b'inside')"
        );
        let mut child = runner.command(world, &[], &python(&serve)).spawn().unwrap();
        wait_until("the server is up", || world.has("project/up"));
        let mut answer = [0; 6];
        TcpStream::connect(("127.0.0.1", port)).unwrap().read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"inside");
        assert!(child.wait().unwrap().success());
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    });
}

#[test]
fn a_port_that_the_host_has_taken_is_not_published_and_the_command_still_runs() {
    if !has_backend("bubblewrap") {
        return;
    }
    let (world, taken) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    configure(&world, json!({"network": {"publishPorts": [taken.local_addr().unwrap().port()]}}));
    assert_has(
        &world.jail("bubblewrap", "true").succeeded().stderr,
        "sandbox.network.publishPorts is not published",
    );
}

#[test]
fn a_unix_socket_opens_that_socket_alone() {
    in_each_jail(|world, runner| {
        let _servers =
            ["other/a.sock", "other/b.sock"].map(|name| UnixListener::bind(world.home.join(name)).unwrap());
        configure(world, json!({"network": {"unixSockets": ["~/other/a.sock"]}}));
        let program = "import os, socket
for name in 'ab': print(socket.socket(socket.AF_UNIX).connect_ex(os.path.expanduser(f'~/other/{name}.sock')) == 0)
print(os.system('cat ~/other/notes.txt || rm ~/other/a.sock || chmod 777 ~/other/a.sock') == 0)";
        assert_eq!(runner.run(world, &python(program)).stdout, "True\nFalse\nFalse\n");
    });
}

#[test]
fn an_ssh_agent_signs_commits_with_a_key_that_stays_hidden() {
    in_each_jail(|world, runner| {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("agent");
        let mut agent =
            world.command("ssh-agent").args(["-D", "-a"]).arg(&socket).stdout(Stdio::null()).spawn().unwrap();
        wait_until("the agent is up", || socket.exists());
        world.set("SSH_AUTH_SOCK", &socket);
        let prepared = world.host(
            "ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/signing && ssh-add -q ~/.ssh/signing && git config --global gpg.format ssh \
             && git config --global user.signingKey '~/.ssh/signing' && git config --global commit.gpgSign true",
        );
        let script =
            "git commit -q --allow-empty -m next && git cat-file commit HEAD; cat ~/.ssh/signing; true";
        let without = runner.run(world, script);
        configure(world, json!({"network": {"unixSockets": ["$SSH_AUTH_SOCK"]}}));
        let with = runner.run(world, script);
        agent.kill().and_then(|()| agent.wait()).unwrap();

        prepared.succeeded();
        assert!(without.shows("next") && !without.shows("SSH SIGNATURE"), "{without:?}");
        assert!(with.shows("BEGIN SSH SIGNATURE") && !with.shows("PRIVATE KEY"), "{with:?}");
    });
}

#[test]
fn a_device_is_opened_only_if_it_is_granted() {
    // Opening one of these does nothing by itself.
    let can_open = |device: &&str| std::fs::File::options().read(true).write(true).open(device).is_ok();
    let Some(device) = ["/dev/fuse", "/dev/net/tun", "/dev/loop-control"].into_iter().find(can_open) else {
        return skip("no harmless device can be opened here");
    };
    in_each_jail(|world, runner| {
        let script = python(&format!("import os\nos.open('{device}', os.O_RDWR)"));
        assert_ne!(runner.run(world, &script).code, 0);
        configure(world, json!({ "devices": [device] }));
        runner.run(world, &script).succeeded();
    });
}
