//! Lists `sandbox-profiles/*.toml` for embedding, so that a new toolchain needs no code.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=sandbox-profiles");
    let mut rows = Vec::new();
    for entry in fs::read_dir("sandbox-profiles")? {
        let path: PathBuf = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml")) {
            let file = format!("/sandbox-profiles/{name}.toml");
            rows.push(format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {file:?}))),"));
        }
    }
    rows.sort();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("profiles.rs"), format!("&[{}]", rows.concat()))?;
    Ok(())
}
