use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a plain absolute path")]
    NotAbsolute(PathBuf),
}
