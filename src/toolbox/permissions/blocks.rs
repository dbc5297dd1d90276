//! The few commands that no mode and no rule allows. The jail does the real work.

use std::path::Path;

use super::action::Action;
use crate::base::shell::all_that_runs;
use crate::config::Anchors;

/// A line that does not parse passes: the grammar lacks some of bash, and the jail still holds.
pub fn against(action: Action<'_>, anchors: &Anchors) -> Option<String> {
    let Action::Command { line, .. } = action else { return None };
    let blocked = all_that_runs(line)?.iter().find_map(|words| {
        let (program, arguments) = words.split_first()?;
        match program.as_str() {
            "sudo" => Some("sudo"),
            _ if program == "mkfs" || program.starts_with("mkfs.") => Some("mkfs"),
            "rm" if arguments.iter().any(|it| is_recursive(it))
                && arguments.iter().any(|it| is_root_or_home(it, anchors)) =>
            {
                Some("removing the root or home folder")
            }
            _ => None,
        }
    });
    blocked.map(|what| format!("{what} is blocked in every mode"))
}

fn is_recursive(word: &str) -> bool {
    word == "--recursive" || (word.starts_with('-') && !word.starts_with("--") && word.contains(['r', 'R']))
}

fn is_root_or_home(word: &str, anchors: &Anchors) -> bool {
    let folder = Path::new(word.strip_suffix('*').filter(|rest| rest.ends_with('/')).unwrap_or(word));
    folder == anchors.home || ["/", "~", "$HOME", "${HOME}"].iter().any(|vital| folder == Path::new(vital))
}
