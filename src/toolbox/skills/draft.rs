//! The model looks at the project and drafts skills. Autohand writes the files, so a
//! draft is instructions alone and can ask for nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::bundle::{Bundle, BundleEntry};
use super::manifest::{FILE_NAME, plain_name};

const MAX_DRAFTS: usize = 3;

pub const TASK: &str = "Study this project: its languages, frameworks, layout, and how it is built, tested and released. \
Then draft up to 3 skills: instructions that would help an agent with work that recurs here, and that the listed skills do not \
cover. Name only commands and paths that you have seen. Change no file. Answer with a JSON array and nothing else, each entry \
{\"name\": \"lower-case-with-hyphens\", \"description\": \"what it is for and when to use it\", \"instructions\": \"Markdown\"}.";

#[derive(Deserialize)]
pub struct Draft {
    name: String,
    description: String,
    instructions: String,
}

/// Each draft in the model's answer, with its name.
pub fn parse(answer: &str) -> Result<Vec<(String, Bundle)>> {
    let drafts = json_in(answer, '[', |drafts: &Vec<Draft>| !drafts.is_empty());
    let drafts = drafts.context("the model's answer holds no list of skills")?;
    drafts.into_iter().take(MAX_DRAFTS).map(pack).collect()
}

/// The first value that starts with `opening` and is wanted. Models put prose and code fences around what was asked for.
pub fn json_in<T: DeserializeOwned>(
    answer: &str,
    opening: char,
    is_wanted: impl Fn(&T) -> bool,
) -> Option<T> {
    let value_at =
        |start: usize| serde_json::Deserializer::from_str(&answer[start..]).into_iter().next()?.ok();
    answer.match_indices(opening).take(100).filter_map(|(start, _)| value_at(start)).find(is_wanted)
}

pub fn pack(Draft { name, description, instructions }: Draft) -> Result<(String, Bundle)> {
    let name = plain_name(&name);
    ensure!(
        !name.is_empty() && !instructions.trim().is_empty(),
        "the model drafted a skill with no name or no instructions"
    );
    // A JSON string is a YAML one, and stays on its line.
    let description = Value::from(description.split_whitespace().collect::<Vec<_>>().join(" "));
    let text = format!(
        "---\nname: {}\ndescription: {description}\n---\n\n{}\n",
        Value::from(&*name),
        instructions.trim()
    );
    let bundle = Bundle::try_from(BTreeMap::from([(
        FILE_NAME.into(),
        BundleEntry::File { bytes: text.into(), is_executable: false },
    )]))?;
    bundle.manifest(&name)?;
    Ok((name, bundle))
}
