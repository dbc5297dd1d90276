use std::path::{Path, PathBuf};

use autohand_sandbox::{AbsPath, Change};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::exposure::{Exposure, Root};
use super::rules::{self, SettingKind};
use super::view::View;
use super::{GuardedArea, users_config};
use crate::base::scrub::git::{self, ConfigEntry};

fn entries(config: &str) -> Vec<ConfigEntry> {
    git::parse(config.as_bytes()).unwrap()
}

#[test]
fn what_init_clone_and_editors_write_is_harmless() {
    let config = "[core]\nrepositoryformatversion=0\nfilemode=true\nbare=false\nfsmonitor=false\nquotepath=false\n\
        [remote \"origin\"]\nfetch=+refs/heads/*:refs/remotes/origin/*\n[user]\nname=Dev\n[commit]\ngpgsign=false\n\
        [branch \"a\"]\nmerge=refs/heads/a\nvscode-merge-base=origin/main\n[extensions]\nrefstorage=reftable\n\
        [lfs]\nrepositoryformatversion=0\n[submodule \"a\"]\nactive=true\nupdate=rebase";
    for entry in entries(config) {
        assert_eq!(rules::value_of(&entry), SettingKind::Harmless, "{entry:?}");
    }
}

#[test]
fn what_runs_a_program_or_leads_to_one_is_not() {
    for (config, value) in [
        ("[core]\nfsmonitor=./x", SettingKind::Program),
        ("[core]\nsshCommand=true", SettingKind::Program),
        ("[core]\npager=1", SettingKind::Program),
        ("[alias]\nst=!x", SettingKind::Program),
        ("[filter \"a\"]\nclean=x", SettingKind::Program),
        ("[diff \"a\"]\ntextconv=x", SettingKind::Program),
        ("[remote \"a\"]\nuploadpack=x", SettingKind::Program),
        ("[hook \"a\"]\ncommand=x", SettingKind::Program),
        ("[credential]\nhelper=x", SettingKind::Program),
        ("[core]\nhooksPath", SettingKind::HooksFolder),
        ("[includeIf \"onbranch:x\"]\npath=true", SettingKind::Include),
        ("[remote \"a\"]\nurl=ext::sh -c x", SettingKind::Unknown),
        ("[remote \"a\"]\nurl=-oProxyCommand=x", SettingKind::Unknown),
        ("[submodule \"a\"]\nupdate=!x", SettingKind::Unknown),
        ("[branch \"a\"]\nmergeoptions=-s x", SettingKind::Unknown),
        ("[extensions]\nrefstorage=files://../x", SettingKind::Unknown),
        ("[http]\nsslVerify=false", SettingKind::Unknown),
        ("[hook \"a\"]\nenabled=true", SettingKind::Unknown),
        ("[some-later-tool]\nrun=x", SettingKind::Unknown),
    ] {
        assert_eq!(rules::value_of(&entries(config)[0]), value, "{config}");
    }
}

#[test]
fn a_command_line_names_its_programs_and_not_its_data() {
    for (line, programs) in [
        ("less -R", &[][..]),
        (".git/watch --since docs/a", &[".git/watch"]),
        ("!cat docs/README.md", &[]),
        ("'my tools/a' %f", &["my tools/a"]),
        ("A=1 .venv/bin/python3 -u lint.py src/", &[".venv/bin/python3", "lint.py"]),
        ("!f() { ./a; make && b/c; }; f", &["./a", "b/c"]),
        ("sh -c './a b'", &["./a"]),
    ] {
        let found = Vec::from_iter(
            rules::programs_in(line.as_bytes()).into_iter().map(|it| String::from_utf8(it).unwrap()),
        );
        assert_eq!(found, programs, "{line}");
    }
}

#[test]
fn the_supervisor_asks_about_every_file_in_the_table() {
    let guarded = GuardedArea::default().patterns();
    for (_, name, _) in rules::files() {
        let first = name.split('/').next().unwrap().to_owned();
        assert!(guarded.names.contains(&first) || guarded.folder_names.contains(&first), "{name}");
    }
}

fn setting() -> impl Strategy<Value = ConfigEntry> {
    let lines = [
        "[user]\nname=A",
        "[user]\nname=B",
        "[core]\npager=less",
        "[remote \"origin\"]\nurl=https://a.example/x",
        "[remote \"origin\"]\nurl=https://b.example/x",
        "[remote \"origin\"]\npushurl=https://b.example/x",
        "[remote \"ci\"]\nurl=https://ci:hunter2hunter2@a.example/x",
        "[http]\nextraheader=Authorization: basic aHVudGVyMmh1bnRlcjI=",
        "[branch \"main\"]\nremote=origin",
    ];
    prop::sample::select(Vec::from_iter(lines.map(|line| entries(line).remove(0))))
}

fn place() -> impl Strategy<Value = &'static str> {
    let names = "r r/.git r/.git/config r/.git/hooks r/.git/hooks/a r/.git/index r/h r/h/a r/more x x/a x/config x/hooks y";
    prop::sample::select(Vec::from_iter(names.split(' ')))
}

