use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Names that come and go.
    Names,
    /// Also files that are written, and modes.
    Contents,
}

#[derive(Debug, PartialEq, Eq)]
pub enum WatchEvent {
    At {
        path: PathBuf,
        is_folder: bool,
    },
    /// Too much has happened to tell.
    Overflow,
}
