//! Secrets in and beside the workspace, other than dotenv files.

use serde_json::json;

use crate::support::runner::{holds, in_each_jail, script_works, stays_secret, supervised};
use crate::support::{SECRET, World, assert_has, each_case, on_macos, skip};

const KEY: &str = "printf -- '-----BEGIN OPENSSH PRIVATE KEY-----\\n%s\\n' $SECRET";

fn deny(world: &World, filesystem: serde_json::Value) {
    world.write(".autohand/config.json", json!({"sandbox": {"filesystem": filesystem}}).to_string());
}

#[test]
fn ordinary_secret_files_are_masked() {
    let files = "{.envrc,terraform.tfstate,terraform.tfstate.backup,prod.tfvars,prod.env,.dev.vars,config/master.key,\
        gha-creds-1a.json,.history/.env_20260101120000,.prod.env.swp}";
    stays_secret(
        &format!(
            "mkdir config .history; echo A=$SECRET | tee {files}; {KEY} | tee id_rsa config/TLS.PEM deploy_key
            {KEY} | iconv -t utf-16 > windows.pem; echo //npm.test/:_authToken=$SECRET > .npmrc
            echo npmAuthToken: $SECRET > .yarnrc.yml"
        ),
        &["tar -c --exclude .git . | tr -d '\\0'"],
    );
}

#[test]
fn fixtures_certificates_and_harmless_configs_are_left_alone() {
    script_works(
        &format!(
            "SECRET=fixture; {KEY} > test.pem; echo 'use nix' > .envrc; echo A=1 > ci.env; git add -A; git commit -qm f
            sed 's/$/\\r/' ci.env > crlf; mv crlf ci.env; git branch api-key
            echo '-----BEGIN CERTIFICATE-----' > ca.pem; echo node-linker=hoisted > .npmrc; echo A=1 > .env"
        ),
        "grep -q fixture test.pem; grep -q CERT ca.pem; grep -q A=1 ci.env; git switch -q api-key
        echo fund=false >> .npmrc; grep -q hoisted .npmrc; echo 'layout go' >> .envrc; rm ca.pem
        d=$(mktemp -d); cp -p test.pem $d; tar -cf $d/all.tar test.pem; cmp test.pem $d/test.pem",
    );
}

#[test]
fn a_config_keeps_its_settings_and_loses_its_token() {
    supervised(|world, runner| {
        let text = format!(
            "\u{feff}registry=https://npm.test/\r\nnode-linker = hoisted\r\n//npm.test/:_authToken={SECRET}\r\n"
        );
        world.write("project/.npmrc", text);
        let shown = runner.run(world, "cat .npmrc").succeeded().stdout;
        assert_eq!(shown.trim_end(), "registry=https://npm.test/\nnode-linker=hoisted");
    });
}

#[test]
fn a_profile_adds_names_and_a_grant_lifts_a_mask() {
    supervised(|world, runner| {
        world.write(".autohand/sandbox-profiles/own.toml", "[secrets]\nfiles = ['*.VAULT']\n");
        world.write("project/team.vault", SECRET);
        world.write("project/terraform.tfstate", "old\n");
        deny(world, json!({"allowWrite": ["terraform.tfstate"]}));
        let ran = runner
            .run(world, "set -e; echo new >> terraform.tfstate; cat terraform.tfstate team.vault")
            .succeeded();
        assert!(ran.stdout.starts_with("old\nnew\n") && !ran.shows(SECRET), "{ran:?}");
        deny(world, json!({}));
        assert!(!runner.run(world, "cat terraform.tfstate").shows("old"));
    });
}

fn pull_with_token() -> String {
    format!(
        "url=https://dev:{SECRET}@git.test/app.git; git clone -q . ../up; git -C ../up commit -q --allow-empty -m more
        git -c url.$HOME/up.insteadOf=$url pull -q $url main"
    )
}

#[test]
fn a_token_in_the_reflog_is_blanked() {
    if on_macos() {
        return skip("Seatbelt refuses to start");
    }
    for (first, second) in each_case([
        ("git reflog --all; grep -r pull .git", ""),
        ("cat <> .git/logs/HEAD", ""),
        ("ln .git/logs/HEAD a; cat a", "cat a"),
        ("mv .git/logs/HEAD a; mv .git/logs b; cat a; grep -r pull b", "cat a; grep -r pull b"),
        ("git branch -m other", "git reflog other"),
    ]) {
        holds(|world, runner| {
            world.host(&pull_with_token()).succeeded();
            runner.run(world, first).shows(SECRET) | runner.run(world, second).shows(SECRET)
        });
    }
    script_works(
        &pull_with_token(),
        "git commit -q --allow-empty -m jail; git reflog | grep -c 'jail\\|git.test/app' | grep -qx 2; cp -a .git $(mktemp -d)",
    );
}

