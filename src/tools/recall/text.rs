//! Cuts a text into passages, and a passage into the terms that are indexed.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::UnicodeNormalization;

/// About what a small embedding model takes in.
const MAX_PASSAGE_BYTES: usize = 1200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// A passage has several lines, and starts anew at a heading.
    Prose,
    /// Each line stands by itself.
    Lines,
}

pub fn passages(text: &str, layout: Layout) -> Vec<Range<usize>> {
    let (mut all, mut end) = (Vec::<Range<usize>>::new(), 0);
    for line in text.split_inclusive('\n') {
        let mut start = end;
        end += line.len();
        let is_heading = |text: &str| text.trim_start_matches('#').starts_with(' ') && text.starts_with('#');
        let follows_heading =
            |last: &Range<usize>| text[last.clone()].lines().all(|it| it.is_empty() || is_heading(it));
        match all.last_mut() {
            _ if line.trim().is_empty() => {}
            Some(last)
                if layout == Layout::Prose
                    && end - last.start <= MAX_PASSAGE_BYTES
                    && (!is_heading(line) || follows_heading(last)) =>
            {
                last.end = end;
            }
            _ => {
                while end - start > MAX_PASSAGE_BYTES {
                    let most = text.floor_char_boundary(start + MAX_PASSAGE_BYTES);
                    let cut = text[start..most]
                        .rfind(' ')
                        .filter(|space| *space > 0)
                        .map_or(most, |space| start + space);
                    all.push(std::mem::replace(&mut start, cut)..cut);
                }
                all.push(start..end);
            }
        }
    }
    all
}

/// Gives one spelling to what looks the same, such as an accent that is a character of its own.
pub fn normalised(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfkc().collect() }
}

/// The words. In a script that is written with few spaces, each letter and each pair of letters is a term.
pub fn terms(text: &str) -> Vec<&str> {
    let (mut all, mut word_start, mut last_letter) = (Vec::new(), None, None);
    for (place, letter) in text.char_indices().chain([(text.len(), ' ')]) {
        let (end, stands_alone) = (place + letter.len_utf8(), lacks_spaces(letter));
        if letter.is_alphanumeric() && !stands_alone {
            word_start.get_or_insert(place);
        } else {
            all.extend(word_start.take().map(|start| &text[start..place]));
        }
        if stands_alone {
            all.extend(last_letter.into_iter().chain([place]).map(|start| &text[start..end]));
        }
        last_letter = stands_alone.then_some(place);
    }
    all
}

/// Thai and Lao, Burmese, Khmer, and then Japanese, Chinese and Korean.
fn lacks_spaces(letter: char) -> bool {
    let blocks = [
        0xe00..=0xeff,
        0x1000..=0x109f,
        0x1780..=0x17ff,
        0x3040..=0x30ff,
        0x3400..=0x9fff,
        0xac00..=0xd7af,
        0xf900..=0xfaff,
        0x20000..=0x3ffff,
    ];
    !letter.is_ascii()
        && letter.is_alphanumeric()
        && blocks.iter().any(|block| block.contains(&u32::from(letter)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn chinese_and_thai_have_terms_without_spaces() {
        assert_eq!(terms("用Rust写沙箱, ok"), ["用", "Rust", "写", "写沙", "沙", "沙箱", "箱", "ok"]);
        assert!(terms("ภาษาไทย").contains(&"ภา"));
    }

    #[test]
    fn a_heading_starts_a_passage_and_stays_with_its_text() {
        let text = "# A\n\n## B\none\n\n#two\n# C\nthree";
        let cut = Vec::from_iter(passages(text, Layout::Prose).into_iter().map(|it| &text[it]));
        assert_eq!(cut, ["# A\n\n## B\none\n\n#two\n", "# C\nthree"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn passages_are_short_and_lose_nothing(text in "([#a沙]{0,700}[ \n]?){0,9}") {
            let all = passages(&text, Layout::Prose);
            let letters = |text: &str| text.replace([' ', '\n'], "");
            prop_assert!(all.iter().all(|it| it.len() <= MAX_PASSAGE_BYTES));
            prop_assert_eq!(letters(&String::from_iter(all.into_iter().map(|it| &text[it]))), letters(&text));
        }
    }
}
