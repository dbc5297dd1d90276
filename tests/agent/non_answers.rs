//! Replies that neither call a tool nor answer.

use serde_json::json;

use crate::support::harness::{JAILED, Project};
use crate::support::model::{Model, event, reply, say, shell};
use crate::support::{assert_has, each_case};

const WRITTEN: &str =
    r#"<tool_call>{"name": "run_command", "arguments": {"command": "touch made"}}</tool_call>"#;

#[test]
fn the_model_is_reminded_and_then_the_task_fails() {
    let in_reasoning = reply(&event(json!({"reasoning_content": WRITTEN}), None), "stop");
    for (fault, cause) in
        each_case([(say(" "), "was empty"), (say(WRITTEN), "as text"), (in_reasoning, "in its reasoning")])
    {
        let (project, model) =
            (Project::new(), Model::new([fault.clone(), fault.clone(), shell("touch made"), fault.clone()]));
        assert_eq!(project.run(&model, JAILED).succeeded().stdout, "done\n");
        assert!(project.has("made"));
        assert_has(&model.heard("user").concat(), "or give your answer");

        let run = project.run(&Model::new(vec![fault; 3]), JAILED);
        assert_eq!((run.code, run.stdout.as_str()), (1, ""));
        assert_has(&run.stderr, &format!("{cause}, also after 2 reminders"));
    }
}
