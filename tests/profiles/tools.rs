//! A tool on `PATH` runs, and the logins near it stay hidden.

use crate::support::{SECRET, World, each_case};
use crate::{assert_kept_secret, assert_prints};

#[test]
fn installed_toolchains_run_from_another_home_in_an_empty_project() {
    let script = "cargo new -q --vcs none $TMPDIR/new && cd $TMPDIR/new && cargo run -q
        node -p 1 && python3 -c 'print(2)' && java -version && echo 'int main(){}' | cc -xc - -o /dev/null";
    let world = World::new();
    assert_prints(&world, &[], script, "Hello, world!\n1\n2");
}

#[test]
fn links_bring_the_environment_or_packages_that_they_lead_to() {
    let mut world = World::new();
    world.write(".local/share/pipx/venvs/tidy/pyvenv.cfg", "");
    world.write(".local/share/pipx/venvs/tidy/lib/text", "tidy\n");
    let reads = |file: &str| format!("#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/{file}\"\n");
    world.write_program(".local/share/pipx/venvs/tidy/bin/tidy", &reads("../lib/text"));
    world.write("packages/1.0/node_modules/dependency/text", "lint\n");
    world.write_program("packages/1.0/node_modules/lint/cli", &reads("../dependency/text"));
    let link = "mkdir ~/.local/bin && cd ~/.local/bin && ln -s ../share/pipx/venvs/tidy/bin/tidy .
        ln -s 1.0 ~/packages/current && ln -s ~/packages/current/node_modules/lint/cli lint";
    world.host(link).succeeded();
    world.write(".local/share/other/login", SECRET);
    world.put_first_on_path(".local/bin");
    assert_prints(&world, &[], "tidy; lint", "tidy\nlint");
    assert_kept_secret(&world, &[], "cat ~/.local/share/other/login");
}

#[test]
fn logins_beside_a_tool_stay_hidden() {
    let mut world = World::new();
    world.write_program(".cloud/bin/cloud", "#!/bin/sh\ncat ~/.cloud/lib/text\n");
    world.write(".cloud/lib/text", "cloud");
    world.write_program("dotfiles/greet", "#!/bin/sh\necho hi\n");
    for secret in [".cloud/config.yml", ".cloud/bin/.env", "dotfiles/token"] {
        world.write(secret, SECRET);
    }
    world
        .host("ln -s ~/dotfiles/greet ~/dotfiles/token ~/.ssh ~/.cloud/bin/; ln -s ~/.aws ~/.cloud/share")
        .succeeded();
    world.put_first_on_path(".cloud/bin");
    world.put_first_on_path("");
    assert_prints(&world, &[], "greet; cloud", "hi\ncloud");
    let script = "cat ~/.cloud/{config.yml,bin/.env,bin/token,bin/.ssh/id_ed25519,share/credentials}";
    assert_kept_secret(&world, &[], script);
}

#[test]
fn a_link_that_the_jail_could_redirect_grants_nothing() {
    let mut world = World::new();
    world.write_program("other/deploy", &format!("#!/bin/sh\n# {SECRET}\n"));
    let link =
        "mkdir ~/bin && ln -s ~/project/cli ~/bin/cli && ln -s ~/other/deploy cli && ln -s ~/other tools";
    world.host(link).succeeded();
    world.put_first_on_path("bin");
    world.put_first_on_path("project/tools");
    assert_kept_secret(&world, &[], "cat ~/bin/cli ~/other/deploy");
}

#[test]
fn a_home_in_a_system_folder_takes_nothing_from_the_system() {
    let mut world = World::new();
    world.set("AUTOHAND_HOME", world.home.join(".autohand"));
    for home in each_case(["/usr/sbin", "/bin", "/usr/share/misc"]) {
        world.set("HOME", home);
        assert_prints(&world, &[], "/bin/sh -c '/usr/bin/env echo ran'", "ran");
    }
}

#[test]
fn homebrew_shows_its_settings_but_not_its_services_secrets() {
    let mut world = World::new();
    world.write_program("brew/bin/brew", "#!/bin/sh\n");
    world.write("brew/Cellar/openssl@3/README", "");
    world.write("brew/etc/openssl@3/openssl.cnf", "settings");
    for secret in ["etc/my.cnf", "etc/wireguard/wg0.conf", "etc/openssl@3/private/host", "var/mysql/data"] {
        world.write(&format!("brew/{secret}"), SECRET);
    }
    world.put_first_on_path("brew/bin");
    assert_prints(&world, &[], "cat ~/brew/etc/openssl@3/openssl.cnf", "settings");
    assert_kept_secret(
        &world,
        &[],
        "cd ~/brew; cat etc/{my.cnf,wireguard/wg0.conf,openssl@3/private/host} var/mysql/data",
    );
}
