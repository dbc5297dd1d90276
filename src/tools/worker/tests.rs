use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::config::{Anchors, PathPattern};
use crate::tools::Call;

fn run(path: &Path, tool: &str, mut arguments: Value) -> Result<String, String> {
    arguments["path"] = json!(path);
    let (path, operation) = match Call::parse(tool, &arguments.to_string(), path)? {
        Call::File { path, operation, .. } => (path, operation),
        Call::Patch(patch) => (path.into(), Operation::ApplyPatch(patch)),
        _ => panic!("{tool} is no file tool"),
    };
    answer(FileRequest { path, operation, withheld: Vec::new() }, None).map(|shown| shown.text)
}

/// The file's bytes afterwards. A refusal must leave them, and the folder, as they were.
fn change(before: &[u8], tool: &str, arguments: Value) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, before).unwrap();
    let outcome = run(&path, tool, arguments);
    let after = fs::read(&path).unwrap();
    assert!(outcome.is_ok() || after == before);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    outcome.map(|_| after)
}

fn edit(before: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
    change(before, "edit_file", json!({"old_string": old, "new_string": new}))
}

fn patch(before: &[u8], patch: &str) -> Result<Vec<u8>, String> {
    change(before, "apply_patch", json!({ "patch": patch }))
}

#[test]
fn edits_keep_the_mark_the_endings_and_foreign_bytes() {
    let before = b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\nend";
    let after = b"\xef\xbb\xbfone\r\n1.5\r\nTWO\r\ncaf\xe9\nend";
    assert_eq!(edit(before, "one\ntwo", "one\n1.5\nTWO").unwrap(), after);
    assert_eq!(edit(before, "\ntwo\r\n", "\n1.5\nTWO\n").unwrap(), after);
    assert_eq!(patch(before, "@@ -1,2 +1,3 @@\n one\n-two\n+1.5\n+TWO\n").unwrap(), after);
    assert_eq!(
        change(before, "write_file", json!({"contents": "a\nb\n"})).unwrap(),
        b"\xef\xbb\xbfa\r\nb\r\n"
    );
}

#[test]
fn an_edit_must_be_unambiguous() {
    assert!(edit(b"a a", "a", "b").unwrap_err().contains("more than once"));
    assert!(edit(b"aaa", "aa", "b").unwrap_err().contains("more than once"));
    assert!(edit(b"a", "x", "b").unwrap_err().contains("not in the file"));
    assert!(edit(b"a", "", "b").unwrap_err().contains("is empty"));
    assert!(edit(b"a\0", "a", "b").unwrap_err().contains("binary"));
    let everywhere = json!({"old_string": "a", "new_string": "aa", "replace_all": true});
    assert_eq!(change(b"a\r\na", "edit_file", everywhere).unwrap(), b"aa\r\naa");
}

#[test]
fn patches_apply_despite_wrong_counts_and_positions() {
    let cases: [(&[u8], &str, &[u8]); 9] = [
        (b"a\n\nb\n", "@@ -2,1 +2,2 @@\n+new\n \n", b"a\nnew\n\nb\n"),
        (
            b"def gets():\n x\ndef get():\n x\n",
            "*** Update File: f\n@@ def get\n- x\n+ y",
            b"def gets():\n x\ndef get():\n y\n",
        ),
        (b"a\n\nb\nc\n", "--- a/f\n+++ b/f\n@@ -9,9 +9,9 @@\n a\n\n-b\n+B\n@@\n c\n+d\n", b"a\n\nB\nc\nd\n"),
        (b"x\nx\nx\n", "@@ -2 +2 @@\n-x\n+y\n", b"x\ny\nx\n"),
        (b"a\nb\n", "@@ -1,0 +2 @@\n+new\n", b"a\nnew\nb\n"),
        (b"a", "@@ -1 +1,2 @@\n a\n+b\n", b"a\nb"),
        (b"a", "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n", b"a\n"),
        (b"a\n", "@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n", b"a"),
        (b"-- note\n", "@@ -1 +1 @@\n--- note\n+++ x\n", b"++ x\n"),
    ];
    for (before, text, after) in cases {
        assert_eq!(patch(before, text).unwrap(), after, "{text}");
    }
}

