//! A skill's `allowed-tools`. It takes tools away, and approves none.

use crate::base::shell::{CommandPattern, commands_in};
use crate::base::wildcard;

/// What other agents call our tools. A job's tools go with the one that starts it.
const OTHER_NAMES: [(&str, &str); 9] = [
    ("bash", "run_command job_output job_stop"),
    ("shell", "run_command job_output job_stop"),
    ("run_command", "run_command job_output job_stop"),
    ("read", "read_file"),
    ("write", "write_file"),
    ("edit", "edit_file apply_patch"),
    ("grep", "search"),
    ("glob", "list_tree"),
    ("ls", "list_tree"),
];

#[derive(Clone, Debug)]
pub struct AllowedTools {
    /// In lower case. They may hold a `*`.
    names: Vec<String>,
    /// `None` if any command may run.
    commands: Option<Vec<String>>,
}

/// Every tool.
impl Default for AllowedTools {
    fn default() -> Self {
        Self { names: vec!["*".into()], commands: None }
    }
}

impl AllowedTools {
    /// Takes `read_file search` as well as `Read, Bash(git add:*)`.
    pub fn parse(text: &str) -> Self {
        let mut allowed = Self { names: Vec::new(), commands: Some(Vec::new()) };
        let mut depth = 0;
        let is_between = |letter: char| {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            depth <= 0 && (letter == ',' || letter.is_whitespace())
        };
        for entry in text.split(is_between).filter(|entry| !entry.is_empty()) {
            let (name, pattern) =
                entry.split_once('(').map_or((entry, None), |(name, rest)| (name, rest.strip_suffix(')')));
            let name = name.to_lowercase();
            let ours = OTHER_NAMES.iter().find(|(other, _)| *other == name).map_or(&*name, |(_, ours)| ours);
            allowed.names.extend(ours.split(' ').map(String::from));
            match (
                wildcard::matches(ours.split(' ').next().unwrap_or(ours), "run_command"),
                pattern,
                &mut allowed.commands,
            ) {
                (true, Some(pattern), Some(patterns)) => {
                    patterns.push(pattern.replace(":*", " *").replace(": *", " *"))
                }
                (true, None, commands) => *commands = None,
                _ => {}
            }
        }
        allowed
    }

    pub fn has(&self, tool: &str) -> bool {
        self.names.iter().any(|name| wildcard::matches(name, tool.to_lowercase()))
    }

    pub fn admits_line(&self, line: &str) -> bool {
        let Some(patterns) = &self.commands else { return true };
        let patterns: Vec<_> = patterns.iter().filter_map(|pattern| CommandPattern::new(pattern)).collect();
        let is_listed = |words: &Vec<String>| patterns.iter().any(|pattern| pattern.admits(words));
        commands_in(line).is_some_and(|commands| commands.iter().all(is_listed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_name_the_same_tools() {
        for text in ["read_file search run_command", "Read, Grep,Bash WebFetch"] {
            let allowed = AllowedTools::parse(text);
            assert!(["read_file", "search", "run_command", "job_stop"].iter().all(|tool| allowed.has(tool)));
            assert!(!allowed.has("write_file") && allowed.admits_line("anything"));
        }
    }

    #[test]
    fn a_pattern_holds_for_every_command_of_a_line() {
        let allowed = AllowedTools::parse("Bash(git add:*) Bash(make test), mcp__docs__*");
        assert!(allowed.admits_line("git add a b && make test") && allowed.has("mcp__docs__Find"));
        assert!(!allowed.admits_line("git add a && git push") && !allowed.has("mcp__other__find"));
    }
}
