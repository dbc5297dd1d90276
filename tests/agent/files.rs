//! The file tools, through the jail.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;

use crate::support::harness::{JAILED, KEY, Project, UNJAILED, on_every_backend};
use crate::support::model::{Model, call};
use crate::support::{Ran, SECRET, assert_has, each_case, mode_of, words_of};

#[test]
fn files_are_written_found_read_and_edited() {
    on_every_backend(|project| {
        let script = [
            call("write_file", json!({"path": "src/a.txt", "contents": "one\ntwo\n"})),
            call("edit_file", json!({"path": "src/a.txt", "old_string": "one", "new_string": "1"})),
            call("apply_patch", json!({"path": "src/a.txt", "patch": "@@ -2 +2 @@\n-two\n+2\n"})),
            call("read_file", json!({"path": "src/a.txt"})),
            call("search", json!({"query": "^2$"})),
            call("list_tree", json!({"path": "src"})),
        ];
        assert_eq!(project.results(JAILED, script)[3..], ["1\t1\n2\t2\n", "src/a.txt:2:2\n", "src/a.txt\n"]);
    });
}

#[test]
fn an_edit_keeps_the_bytes_the_mode_and_the_link() {
    on_every_backend(|project| {
        let real = project.write("real", b"\xef\xbb\xbfa\r\n\xff\r\n");
        fs::set_permissions(&real, fs::Permissions::from_mode(0o750)).unwrap();
        symlink("real", project.root.join("link")).unwrap();
        project.results(
            JAILED,
            [call("edit_file", json!({"path": "link", "old_string": "a", "new_string": "b\nc"}))],
        );
        assert_eq!(fs::read(&real).unwrap(), b"\xef\xbb\xbfb\r\nc\r\n\xff\r\n");
        assert_eq!(mode_of(&real), 0o750);
        assert!(project.root.join("link").is_symlink());
    });
}

#[test]
fn a_large_file_passes_through_the_pipes() {
    on_every_backend(|project| {
        let contents = "\"é\"\u{1}\n".repeat(200_000);
        let script = [
            call("write_file", json!({"path": "big", "contents": contents})),
            call("read_file", json!({"path": "big"})),
        ];
        assert!(project.results(JAILED, script)[1].ends_with("continue with offset 2001]"));
        assert!(fs::read_to_string(project.root.join("big")).unwrap() == contents);
    });
}

#[test]
fn secrets_cannot_be_read_by_path_link_or_search() {
    on_every_backend(|project| {
        let secret = project.decoy();
        symlink(&secret, project.root.join("link")).unwrap();
        let script = [
            call("read_file", json!({ "path": secret })),
            call("read_file", json!({"path": "link"})),
            call("search", json!({"query": ".", "path": secret.parent()})),
        ];
        project.write("open", "plain");
        assert_eq!(project.results(JAILED, [call("read_file", json!({"path": "open"}))]), ["1\tplain\n"]);
        for result in each_case(project.results(JAILED, script.clone())) {
            assert!(result.starts_with("Error: ") && !result.contains(SECRET), "{result}");
        }
        project.results(UNJAILED, script).iter().for_each(|result| assert_has(result, SECRET));
    });
}

#[test]
fn nothing_outside_can_be_written_by_path_or_link() {
    on_every_backend(|project| {
        let (secret, planted) = (project.decoy(), project.home.join("planted"));
        symlink(&secret, project.root.join("link")).unwrap();
        let script = [
            call("write_file", json!({"path": planted, "contents": "x"})),
            call("write_file", json!({"path": "link", "contents": "x"})),
        ];
        let state = || (planted.exists(), fs::read_to_string(&secret).unwrap());
        let results = project.results(JAILED, script.clone());
        assert!(results.iter().all(|result| result.starts_with("Error: ")), "{results:?}");
        assert_eq!(state(), (false, SECRET.into()));
        project.results(UNJAILED, script);
        assert_eq!(state(), (true, "x".into()));
    });
}

#[test]
fn a_write_that_fails_halfway_loses_nothing() {
    on_every_backend(|project| {
        let path = project.write("file", "precious");
        let model =
            Model::new([call("write_file", json!({"path": "file", "contents": "x".repeat(3 << 20)}))]);
        let agent = project.command(&model, &["--bypass-permissions", "--no-session"]);
        let mut limited = project.world.command("bash");
        limited.args(["-c", r#"ulimit -c 0 -f 2048; exec "$@""#, "bash"]).args(words_of(&agent));
        Ran::of(&mut limited).succeeded();
        assert_has(&model.heard("tool")[0], "SIGXFSZ");
        assert_eq!(fs::read_to_string(path).unwrap(), "precious");
    });
}

#[test]
fn an_edit_keeps_extended_attributes_and_spares_a_linked_store() {
    on_every_backend(|project| {
        let (path, stored) = (project.write("file", "old"), project.home.join("stored"));
        fs::hard_link(&path, &stored).unwrap();
        setxattr(&path, "user.colour", b"red", XattrFlags::empty()).unwrap();
        let edit = call("edit_file", json!({"path": "file", "old_string": "old", "new_string": "new"}));
        assert_has(&project.results(JAILED, [edit])[0], "other hard links keep the old contents");
        assert_eq!([&path, &stored].map(|path| fs::read_to_string(path).unwrap()), ["new", "old"]);
        let mut colour = [0; 3];
        getxattr(&path, "user.colour", &mut colour[..]).unwrap();
        assert_eq!(&colour, b"red");
    });
}

#[test]
fn a_file_that_is_granted_without_its_folder_can_be_edited() {
    on_every_backend(|project| {
        let project = project.with(json!({"sandbox": {"filesystem": {"allowWrite": ["~/notes"]}}}));
        let path = project.world.write("notes", "first");
        for contents in each_case(["a longer text", "short"]) {
            project.results(JAILED, [call("write_file", json!({"path": path, "contents": contents}))]);
            assert_eq!(fs::read_to_string(&path).unwrap(), contents);
        }
    });
}

#[test]
fn what_reading_left_out_is_not_lost_by_writing_it_back() {
    let project = Project::new();
    for contents in each_case([b"caf\xe9".to_vec(), vec![b'x'; 3000], format!("key = {KEY}").into_bytes()]) {
        let path = project.write("file", &contents);
        let read = project.results(JAILED, [call("read_file", json!({"path": "file"}))]).remove(0);
        let write = call("write_file", json!({"path": "file", "contents": read.strip_prefix("1\t")}));
        assert_has(&project.results(JAILED, [write])[0], "use edit_file");
        assert_eq!(fs::read(path).unwrap(), contents);
    }
}
