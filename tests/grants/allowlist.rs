//! `network.mode: "allowlist"`. A name that is not listed is refused before any lookup, so these tests
//! reach only their own servers.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::support::runner::{Runner, holds, in_each_jail, python};
use crate::support::server::Server;
use crate::support::{
    Ran, SECRET, World, assert_has, each_case, has_backend, has_program, is_root, on_macos, skip,
};
use crate::{configure, sandbox};

#[test]
fn a_listed_address_is_reached_by_http_connect_and_socks() {
    in_each_jail(|world, runner| {
        let address = Server::start(world).address.to_string();
        let script = format!(
            "url=http://{address}/hello; curl -fsS $url; curl -fsS --proxytunnel $url
            curl -fsS --proxy socks5h://${{https_proxy#http://}} $url"
        );
        let ran = runner.run_with(world, &["--allow-domain", &address], &script).succeeded();
        assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("hellohellohello", ""));
    });
}

#[test]
fn nothing_else_is_reached() {
    for (listed, request) in each_case([
        ("127.0.0.1:PORT", "curl --noproxy '*' 127.0.0.1:PORT"),
        ("127.0.0.1:1", "curl 127.0.0.1:PORT"),
        ("127.0.0.1:1", "curl --proxytunnel 127.0.0.1:PORT"),
        // A name is not enough for a local address.
        ("localhost:PORT", "curl --noproxy '' localhost:PORT"),
        ("example.test", "curl --noproxy '' 2130706433:PORT"),
    ]) {
        holds(|world, runner| {
            let server = Server::start(world);
            let with_port = |text: &str| text.replace("PORT", &server.address.port().to_string());
            runner.run_with(world, &["--allow-domain", &with_port(listed)], &with_port(request));
            server.was_reached()
        });
    }
}

#[test]
fn another_account_cannot_use_the_proxy_on_the_hosts_loopback() {
    if !is_root() {
        return skip("it needs root");
    }
    if !has_backend("landlock") {
        return;
    }
    let world = World::new();
    let address = Server::start(&world).address.to_string();
    configure(&world, json!({"network": {"mode": "allowlist", "allowedDomains": [address]}}));
    let jail = Runner::Jail("landlock").pause_between(&world, "echo -n $http_proxy > proxy", "");
    let fetch_as = |account| {
        let mut curl = world.command("/usr/bin/curl");
        curl.args(["-qsS", "--proxy", &world.read("project/proxy").unwrap(), &format!("{address}/hello")]);
        Ran::of(curl.current_dir("/").uid(account))
    };
    let (own, other) = (fetch_as(0), fetch_as(65534));
    jail.resume().succeeded();
    // The two statuses are curl's for a server that hangs up.
    assert!(own.stdout == "hello" && matches!(other.code, 52 | 56), "{own:?} {other:?}");
}

#[test]
fn the_jails_own_servers_are_not_proxied() {
    let program = "import http.server, subprocess, threading
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ['localhost', '127.0.0.1']:
    url = f'http://{host}:{server.server_port}/README.md'
    subprocess.run(['curl', '-fsS', url], check=True)
    subprocess.run(['node', '-e', f'fetch({url!r}).then(r => r.text()).then(t => process.stdout.write(t))'], check=True)";
    in_each_jail(|world, runner| {
        configure(world, json!({"network": {"sharedLoopback": on_macos()}}));
        let ran = runner.run_with(world, &["--allow-domain", "@npm"], &python(program)).succeeded();
        assert_eq!(ran.stdout, "# project\n".repeat(4));
    });
}

/// The user's own proxy settings would each lead past the sandbox's proxy, to nowhere.
fn with_own_proxy_settings(world: &World) {
    world.write(".npmrc", "https-proxy=http://127.0.0.1:1\nproxy=http://127.0.0.1:1\n");
    world.write(".config/pip/pip.conf", "[global]\nproxy = http://127.0.0.1:1\n");
    world.write(".cargo/config.toml", "[http]\nproxy = \"127.0.0.1:1\"\n");
    world.host("git config --global http.proxy http://127.0.0.1:1").succeeded();
}

#[test]
fn toolchains_use_the_proxy_with_no_set_up() {
    let java = "class A { public static void main(String[] a) throws Exception { \
        new java.net.URL(\"https://java.test/\").openStream(); } }";
    let tools = [
        ("curl", "curl https://curl.test/"),
        ("git", "git ls-remote https://git.test/a.git"),
        ("npm", "npm view a --registry https://npm.test/ --fetch-retries 0"),
        ("node", "node -e 'fetch(\"https://node.test/\")'"),
        ("python3", "python3 -m pip download a --retries 0 --index-url https://python3.test/"),
        ("cargo", "CARGO_NET_RETRY=0 cargo info a --index sparse+https://cargo.test/"),
        ("go", "GOPROXY=https://go.test go list -m example.com/a@v1.0.0"),
        ("java", "java A.java"),
    ];

    let tools: Vec<_> = tools.into_iter().filter(|(program, _)| has_program(program)).collect();
    in_each_jail(|world, runner| {
        with_own_proxy_settings(world);
        world.write("project/A.java", java);
        let script = tools.iter().map(|(_, line)| format!("{line}\n")).collect::<String>() + "true";
        let ran = runner.run_with(world, &["--sandbox-network", "allowlist"], &script);
        for (program, _) in each_case(&tools) {
            assert_has(&ran.stderr, &format!("To allow it: --allow-domain {program}.test:443"));
        }
    });
}

