//! The package presets: downloads only, and with the user's own registry and login.

use crate::servers::Server;
use crate::support::runner::{Runner, in_each_jail, python};
use crate::support::{SECRET, World, assert_has, each_case, has_program};
use crate::{run, sandbox};

/// `prepare` runs on the host, in the folder that is served at `$URL`.
fn with_registry(tool: &str, prepare: &str, case: impl Fn(&mut World, Runner, &Server)) {
    if !has_program(tool) {
        return;
    }
    in_each_jail(|world, runner| {
        let server = Server::web(world);
        let start = format!(
            "set -e; HOST={}; URL=https://$HOST/packages; SECRET={SECRET}; mkdir -p ~/server/files/packages; cd $_",
            server.host()
        );
        world.host(&format!("{start}\n{prepare}")).succeeded();
        case(world, runner, &server);
    });
}

const NPM: &str = r#"mkdir @acme package; echo '{"name": "@acme/lib", "version": "1.0.0"}' > package/package.json
    echo 'module.exports = 42' > package/index.js; tar czf lib.tgz package
    echo '{"name": "@acme/lib", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
      {"name": "@acme/lib", "version": "1.0.0", "dist": {"tarball": "'$URL'/lib.tgz"}}}}' > @acme/lib
    echo '{"name": "@acme/app", "version": "1.0.0"}' > ~/project/package.json
    printf '%s\r\n' "@acme:registry=$URL/" "//$HOST/:_authToken=\${NPM_TOKEN}" audit=false "cafile=$HOME/company.pem" > ~/.npmrc"#;

#[test]
fn a_private_npm_package_installs_with_one_flag_and_nothing_can_be_published() {
    with_registry("npm", NPM, |world, runner, server| {
        world.set("NPM_TOKEN", SECRET);
        let flags = ["--allow-domain", "@npm"];
        assert_has(
            &run(world, runner, &flags, "npm install @acme/lib; node -p 'require(\"@acme/lib\")'")
                .succeeded()
                .stdout,
            "42",
        );
        let publish = run(
            world,
            runner,
            &flags,
            &format!("npm publish --//{}/packages/:_authToken=theirs", server.host()),
        );
        assert_has(&publish.stderr, "@npm allows only downloads");
        assert_eq!(
            run(world, runner, &flags, &format!("curl -sf https://{}/repos/private", server.host())).code,
            22
        );
        assert!(
            server
                .requests()
                .lines()
                .all(|line| line.starts_with("GET /packages/") && line.ends_with("Bearer TOKEN"))
        );

        let zipped = format!("curl -s --compressed https://{}/packages/zipped", server.host());
        assert_has(&run(world, runner, &flags, &zipped).stdout, "compressed its reply");

        let host = server.host();
        let outright = [flags, ["--allow-domain", &host]].concat();
        run(
            world,
            runner,
            &outright,
            &format!("curl -sf -X PUT -H 'Authorization: own' https://{}/open/a", server.host()),
        )
        .succeeded();
        assert_has(&server.requests(), "PUT /open/a own");
    });
}

#[test]
fn the_projects_own_settings_send_no_login_anywhere() {
    with_registry("npm", &format!("{NPM}; mv ~/.npmrc ~/project"), |world, runner, server| {
        world.set("NPM_TOKEN", SECRET);
        run(
            world,
            runner,
            &["--allow-domain", "@npm"],
            &format!("curl -sk https://{}/packages/lib.tgz", server.host()),
        );
        assert_eq!(server.requests(), "");
    });
}

