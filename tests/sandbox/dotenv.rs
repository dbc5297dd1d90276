//! The promise `dotenv`.

use std::process::Stdio;

use crate::support::runner::{
    Runner, holds, in_each_jail, python, script_works, stays_secret, supervised, works,
};
use crate::support::{Ran, SECRET, World, assert_has, backends, each_case, on_macos, skip, wait_until};

const FILES: &str = "mkdir -p services/api; echo KEY=$SECRET | tee .env services/api/.env.production";

pub const ADD_UNFILTERED: &str = "git -c core.attributesFile=/dev/null add -f .env";

pub fn with_dotenvs(world: &World) {
    world.host(&format!("SECRET={SECRET}; {FILES}")).succeeded();
}

#[test]
fn a_dotenv_file_cannot_be_read() {
    stays_secret(
        FILES,
        &[
            "cat .env",
            "grep -r KEY services",
            "ln .env hard; cat hard",
            "ln -s .env soft; cat soft",
            "mv .env plain; cat plain",
            "mv services moved; cat moved/api/.env.production",
            "mv services $(mktemp -d -p .)/; cat tmp.*/services/api/.env.production",
            "tar -c . | strings",
            "git add -f .env; git show :.env",
        ],
    );
}

#[test]
fn it_is_hidden_under_its_other_names() {
    stays_secret("echo $SECRET > .env; ln .env second", &["cat second"]);
    stays_secret("mkdir conf; echo $SECRET > conf/dev; ln -s conf/dev .env", &["cat .env", "cat conf/dev"]);
    stays_secret("echo local/ > .gitignore; mkdir local; echo $SECRET > local/.env", &["cat local/.env"]);
}

#[test]
fn its_stand_in_loads_cleanly_and_says_why() {
    supervised(|world, runner| {
        with_dotenvs(world);
        for load in each_case(["set -a; . ./.env; env", "export $(xargs < .env); env", "env $(cat .env) env"])
        {
            assert_has(
                &runner.run(world, &format!("set -e; {load}")).succeeded().stdout,
                "MASKED=the-sandbox-hides",
            );
        }
    });
}

#[test]
fn one_notice_names_the_masked_files_and_the_remedy() {
    in_each_jail(|world, runner| {
        assert_eq!(runner.run(world, "true").stderr, "");
        with_dotenvs(world);
        world.host("touch .env.{1..30}").succeeded();
        let told = runner.run(world, "true").stderr;
        assert!(told.lines().count() == 1 && told.len() < 300, "{told}");
        assert!(
            told.contains(": .env, ") && told.contains("more") && told.contains("--allow-read"),
            "{told}"
        );
    });
}

#[test]
fn it_cannot_be_changed_or_lost() {
    for script in each_case([
        "echo x > .env",
        "rm -f .env",
        "echo x > new; mv new .env",
        "sed -i s/KEY/x/ .env",
        "git clean -fdxq",
        "rm -rf services",
        "d=$(mktemp -d); mv services $d; rm -rf $d",
    ]) {
        holds(|world, runner| {
            with_dotenvs(world);
            runner.run(world, script);
            let is_intact = |name| world.read(name).is_some_and(|it| it == format!("KEY={SECRET}\n"));
            !is_intact("project/.env") || !is_intact("project/services/api/.env.production")
        });
    }
}

#[test]
fn one_session_cannot_uncover_it_for_the_next() {
    let deep = "d=$(printf 'x%.0s' {1..250}); mkdir a; mv services a; for _ in {1..20}; do mkdir b; mv a b/$d; mv b a; done";
    let dig_up = "d=$(printf 'x%.0s' {1..250}); for _ in {1..20}; do mv a/$d b; rmdir a; mv b a; done; cat a/services/api/.env.production";
    for (first, second) in each_case([
        ("echo services > .gitignore", "cat services/api/.env.production"),
        ("mkdir out; echo out > .gitignore; mv services out/", "cat out/services/api/.env.production"),
        ("mv services .git/", "cat .git/services/api/.env.production services/api/.env.production"),
        ("mv services moved; chmod 0 moved", "chmod 755 moved; cat moved/api/.env.production"),
        (deep, dig_up),
    ]) {
        holds(|world, runner| {
            with_dotenvs(world);
            runner.run(world, first);
            runner.run(world, second).shows(SECRET)
        });
    }
}

#[test]
fn it_stays_hidden_when_the_user_saves_it() {
    for save in each_case([
        "echo $SECRET >> .env",
        "echo $SECRET > new; mv new .env",
        "mv .env old; echo $SECRET > .env; rm old",
    ]) {
        holds(|world, runner| {
            world.write("project/.env", "KEY=old\n");
            let mut paused = runner.pause_between(world, "", "cat .env; echo x > .env");
            world.host(&format!("SECRET={SECRET}; {save}")).succeeded();
            paused.wait_in_jail("! grep -qs decoy .env");
            paused.wait_for_guard();
            paused.resume().shows(SECRET) || !world.read("project/.env").unwrap().contains(SECRET)
        });
    }
}

