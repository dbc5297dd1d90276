#![forbid(unsafe_code)]

use std::process::ExitCode;

fn main() -> ExitCode {
    autohand_sandbox::serve_if_inside(autohand::front::builtins::ALL);
    ExitCode::from(autohand::front::cli::run())
}
