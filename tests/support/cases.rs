//! Says which case of a test failed, and which could not run.

use std::fmt::Debug;
use std::io::Write;
use std::panic::Location;

const MAX_CASE_CHARS: usize = 600;

/// Yields the items. If the loop over them panics, the current item is printed.
#[track_caller]
pub fn each_case<I: IntoIterator<Item: Debug>>(items: I) -> Cases<I::IntoIter> {
    Cases { items: items.into_iter(), current: None, place: Location::caller() }
}

pub struct Cases<I> {
    items: I,
    current: Option<String>,
    place: &'static Location<'static>,
}

impl<I: Iterator<Item: Debug>> Iterator for Cases<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        let item = self.items.next();
        self.current = item.as_ref().map(|item| format!("{item:?}").chars().take(MAX_CASE_CHARS).collect());
        item
    }
}

impl<I> Drop for Cases<I> {
    #[allow(clippy::print_stderr, reason = "the test runner shows it with the failure")]
    fn drop(&mut self) {
        if let Some(case) = self.current.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("in the case {case} ({})", self.place);
        }
    }
}

/// For a test, or a part of one, that needs what even CI may lack.
pub fn skip(reason: &str) {
    let test = std::thread::current();
    // The test runner would hide what `eprintln!` prints in a test that passes.
    let line = format!("SKIPPED in {}: {reason}\n", test.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// As [`skip`], but with `CI` set the test fails.
#[track_caller]
pub fn skip_unless_ci(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "{reason}");
    skip(reason);
}
