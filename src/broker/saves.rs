//! When the host saves a file by replacing it, the file is without its mount until the limits are
//! put back. This tells, from the watch's events, whether anything else wrote it in that gap.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use autohand_sandbox::{Change, Watch};

use super::guard::Save;

#[derive(Default)]
pub struct Saves {
    /// The changes since the limits were last put back.
    in_gap: Vec<Change>,
    contested: BTreeSet<PathBuf>,
    has_lost_track: bool,
}

impl Saves {
    /// The changes since the limits were last put back.
    pub fn gap(&mut self, watch: Option<&Watch>) -> &[Change] {
        self.in_gap.extend(watch.map(Watch::take).unwrap_or_default());
        &self.in_gap
    }

    /// Call it when the limits are back. A file that was written after it had been saved is contested.
    pub fn close_gap(&mut self, watch: Option<&Watch>) -> Vec<Change> {
        self.gap(watch);
        let mut saved = BTreeSet::new();
        for change in &self.in_gap {
            match change {
                Change::Saved(path) | Change::Writing(path) if saved.contains(path) => {
                    self.contested.insert(path.clone());
                }
                Change::Saved(path) => drop(saved.insert(path)),
                Change::Overflow => self.has_lost_track = true,
                Change::Writing(_) | Change::Other(_) => {}
            }
        }
        std::mem::take(&mut self.in_gap)
    }

    pub fn of(&mut self, file: &Path, watch: Option<&Watch>) -> Save {
        let is_touched = self.gap(watch).iter().any(|change| change.path().is_none_or(|path| path == file));
        match is_touched {
            _ if watch.is_none() || self.has_lost_track || self.contested.contains(file) => Save::Contested,
            true => Save::Uncovered,
            false => Save::Clean,
        }
    }

    /// Call it when a sweep has judged every file.
    pub fn forget_contests(&mut self) {
        (self.contested, self.has_lost_track) = Default::default();
    }
}
