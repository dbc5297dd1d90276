//! Embeds `sandbox-profiles/*.toml`, so that a new toolchain needs no code. Every start reads them
//! all, so they are embedded as JSON, which is several times quicker to parse.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=sandbox-profiles");
    let mut profiles = Vec::new();
    for entry in fs::read_dir("sandbox-profiles")? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml")) {
            let profile: serde_json::Value = toml::from_str(&fs::read_to_string(&path)?)
                .map_err(|error| format!("{}: {error}", path.display()))?;
            profiles.push((name.to_owned(), profile.to_string()));
        }
    }
    profiles.sort();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("profiles.rs"), format!("&{profiles:?}"))?;
    Ok(())
}
