//! Which files a walk meets, and `list_tree`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::{DirEntry, WalkBuilder};

use super::file;
use super::output::WalkOutput;
use crate::config::PathPattern;

const MAX_ENTRIES: usize = 1000;
/// Fits the host's maximum for an answer, also when each byte is escaped.
const MAX_PATHS_BYTES: usize = 250 << 10;
const MAX_PATHS_WALKED: usize = 200_000;
const DEFAULT_DEPTH: usize = 3;

pub struct Walk {
    /// As the model wrote it, and so as it is shown.
    named: PathBuf,
    root: PathBuf,
    glob: Option<GlobMatcher>,
    /// The glob began with `!`, and so names what to leave out.
    inverted: bool,
    withheld: Vec<PathPattern>,
}

impl Walk {
    pub fn new(path: &Path, glob: Option<&str>, withheld: Vec<PathPattern>) -> anyhow::Result<Self> {
        let root = path.canonicalize()?;
        // An unreadable start must be an error, not an empty answer.
        if root.is_dir() {
            root.read_dir()?;
        } else {
            file::open(&root)?;
        }
        let compile = |glob: &str| {
            // Without a folder in it, a glob is about names at any depth.
            let anchored =
                if glob.contains('/') { glob.trim_start_matches("./").into() } else { format!("**/{glob}") };
            GlobBuilder::new(&anchored).literal_separator(true).build().map(|glob| glob.compile_matcher())
        };
        let unwanted = glob.and_then(|glob| glob.strip_prefix('!'));
        let glob = unwanted.or(glob).filter(|glob| !glob.is_empty()).map(compile).transpose()?;
        Ok(Self {
            named: path.strip_prefix(".").unwrap_or(path).into(),
            root,
            glob,
            inverted: unwanted.is_some(),
            withheld,
        })
    }

    pub fn list(&self, depth: Option<NonZeroUsize>) -> anyhow::Result<String> {
        let depth = depth.map(NonZeroUsize::get).or(self.glob.is_none().then_some(DEFAULT_DEPTH));
        let mut report = WalkOutput::new(MAX_ENTRIES);
        self.visit(depth, &mut report, |entry, shown, report| {
            match entry.file_type() {
                Some(kind) if kind.is_dir() && entry.depth() == 0 => {}
                Some(kind) if kind.is_dir() => report.add(&format!("{shown}/")),
                Some(kind) if kind.is_symlink() => {
                    report.add(&format!("{shown} -> {}", entry.path().read_link()?.display()));
                }
                _ => report.add(shown),
            }
            Ok(())
        });
        Ok(report.finish("no files"))
    }

    /// Where not all fit, the deepest are left out.
    pub fn paths(&self) -> String {
        let mut found = Vec::new();
        self.visit(None, &mut WalkOutput::new(0), |entry, shown, report| {
            if entry.depth() > 0 && !shown.contains(char::is_control) {
                let end = if entry.file_type().is_some_and(|kind| kind.is_dir()) { "/\n" } else { "\n" };
                found.push((entry.depth(), format!("{shown}{end}")));
            }
            report.overflowed = found.len() == MAX_PATHS_WALKED;
            Ok(())
        });
        found.sort_by_key(|(depth, _)| *depth);
        let mut size = 0;
        let fits = |path: &String| {
            size += path.len();
            size <= MAX_PATHS_BYTES
        };
        found.into_iter().map(|(_, path)| path).take_while(fits).collect()
    }

    /// Links are not followed, so every path met is a real one that rules can be matched against.
    pub fn walker(&self) -> WalkBuilder {
        let mut walker = WalkBuilder::new(&self.root);
        walker.hidden(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
        walker
    }

    pub fn shown(&self, entry: &DirEntry) -> PathBuf {
        self.named.join(self.inner(entry)).components().collect()
    }

    pub fn fits_glob(&self, entry: &DirEntry) -> bool {
        let names = |glob: &GlobMatcher| glob.is_match(self.inner(entry)) || glob.is_match(self.shown(entry));
        self.glob.as_ref().is_none_or(|glob| names(glob) != self.inverted)
    }

    pub fn withholds(&self, entry: &DirEntry) -> bool {
        self.withheld.iter().any(|pattern| pattern.matches(entry.path()))
    }

    fn inner<'a>(&self, entry: &'a DirEntry) -> &'a Path {
        entry.path().strip_prefix(&self.root).unwrap_or(entry.path())
    }

    fn visit(
        &self,
        depth: Option<usize>,
        report: &mut WalkOutput,
        mut visitor: impl FnMut(&DirEntry, &str, &mut WalkOutput) -> anyhow::Result<()>,
    ) {
        for entry in self.walker().max_depth(depth).sort_by_file_name(Ord::cmp).build() {
            let Ok(entry) = entry else {
                report.skipped += 1;
                continue;
            };
            if self.fits_glob(&entry)
                && (self.withholds(&entry)
                    || visitor(&entry, &self.shown(&entry).to_string_lossy(), report).is_err())
            {
                report.skipped += 1;
            }
            if report.overflowed {
                return;
            }
        }
    }
}
