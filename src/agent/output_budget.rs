//! Cuts the results of one reply's calls, so that the model's context can hold them all at once.

use crate::base::stop::Stop;
use crate::protocol::Outcome;
use crate::provider::{BYTES_PER_TOKEN, Client};
use crate::tools::Clipped;

/// Enough for an exit status or a denial, which a result keeps however little room is left.
const MIN_BYTES: usize = 400;
const ADVICE: &str = "\n[That was too much for your context. Ask for less at a time.]";

#[derive(Default)]
pub struct OutputBudget {
    taken_bytes: usize,
}

impl OutputBudget {
    /// One result may take a fifth of the window, and all together two fifths.
    pub fn fit(&mut self, Outcome { output, uncut, .. }: &mut Outcome, client: &mut Client, stop: &Stop) {
        let tokens = (self.taken_bytes + output.len()) as u64 / BYTES_PER_TOKEN;
        let window = client.window_for(tokens, stop).unwrap_or_else(|_| client.window());
        let fifth = usize::try_from(window / 5 * BYTES_PER_TOKEN).unwrap_or(usize::MAX);
        let max_bytes = fifth.saturating_mul(2).saturating_sub(self.taken_bytes).min(fifth).max(MIN_BYTES);
        if output.len() > max_bytes {
            let mut clipped = Clipped::new(max_bytes);
            clipped.push(output.as_bytes());
            uncut.get_or_insert(std::mem::replace(output, clipped.into_text() + ADVICE));
        }
        self.taken_bytes += output.len();
    }
}
