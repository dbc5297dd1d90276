//! What a person or a program sees: the command line, plain and JSON output, and the terminal.

mod acp;
pub mod builtins;
pub mod cli;
pub mod output;
mod questions;
pub mod terminal;
