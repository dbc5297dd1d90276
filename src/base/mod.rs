//! What every layer needs: files, paths, locks, stop signals, wildcards, shell parsing, scrubbing and git's formats.

pub mod build_folders;
pub mod digest;
pub mod files;
pub mod folder_lock;
pub mod git_index;
pub mod host;
pub mod http;
pub mod path_names;
pub mod programs;
pub mod resolve;
pub mod runtime;
pub mod scrub;
pub mod shell;
pub mod stop;
pub mod text;
pub mod wildcard;