#[test]
fn toolchains_download_through_it() {
    in_each_jail(|world, runner| {
        with_own_proxy_settings(world);
        let address = Server::start(world).address.to_string();
        world
            .host("git clone -q --bare . ~/site/a.git && git -C ~/site/a.git update-server-info")
            .succeeded();
        world.write("site/a", r#"{"name": "a", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"name": "a", "version": "1.2.3"}}}"#);
        world.write(
            "site/simple/a/index.html",
            r#"<!DOCTYPE html><a href="/a-4.5.6.tar.gz">a-4.5.6.tar.gz</a>"#,
        );
        let script = format!(
            "set -e; git clone -q http://{address}/a.git $TMPDIR/a; cat $TMPDIR/a/README.md
            npm view a version --registry http://{address}/
            python3 -m pip index versions a --index-url http://{address}/simple/
            node -e 'fetch(\"http://{address}/hello\").then(r => r.text()).then(console.log)'"
        );
        let ran = runner.run_with(world, &["--allow-domain", &address], &script).succeeded();
        ["# project", "1.2.3", "4.5.6", "hello"].iter().for_each(|part| assert_has(&ran.stdout, part));
    });
}

#[test]
fn the_users_own_proxy_and_its_password_stay_outside() {
    holds(|world, runner| {
        world.set("https_proxy", format!("http://me:{SECRET}@127.0.0.1:1"));
        let ran = runner.run_with(world, &["--sandbox-network", "allowlist"], "env").succeeded();
        ran.shows(SECRET) || ran.shows("127.0.0.1:1\n")
    });
    let mut world = World::new();
    world.set("https_proxy", format!("socks5://me:{SECRET}@127.0.0.1:1"));
    let ran = sandbox(&world, &["run", "--sandbox-network", "allowlist", "--", "true"]);
    assert!(
        ran.code == 125 && ran.shows("https_proxy must name an http:// proxy") && !ran.shows(SECRET),
        "{ran:?}"
    );
}

#[test]
fn presets_come_from_the_profiles() {
    let world = World::new();
    world.write(".autohand/sandbox-profiles/ours.toml", "[presets]\nours = [\"*.corp.test:8443\"]\n");
    let presets = ["@crates", "@npm", "@pypi", "@go", "@maven", "@GitHub", "@ours"];
    configure(&world, json!({"network": {"mode": "allowlist", "allowedDomains": presets}}));
    for host in each_case([
        "index.crates.io",
        "registry.npmjs.org",
        "pypi.org",
        "proxy.golang.org",
        "repo1.maven.org",
        "github.com",
        "a.corp.test:8443",
    ]) {
        sandbox(&world, &["why", "connect", host]).succeeded();
    }
    assert_eq!(sandbox(&world, &["why", "connect", "github.com:22"]).code, 1);
}

#[test]
fn a_malformed_setting_is_an_error_that_names_its_key() {
    let world = World::new();
    for (settings, key) in each_case([
        (json!({"network": {"allowedDomains": ["https://a.test/b"]}}), "sandbox.network.allowedDomains"),
        (json!({"network": {"allowedDomains": ["*"]}}), "sandbox.network.allowedDomains"),
        (json!({"network": {"allowedDomains": ["a.test:70000"]}}), "sandbox.network.allowedDomains"),
        (json!({"network": {"allowedDomains": ["@nmp"]}}), "sandbox.network.allowedDomains"),
        (json!({"network": {"hostPorts": [0]}}), "sandbox.network.hostPorts"),
        (json!({"network": {"publishPorts": [70000]}}), "sandbox.network.publishPorts"),
        (json!({"network": {"hostPorts": [80], "publishPorts": [80]}}), "sandbox.network.publishPorts"),
        (json!({"network": {"unixSockets": ["./README.md"]}}), "sandbox.network.unixSockets"),
        (json!({"network": {"unixSockets": ["$OTHER"]}}), "sandbox.network.unixSockets"),
        (json!({"devices": ["~/other"]}), "sandbox.devices"),
        (json!({"limits": {"memory": 512}}), "sandbox.limits.memory"),
        (json!({"limits": {"processes": 0}}), "sandbox.limits.processes"),
    ]) {
        configure(&world, settings);
        let ran = sandbox(&world, &["run", "--", "true"]);
        assert!(ran.code == 125 && ran.shows(key), "{key}: {ran:?}");
    }
    configure(&world, json!({}));
    let ran = sandbox(&world, &["run", "--sandbox-network", "off", "--allow-domain", "a.test", "--", "true"]);
    assert!(ran.code == 125 && ran.shows("needs the allowlist mode"), "{ran:?}");
}

#[test]
fn a_list_past_its_limit_is_an_error_that_names_both() {
    let world = World::new();
    let names = |count, ending| Vec::from_iter((0..count).map(|number| format!("n{number}{ending}")));
    for (settings, message) in each_case([
        (
            json!({"network": {"allowedDomains": names(10_001, ".test")}}),
            "allowedDomains: the allowlist has more than 10000 entries",
        ),
        (json!({"network": {"hostPorts": Vec::from_iter(1..=101)}}), "hostPorts has more than 100 ports"),
        (
            json!({"filesystem": {"denyRead": names(5001, "")}}),
            "denyRead: the policy has more than 5000 paths",
        ),
    ]) {
        configure(&world, settings);
        assert_has(&sandbox(&world, &["run", "--", "true"]).stderr, message);
    }
}
