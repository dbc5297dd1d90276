//! `agent.reflection`

use serde_json::json;

use crate::support::harness::Project;
use crate::support::model::{Model, http, say, shell};
use crate::support::{SECRET, assert_has, each_case};

const REVIEW: &str = "Review an agent's work";

fn reflecting() -> Project {
    Project::new().with(json!({"agent": {"reflection": true}}))
}

#[test]
fn the_reviewer_reads_the_request_and_the_diff_and_its_findings_go_back_once() {
    for flags in each_case([&["--yes"][..], &["--patch", "--output", "../other/p"]]) {
        let project = reflecting();
        project.write("mine.txt", "the user's own change");
        project.write(".env", format!("A={SECRET}"));
        let model =
            Model::new([shell("echo wrnog > a"), say("first"), shell("echo right > a"), say("second")])
                .for_task(REVIEW, [shell("touch by-reviewer"), say("a has a typo")]);
        assert_eq!(project.run(&model, flags).succeeded().stdout, "second\n");
        let [asked, _] = &model.requests_for(REVIEW)[..] else { panic!("it is reviewed once") };
        let task = &asked.said_by("user")[0];
        assert!(
            task.contains("do the task")
                && task.contains("+wrnog")
                && !task.contains("mine.txt")
                && !task.contains(SECRET)
        );
        assert_has(&model.heard("user")[1], "a has a typo");
        if flags.len() == 1 {
            assert!(
                !project.has("by-reviewer") && project.autohand(&["undo"]).code == 0 && !project.has("a")
            );
        }
    }
}

#[test]
fn the_answer_stands_if_nothing_changed_nothing_is_found_or_the_reviewer_fails() {
    for (line, review, count) in each_case([
        ("true", "", 0),
        ("touch a", "**No findings.**", 1),
        ("touch a", "Fine.\n\nNO FINDINGS", 1),
        ("touch a", "", 1),
    ]) {
        let report = if review.is_empty() { http("401 Unauthorized", json!({})) } else { say(review) };
        let model = Model::new([shell(line), say("first")]).for_task(REVIEW, [report]);
        assert_eq!(reflecting().run(&model, &["--yes"]).succeeded().stdout, "first\n");
        assert_eq!(model.requests_for(REVIEW).len(), count);
    }
}

#[test]
fn a_file_that_a_rule_withholds_is_not_in_the_diff() {
    let project = reflecting().with(json!({"permissions": {"blacklist": ["read_file:data.txt"]}}));
    project.write("data.txt", format!("{SECRET}\n"));
    let model = Model::new([shell("echo more >> data.txt")]).for_task(REVIEW, [say("NO FINDINGS")]);
    project.run(&model, &["--yes"]).succeeded();
    assert!(!model.requests_for(REVIEW)[0].body.to_string().contains(SECRET));
}
