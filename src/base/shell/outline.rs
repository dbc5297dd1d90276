//! Where a line's words, redirections and inline files are.

use std::ops::Range;

use super::commands::{nodes_of, unquoted, word_nodes};
use super::wrappers::{SHELLS, is_wrapper, script_among};

pub struct Word {
    pub place: Range<usize>,
    /// Without its quotes.
    pub text: String,
}

#[derive(Default)]
pub struct Outline {
    pub commands: Vec<Vec<Word>>,
    pub read: Vec<Word>,
    pub written: Vec<Word>,
    /// Here-documents and here-strings.
    pub contents: Vec<Range<usize>>,
}

impl Outline {
    /// `None` if the line does not parse.
    pub fn of(line: &str) -> Option<Self> {
        let (tree, mut outline) = (super::parse(line)?, Self::default());
        let word = |node: tree_sitter::Node<'_>| {
            Some(Word { place: node.byte_range(), text: unquoted(line.get(node.byte_range())?) })
        };
        for node in nodes_of(&tree)? {
            match node.kind() {
                "command" => outline.commands.push(word_nodes(node).into_iter().filter_map(word).collect()),
                "heredoc_body" => outline.contents.push(node.byte_range()),
                "herestring_redirect" => {
                    outline.contents.extend(node.named_child(0).map(|text| text.byte_range()))
                }
                "file_redirect" => {
                    let Some(target) =
                        node.child_by_field_name("destination").filter(|it| it.kind() != "number")
                    else {
                        continue;
                    };
                    let writes =
                        line.get(node.start_byte()..target.start_byte()).is_some_and(|it| it.contains('>'));
                    if writes { &mut outline.written } else { &mut outline.read }.extend(word(target));
                }
                _ => {}
            }
        }
        Some(outline)
    }
}

/// The script in `sh -c SCRIPT`, which a wrapper such as `env` may start.
pub fn script_in(words: &[Word]) -> Option<&Word> {
    let names = || words.iter().filter_map(|word| word.text.rsplit('/').next());
    names().next().filter(|name| is_wrapper(name))?;
    let arguments = &words[names().position(|name| SHELLS.contains(&name))? + 1..];
    arguments.get(script_among(arguments.iter().map(|word| &*word.text))?)
}
