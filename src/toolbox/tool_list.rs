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

/// Takes `read_file search` as well as `Read, Bash(git add:*)`. What names no tool of ours is passed over.
pub fn parse(text: &str) -> Vec<Result<Matcher, String>> {
    let mut depth = 0;
    let is_between = |letter: char| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth <= 0 && (letter == ',' || letter.is_whitespace())
    };
    let matcher = |entry: &str| {
        let (name, rest) = entry.split_once('(').unwrap_or((entry, "*)"));
        let ours = OTHER_NAMES.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        let tool = ToolPattern::try_from(ours.map_or(name, |(_, ours)| ours).to_owned()).ok()?;
        let pattern = rest.strip_suffix(')').ok_or_else(|| "it has no `)`".to_owned());
        let rule =
            pattern.map(|pattern| format!("{tool}:{}", pattern.replace(":*", " *").replace(": *", " *")));
        Some(rule.and_then(Matcher::try_from).map_err(|cause| format!("{entry}: {cause}")))
    };
    text.split(is_between).filter_map(matcher).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_entry_becomes_a_rule_unless_it_is_not_understood() {
        let rules = super::parse(
            "Read, BASH(git add:*) WebSearch mcp__docs__Find,Edit(./docs/*) Bash(a; b) Bash(open",
        );
        let rules = Vec::from_iter(rules.iter().flatten().map(ToString::to_string));
        assert_eq!(rules, ["read_file", "run_command:git add *", "mcp__docs__Find", "write_file:./docs/*"]);
    }
}
