//! Updates from a reply that is still arriving.

/// What can be shown while a reply is awaited.
#[derive(Debug)]
pub enum Progress<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// The attempt failed, and what it had sent must be discarded.
    Retry {
        cause: &'a str,
        delay: std::time::Duration,
    },
}

pub type OnProgress<'a> = dyn FnMut(Progress<'_>) + 'a;
