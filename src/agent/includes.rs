//! Finds the `@path` references in an instructions file.

#[derive(Debug, PartialEq, Eq)]
pub struct Include<'a> {
    pub path: &'a str,
    /// Alone on its line it is surely meant as a file. In a sentence it may be a person or a package.
    pub is_certain: bool,
}

/// Code, in fences or backticks, holds none.
pub fn includes_in(text: &str) -> Vec<Include<'_>> {
    let mut includes = Vec::new();
    let mut open_fence = None;
    for line in text.lines().map(str::trim) {
        let fence = ["```", "~~~"].into_iter().find(|fence| line.starts_with(fence));
        match open_fence {
            Some(_) if fence == open_fence => open_fence = None,
            Some(_) => {}
            None if fence.is_some() => open_fence = fence,
            None => {
                for word in line.split('`').step_by(2).flat_map(str::split_whitespace) {
                    let path = word.trim_start_matches('(').strip_prefix('@').unwrap_or_default();
                    let path = path.trim_end_matches(['.', ',', ';', ':', '!', '?', ')']);
                    includes.extend((!path.is_empty()).then_some(Include { path, is_certain: word == line }));
                }
            }
        }
    }
    includes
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
}
