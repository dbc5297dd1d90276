//! Patterns such as `git push *`, in which `*` is the only special character.

use crate::base::wildcard;

/// No word can hold this, so a space inside a word never passes for the gap between two.
const WORD_GAP: &str = "\0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandPattern(Vec<String>);

impl CommandPattern {
    /// `None` for a blank pattern or an unclosed quote.
    pub fn new(pattern: &str) -> Option<Self> {
        shlex::split(pattern).filter(|words| !words.is_empty() && !pattern.contains(WORD_GAP)).map(Self)
    }

    pub fn words(&self) -> &[String] {
        &self.0
    }

    /// A final `*` also stands for no arguments at all.
    pub fn matches(&self, words: &[String]) -> bool {
        let command = words.join(WORD_GAP);
        let matches = |pattern: &[String]| wildcard::matches(&pattern.join(WORD_GAP), &command);
        matches(&self.0) || self.0.split_last().is_some_and(|(last, others)| last == "*" && matches(others))
    }

    /// The stricter match, for patterns that grant something. A `*` can span words, so `*/docker *`
    /// matches `rm x/docker`; here the first word must match the program by itself.
    pub fn admits(&self, words: &[String]) -> bool {
        let first = self.0.first().zip(words.first());
        first.is_some_and(|(pattern, program)| wildcard::matches(pattern, program)) && self.matches(words)
    }
}