#[test]
fn a_private_python_package_installs_by_each_kind_of_login() {
    let wheel = python(
        "import zipfile
with zipfile.ZipFile('lib-1.0-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('lib.py', 'print(42)')
    for name, text in [('METADATA', 'Metadata-Version: 2.1\\nName: lib\\nVersion: 1.0'), ('WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true'), ('RECORD', '')]:
        wheel.writestr('lib-1.0.dist-info/' + name, text)",
    );
    let index = "mkdir -p simple/lib ~/.config/pip; echo '<!DOCTYPE html><a href=\"../../lib-1.0-py3-none-any.whl\">lib-1.0-py3-none-any.whl</a>' > simple/lib/index.html";
    for login in each_case([
        "printf '[global]\\nindex-url = https://dev:%s@%s/packages/simple\\n' $SECRET $HOST > ~/.config/pip/pip.conf",
        "printf '[global]\\nindex-url = %s/simple/\\n' $URL > ~/.config/pip/pip.conf; printf 'machine a.test login a password b\\nmachine 127.0.0.1\\n login dev\\n password %s\\n' $SECRET > ~/.netrc",
    ]) {
        // pyenv's shim would fail after the install, when it writes to its own folder.
        with_registry("pip3", &format!("{wheel}\n{index}\n{login}"), |world, runner, _| {
            let ran = run(
                world,
                runner,
                &["--allow-domain", "@pypi"],
                "$(python3 -c 'import sys; print(sys.executable)') -m pip install -q --target vendor lib; python3 vendor/lib.py",
            );
            assert_has(&ran.succeeded().stdout, "42");
        });
    }
}

#[test]
fn a_private_crate_is_fetched() {
    let prepare = r#"mkdir -p index/3/l lib-1.0.0/src ~/.cargo ~/project/src; touch lib-1.0.0/src/lib.rs ~/project/src/lib.rs
        printf '[package]\nname = "lib"\nversion = "1.0.0"\n' > lib-1.0.0/Cargo.toml; tar czf lib.crate lib-1.0.0
        echo '{"dl": "'$URL'/{crate}.crate", "auth-required": true}' > index/config.json
        echo '{"name": "lib", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "'$(sha256sum lib.crate | cut -c-64)'"}' > index/3/l/lib
        echo "registries.my-work.index = 'sparse+$URL/index/'" > ~/.cargo/config.toml
        echo "registries.my-work.token = '$SECRET'" > ~/.cargo/credentials.toml
        printf '[package]\nname = "app"\n[dependencies]\nlib = { version = "1", registry = "my-work" }\n' > ~/project/Cargo.toml"#;
    with_registry("cargo", prepare, |world, runner, server| {
        world.set(
            "RUSTUP_HOME",
            std::env::var_os("RUSTUP_HOME").unwrap_or(std::env::home_dir().unwrap().join(".rustup").into()),
        );
        run(world, runner, &["--allow-domain", "@crates"], "cargo fetch").succeeded();
        assert_has(&server.requests(), "GET /packages/lib.crate TOKEN");
    });
}

#[test]
fn the_logins_of_other_tools_are_found() {
    let maven = "mkdir ~/.m2; echo \"<settings><servers><server><id>a</id><username>a</username><password>b</password></server>
        <server><id>work</id><username>dev</username><password>$SECRET</password></server></servers>
        <mirrors><mirror><url>$URL</url><id>work</id></mirror></mirrors></settings>\" > ~/.m2/settings.xml; touch ~/project/pom.xml";
    let uv = "mkdir -p ~/.config/uv; printf '[[index]]\\nname = \"a\"\\nurl = \"https://a.test\"\\n[[index]]\\nname = \"work\"\\nurl = \"%s/simple\"' $URL > ~/.config/uv/uv.toml; touch ~/project/uv.lock";
    let go = "mkdir -p ~/.config/go; echo GOPROXY=https://dev:$SECRET@$HOST/packages,direct > ~/.config/go/env; touch ~/project/go.mod";
    for (preset, prepare) in
        each_case([("@maven", maven), ("@go", &go.replace("dev:", "")), ("@pypi", uv), ("@go", go)])
    {
        with_registry("curl", prepare, |world, runner, server| {
            world.set("UV_INDEX_WORK_USERNAME", "dev");
            world.set("UV_INDEX_WORK_PASSWORD", SECRET);
            run(
                world,
                runner,
                &["--allow-domain", preset],
                &format!("curl -s https://{}/packages/a", server.host()),
            );
            assert!(server.requests().starts_with("GET /packages/a ") && server.requests().contains("TOKEN"));
        });
    }
}

#[test]
fn every_package_preset_allows_only_downloads_unless_its_host_is_named() {
    let world = World::new();
    for (preset, host) in each_case([
        ("@npm", "registry.npmjs.org"),
        ("@pypi", "pypi.org"),
        ("@crates", "index.crates.io"),
        ("@maven", "repo1.maven.org"),
        ("@rubygems", "rubygems.org"),
        ("@gradle", "plugins.gradle.org"),
    ]) {
        let why = |also: &str, method: &str| {
            sandbox(
                &world,
                &[
                    "why",
                    "--allow-domain",
                    preset,
                    "--allow-domain",
                    also,
                    "request",
                    method,
                    &format!("{host}/a"),
                ],
            )
            .code
        };
        assert_eq!(
            [why("a.test", "GET"), why("a.test", "PUT"), why("a.test", "POST"), why(host, "PUT")],
            [0, 1, 1, 0]
        );
    }
}
