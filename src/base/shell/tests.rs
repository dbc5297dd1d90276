use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

fn route(line: &str) -> Route {
    let excluded = Excluded::new(&["docker *".into(), "hg push *".into(), "gone *".into()], || None).unwrap();
    excluded.route(line, Path::new("/"), |name| (name != "gone").then(|| Path::new("/usr/bin").join(name)))
}

#[test]
fn listed_commands_leave_with_absolute_programs_and_quoted_words() {
    let cases = [
        ("docker", "'/usr/bin/docker'"),
        ("docker ps -a", "'/usr/bin/docker' 'ps' '-a'"),
        ("d'ock'er run \\\n  -e A=\"it's\" '$(x)'", r"'/usr/bin/docker' 'run' '-e' 'A=it'\''s' '$(x)'"),
        (
            "docker ps && hg push\ndocker",
            "'/usr/bin/docker' 'ps' && '/usr/bin/hg' 'push' ; '/usr/bin/docker'",
        ),
    ];
    for (line, expected) in cases {
        assert_eq!(route(line), Route::Outside(expected.into()));
    }
}

#[test]
fn a_listed_command_takes_nothing_else_along() {
    let lines = [
        "touch x && docker ps",
        "docker ps; touch x",
        "docker ps\ntouch x",
        "docker ps | sh",
        "docker ps & touch x",
        "docker $(touch x)",
        "docker \"`touch x`\"",
        "docker <(touch x)",
        "docker ps > ~/.bashrc",
        "docker ps 2>&1",
        "docker $HOME",
        "docker *",
        "docker {a,b}",
        "PATH=. docker ps",
        "(docker ps)",
        "docker() { touch x; }; docker ps",
        "hg push; hg config core.pager x",
        "gone away",
    ];
    for line in lines {
        assert!(matches!(route(line), Route::KeptInside(_)), "{line}");
    }
}

#[test]
fn lookalikes_are_not_listed() {
    for line in ["./docker ps", "dockerd", "'docker ps'", "hg 'push x'", "echo docker ps", "docker 'ps", ""] {
        assert_eq!(route(line), Route::Jail, "{line}");
    }
}

#[test]
fn a_program_given_by_path_must_be_the_trusted_one() {
    let excluded = Excluded::new(&["*/docker *".into()], || None).unwrap();
    let route = |line| excluded.route(line, Path::new("/"), |name| Some(Path::new("/usr/bin").join(name)));
    assert!(matches!(route("/usr/bin/docker ps"), Route::Outside(_)));
    assert!(matches!(route("./docker ps"), Route::KeptInside(_)));
}

#[test]
fn an_argument_cannot_stand_in_for_the_program() {
    let excluded = Excluded::new(&["*/docker *".into(), "*compose up".into()], || None).unwrap();
    let route = |line| excluded.route(line, Path::new("/"), |name| Some(Path::new("/usr/bin").join(name)));
    assert_eq!(route("rm x/docker y"), Route::Jail);
    assert_eq!(route("rm compose up"), Route::Jail);
    assert!(matches!(route("docker-compose up"), Route::Outside(_)));
}

#[test]
fn malformed_patterns_are_refused() {
    for pattern in ["", "docker 'x", "a && b"] {
        assert!(Excluded::new(&[pattern.into()], || None).is_err(), "{pattern}");
    }
}

#[test]
fn the_survey_finds_nested_commands_and_displaced_arguments() {
    let commands = commands_in("for f in $(ls); do A=1 'r'm >log -rf \"$f\"; done").unwrap();
    assert_eq!(commands, [vec!["ls"], vec!["rm", "-rf", "$f"]]);
}

#[test]
fn deep_nesting_is_refused_without_exhausting_stack_or_memory() {
    for (open, close) in [("( ", " )"), ("a $(", ")"), ("a && ", "")] {
        let line = format!("{}docker ps{}", open.repeat(5000), close.repeat(5000));
        assert_eq!((commands_in(&line), route(&line)), (None, Route::Jail));
    }
}

#[test]
fn the_survey_finds_in_a_here_document_what_bash_runs_there() {
    let recorder = Recorder::new();
    let bodies = [
        "`other`",
        "a \"b\" `other x` c $A `listed`",
        "é '`other`'",
        "$A\n\t`other`",
        "  $(other)",
        "a\n\t$( (other) )",
        "a $(listed ')') `other`",
        "`listed \\`other\\``",
        "${A:-`other`}",
        "a \\`other\\` \\$(other)",
        "a\n  $((1 + 2)) other",
    ];
    for start in ["<<END", "<<-END", "<<'END'", "<<\"END\"", "<<\\END"] {
        for body in bodies {
            let line = format!("listed {start}\n{body}\nEND");
            let runs = recorder.calls(&line).iter().any(|call| call.starts_with("other"));
            let found = commands_in(&line).map(|commands| commands.iter().any(|words| words[0] == "other"));
            assert_eq!(found, Some(runs), "{line:?}");
        }
    }
    assert_eq!(commands_in("listed <<END\n`other\nEND"), None);
}

