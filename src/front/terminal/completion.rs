//! The list that opens for `@`, `$` and `/`.

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};

const MAX_OFFERS: usize = 50;
const MAX_QUERY_BYTES: usize = 200;

/// What can be named, as it was last seen. Skills and commands come with their descriptions.
#[derive(Default)]
pub struct Completions {
    pub paths: Vec<String>,
    pub skills: Vec<(String, String)>,
    pub commands: Vec<(String, String)>,
}

pub struct Completion {
    pub sigil: char,
    /// Where the sigil is in the editor.
    pub start: usize,
    pub offers: Vec<(String, String)>,
    pub selected: usize,
}

impl Completion {
    /// For the word that ends at the cursor.
    pub fn of<'a>(
        before_cursor: &str,
        index: &'a Completions,
        built_in: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Option<Self> {
        let word =
            before_cursor.rsplit(char::is_whitespace).next().filter(|it| it.len() < MAX_QUERY_BYTES)?;
        let (start, sigil) = (before_cursor.len() - word.len(), word.chars().next()?);
        let query = &word[sigil.len_utf8()..];
        fn described(list: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
            list.iter().map(|(name, about)| (name.as_str(), about.as_str()))
        }
        let candidates: Vec<(&str, &str)> = match sigil {
            _ if before_cursor.starts_with('!') => return None,
            '@' => index
                .paths
                .iter()
                .filter(|path| !path.ends_with('/') || *path != query)
                .map(|path| (path.as_str(), ""))
                .collect(),
            '$' => described(&index.skills).collect(),
            '/' if start == 0 => {
                built_in.chain(described(&index.commands)).chain(described(&index.skills)).collect()
            }
            _ => return None,
        };
        let pattern = Pattern::new(query, CaseMatching::Smart, Normalization::Smart, AtomKind::Fuzzy);
        let (mut matcher, mut letters) = (Matcher::new(Config::DEFAULT.match_paths()), Vec::new());
        let mut ranked = Vec::new();
        for (name, about) in candidates {
            if let Some(score) = pattern.score(Utf32Str::new(name, &mut letters), &mut matcher) {
                let depth = name.trim_end_matches('/').matches('/').count();
                ranked.push((
                    (name != query, !name.starts_with(query), u32::MAX - score, depth),
                    name,
                    about,
                ));
            }
        }
        ranked.sort_by_key(|(rank, ..)| *rank);
        let offers = ranked.into_iter().take(MAX_OFFERS).map(|(_, name, about)| (name.into(), about.into()));
        Some(Self { sigil, start, offers: offers.collect(), selected: 0 })
    }

    /// What replaces the word. A folder stays open, for what is in it.
    pub fn chosen(&self) -> Option<String> {
        let (name, sigil) = (&self.offers.get(self.selected)?.0, self.sigil);
        Some(match name {
            _ if sigil == '@' && name.contains(' ') => format!("@\"{name}\" "),
            _ if name.ends_with('/') => format!("{sigil}{name}"),
            _ => format!("{sigil}{name} "),
        })
    }
}
