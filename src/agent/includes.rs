//! Finds the `@path` references in an instructions file.

#[derive(Debug, PartialEq, Eq)]
pub struct Include<'a> {
    pub path: &'a str,
    /// Alone on its line or in a list item, it is surely meant as a file. In a sentence it may be a person or a package.
    pub is_certain: bool,
}

/// Skips code in fences or backticks.
pub fn includes_in(text: &str) -> Vec<Include<'_>> {
    let mut includes = Vec::new();
    let mut open_fence = None;
    for line in text.lines().map(str::trim) {
        match (open_fence, fence_of(line)) {
            // A longer fence can quote a shorter one.
            (Some(open), Some(fence)) if fence == line && fence.starts_with(open) => open_fence = None,
            (Some(_), _) => {}
            (None, Some(fence)) => open_fence = Some(fence),
            (None, None) => includes.extend(includes_in_line(line)),
        }
    }
    includes
}

fn fence_of(line: &str) -> Option<&str> {
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (fence, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    // With more backticks after it, it is code within the line.
    (fence.len() >= 3 && !rest.contains('`')).then_some(fence)
}

fn includes_in_line(line: &str) -> impl Iterator<Item = Include<'_>> {
    let item = line.trim_start_matches(['-', '*', ' ']);
    line.split('`').step_by(2).flat_map(str::split_whitespace).filter_map(move |word| {
        let path = word.trim_start_matches(['(', '*']).strip_prefix('@')?;
        let path = path.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '*']);
        (!path.is_empty()).then_some(Include { path, is_certain: word == item })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_found_outside_code() {
        let text = "@a.md\r\nSee (@../b.md), not me@c.test or `@d`.\n```\n@e\n~~~\n@f\n```\n@ @~/g";
        let found: Vec<_> = includes_in(text).iter().map(|it| (it.path, it.is_certain)).collect();
        assert_eq!(found, [("a.md", true), ("../b.md", false), ("~/g", false)]);
    }

    #[test]
    fn fences_end_where_markdown_ends_them() {
        let text = "````md\n```\n@quoted\n```\n````\n```make``` builds\n- @listed\nRead **@bold**.";
        let found: Vec<_> = includes_in(text).iter().map(|it| (it.path, it.is_certain)).collect();
        assert_eq!(found, [("listed", true), ("bold", false)]);
    }
}
