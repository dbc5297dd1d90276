//! Finds every command in a line of any shape. Deny rules are matched against each of them.

use tree_sitter::{Node, Tree};

use super::heredoc::overlooked_scripts;

/// Each level repeats the text of those inside it, so depth costs memory and time squared.
const MAX_DEPTH: usize = 500;
/// Each level parses its part of the line again.
const MAX_HEREDOC_DEPTH: usize = 8;
const JOINED: [&str; 3] = ["list", "pipeline", "negated_command"];

/// The words of each command, those in substitutions, loops and functions included. A word that
/// the shell would expand is given as written. `None` if the line does not parse, or nests too deeply.
pub fn commands_in(line: &str) -> Option<Vec<Vec<String>>> {
    commands_within(line, MAX_HEREDOC_DEPTH)
}

fn commands_within(line: &str, levels_left: usize) -> Option<Vec<Vec<String>>> {
    let tree = super::parse(line)?;
    let nodes = nodes_of(&tree)?;
    let is_command =
        |node: &Node<'_>| matches!(node.kind(), "command" | "declaration_command" | "unset_command");
    let words = |command| {
        word_nodes(command).iter().filter_map(|word| line.get(word.byte_range())).map(unquoted).collect()
    };
    let mut commands: Vec<Vec<String>> = nodes.iter().copied().filter(is_command).map(words).collect();
    for script in overlooked_scripts(line, &nodes)? {
        commands.extend(commands_within(&script, levels_left.checked_sub(1)?)?);
    }
    Some(commands)
}

/// Every node, in the order of the text. `None` if they nest too deeply.
pub(super) fn nodes_of(tree: &Tree) -> Option<Vec<Node<'_>>> {
    let (mut nodes, mut pending) = (Vec::new(), vec![(tree.root_node(), 0)]);
    while let Some((node, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return None;
        }
        nodes.push(node);
        pending.extend(super::children_reversed(node).into_iter().map(|child| (child, depth + 1)));
    }
    Some(nodes)
}

pub(super) fn word_nodes(command: Node<'_>) -> Vec<Node<'_>> {
    let is_word =
        |node: &Node<'_>| node.kind() != "variable_assignment" && !node.kind().ends_with("_redirect");
    let mut words: Vec<Node<'_>> = command.children(&mut command.walk()).filter(is_word).collect();
    // In `rm >log -rf x` the grammar takes `-rf x` for further targets of the redirection.
    // After the last command of a list or a pipeline, it attaches the redirection to the whole list.
    let mut last = command;
    while let Some(whole) =
        last.parent().filter(|it| last.next_sibling().is_none() && JOINED.contains(&it.kind()))
    {
        last = whole;
    }
    let mut redirect = last.next_sibling();
    while let Some(node) = redirect.filter(|node| node.kind() == "file_redirect") {
        words.extend(node.children_by_field_name("destination", &mut node.walk()).skip(1));
        redirect = node.next_sibling();
    }
    words
}

pub(super) fn unquoted(word: &str) -> String {
    if let Some(text) = word.strip_prefix("$'").and_then(|rest| rest.strip_suffix('\'')) {
        return text.replace("\\n", "\n").replace("\\t", "\t").replace("\\'", "'");
    }
    match shlex::split(word).as_deref() {
        Some([only]) => only.clone(),
        _ => word.to_owned(),
    }
}