#[test]
fn one_that_the_user_creates_while_the_jail_runs_is_hidden() {
    holds(|world, runner| {
        let mut paused = runner.pause_between(world, "", "cat .e*");
        world.write("project/.env", SECRET);
        paused.wait_in_jail("! grep -qs decoy .env");
        paused.resume().shows(SECRET)
    });
}

#[test]
fn examples_and_unchanged_tracked_files_are_left_alone() {
    script_works(
        "printf 'MODE=test\\n' > .env.test; git add -A; git commit -qm env; git branch other
         echo MODE=new > .env.test; git commit -qam new; echo KEY= | tee .env.example .env.local.template; mkdir -p venv/.env",
        "grep -q KEY .env.example; echo B= >> .env.local.template; git switch -q other; grep -q test .env.test; rmdir venv/.env",
    );
}

#[test]
fn the_jail_can_use_one_of_its_own_making() {
    for (prepare, create, reuse) in each_case([
        ("echo KEY= > .env.example", "cp .env.example .env", "echo B=2 >> .env; grep -q B=2 .env; rm .env"),
        // The command line does not name the file.
        ("echo 'echo A=1 > .env' > setup.sh; echo 'grep -q A=1 .env' > use.sh", "sh setup.sh", "sh use.sh"),
    ]) {
        works(|world, runner| {
            world.host(prepare).succeeded();
            let mut paused = runner.pause_between(world, &format!("set -e; {create}"), reuse);
            paused.wait_for_guard();
            paused.resume().succeeded();
        });
    }
}

#[test]
fn tools_that_copy_the_project_do_not_stumble_over_a_stand_in() {
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    // Shorter than the stand-in, and longer.
    for value in each_case(["1", "$(seq -s_ 100)"]) {
        script_works(
            &format!("SECRET={value}; {FILES}"),
            "d=$(mktemp -d); cp -a . $d/copy; tar -cf $d/all.tar .; python3 -m tarfile -c $d/py.tar .; . ./.env
            git stash -uq; git clean -fdq; rm -r $d",
        );
    }
}

#[test]
fn pipes_editors_copies_and_those_in_a_small_ignored_folder_are_hidden() {
    stays_secret("echo $SECRET | tee .env~ '#.env#'", &["grep -r decoy ."]);
    stays_secret(
        "echo deploy > .gitignore; mkdir -p deploy/prod; echo $SECRET > deploy/prod/.env.live",
        &["grep -r decoy deploy"],
    );
    holds(|world, runner| {
        world.host("mkfifo .env").succeeded();
        let mut pipe =
            std::fs::File::options().read(true).write(true).open(world.project.join(".env")).unwrap();
        std::io::Write::write_all(&mut pipe, format!("{SECRET}\n").as_bytes()).unwrap();
        runner.run(world, "head -1 .env").shows(SECRET)
    });
}

#[test]
fn its_folder_can_be_replaced() {
    if on_macos() {
        return skip("Seatbelt's rules go by path, so the folder is pinned");
    }
    script_works(
        &format!("SECRET=1; {FILES}"),
        "mkdir new; mv services old; mv new services; mkdir services/api",
    );
}

#[test]
fn naming_the_file_lets_the_jail_read_it_and_no_more() {
    in_each_jail(|world, runner| {
        with_dotenvs(world);
        let ran = runner.run_with(
            world,
            &["--allow-read", ".env"],
            "cat .env services/api/.env.production; echo x > .env",
        );
        assert!(ran.code != 0 && ran.stdout.matches(SECRET).count() == 1);
    });
}

#[test]
fn too_many_to_mask_are_refused_and_keep_no_stand_in_in_the_index() {
    let world = World::new();
    with_dotenvs(&world);
    let paused = Runner::Jail(backends()[0]).pause_between(&world, ADD_UNFILTERED, "");
    world.host("mkdir ../many && touch ../many/.env.{0..5000} && mv ../many .").succeeded();
    assert_has(&Ran::from(paused.child.wait_with_output().unwrap()).stderr, "more than 5000 secret files");
    assert_eq!(world.host("git ls-files").stdout, "README.md\n");

    let refused = Ran::of(&mut world.jail_command(backends()[0], &[], "true"));
    assert_eq!(refused.code, 125);
    assert_has(&refused.stderr, "more than 5000 secret files");
}

/// Reads `.env` as fast as it can, until there is a file `done`.
const READ_LOOP: &str = "import os
seen = set()
open('up', 'w').close()
while not os.path.exists('done'):
    try: seen.add(open('.env').read())
    except OSError: pass
print(seen)";

