//! `search`. Threads take the files in any order, and the answer is the first matches by path.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow, ensure};
use autohand_sandbox::secrets::CheckedReader;
use grep_matcher::LineTerminator;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::{DirEntry, WalkState};

use super::file;
use super::output::{WalkOutput, shown_line};
use super::walk::Walk;

/// Lines of context count too.
const MAX_MATCHES: usize = 200;
const MAX_CONTEXT: usize = 50;
/// A file with a longer line than this counts as unreadable.
const MAX_BUFFER_BYTES: usize = 16 << 20;

pub fn search(walk: &Walk, query: &str, context: usize, reader: Option<&CheckedReader>) -> Result<String> {
    let matcher = RegexMatcherBuilder::new().multi_line(true).crlf(true).build(query);
    let matcher = matcher.map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().to_owned();
        anyhow!("the query is not a valid regular expression ({cause}); put a backslash before a literal ( [ {{ * + or ?")
    })?;
    let search = &Search { walk, reader, findings: Mutex::default() };
    walk.walker().build_parallel().run(|| {
        let matcher = matcher.clone();
        let mut searcher = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .before_context(context.min(MAX_CONTEXT))
            .after_context(context.min(MAX_CONTEXT))
            .heap_limit(Some(MAX_BUFFER_BYTES))
            .build();
        Box::new(move |entry| {
            if entry.as_ref().is_ok_and(|entry| search.findings().ends_before(entry.path(), 0)) {
                return WalkState::Skip;
            }
            if !entry.is_ok_and(|entry| search.search_file(&entry, &matcher, &mut searcher).is_ok()) {
                search.findings().skipped += 1;
            }
            WalkState::Continue
        })
    });

    let (findings, mut report) = (search.findings(), WalkOutput::new(MAX_MATCHES));
    findings.lines.values().for_each(|line| report.add(line));
    report.skipped = findings.skipped;
    Ok(report.finish("no matches"))
}

struct Search<'a> {
    walk: &'a Walk,
    /// `None` if the jail decides what can be opened.
    reader: Option<&'a CheckedReader>,
    findings: Mutex<Findings>,
}

impl Search<'_> {
    fn search_file(&self, entry: &DirEntry, matcher: &RegexMatcher, searcher: &mut Searcher) -> Result<()> {
        if !self.walk.fits_glob(entry) {
            return Ok(());
        }
        ensure!(!self.walk.withholds(entry), "a rule denies it");
        if !entry.file_type().is_some_and(|kind| kind.is_file()) {
            return Ok(());
        }
        let contents = match self.reader {
            Some(reader) => reader.open(entry.path())?,
            None => Box::new(file::open_listed(entry.path())?),
        };
        Ok(searcher.search_reader(matcher, contents, FileSink { search: self, entry })?)
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct FileSink<'a> {
    search: &'a Search<'a>,
    entry: &'a DirEntry,
}

impl FileSink<'_> {
    /// `mark` tells a match from its context, as grep's does. Returns whether to read on.
    fn add(&self, number: Option<u64>, mark: char, line: &[u8]) -> io::Result<bool> {
        let (path, number) = (self.entry.path(), number.unwrap_or_default());
        // The match beside it names the file.
        let file = if mark == ':' {
            format!("{}:", self.search.walk.shown(self.entry).display())
        } else {
            "  ".into()
        };
        let line = format!("{file}{number}{mark}{}", shown_line(line));
        let mut findings = self.search.findings();
        findings.add(path, number, line);
        Ok(!findings.ends_before(path, number + 1))
    }
}

impl Sink for FileSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.add(found.line_number(), ':', found.bytes())
    }

    fn context(&mut self, _: &Searcher, around: &SinkContext<'_>) -> io::Result<bool> {
        self.add(around.line_number(), '-', around.bytes())
    }
}

#[derive(Default)]
struct Findings {
    /// One more than are shown, which tells that there are more.
    lines: BTreeMap<(PathBuf, u64), String>,
    skipped: usize,
}

impl Findings {
    fn add(&mut self, file: &Path, number: u64, line: String) {
        self.lines.insert((file.into(), number), line);
        if self.lines.len() > MAX_MATCHES + 1 {
            self.lines.pop_last();
        }
    }

    /// Whether nothing from this line on, or in this folder, could be among the first matches.
    fn ends_before(&self, path: &Path, number: u64) -> bool {
        let last = self.lines.keys().next_back().filter(|_| self.lines.len() > MAX_MATCHES);
        last.is_some_and(|(file, line)| (file.as_path(), *line) < (path, number))
    }
}
