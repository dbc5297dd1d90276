//! Keeps the worker's answers short enough for the model.

use std::io::Write;

use super::file;

/// An answer stops at the first line that ends past this.
pub const MAX_ANSWER_BYTES: usize = 48 << 10;
pub const MAX_LINE_BYTES: usize = 2000;
pub const LINE_IS_CUT: &str = "[... the rest of this line is cut]";

/// A line without its ending, and cut if it is very long.
pub fn shown_line(line: &[u8]) -> String {
    let line = file::split_ending(line).0;
    match line.split_at_checked(MAX_LINE_BYTES) {
        Some((start, [_, ..])) => {
            format!("{} {LINE_IS_CUT}", String::from_utf8_lossy(start))
        }
        _ => String::from_utf8_lossy(line).into_owned(),
    }
}

/// Saves what is too long for an answer in the jail's temp folder. Returns the file's path.
pub fn keep(text: &str) -> anyhow::Result<String> {
    let mut file = tempfile::Builder::new().prefix("autohand-output-").suffix(".txt").tempfile()?;
    file.write_all(text.as_bytes())?;
    Ok(file.keep()?.1.display().to_string())
}

pub struct WalkOutput {
    text: String,
    lines_left: usize,
    pub overflowed: bool,
    pub skipped: usize,
}

impl WalkOutput {
    pub fn new(lines_left: usize) -> Self {
        Self { text: String::new(), lines_left, overflowed: false, skipped: 0 }
    }

    pub fn add(&mut self, line: &str) {
        self.overflowed = self.lines_left == 0 || self.text.len() > MAX_ANSWER_BYTES;
        if !self.overflowed {
            self.lines_left -= 1;
            self.text.push_str(line);
            self.text.push('\n');
        }
    }

    pub fn finish(self, when_empty: &str) -> String {
        let mut text = if self.text.is_empty() { format!("[{when_empty}]\n") } else { self.text };
        if self.overflowed {
            text.push_str("[there is more; narrow the path or the glob]\n");
        }
        if self.skipped > 0 {
            text.push_str(&format!("[{} skipped as unreadable or denied by a rule]\n", self.skipped));
        }
        text
    }
}
