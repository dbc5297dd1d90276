//! The state of a guarded place that counts as the user's.
//!
//! While this jail sleeps, another jail's plant looks like a change of the user's. That jail's own
//! sweep takes it back soon. So a fresh change counts only for the very file that held it, and no
//! command here can bring it back, until it has stood for a while.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::snapshot::{Node, Snapshot};
use crate::broker::files::Stamp;

/// Longer than any sweep leaves a plant in place.
pub const TIME_TO_STAND: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Known {
    nodes: Snapshot,
    on_trial: BTreeMap<PathBuf, Trial>,
}

struct Trial {
    stamp: Option<Stamp>,
    since: Instant,
    /// What was known before.
    before: Option<Node>,
}

impl Known {
    pub fn of(nodes: Snapshot) -> Self {
        Self { nodes, on_trial: BTreeMap::new() }
    }

    pub fn nodes(&self) -> &Snapshot {
        &self.nodes
    }

    pub fn learn(&mut self, path: &Path, node: &Node, is_certain: bool) {
        let before = self.nodes.insert(path.into(), node.clone());
        if !is_certain {
            self.on_trial
                .insert(path.into(), Trial { stamp: Stamp::of(path), since: Instant::now(), before });
        }
    }

    /// Ends the trials that are decided. Returns the paths that have failed theirs.
    pub fn review(&mut self, now: &Snapshot) -> Vec<PathBuf> {
        let mut failed = Vec::new();
        for (path, trial) in std::mem::take(&mut self.on_trial) {
            if now.get(&path) != self.nodes.get(&path) || Stamp::of(&path) != trial.stamp {
                self.nodes.remove(&path);
                self.nodes.extend(trial.before.map(|node| (path.clone(), node)));
                failed.push(path);
            } else if trial.since.elapsed() < TIME_TO_STAND {
                self.on_trial.insert(path, trial);
            }
        }
        failed
    }

    pub fn retain(&mut self, keep: impl Fn(&Path) -> bool) {
        self.nodes.retain(|path, _| keep(path));
    }

    pub fn moved(&mut self, rebased: &dyn Fn(&Path) -> PathBuf) {
        rebase_keys(&mut self.nodes, rebased);
        rebase_keys(&mut self.on_trial, rebased);
    }
}

pub fn rebase_keys<T>(map: &mut BTreeMap<PathBuf, T>, rebased: &dyn Fn(&Path) -> PathBuf) {
    *map = std::mem::take(map).into_iter().map(|(path, value)| (rebased(&path), value)).collect();
}
