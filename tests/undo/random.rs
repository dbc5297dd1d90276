//! Any sequence of file operations can be undone, and its patch gives the changed tree.

use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::harness::{Project, on_every_backend};
use crate::support::{on_macos, skip};
use crate::tasks::{State, assert_back, assert_same, state};

const CASES: u32 = 8;
/// Few, so that operations meet. They are spelled for bash.
const NAMES: &[&str] = &["a", "a", "a", "b", "b", "'c d'", r"$'n\nl'", r"$'\xff\x22'"];
const OPERATIONS: &[&str] = &[
    "mkdir -p \"$(dirname P)\"; seq N > P",
    "mkdir -p \"$(dirname P)\"; seq N > P",
    "rm -rf P; seq N > P",
    "test ! -L P && echo N >> P",
    r"rm -rf P; printf '\0N\377' > P",
    r"rm -rf P; printf 'N\r\nno end' > P",
    "rm -rf P; : > P",
    "rm -rf P",
    "rm -f P; mkdir -p P",
    "mv -T P Q",
    "mv P moved; mkdir -p P; mv moved P/b",
    "cp -a P copied; mv -T copied Q; rm -rf copied",
    "ln -f P Q",
    "rm -rf P; ln -s nowhere/N P",
    "rm -rf P; ln -s . P",
    "chmod 755 P",
    "chmod 700 P",
    "test -f P && chmod 640 P",
];
/// `git apply` cannot look past a loop of links, and a patch says nothing of the repository.
const UNDO_ONLY: &[&str] = &[
    "rm -rf P; ln -s Q P",
    "git add -A",
    "git add -A; git commit -m N",
    "git reset --hard",
    "git clean -fd",
    "git stash -u",
    "git gc --prune=now",
];

fn script(operations: Vec<&'static str>) -> impl Strategy<Value = String> {
    let path = || prop::collection::vec(select(NAMES), 1..3).prop_map(|names| names.join("/"));
    let line = (select(operations), path(), path(), 1..40u8).prop_map(|(operation, p, q, number)| {
        operation.replace('N', &number.to_string()).replace('P', &p).replace('Q', &q)
    });
    // An operation that does not fit what is there simply fails.
    prop::collection::vec(line, 10..30)
        .prop_map(|lines| format!("set +e; {{ {}; }} >/dev/null 2>&1; true", lines.join("\n")))
}

/// `UNDO_TEST_SEED` and `PROPTEST_CASES` are for longer searches.
fn check(seed: u64, operations: Vec<&'static str>, test: impl Fn(&Project, &str)) {
    let number = |name| std::env::var(name).ok().and_then(|text| text.parse::<u32>().ok());
    let config = ProptestConfig {
        cases: number("PROPTEST_CASES").unwrap_or(CASES),
        rng_seed: RngSeed::Fixed(number("UNDO_TEST_SEED").map_or(seed, u64::from)),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    };
    let scripts = (script(operations.clone()), script(operations));
    let outcome = TestRunner::new(config).run(&scripts, |(users, tasks)| {
        on_every_backend(|project| {
            project.user(&users);
            test(&project, &tasks);
        });
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn undo_gives_back_the_same_tree_and_redo_the_changed_one() {
    check(1, [OPERATIONS, UNDO_ONLY].concat(), |project, script| {
        let before = state(&project.root);
        project.task(script);
        let after = state(&project.root);
        project.undo();
        assert_back(&project.root, &before);
        project.enter("undo --redo").succeeded();
        assert_back(&project.root, &after);
    });
}

#[test]
fn undo_gives_back_what_the_user_made_during_the_task_even_in_a_large_ignored_folder() {
    if on_macos() {
        return skip("Seatbelt keeps no ledger");
    }
    check(3, OPERATIONS.into(), |project, script| {
        project.user(
            "echo /b >> .git/info/exclude; test -d b -a ! -L b || rm -f b; mkdir -p b; cd b; touch {1..2001}",
        );
        // The task's lines in another order are as good as any for the user.
        let (head, rest) = script.split_once("{ ").unwrap();
        let (lines, tail) = rest.rsplit_once("; }").unwrap();
        let users = format!("{head}{{ {}; }}{tail}", Vec::from_iter(lines.lines().rev().take(8)).join("\n"));
        project.by_turns(&["--yes"], &[("true", &format!("{users}; cp -a . ../expected")), (script, "true")]);
        let after = state(&project.root);
        project.undo();
        assert_same(&state(&project.root), &state(&project.home.join("expected")));
        project.enter("undo --redo").succeeded();
        assert_same(&state(&project.root), &after);
    });
}

/// What a patch can say: no folders, and of a mode only whether the owner may run the file.
fn as_git_sees(project: &Project, folder: &str) -> State {
    let mut state = state(&project.home.join(folder));
    let is_folder = |path: &std::path::Path| {
        project.home.join(folder).join(path).symlink_metadata().unwrap().mode() & 0o40000 != 0
    };
    state.retain(|path, _| !path.starts_with(".git") && !is_folder(path));
    state.values_mut().for_each(|(mode, _)| *mode &= 0o170100);
    state
}

fn assert_patch_gives_the_changed_tree(project: &Project, script: &str) {
    // A copy has no hard links, and git cannot know of empty folders.
    project.user("find . -name .git -prune -o -type d -empty -print0 | xargs -0r rmdir -p --ignore-fail-on-non-empty || true");
    project.user(&format!("cp -a --no-preserve=links . ../expected; cd ../expected; {script}"));
    let before = state(&project.root);
    project.task_with(&["--patch", "--output", "../changes.patch"], script);
    assert_same(&state(&project.root), &before);
    project.user("test ! -s ../changes.patch || git apply --whitespace=nowarn ../changes.patch");
    assert_same(&as_git_sees(project, "project"), &as_git_sees(project, "expected"));
}

#[test]
fn the_patch_applied_to_the_original_gives_the_changed_tree() {
    check(2, OPERATIONS.into(), assert_patch_gives_the_changed_tree);
}

#[test]
fn the_patch_applies_whatever_git_converts() {
    const FILTER: &str =
        "git config filter.shift.clean 'tr 0-9 1-90'; git config filter.shift.smudge 'tr 1-90 0-9'";
    let operations = OPERATIONS.iter().filter(|it| !it.contains("printf") && !it.starts_with("ln -f"));
    check(4, operations.copied().collect(), |project, script| {
        // Each of these gives back the same bytes.
        let attributes =
            "a filter=shift\\nb filter=lfs\\nc?d working-tree-encoding=IBM037\\nn?l ident filter=unknown\\n";
        project.user(&format!(
            "{FILTER}; git lfs install --skip-repo; printf '{attributes}' > .gitattributes; git add -A; git commit -qm all"
        ));
        assert_patch_gives_the_changed_tree(project, script);
    });
}
