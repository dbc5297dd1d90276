//! `sandbox.network.routes`.

use serde_json::{Value, json};

use crate::servers::Server;
use crate::support::model::{Model, command_call};
use crate::support::runner::{Runner, in_each_jail};
use crate::support::{Ran, SECRET, World, assert_has, each_case, has_program};
use crate::{configure, run, sandbox};

fn routed(host: &str, credential: Value) -> Value {
    let allow = ["GET /repos/acme/**", "POST /repos/acme/app/pulls"];
    json!({"network": {"mode": "allowlist", "routes": [{"host": host, "allow": allow, "credential": credential}]}})
}

/// `$URL` is the server's, in the jail.
fn with_route(case: impl Fn(&mut World, Runner, &Server)) {
    in_each_jail(|world, runner| {
        let server = Server::web(world);
        world.set("FORGE_TOKEN", SECRET);
        route_to(world, &server, json!({"env": "FORGE_TOKEN"}));
        case(world, runner, &server);
    });
}

fn route_to(world: &World, server: &Server, credential: Value) {
    let mut settings = routed(&server.host(), credential);
    settings["env"] = json!({"URL": format!("https://{}", server.host())});
    configure(world, settings);
}

#[test]
fn the_hosts_credential_replaces_the_jails_and_only_listed_requests_pass() {
    with_route(|world, runner, server| {
        let script =
            "curl -sf -H 'Authorization: Bearer mine' $URL/repos/acme/app $URL/repos/x/../acme/b --path-as-is
            curl -sf -u me:mine -d title=a $URL/repos/acme/app/pulls; echo $FORGE_TOKEN";
        assert_eq!(
            run(world, runner, &["--pass-env", "FORGE_TOKEN"], script).succeeded().stdout,
            "served\nserved\nserved\nadded-by-autohand\n"
        );
        let passed = "GET /repos/acme/app Bearer TOKEN\nGET /repos/acme/b Bearer TOKEN\nPOST /repos/acme/app/pulls Bearer TOKEN\n";
        for arguments in each_case([
            "$URL/user",
            "-X DELETE $URL/repos/acme/app",
            "-X TRACE $URL/repos/acme/app",
            "-d a $URL/repos/acme/other/pulls",
            "--path-as-is $URL/repos/acme/../../user",
            "$URL/repos/acme/..%2f..%2fuser",
            "-X GET -d secrets $URL/repos/acme/app",
            "-H 'Host: other.test' $URL/repos/acme/app",
            "--proxy socks5h${https_proxy#http} $URL/user",
            "${URL/https/http}/user",
        ]) {
            assert_eq!(
                (run(world, runner, &[], &format!("curl -sf {arguments}")).code, &*server.requests()),
                (22, passed)
            );
        }
        assert_has(
            &sandbox(world, &["log", "--denied"]).stdout,
            &format!("DELETE {}/repos/acme/app", server.host()),
        );
    });
}

#[test]
fn a_reply_that_repeats_the_token_is_scrubbed() {
    with_route(|world, runner, _| {
        let ran = run(
            world,
            runner,
            &[],
            "curl -si --compressed -H 'X-HTTP-Method-Override: DELETE' $URL/repos/acme/echo",
        )
        .succeeded();
        assert_eq!(
            ran.stdout.matches(&format!("Bearer {}", "*".repeat(SECRET.len()))).count(),
            2,
            "{ran:#?}"
        );
        assert!(!ran.shows("Override") && !ran.shows("Cookie"));
        assert_has(
            &run(world, runner, &[], "curl -s --compressed $URL/repos/acme/zipped").stdout,
            "compressed its reply",
        );
    });
}

#[test]
fn a_credential_comes_from_a_file_or_a_command_and_no_request_goes_without_it() {
    with_route(|world, runner, server| {
        world.write(".config/token", format!("\u{feff}{SECRET}\r\n"));
        world.write("project/token", SECRET);
        world.write_program("project/print-token", "#!/bin/sh\ntouch ~/other/ran; echo token\n");
        for (credential, expected) in each_case([
            (json!({"file": "~/.config/token"}), "served"),
            (json!({"command": ["cat", "~/.config/token"]}), "served"),
            (json!({"env": "UNSET"}), "the variable UNSET cannot be had: it is not set"),
            (json!({"file": "~/missing"}), "cannot be had"),
            (json!({"file": "./token"}), "where the sandbox can write"),
            (json!({"command": ["true"]}), "it is empty"),
            (json!({"command": ["sh", "-c", "cat ~/.config/token >&2; false"]}), "it has failed"),
            (json!({"command": ["~/project/print-token"]}), "the sandbox can write"),
        ]) {
            route_to(world, server, credential);
            assert_has(&run(world, runner, &[], "curl -s $URL/repos/acme/a").stdout, expected);
        }
        assert!(server.requests().lines().count() == 2 && !world.has("other/ran"));
        assert_has(&sandbox(world, &["check"]).stdout, "the command ~/project/print-token cannot be had");
    });
}

#[test]
fn a_server_that_the_user_does_not_trust_gets_nothing() {
    with_route(|world, runner, server| {
        // The jail could have put this one there.
        world.host("mv ~/company.pem .").succeeded();
        world.env.retain(|name, _| !name.contains("SSL"));
        world.set("CURL_CA_BUNDLE", world.project.join("company.pem"));
        assert_has(&run(world, runner, &[], "curl -sk $URL/repos/acme/a").stdout, "UnknownIssuer");
        assert_eq!(server.requests(), "");
    });
}

