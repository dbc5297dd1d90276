//! Whether the shell would expand a variable at a place in a line.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// Outside quotes, or in double ones.
    Expands,
    Single,
    /// In `$'...'`, or in a here-document with a quoted delimiter.
    OtherLiteral,
}

impl Quoting {
    /// `None` if the line cannot be parsed.
    pub fn at(line: &str, offset: usize) -> Option<Self> {
        let tree = super::parse(line)?;
        let node = tree.root_node().descendant_for_byte_range(offset, offset + 1)?;
        let has_quoted_delimiter = || {
            let mut before = std::iter::successors(Some(node), tree_sitter::Node::prev_sibling);
            let start = before.find(|it| it.kind() == "heredoc_start");
            start.is_some_and(|start| line[start.byte_range()].contains(['\'', '"', '\\']))
        };
        Some(match node.kind() {
            "raw_string" => Self::Single,
            "ansi_c_string" => Self::OtherLiteral,
            "heredoc_body" if has_quoted_delimiter() => Self::OtherLiteral,
            _ => Self::Expands,
        })
    }
}