/// Makes the change of this number, if it can be made. Returns what `look` foresaw of it.
fn make(
    number: u8,
    path: &Path,
    other: &Path,
    look: impl Fn(&View) -> Option<Exposure>,
) -> Option<Option<Exposure>> {
    let (to, from) = (AbsPath::new(path).unwrap(), AbsPath::new(other).unwrap());
    let has_no_link =
        |path: &Path| path.parent().unwrap().canonicalize().is_ok_and(|it| Some(&*it) == path.parent());
    let (change, made): (_, &dyn Fn() -> std::io::Result<()>) = match number {
        _ if !has_no_link(path) || !has_no_link(other) || path == other => return None,
        0 => (Change::MakeFolder(to), &|| std::fs::create_dir(path)),
        1 => (Change::MakeSymlink { path: to, target: other.into() }, &|| {
            std::os::unix::fs::symlink(other, path)
        }),
        2 => (Change::Move { from, to, exchanges: false }, &|| std::fs::rename(other, path)),
        3 => (Change::Remove(to), &|| std::fs::remove_file(path).or_else(|_| std::fs::remove_dir(path))),
        _ => (Change::Open { path: to, appends: false }, &|| std::fs::File::create_new(path).map(drop)),
    };
    let foreseen = look(&View::after(&change, None));
    made().ok().map(|()| foreseen)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_setting_that_no_row_names_is_harmless_only_as_a_switch_or_a_number(key in "[a-z]{1,8}", value in "[ -~]{1,8}") {
        let is_plain = value == "true" || value == "false" || value.bytes().all(|byte| byte.is_ascii_digit());
        prop_assert!(is_plain || rules::value_of(&ConfigEntry::new("sometool", &key, value)) != SettingKind::Harmless);
    }

    #[test]
    fn an_accepted_config_has_the_same_programs_and_addresses(
        before in prop::collection::vec(setting(), 0..5),
        after in prop::collection::vec(setting(), 0..5),
    ) {
        let had_origin = before.iter().any(|it| it.remote() == Some(b"origin"));
        let is_fixed = |it: &&ConfigEntry| it.key == "pager" || had_origin && it.remote() == Some(b"origin");
        if users_config::reason_to_refuse(&before, &after, &[], &|_| false).is_none() {
            prop_assert!(before.iter().filter(is_fixed).eq(after.iter().filter(is_fixed)));
        }
    }

    #[test]
    fn a_change_to_a_stand_in_reaches_the_real_config_and_keeps_its_tokens(
        real in prop::collection::vec(setting(), 0..6),
        added in prop::collection::vec(setting(), 0..3),
    ) {
        let is_name = |it: &ConfigEntry| it.key == "name";
        let kept = git::scrub(&real).into_iter().filter(|it| !is_name(it));
        let changed = Vec::from_iter(kept.chain(git::scrub(&added)));
        let text = [b"# mine\r\n".to_vec(), git::write(&real)].concat();
        let carried = users_config::carry_over(&text, &git::write(&changed)).unwrap();
        let now = git::parse(&carried).unwrap();
        prop_assert!(carried.starts_with(b"# mine\r\n") && real.iter().all(|it| is_name(it) || now.contains(it)));
        let as_set = |entries: Vec<ConfigEntry>| std::collections::HashSet::<ConfigEntry>::from_iter(entries);
        prop_assert_eq!(as_set(git::scrub(&now)), as_set(changed));
    }

    /// The guard decides on the first of these, and git acts on the second.
    #[test]
    fn a_view_foresees_what_a_change_makes_of_a_repository(changes in prop::collection::vec((0..5u8, place(), place()), 1..25)) {
        let scratch = tempfile::tempdir().unwrap();
        let top: PathBuf = scratch.path().canonicalize().unwrap();
        for (file, text) in [("r/.git/config", "[core]\nhooksPath=h\n[include]\npath=../more"), ("r/.git/hooks/a", "a"), ("r/h/a", "a"), ("x/a", "a")] {
            std::fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            std::fs::write(top.join(file), text).unwrap();
        }
        let area = GuardedArea { changeable: vec![top.clone()], unguarded: "/absent".into(), ..GuardedArea::default() };
        let look = |view: &View| Root::Repository(top.join("r/.git")).exposure(view, &area, &mut |_| true).ok();
        for (number, path, other) in changes {
            let before = look(&View::default()).unwrap();
            let Some(foreseen) = make(number, &top.join(path), &top.join(other), look) else { continue };
            let now = look(&View::default()).unwrap();
            prop_assert!(foreseen.is_some_and(|it| it == now), "{number} {path} {other}");
            let is_asked = [path, other].iter().any(|it| before.is_touched_by(&top.join(it)));
            prop_assert!(is_asked || now.accepted == before.accepted, "{number} {path} {other} goes unasked");
        }
    }
}
