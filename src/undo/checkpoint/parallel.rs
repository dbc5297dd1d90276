//! Walks a tree of folders on several cores.

use anyhow::Result;
use rayon::prelude::*;

const MAX_THREADS: usize = 8;
/// Deeper folders are mostly too small to be worth a thread, and each one that waits holds a descriptor.
const MAX_DEPTH_TO_SHARE: usize = 3;

/// Gives the [`map`] calls in `walk` their threads.
pub fn with_threads<T: Send>(walk: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build()?.install(walk)
}

/// Visits the entries of a folder that lies `depth` below the top, and keeps their order.
pub fn map<T: Send, U: Send>(
    entries: Vec<T>,
    depth: usize,
    visit: impl Fn(T) -> Result<Option<U>> + Sync,
) -> Result<Vec<U>> {
    let visit = |entry| visit(entry).transpose();
    if depth <= MAX_DEPTH_TO_SHARE {
        entries.into_par_iter().filter_map(visit).collect()
    } else {
        entries.into_iter().filter_map(visit).collect()
    }
}
