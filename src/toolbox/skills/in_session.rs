//! Lets a loaded skill's own command lines, such as `python scripts/fill.py`, work in the session's jail.
//!
//! That grants the skill nothing: the model could as well copy a script there, and each line needs its approval.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bundle::Bundle;
use super::catalog::Skill;
use crate::base::files;
use crate::base::shell::{Outline, Word};
use crate::broker::{Broker, SKILLS_VARIABLE};

/// The programs that take a script, and the words that come before one.
const RUNNERS: [&str; 14] = [
    "python", "node", "bun", "deno", "tsx", "npx", "ruby", "perl", "bash", "sh", "source", "uv", "run", "env",
];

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

/// Readies the skills' files, and returns `line` with the full path of each script that it runs from one of them.
/// A file of that name in `directory` goes first, and then the skill that was loaded last.
pub fn resolve_scripts(
    line: &str,
    directory: &Path,
    skills: &[LoadedSkill],
    broker: &Broker,
) -> Result<String> {
    let folders = skills
        .iter()
        .map(|it| it.folder_in(broker).with_context(|| format!("cannot copy the skill {}", it.name)));
    let (folders, mut line) = (folders.collect::<Result<Vec<_>>>()?, line.to_owned());
    let commands =
        if skills.is_empty() { Vec::new() } else { Outline::of(&line).unwrap_or_default().commands };
    let mut scripts = Vec::from_iter(commands.iter().filter_map(|words| script_among(words)));
    scripts.sort_by_key(|word| word.place.start);
    for Word { place, text } in scripts.into_iter().rev() {
        let name = text.trim_start_matches("./");
        let owner = skills.iter().zip(&folders).rfind(|(skill, _)| skill.files.contains(name));
        if let Some((_, folder)) = owner.filter(|_| directory.join(name).symlink_metadata().is_err()) {
            line.replace_range(place.clone(), &shlex::try_quote(&folder.join(name).to_string_lossy())?);
        }
    }
    Ok(line)
}

/// The word that names what the command runs, if that can be a file.
fn script_among(words: &[Word]) -> Option<&Word> {
    let is_runner = |text: &str| {
        let program = text.rsplit('/').next().unwrap_or(text);
        text == "."
            || RUNNERS.contains(&program.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
    };
    let position = words.iter().position(|word| !is_runner(&word.text) && !word.text.starts_with('-'))?;
    words.get(position).filter(|word| position > 0 || word.text.contains('/'))
}
