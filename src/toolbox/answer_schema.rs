//! `--output-schema`: the answer is the arguments of a tool, since every provider can call one, and is checked here.

use anyhow::Result;
use serde_json::{Value, json};

use super::mcp::portable;
use super::schema::Schema;
use crate::protocol::{Outcome, Status, ToolError, ToolSpec};

pub const SUBMIT: &str = "submit";
/// The argument that holds an answer which may be no object.
const WRAPPER: &str = "value";
const MAX_MISFITS: u32 = 4;

#[derive(Clone)]
pub struct AnswerSchema {
    schema: Schema,
    misfits: u32,
    /// The latest answer that fits, as one line.
    submitted: Option<String>,
}

impl AnswerSchema {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { schema: Schema::compile(serde_json::from_str(text)?)?, misfits: 0, submitted: None })
    }

    fn is_wrapped(&self) -> bool {
        self.schema.written["type"] != "object" || self.schema.written.get("properties").is_none()
    }

    /// Not every provider takes every schema as parameters, so the description has it as it is.
    pub(super) fn spec(&self) -> ToolSpec {
        let mut parameters = self.schema.written.clone();
        if self.is_wrapped() {
            let tables = ["$defs", "definitions"]
                .map(|key| Some((key.to_owned(), parameters.as_object_mut()?.remove(key)?)));
            parameters = json!({"properties": {WRAPPER: parameters}, "required": [WRAPPER]});
            tables.into_iter().flatten().for_each(|(key, table)| parameters[key] = table);
        }
        let subject = if self.is_wrapped() { format!("`{WRAPPER}`") } else { "The arguments".into() };
        let description = format!(
            "Give your final answer. It ends the task, and no other answer counts. {subject} must fit this schema: {}",
            self.schema.written
        );
        ToolSpec { name: SUBMIT.into(), description, parameters: portable(parameters) }
    }

    pub(super) fn submit(&mut self, arguments: &Value) -> Result<Outcome, ToolError> {
        let answer = if self.is_wrapped() { arguments.get(WRAPPER) } else { Some(arguments) };
        match self.check(answer).map_err(ToolError::Fatal)? {
            None => Ok(Outcome::new(Status::Ok, "The answer fits.")),
            Some(misfit) => Err(ToolError::Failed(misfit)),
        }
    }

    /// For an answer in plain text. Returns what to tell the model, unless that is JSON which fits.
    pub fn submit_text(&mut self, text: &str) -> Result<Option<String>> {
        let bare = text.trim().trim_start_matches("```json").trim_matches('`');
        self.check(serde_json::from_str(bare).ok().as_ref())
    }

    pub fn take_answer(&mut self) -> Option<String> {
        self.submitted.take().inspect(|_| self.misfits = 0)
    }

    fn check(&mut self, answer: Option<&Value>) -> Result<Option<String>> {
        let misfit = match answer.map(|answer| (answer, self.schema.check(answer))) {
            Some((answer, Ok(()))) => {
                self.submitted = Some(answer.to_string());
                return Ok(None);
            }
            Some((_, Err(misfit))) => misfit,
            None => "there is no JSON value ".to_owned(),
        };
        self.misfits += 1;
        anyhow::ensure!(
            self.misfits < MAX_MISFITS,
            "no answer has fitted --output-schema in {MAX_MISFITS} tries: {misfit}"
        );
        Ok(Some(format!("the answer does not fit the schema: {misfit}- Call `{SUBMIT}` with one that does.")))
    }
}
