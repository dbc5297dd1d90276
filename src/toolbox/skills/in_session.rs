//! Lets a loaded skill's own command lines, such as `python scripts/fill.py`, work in the session's jail.
//!
//! That grants the skill nothing: the model could as well copy a script there, and each line needs its approval.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::bundle::Bundle;
use super::catalog::Skill;
use crate::base::files;
use crate::base::shell::{Outline, Word};
use crate::broker::{Broker, SKILLS_VARIABLE};

/// The programs that take a script, and the words that come before one.
const RUNNERS: &str = "python node bun deno tsx npx ruby perl bash sh source uv run env timeout nohup";

pub struct LoadedSkill {
    pub name: String,
    pub files: BTreeSet<String>,
    place: Place,
}

enum Place {
    /// The jail can read it there.
    Workspace(PathBuf),
    /// The jail gets a copy.
    Hidden(Bundle),
}

impl LoadedSkill {
    pub fn new(skill: &Skill, content: Bundle, broker: &Broker) -> Self {
        let content = content.without_hidden_files();
        let (name, files) = (skill.name.clone(), content.paths().map(String::from).collect());
        let is_in_workspace = skill.real_folder.starts_with(&broker.spec().workspace().root);
        Self {
            name,
            files,
            place: if is_in_workspace {
                Place::Workspace(skill.folder.clone())
            } else {
                Place::Hidden(content)
            },
        }
    }

    /// Its folder as a shell reads it. A copy moves when the jail is replaced, so that has a variable.
    pub fn folder_for_commands(&self) -> String {
        match &self.place {
            Place::Workspace(folder) => folder.to_string_lossy().into(),
            Place::Hidden(_) => format!("${SKILLS_VARIABLE}/{}", self.name),
        }
    }

    /// Makes the copy, unless the present jail has it or needs none.
    fn folder_in(&self, broker: &Broker) -> Result<PathBuf> {
        let content = match &self.place {
            Place::Workspace(folder) => return Ok(folder.clone()),
            Place::Hidden(content) => content,
        };
        let (all, copy) = (broker.skill_copies(), broker.skill_copies().join(&self.name));
        if !copy.exists() {
            let draft = files::create_private(&all).and_then(|()| tempfile::tempdir_in(&all))?;
            content.write(draft.path()).and_then(|()| Ok(std::fs::rename(draft.path(), &copy)?))?;
        }
        Ok(copy)
    }
}

/// Readies the skills' files, and returns `line` so that each script and Python module that it runs from one of them
/// is found. The shell decides when it gets there: a file of that name in its folder goes first, and then the skill
/// that was loaded last.
pub fn resolve_scripts(line: &str, skills: &[LoadedSkill], broker: &Broker) -> Result<String> {
    let folders = skills
        .iter()
        .map(|it| it.folder_in(broker).with_context(|| format!("cannot copy the skill {}", it.name)));
    let (folders, mut line) = (folders.collect::<Result<Vec<_>>>()?, line.to_owned());
    let commands =
        if skills.is_empty() { Vec::new() } else { Outline::of(&line).unwrap_or_default().commands };
    let mut edits = Vec::new();
    for words in &commands {
        let Some((script, is_module)) = script_among(words) else { continue };
        let name = match is_module {
            true => format!("{}.py", script.text.replace('.', "/")),
            false => script.text.trim_start_matches("./").into(),
        };
        let Some((_, folder)) = skills.iter().zip(&folders).rfind(|(skill, _)| skill.files.contains(&name))
        else {
            continue;
        };
        let folder = folder.to_string_lossy();
        let (quoted, folder) = (shlex::try_quote(&name)?, shlex::try_quote(&folder)?);
        let unless_here =
            |otherwise: &str| format!("\"$([ -e {quoted} ] && printf . || printf %s {otherwise})\"");
        if name.ends_with(".py") {
            let start = words[0].place.start;
            edits.push((
                start..start,
                format!("PYTHONPATH=\"${{PYTHONPATH:+$PYTHONPATH:}}\"{} ", unless_here(&folder)),
            ));
        }
        if !is_module {
            edits.push((script.place.clone(), format!("{}/{quoted}", unless_here(&folder))));
        }
    }
    edits.sort_by_key(|(place, _)| (place.start, place.end));
    edits.into_iter().rev().for_each(|(place, text)| line.replace_range(place, &text));
    Ok(line)
}

/// The word that names what the command runs, if that can be a file, and whether it follows `-m`.
fn script_among(words: &[Word]) -> Option<(&Word, bool)> {
    let comes_before = |text: &str| {
        let program = text.rsplit('/').next().unwrap_or(text);
        // Nothing is left of `.` and of a number of seconds.
        let program = program.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
        program.is_empty() || text.starts_with('-') || RUNNERS.split(' ').any(|it| it == program)
    };
    let position = words.iter().position(|word| !comes_before(&word.text))?;
    let word = words.get(position).filter(|word| position > 0 || word.text.contains('/'))?;
    Some((word, words[..position].last().is_some_and(|it| it.text == "-m")))
}
