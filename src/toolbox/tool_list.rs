//! A list of tools in a skill's or a subagent's front matter, which may have been written for another agent.

use crate::config::{Matcher, ToolPattern};

/// What other agents call our tools.
const OTHER_NAMES: [(&str, &str); 13] = [
    ("bash", "run_command"),
    ("shell", "run_command"),
    ("read", "read_file"),
    ("write", "write_file"),
    ("edit", "write_file"),
    ("grep", "search"),
    ("glob", "list_tree"),
    ("ls", "list_tree"),
    ("multiedit", "write_file"),
    ("webfetch", "web_fetch"),
    ("todowrite", "update_plan"),
    ("skill", "load_skill"),
    ("run_shell_command", "run_command"),
];

/// Other agents have these, and we have none like them.
const ABSENT: &str = "agent askuserquestion bashoutput enterplanmode exitplanmode killbash killshell lsp monitor notebookedit \
    notebookread powershell slashcommand task websearch";

/// Takes `read_file search` as well as `Read, Bash(git add:*)`. What names no tool of ours is passed over.
pub fn parse(text: &str) -> Vec<Result<Matcher, String>> {
    let matcher = |entry: &str| {
        let (name, rest) = entry.split_once('(').unwrap_or((entry, "*)"));
        let (tool, pattern) = (ours(name)?, rest.strip_suffix(')').ok_or_else(|| "it has no `)`".to_owned()));
        let rule =
            pattern.map(|pattern| format!("{tool}:{}", pattern.replace(":*", " *").replace(": *", " *")));
        Some(rule.and_then(Matcher::try_from).map_err(|cause| format!("{entry}: {cause}")))
    };
    entries(text).filter_map(matcher).collect()
}

/// The first name that is no agent's tool, and so may be mistyped.
pub fn unknown_in(text: &str) -> Option<&str> {
    let mut names = entries(text).filter_map(|entry| entry.split('(').next());
    names.find(|name| ours(name).is_none() && !ABSENT.split(' ').any(|it| it.eq_ignore_ascii_case(name)))
}

/// A space before `(` does not end an entry, or `Bash (git log:*)` would allow every command.
fn entries(text: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut start, mut all) = (0, 0, Vec::new());
    for (place, letter) in text.char_indices() {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        let is_separator = depth <= 0 && (letter == ',' || letter.is_whitespace());
        if is_separator && (place == start || !text[place..].trim_start().starts_with('(')) {
            all.push(&text[start..place]);
            start = place + letter.len_utf8();
        }
    }
    all.into_iter().chain([&text[start..]]).filter(|entry| !entry.is_empty())
}

fn ours(name: &str) -> Option<ToolPattern> {
    let name = name.trim();
    let known = OTHER_NAMES.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
    known.map_or(name, |(_, ours)| ours).to_owned().try_into().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_entry_becomes_a_rule_unless_it_is_not_understood() {
        let rules = super::parse(
            "Read, BASH(git add:*) WebSearch mcp__docs__Find,Edit  (./docs/*) Bash(a; b) Bash(open",
        );
        let rules = Vec::from_iter(rules.iter().flatten().map(ToString::to_string));
        assert_eq!(rules, ["read_file", "run_command:git add *", "mcp__docs__Find", "write_file:./docs/*"]);
    }
}