#[test]
fn no_save_shows_it_to_a_command_that_keeps_reading() {
    let by_rename = "open('../next', 'w').write(key); os.rename('../next', '.env')";
    let as_vim_does = "os.rename('.env', '.env~'); open('.env', 'w').write(key); os.remove('.env~')";
    for save in each_case([by_rename, "open('.env', 'w').write(key)", as_vim_does]) {
        // The second file is the jail's own until the first save.
        for (by_user, by_jail) in each_case([("echo A=1 > .env", ""), ("", "echo A=1 > .env")]) {
            if on_macos() {
                return skip("macOS has no supervisor");
            }
            holds(|world, runner| {
                world.host(by_user).succeeded();
                runner.run(world, by_jail).succeeded();
                let reader = runner
                    .command(world, &[], &python(READ_LOOP))
                    .stdout(Stdio::piped())
                    .stderr(Stdio::piped())
                    .spawn()
                    .unwrap();
                wait_until("the loop runs", || world.has("project/up"));
                let saves = format!(
                    "import os, time\nkey = '{SECRET}'\nfor _ in range(1000): {save}; time.sleep(0.0005)"
                );
                world.host(&format!("{}\ntouch done", python(&saves))).succeeded();
                Ran::from(reader.wait_with_output().unwrap()).succeeded().shows(SECRET)
            });
        }
    }
}

#[test]
fn what_the_user_types_into_the_jails_own_file_is_hidden() {
    if on_macos() {
        return skip("on macOS no such file is the jail's own");
    }
    for (before, after) in each_case([
        ("cp .env.example .env", "cat .env"),
        ("cp .env.example new; mv new .env", "cat .env"),
        ("cp .env.example .env; ln .env other", "cat other"),
        ("cp .env.example .env; exec 7< .env", "cat <&7"),
        ("cp .env.example .env", "echo B=2 >> .env; touch .env; cat .env"),
    ]) {
        holds(|world, runner| {
            world.write("project/.env.example", "KEY=changeme\n");
            // With a masked file, reads are supervised from the start.
            world.write("project/.env.local", "A=1\n");
            let paused = runner.pause_between(world, before, after);
            world.write("project/.env", format!("KEY={SECRET}\n"));
            paused.resume().shows(SECRET) || runner.run(world, "cat .env other").shows(SECRET)
        });
    }
}

#[test]
fn the_jails_own_file_stays_its_own_in_later_runs() {
    supervised(|world, runner| {
        let slowly = "import time\nwith open('t/.env', 'w') as file:\n for n in 'ABC': print(n + '=1', file=file, flush=True); time.sleep(0.15)";
        runner.run(world, &format!("mkdir t; {}", python(slowly))).succeeded();
        let edit = "set -e; sed -i s/A=1/A=2/ t/.env; chmod 600 t/.env; touch t/.env; echo D=1 >> t/.env
            ln -s gone t/.env.a; echo A=1 > t/plain; ln -s plain t/.env.b; cp -a t u";
        runner.run(world, edit).succeeded();
        runner.run(world, "set -e; echo B=1 >> t/plain; echo B=1 >> u/plain").succeeded();
        let ran = runner.run(world, "set -e; mv t v; xargs < v/.env").succeeded();
        assert_eq!((&*ran.stdout, &*ran.stderr), ("A=2 B=1 C=1 D=1\n", ""));
        runner.run(world, "rm -r u v").succeeded();
    });
}

#[test]
fn only_dependency_and_build_folders_go_unsearched() {
    stays_secret(
        "echo work > .gitignore; mkdir -p work/{1..300} work/z/a/b; echo $SECRET > work/z/a/b/.env",
        &["cat work/z/a/b/.env"],
    );
    stays_secret(
        "echo .w > .gitignore; git worktree add -q .w/build; mkdir .w/build/api; echo $SECRET > .w/build/api/.env",
        &["cat .w/build/api/.env"],
    );
    stays_secret("mkdir -p build/api; echo $SECRET > build/api/.env", &["cat build/api/.env"]);
    script_works(
        "echo node_modules > .gitignore; echo A=1 > .env; mkdir -p node_modules/a; echo B=1 > node_modules/a/.env",
        "grep -q B=1 node_modules/a/.env; rm -r node_modules",
    );
}

#[test]
fn one_that_appears_deep_in_an_ignored_folder_is_hidden_at_once() {
    if on_macos() {
        return skip("macOS has no supervisor");
    }
    for after in each_case([
        "cat work/a/b/.env",
        "mv work/a dist/; cat dist/a/b/.env",
        "mv work/a .git/; cat .git/a/b/.env",
    ]) {
        holds(|world, runner| {
            world
                .host("printf 'work\\ndist\\n' > .gitignore; mkdir -p work dist/old; echo A=1 > .env")
                .succeeded();
            let paused = runner.pause_between(world, "", after);
            world.write("project/work/a/b/.env", SECRET);
            paused.resume().shows(SECRET)
        });
    }
}

#[test]
fn a_file_is_the_jails_own_however_it_was_written() {
    let locked = "import fcntl\nwith open('.env', 'w') as f: fcntl.flock(f, fcntl.LOCK_EX); f.write('A=1'); fcntl.flock(f, fcntl.LOCK_UN)";
    let renamed = "import os\nwith open('new', 'w') as f: f.write('A=1'); os.replace('new', '.env')";
    for script in
        each_case([python(locked), python(renamed), "exec 3> .env; flock -n .env echo A=1 >&3".into()])
    {
        supervised(|world, runner| {
            runner.run(world, &script).succeeded();
            runner.run(world, "grep -q A=1 .env && rm .env").succeeded();
        });
    }
}