#[test]
fn a_patch_applies_whole_or_not_at_all() {
    let cases = [
        ("@@\n-a\n+A\n@@\n-nowhere\n+B\n", "hunk 2"),
        ("@@ -9 +9 @@\n-x\n+y\n", "fits in 2 places"),
        ("@@\n-a\n+A\n--- a/g\n+++ b/g\n@@\n-x\n", "names no file"),
        ("@@\n-a\né\n", "line 3 of the patch"),
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+a\n", "but it exists"),
        ("--- a/f\n+++ b/f\n-a\n+A\n@@ -3 +3 @@\n-x\n+y\n", "line 3 of the patch: it is a change"),
        ("@@\n-  a\n+b\n", "line 1 is \"a\""),
        ("--- a/file\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "not all of its lines"),
        ("*** Delete File: other", "which is not `path`"),
        ("*** Begin Patch\n*** Update File: f\n-a\n+def f(", "cut short"),
        ("just words", "no hunk"),
    ];
    for (text, expected) in cases {
        let message = patch(b"a\nx\nx\n", text).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn many_changes_to_a_large_file_do_not_each_search_all_of_it() {
    let begun = std::time::Instant::now();
    let split = json!({"old_string": ",", "new_string": "\n", "replace_all": true});
    let after = change(format!("{}\r\n,\n", "a,".repeat(300_000)).as_bytes(), "edit_file", split).unwrap();
    assert!(after == format!("{}\r\n\n\n", "a\r\n".repeat(300_000)).as_bytes());
    let hunks: String = (1..=50_000).map(|line| format!("@@ -{line} +{line} @@\n-a\n+b\n")).collect();
    assert!(patch(&b"a\n".repeat(50_000), &hunks).unwrap() == b"b\n".repeat(50_000));
    assert!(begun.elapsed().as_secs() < 20);
}

#[test]
fn saving_keeps_the_mode_and_the_link_and_makes_folders() {
    let folder = tempfile::tempdir().unwrap();
    let (script, link) = (folder.path().join("deep/script"), folder.path().join("link"));
    symlink("deep/script", &link).unwrap();
    run(&link, "apply_patch", json!({"patch": "--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+one\n"})).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o751)).unwrap();
    run(&link, "edit_file", json!({"old_string": "one", "new_string": "two"})).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&script).unwrap(), b"two\n");
    assert_eq!(script.metadata().unwrap().permissions().mode() & 0o777, 0o751);
}

#[test]
fn fifos_devices_and_link_loops_are_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let (fifo, knot) = (folder.path().join("fifo"), folder.path().join("knot"));
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    symlink("knot", &knot).unwrap();
    for path in [&fifo, &knot, folder.path()] {
        assert!(run(path, "read_file", json!({})).is_err());
        assert!(run(path, "write_file", json!({"contents": ""})).is_err());
    }
    assert!(run(Path::new("/dev/zero"), "read_file", json!({})).unwrap_err().contains("not a regular file"));
    assert_eq!(run(folder.path(), "search", json!({"query": "x"})).unwrap(), "[no matches]\n");
}

#[test]
fn reading_pages_through_a_file_and_cuts_long_lines() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, format!("\u{feff}a\r\n{}\nc", "b".repeat(100_000))).unwrap();
    let read = |arguments| run(&path, "read_file", arguments).unwrap();
    assert_eq!(read(json!({"limit": 1})), "1\ta\n[the file goes on; continue with offset 2]");
    assert_eq!(
        read(json!({"offset": 2})),
        format!("2\t{} [... the rest of this line is cut]\n3\tc\n", "b".repeat(2000))
    );
    assert_eq!(read(json!({"offset": 9})), "[the file ends at line 3]");
}

#[test]
fn a_search_with_too_many_matches_gives_the_first_ones_by_path() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let files: Vec<_> =
        (0..400).map(|number| root.join(format!("{:02}/{}", number / 10, number % 10))).collect();
    for file in &files {
        run(file, "write_file", json!({"contents": "hit\nhit\nhit\n"})).unwrap();
    }
    let lines =
        files.iter().flat_map(|file| (1..=3).map(move |line| format!("{}:{line}:hit\n", file.display())));
    let expected = lines.take(200).collect::<String>() + "[there is more; narrow the path or the glob]\n";
    assert_eq!(run(&root, "search", json!({"query": "hit"})).unwrap(), expected);
}

#[test]
fn walks_skip_what_is_ignored_binary_or_withheld() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let files = [
        (".gitignore", "out\n"),
        ("a/b.rs", "no\r\nhit\r\n"),
        ("a/c.md", "hit"),
        ("bin", "hit\0"),
        ("out/d", "hit"),
    ];
    for (name, contents) in files {
        run(&root.join(name), "write_file", json!({ "contents": contents })).unwrap();
    }
    let relative = |answer: String| answer.replace(&format!("{}/", root.display()), "");
    let walk = |tool, arguments| relative(run(&root, tool, arguments).unwrap());
    assert_eq!(walk("search", json!({"query": "^hit$"})), "a/b.rs:2:hit\na/c.md:1:hit\n");
    assert_eq!(walk("search", json!({"query": "hit", "glob": "*.md"})), "a/c.md:1:hit\n");
    assert_eq!(walk("search", json!({"query": "hit", "glob": "!*.md"})), "a/b.rs:2:hit\n");
    assert_eq!(walk("list_tree", json!({"depth": 1})), ".gitignore\na/\nbin\n");
    assert_eq!(walk("list_tree", json!({"glob": "a/*.rs"})), "a/b.rs\n");
    assert!(
        run(&root, "search", json!({"query": "("})).unwrap_err().contains("not a valid regular expression")
    );

    let withheld = vec![PathPattern::new(
        "*.md",
        &Anchors { workspace: root.clone(), original: root.clone(), home: root.clone() },
    )];
    let operation = Operation::Search { query: "hit".into(), context: 0, glob: None };
    let found = relative(answer(FileRequest { path: root.clone(), operation, withheld }, None).unwrap().text);
    assert_eq!(found, "a/b.rs:2:hit\n[1 skipped as unreadable or denied by a rule]\n");
}
