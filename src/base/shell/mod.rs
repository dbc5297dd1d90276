//! Reading shell lines. For permission rules this only saves prompts, since the kernel confines the command.
//! For `excludedCommands` it is a security boundary: a line that matches runs outside the jail.

mod commands;
mod excluded;
mod excluded_git;
mod heredoc;
mod outline;
mod pattern;
mod plain;
mod quoting;
#[cfg(test)]
mod tests;
mod wrappers;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{ParseOptions, ParseState, Parser, Tree};

pub use self::commands::commands_in;
pub use self::excluded::{Excluded, Route};
pub use self::excluded_git::{NO_HOOKS, UsersRepository};
pub use self::outline::{Outline, Word, script_in};
pub use self::pattern::CommandPattern;
pub use self::plain::PlainLine;
pub use self::quoting::Quoting;
pub use self::wrappers::{all_that_runs, is_wrapper};

/// Linux takes no longer argument, so the shell could not be given a longer line anyway.
pub const MAX_LINE_BYTES: usize = 128 * 1024 - 1;

/// Real lines take milliseconds, but a contrived one can keep the parser busy for minutes.
const PARSE_TIMEOUT: Duration = Duration::from_secs(2);

/// `None` if the line has a syntax error, or is too long or too slow to parse.
fn parse(line: &str) -> Option<Tree> {
    if line.len() > MAX_LINE_BYTES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let start = Instant::now();
    let mut watch = |_: &ParseState| match start.elapsed() < PARSE_TIMEOUT {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    };
    let mut text_from = |offset: usize, _| line.as_bytes().get(offset..).unwrap_or_default();
    let tree = parser.parse_with_options(
        &mut text_from,
        None,
        Some(ParseOptions::new().progress_callback(&mut watch)),
    );
    tree.filter(|tree| !tree.root_node().has_error())
}

/// The children of `node`, in the order in which a stack should receive them.
fn children_reversed(node: tree_sitter::Node<'_>) -> Vec<tree_sitter::Node<'_>> {
    let mut children: Vec<_> = node.children(&mut node.walk()).collect();
    children.reverse();
    children
}
