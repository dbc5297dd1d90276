//! Finds every command in a line of any shape. Deny rules are held against these.

use tree_sitter::Node;

/// Each level repeats the text of those inside it, so depth costs memory and time squared.
const MAX_DEPTH: usize = 500;

/// The words of each command, those in substitutions, loops and functions included. A word that
/// the shell would expand is given as written. `None` if the line does not parse, or nests too deeply.
pub fn commands_in(line: &str) -> Option<Vec<Vec<String>>> {
    let tree = super::parse(line)?;
    let mut commands = Vec::new();
    let mut pending = vec![(tree.root_node(), 0)];
    while let Some((node, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return None;
        }
        if matches!(node.kind(), "command" | "declaration_command" | "unset_command") {
            commands.push(words_of(node, line));
        }
        pending.extend(super::children_reversed(node).into_iter().map(|child| (child, depth + 1)));
    }
    Some(commands)
}

fn words_of(command: Node<'_>, line: &str) -> Vec<String> {
    let is_word =
        |node: &Node<'_>| node.kind() != "variable_assignment" && !node.kind().ends_with("_redirect");
    let mut words: Vec<Node<'_>> = command.children(&mut command.walk()).filter(is_word).collect();
    // In `rm >log -rf x` the grammar takes `-rf x` for further targets of the redirection.
    let mut redirect = command.next_sibling();
    while let Some(node) = redirect.filter(|node| node.kind() == "file_redirect") {
        words.extend(node.children_by_field_name("destination", &mut node.walk()).skip(1));
        redirect = node.next_sibling();
    }
    words.iter().filter_map(|word| line.get(word.byte_range())).map(unquoted).collect()
}

fn unquoted(word: &str) -> String {
    match shlex::split(word).as_deref() {
        Some([only]) => only.clone(),
        _ => word.to_owned(),
    }
}