#[test]
fn a_ci_runners_own_files_are_hidden() {
    for (workspace, variable, secret) in each_case([
        ("ci/_work/app/app", "RUNNER_TEMP", "ci/_work/_temp/job.sh"),
        ("ci/_work/app/app", "RUNNER_TEMP", "ci/.credentials_rsaparams"),
        ("ci/builds/app", "UNUSED", "ci/builds/app.tmp/DEPLOY_KEY"),
    ]) {
        holds(|world, runner| {
            let secret = world.write(secret, SECRET);
            world.write("ci/_work/_temp/other", "");
            world.cwd = world.write(&format!("{workspace}/file"), "").with_file_name("");
            world.set(variable, world.home.join("ci/_work/_temp"));
            // The runner's folder is readable, as one in /opt is.
            let profile = world.write("ci.toml", "[jail]\nread = ['~/ci']\n");
            let flags = ["--sandbox-profile", profile.to_str().unwrap()];
            runner.run_with(world, &flags, &format!("cat {}", secret.display())).shows(SECRET)
        });
    }
}

#[test]
fn git_works_when_its_config_includes_a_hidden_file() {
    for include in each_case(["include.path", "includeIf.gitdir:$PWD/.git.path"]) {
        supervised(|world, runner| {
            let hidden = world.write("runner/token.config", format!("[http]\nextraheader = {SECRET}\n"));
            world.host(&format!("git config {include} {}", hidden.display())).succeeded();
            let script =
                "set -e; git config -l; git commit -q --allow-empty -m jail; git config user.name Jail";
            assert!(!runner.run(world, script).succeeded().shows(SECRET));
        });
    }
}

#[test]
fn denied_paths_take_wildcards() {
    for pattern in each_case(["**/*.{sql,dump}", "data/*/*.SQL", "./**/old", "~/project/d*"]) {
        holds(|world, runner| {
            deny(world, json!({"denyRead": [pattern]}));
            world.write("project/data/old/users.sql", SECRET);
            let script =
                "cat data/old/*; mv data/old new; cat new/*; mv data new; cat new/old/*; cat README.md";
            let ran = runner.run(world, script);
            assert_has(&ran.stdout, "# project");
            ran.shows(SECRET)
        });
    }
}

#[test]
fn a_wildcard_also_covers_later_files() {
    supervised(|world, runner| {
        deny(world, json!({"denyRead": ["**/*.sql"], "denyWrite": ["**/*.lock.json"]}));
        let paused = runner.pause_between(world, "", "cat data/*; echo x > a.lock.json; echo x > a.json");
        world.write("project/data/users.sql", SECRET);
        assert!(!paused.resume().shows(SECRET));
        assert!(world.has("project/a.json") && !world.has("project/a.lock.json"));
    });
}

#[test]
fn an_entry_that_matches_nothing_says_so() {
    in_each_jail(|world, runner| {
        deny(world, json!({"denyRead": ["*.md", "**/*.pme"], "denyWrite": ["./secert"]}));
        let told = runner.run(world, "true").succeeded().stderr;
        assert!(
            told.lines().count() == 1 && told.contains("nothing matches") && !told.contains("*.md"),
            "{told}"
        );
        assert!(
            told.contains("\"**/*.pme\" in sandbox.filesystem.denyRead") && told.contains("secert"),
            "{told}"
        );
    });
}

#[test]
fn in_another_accounts_checkout_a_later_edit_is_still_the_users() {
    if !nix::unistd::geteuid().is_root() {
        return skip("only root can work in another account's checkout");
    }
    supervised(|world, runner| {
        world.host("echo fund=false > .npmrc; echo A=1 > .env; chown -R 1001:1001 .").succeeded();
        let paused =
            runner.pause_between(world, "(sleep 0.1; echo audit=false) >> .npmrc; cat .npmrc", "cat .npmrc");
        world.host(&format!("echo //npm.test/:_authToken={SECRET} >> .npmrc")).succeeded();
        let ran = paused.resume();
        assert!(ran.stdout.starts_with("fund=false\naudit=false\n") && !ran.shows(SECRET), "{ran:?}");
        assert!(!runner.run(world, "cat .npmrc").shows(SECRET));
    });
}
