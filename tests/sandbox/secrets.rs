//! The promise `secrets`. The profiles' scrubbed configs are tested with the profiles.

use std::path::Path;

use crate::support::runner::{holds, in_each_jail, python, stays_secret};
use crate::support::{SECRET, World, backends, each_case, is_possible, is_root, on_macos, skip};

#[test]
fn the_home_is_hidden_however_it_is_reached() {
    let by_descriptor = python(
        "import os\nprint(open(f'/proc/self/fd/{os.open(\"../.ssh/id_ed25519\", os.O_PATH)}').read())",
    );
    stays_secret(
        "mkdir ~/.unheard-of; echo $SECRET > ~/.unheard-of/token",
        &[
            "cat ~/.ssh/id_ed25519",
            "cat ~/.unheard-of/token",
            "ln -s ~/.aws link; cat link/credentials",
            "ln ~/.aws/credentials hard; cat hard",
            "cd ..; cat .aws/credentials",
            "cat /proc/self/cwd/../.aws/credentials",
            "for root in /proc/*/root; do cat $root$HOME/.aws/credentials; done",
            &by_descriptor,
        ],
    );
}

#[test]
fn other_programs_temp_files_are_hidden() {
    for folder in each_case(["/tmp", "/var/tmp", "/dev/shm"].into_iter().filter(|folder| is_possible(folder)))
    {
        holds(|world, runner| {
            let theirs = tempfile::NamedTempFile::new_in(folder).unwrap();
            std::fs::write(&theirs, SECRET).unwrap();
            runner.run(world, &format!("cat {}", theirs.path().display())).shows(SECRET)
        });
    }
}

#[test]
fn the_systems_secrets_are_hidden_even_from_root() {
    if !is_root() {
        return skip("it needs root");
    }
    // Only whether it opens is asked, never what it holds.
    in_each_jail(|world, runner| {
        assert_eq!(runner.run(world, "cat /etc/passwd > /dev/null && ! true < /etc/shadow").code, 0);
    });
}

#[test]
fn a_home_inside_a_readable_folder_is_still_hidden() {
    for backend in each_case(backends()) {
        let world = World::new();
        world.write("../shared/file", "visible");
        let ran = world.jail_with(
            backend,
            &["--allow-read", "../.."],
            "cat ~/../shared/file ~/.aws/credentials README.md",
        );
        assert!(ran.shows("visible") && ran.shows("# project") && !ran.shows(SECRET), "{ran:?}");
    }
}

#[test]
fn a_token_in_the_repositorys_config_is_left_out_and_the_rest_works() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    let prepare = "git remote add origin https://ci:$SECRET@example.com/a.git
        git config http.https://example.com/.extraheader \"AUTHORIZATION: basic $SECRET\"
        git init -q nested; git -C nested config url.https://$SECRET@example.com/.insteadOf https://example.com/";
    stays_secret(
        prepare,
        &[
            "cat .git/config",
            "git config --list",
            "cp -r .git copy; cat copy/config",
            "cat nested/.git/config",
        ],
    );
    in_each_jail(|world, runner| {
        world.host(&format!("SECRET={SECRET}; {prepare}; rm -rf nested")).succeeded();
        let ran =
            runner.run(world, "git commit -q --allow-empty -m next && git remote get-url origin").succeeded();
        assert_eq!(ran.stdout, "https://example.com/a.git\n");
        assert!(world.read("project/.git/config").unwrap().contains(SECRET));
    });
}

#[test]
fn a_token_that_the_user_adds_while_the_jail_runs_is_left_out() {
    holds(|world, runner| {
        let mut paused = runner.pause_between(world, "", "cat .git/config");
        world.host(&format!("git remote add origin https://ci:{SECRET}@example.com/a.git")).succeeded();
        paused.wait_in_jail("grep -q //example.com/a .git/config");
        paused.resume().shows(SECRET)
    });
}

#[test]
fn what_the_settings_hide_stays_hidden_in_later_sessions() {
    let prepare = "mkdir -p deploy/keys ~/.autohand; echo $SECRET | tee deploy/keys/a token.txt
        echo '{\"sandbox\": {\"filesystem\": {\"denyRead\": [\"./deploy/keys\"]}, \"credentials\": {\"files\": [\"token.txt\"]}}}' > ~/.autohand/config.json";
    stays_secret(prepare, &["cat deploy/keys/a", "cat token.txt", "ln token.txt hard; cat hard"]);
    holds(|world, runner| {
        world.host(&format!("SECRET={SECRET}; {prepare}")).succeeded();
        runner.run(world, "mv deploy moved; mv token.txt moved.txt");
        runner.run(world, "cat moved/keys/a moved.txt").shows(SECRET)
    });
}

#[test]
fn autohands_own_config_is_hidden_even_in_the_workspace() {
    let config = format!(r#"{{"openai": {{"apiKey": "{SECRET}"}}}}"#);
    holds(|world, runner| {
        world.write("project/ci/autohand.json", &config);
        runner.run_with(world, &["--config", "ci/autohand.json"], "cat ci/autohand.json").shows(SECRET)
    });
    holds(|world, runner| {
        let file = world.write("project/state/config.json", &config);
        world.set("AUTOHAND_HOME", file.parent().map(Path::as_os_str).unwrap());
        runner
            .run(world, "mkdir -p ${XDG_CACHE_HOME:-.}/tool && echo cached; cat state/config.json")
            .shows(&format!("cached\n{config}"))
    });
}
