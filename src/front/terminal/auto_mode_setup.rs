//! `/auto-mode-setup`: the model interviews the user and proposes rules, which only the user's yes saves.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::worker::Worker;
use crate::config::{AUTO_MODE_DEFAULTS, ConfigEdit, ConfigEditor, UserFile};
use crate::toolbox::skills::draft::json_in;
use crate::toolbox::subagents::Subagent;

const LISTS: [&str; 4] = ["environment", "allow", "soft_deny", "hard_deny"];
const TASK: &str = r#"In auto mode a classifier approves or denies a coding agent's tool calls, by rules in plain language. Hard deny always wins. Soft deny yields to an allow rule, or to the user's explicit request. The environment says what is trusted. With ask_user, find out in at most four questions what this user's work needs beyond the rules below: which hosts and systems are theirs, what may run unasked, and what never may. Take rules only from the user's own answers. Then answer with one JSON object and nothing else, with only the rules to add: {"environment": [], "allow": [], "soft_deny": [], "hard_deny": []}"#;

type Rules = BTreeMap<String, Vec<String>>;

impl Worker {
    pub fn set_up_auto_mode(&mut self, focus: &str) -> Result<()> {
        let task = format!(
            "{TASK}\n\n{}\nThe user says so far: {focus}",
            self.session.settings().config.auto_mode.rules()
        );
        let report =
            self.session.consult(Subagent::interviewer(), "rules for auto mode", task, &mut self.relay)?;
        let has_only_lists = |rules: &Rules| rules.keys().all(|list| LISTS.contains(&&**list));
        let mut rules = json_in(&report, '{', has_only_lists).context("the model's answer holds no rules")?;
        rules.retain(|_, list| !list.is_empty());
        ensure!(!rules.is_empty(), "the model proposes no rule");
        let shown: String = rules
            .iter()
            .flat_map(|(list, all)| all.iter().map(move |rule| format!("{list}: {rule}\n")))
            .collect();
        self.relay.tell(move |app| {
            let title = app.appearance.say("Add these rules to your config?", "将这些规则加入你的配置？");
            app.confirm(title.into(), &shown, |worker| worker.add_auto_mode_rules(rules));
        });
        Ok(())
    }

    /// A list that is new keeps the built-in rules.
    fn add_auto_mode_rules(&mut self, rules: Rules) -> Result<()> {
        let options = &self.session.settings().options;
        let mut editor =
            ConfigEditor::open(&UserFile::location(&options.host, options.sandbox.config.as_deref())?)?;
        let old = Value::from(editor.table()?);
        let edit = |(list, added): (String, Vec<String>)| {
            let mut all =
                old["autoMode"][&list].as_array().cloned().unwrap_or(vec![AUTO_MODE_DEFAULTS.into()]);
            all.extend(Vec::from_iter(added.into_iter().map(Value::from).filter(|rule| !all.contains(rule))));
            ConfigEdit::set(&["autoMode", &list], all)
        };
        editor.apply(&Vec::from_iter(rules.into_iter().map(edit)))?;
        editor.save()?;
        self.session.reload_auto_mode().map(|()| self.say("Saved.", "已保存。"))
    }
}
