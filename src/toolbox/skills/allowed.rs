//! A skill's `allowed-tools`: the calls that need no approval while it is loaded, if the user trusts it.

use crate::config::Matcher;

/// What other agents call our tools.
const OTHER_NAMES: [(&str, &str); 8] = [
    ("bash", "run_command"),
    ("shell", "run_command"),
    ("read", "read_file"),
    ("write", "write_file"),
    ("edit", "write_file"),
    ("grep", "search"),
    ("glob", "list_tree"),
    ("ls", "list_tree"),
];

/// Takes `read_file search` as well as `Read, Bash(git add:*)`. What names no tool of ours is passed over.
pub fn parse(text: &str) -> Vec<Matcher> {
    let mut depth = 0;
    let is_between = |letter: char| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth <= 0 && (letter == ',' || letter.is_whitespace())
    };
    let matcher = |entry: &str| {
        let (name, pattern) = match entry.split_once('(') {
            Some((name, rest)) => (name, rest.strip_suffix(')')?.replace(":*", " *").replace(": *", " *")),
            None => (entry, "*".into()),
        };
        let ours = OTHER_NAMES.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        format!("{}:{pattern}", ours.map_or(name, |(_, ours)| ours)).try_into().ok()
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
        let rules = Vec::from_iter(rules.iter().map(ToString::to_string));
        assert_eq!(rules, ["read_file", "run_command:git add *", "mcp__docs__Find", "write_file:./docs/*"]);
    }
}
