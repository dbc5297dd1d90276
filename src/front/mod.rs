//! What a person or a program sees: the command line, plain and JSON output, and the terminal.

pub mod builtins;
pub mod cli;
pub mod output;
pub mod terminal;