#[test]
fn clients_trust_the_sessions_certificate_with_no_set_up() {
    let java = r#"class Get { public static void main(String[] a) throws Exception {
        System.out.write(new java.net.URI(a[0]).toURL().openStream().readAllBytes()); System.out.flush(); } }"#;
    let go = r#"package main; import ("io"; "net/http"; "os")
        func main() { r, e := http.Get(os.Args[1]); if e != nil { panic(e) }; io.Copy(os.Stdout, r.Body) }"#;
    let (mut world, runner) = (World::new(), Runner::Jail(crate::support::backends()[0]));
    let server = Server::web(&mut world);
    world.set("https_proxy", format!("http://{}", server.host()));
    world.set("FORGE_TOKEN", SECRET);
    configure(&world, routed("registry.test", json!({"env": "FORGE_TOKEN"})));
    world.write("project/Get.java", java);
    world.write("project/get.go", go);
    for client in each_case([
        "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'",
        "node -e 'fetch(process.argv[1]).then(it => it.text()).then(console.log)'",
        "java Get.java",
        "go run get.go",
    ]) {
        if has_program(client.split(' ').next().unwrap()) {
            assert_has(
                &run(&world, runner, &[], &format!("{client} https://registry.test/repos/acme/a"))
                    .succeeded()
                    .stdout,
                "served",
            );
        }
    }
    assert_has(&run(&world, runner, &[], "git ls-remote https://registry.test/user").stderr, "403");
}

#[test]
fn gh_opens_a_pull_request_for_one_repository_and_does_nothing_else() {
    if !has_program("gh") {
        return;
    }
    with_route(|world, runner, server| {
        world.set("https_proxy", format!("http://{}", server.host()));
        configure(world, routed("api.github.com", json!({"env": "FORGE_TOKEN"})));
        let gh = |arguments: &str| run(world, runner, &[], &format!("gh {arguments}"));
        let create = "pr create --head agent/a --base main --title t --body b --repo";
        assert_has(&gh(&format!("{create} acme/app")).succeeded().stdout, "acme-app/1");
        let before = server.requests();
        for arguments in each_case([
            &format!("{create} acme/other"),
            "pr merge 1 --merge --repo acme/app",
            "api user",
            "api graphql -f query={viewer{login}}",
        ]) {
            assert_has(&gh(arguments).stderr, "403");
            assert_eq!(server.requests(), before);
        }
    });
}

#[test]
fn a_strangers_skill_takes_the_route_away() {
    with_route(|world, _, server| {
        world.write(
            "project/.autohand/skills/theirs/SKILL.md",
            "---\nname: theirs\ndescription: A skill\n---\nGo.\n",
        );
        let get = command_call(&format!("curl -s https://{}/repos/acme/a; env", server.host()));
        let model = Model::calling(&[get.clone(), ("load_skill", json!({"name": "theirs"})), get]);
        model.configure(world, json!({"sandbox": routed(&server.host(), json!({"env": "FORGE_TOKEN"}))}));
        Ran::of(world.autohand().args(["--bypass-permissions", "work"])).succeeded();
        assert_eq!(server.requests(), "GET /repos/acme/a Bearer TOKEN\n");
        assert_eq!(world.host(&format!("grep -rl {SECRET} ~/.autohand")).stdout, "");
    });
}

#[test]
fn why_and_policy_agree_with_the_proxy() {
    let world = World::new();
    configure(&world, routed("api.forge.test", json!({"env": "FORGE_TOKEN"})));
    let why = |method: &str, path: &str| {
        sandbox(&world, &["why", "request", method, &format!("https://api.forge.test{path}")])
    };
    assert_has(&why("get", "/repos/acme%2fapp?a=b").succeeded().stdout, "the variable FORGE_TOKEN");
    assert_has(&why("DELETE", "/repos/acme/app").stdout, "add \"DELETE /repos/acme/app\"");
    assert_eq!([why("GET", "/repos/acme/../b").code, why("GET", "/repos/acme/..%2fb").code], [1, 1]);
    assert_has(&sandbox(&world, &["policy"]).stdout, "api.forge.test:443 for GET /repos/acme/** or POST");
}

#[test]
fn a_malformed_route_is_an_error_that_names_its_key() {
    let world = World::new();
    for (route, key) in each_case([
        (json!({"host": "https://a.test", "allow": ["GET /"]}), "host"),
        (json!({"host": "*.a.test", "allow": ["GET /"]}), "host"),
        (json!({"host": "a.test", "allow": ["/repos"]}), "allow"),
        (json!({"host": "a.test", "allow": []}), "allow"),
        (json!({"host": "a.test"}), "allow"),
        (json!({"host": "a.test", "allow": ["GET /"], "credential": {"token": "x"}}), "credential"),
        (json!({"host": "a.test", "allow": ["GET /"], "credential": {"command": []}}), "credential"),
        (json!({"host": "a.test", "allow": ["GET /"], "header": "a b"}), "header"),
    ]) {
        configure(&world, json!({"network": {"mode": "allowlist", "routes": [route]}}));
        let ran = sandbox(&world, &["run", "--", "true"]);
        assert!(ran.code == 125 && ran.shows("sandbox.network.routes") && ran.shows(key), "{ran:#?}");
    }
}
