//! Substitutions in here-documents. The grammar misses those in backticks, and a `$(` after an indent.

use std::collections::HashMap;

use tree_sitter::Node;

/// The scripts that the shell would run and that are not among `nodes`. `None` if one is never closed.
pub(super) fn overlooked_scripts(line: &str, nodes: &[Node<'_>]) -> Option<Vec<String>> {
    let of_kind = |kind: &'static str| nodes.iter().filter(move |node| node.kind() == kind);
    let parsed: HashMap<usize, usize> =
        of_kind("command_substitution").map(|node| (node.start_byte(), node.end_byte())).collect();
    let mut scripts = Vec::new();
    for body in of_kind("heredoc_redirect").filter_map(|redirect| expanded_body(line, *redirect)) {
        let mut position = body.start_byte();
        while let Some(rest) = line.as_bytes().get(position..body.end_byte()) {
            if let Some(end) = parsed.get(&position) {
                position = *end;
                continue;
            }
            position += match rest {
                [b'\\', ..] => 2,
                // Arithmetic.
                [b'$', b'(', b'(', ..] => 3,
                [b'$', b'(', inner @ ..] => {
                    let script = up_to(b')', inner)?;
                    scripts.push(script.to_owned());
                    script.len() + 3
                }
                [b'`', inner @ ..] => {
                    let script = up_to(b'`', inner)?;
                    scripts.push(script.replace("\\`", "`").replace("\\$", "$"));
                    script.len() + 2
                }
                _ => 1,
            };
        }
    }
    Some(scripts)
}

/// Any quoting in the delimiter makes the body plain text.
fn expanded_body<'a>(line: &str, redirect: Node<'a>) -> Option<Node<'a>> {
    let child = |kind: &str| redirect.children(&mut redirect.walk()).find(|child| child.kind() == kind);
    let delimiter = line.get(child("heredoc_start")?.byte_range())?;
    child("heredoc_body").filter(|_| !delimiter.contains(['\'', '"', '\\']))
}

/// The text before the first `closer` that is neither escaped nor the partner of a `(` in it.
fn up_to(closer: u8, text: &[u8]) -> Option<&str> {
    let (mut bytes, mut depth) = (text.iter().enumerate(), 0_usize);
    while let Some((index, &byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'(' if closer == b')' => depth += 1,
            b')' if depth > 0 => depth -= 1,
            _ if byte == closer => return str::from_utf8(&text[..index]).ok(),
            _ => {}
        }
    }
    None
}
