//! Stops a build for any other system here, before the compiler has a page of errors to add.

#![allow(clippy::print_stdout, reason = "that is how a build script speaks to cargo")]

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if !matches!(std::env::var("CARGO_CFG_TARGET_OS").as_deref(), Ok("linux" | "macos")) {
        println!("cargo::error=autohand needs Linux or macOS; on Windows, build and run it inside WSL2.");
    }
}