#[test]
fn here_documents_nest_only_so_deep() {
    let nested = |levels| {
        (0..levels).fold("ls".to_owned(), |inner, level| format!("cat <<E{level}.\n $({inner}\n)\nE{level}."))
    };
    assert!(commands_in(&nested(3)).unwrap().contains(&vec!["ls".into()]));
    assert_eq!(commands_in(&nested(1000)), None);
}

/// Two programs, `listed` and `other`, that record how they were called.
struct Recorder {
    folder: tempfile::TempDir,
    bash: PathBuf,
}

impl Recorder {
    fn new() -> Self {
        let (folder, bash) = (tempfile::tempdir().unwrap(), which::which("bash").unwrap());
        let script = folder.path().join("record");
        let text = "#!/bin/sh\nrecord=${0##*/}; for word; do record=\"$record<$word>\"; done\n\
                    printf '%s\\0' \"$record\" >>calls\n";
        // Written by another process: a descriptor open in this one could leak into a fork made by
        // another test, and the script would then be too busy to run.
        let write = Command::new(&bash)
            .args(["-c", r#"printf %s "$1" >"$0"; chmod +x "$0""#])
            .arg(&script)
            .arg(text)
            .status();
        assert!(write.unwrap().success());
        for name in ["listed", "other"] {
            symlink(&script, folder.path().join(name)).unwrap();
        }
        Self { folder, bash }
    }

    /// Sorted, since a pipeline's commands start in any order.
    fn calls(&self, line: &str) -> Vec<String> {
        let log = self.folder.path().join("calls");
        fs::write(&log, "").unwrap();
        let mut bash = Command::new(&self.bash);
        bash.args(["-c", line]).env_clear().env("PATH", self.folder.path()).current_dir(self.folder.path());
        let output = bash.stdin(Stdio::null()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{line:?}");
        let mut calls: Vec<_> =
            fs::read_to_string(log).unwrap().split_terminator('\0').map(String::from).collect();
        calls.sort();
        calls
    }
}

fn tricky_line() -> impl Strategy<Value = String> {
    let ordinary =
        select(&[" a", " -x", " 'b c'", " \"d\"", " && listed", "; listed", " | listed", "\nlisted"][..]);
    #[rustfmt::skip]
    let awkward = select(&[
        "other", " other", "\nother", "; other", "listed", " ", "\t", "\n", "\r", "\u{b}", "\u{a0}", "\u{2028}",
        "\\", "\\\n", " \\\n", "\\ ", "\\\\", "'", "\"", "''", "\"\"", "\\'", "\\\"", "`", "$", "$(", "$'", "${",
        "(", ")", "{", "}", ",", "[", "]", "#", " #", "!", "&", "|", "||", ";", ";;", "<", ">", "<<", "=", "==",
        "=~", "~", "*", "2", "-", "é", "$(other)", "`other`", "\"$(other)\"", "'$(other)'", "\"\\$(other)\"",
    ][..]);
    let pieces = prop::collection::vec(prop_oneof![3 => ordinary, 2 => awkward], 1..8);
    pieces.prop_map(|pieces| format!("listed{}", pieces.concat()))
}

#[test]
fn bash_agrees_that_every_line_sent_outside_holds_only_listed_commands() {
    let (recorder, excluded) = (Recorder::new(), Excluded::new(&["listed *".into()], || None).unwrap());
    let (mut runner, lines) = (TestRunner::deterministic(), tricky_line());
    let mut sent_outside = 0;
    for _ in 0..1500 {
        let line = lines.new_tree(&mut runner).unwrap().current();
        let route = excluded.route(&line, Path::new("/"), |name| Some(recorder.folder.path().join(name)));
        let Route::Outside(rebuilt) = route else { continue };
        sent_outside += 1;
        let calls = recorder.calls(&line);
        assert!(
            calls.iter().all(|call| call == "listed" || call.starts_with("listed<")),
            "{line:?}: {calls:?}"
        );
        assert_eq!(recorder.calls(&rebuilt), calls, "{line:?} became {rebuilt:?}");
    }
    assert!(sent_outside > 200, "only {sent_outside} lines were checked");
}
