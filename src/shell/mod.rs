//! Reading shell lines. This only saves prompts and picks a place to run: the kernel is the boundary.

mod excluded;
mod pattern;
mod plain;
mod survey;
#[cfg(test)]
mod tests;

use tree_sitter::{Parser, Tree};

pub use self::excluded::{Excluded, Route};
pub use self::pattern::{CommandPattern, wildcard_matches};
pub use self::plain::PlainLine;
pub use self::survey::commands_in;

/// Linux takes no longer argument, so the shell could not be given a longer line anyway.
pub const MAX_LINE_BYTES: usize = 128 * 1024 - 1;

/// `None` if the line has a syntax error.
fn parse(line: &str) -> Option<Tree> {
    if line.len() > MAX_LINE_BYTES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse(line, None).filter(|tree| !tree.root_node().has_error())
}

/// The children of `node`, in the order in which a stack should receive them.
fn children_reversed(node: tree_sitter::Node<'_>) -> Vec<tree_sitter::Node<'_>> {
    let mut children: Vec<_> = node.children(&mut node.walk()).collect();
    children.reverse();
    children
}
