//! How a path is written in the settings.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

/// A path in the settings starts at `~/`, at `/` or `//`, or else at the workspace.
pub fn path_from_setting(text: &str, key: &str, home: &Path, workspace: &Path) -> Result<PathBuf> {
    let text = text.trim();
    // All that is below a folder is the folder.
    let text = text.strip_suffix("/**").or(text.strip_suffix("/*")).unwrap_or(text);
    ensure!(!text.is_empty() && !text.contains('\0'), "{key}: {text:?} is not a path");
    ensure!(!text.contains('*'), "{key}: {text:?} has a wildcard. Name the file or the folder itself");
    ensure!(!text.starts_with('$'), "{key}: {text:?} has a variable. Start with ~/, ./ or /");
    Ok(match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => home.join(rest.trim_start_matches('/')),
        Some(_) => bail!("{key}: {text:?} names another account's home. Write the path out"),
        None => workspace.join(text),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<PathBuf> {
        path_from_setting(text, "sandbox.filesystem.denyRead", Path::new("/home/dev"), Path::new("/src/app"))
    }

    #[test]
    fn a_setting_starts_at_home_the_workspace_or_the_root() {
        for (text, path) in [
            ("~/notes", "/home/dev/notes"),
            ("~", "/home/dev"),
            ("./secrets/**", "/src/app/secrets"),
            (" secrets/ ", "/src/app/secrets"),
            ("/data", "/data"),
            ("//data", "/data"),
        ] {
            assert_eq!(read(text).unwrap(), Path::new(path));
        }
    }

    #[test]
    fn what_would_silently_match_nothing_is_an_error_that_names_the_key() {
        for text in ["", "**/*.pem", "$HOME/.ssh", "~other/x"] {
            assert!(read(text).unwrap_err().to_string().contains("sandbox.filesystem.denyRead"), "{text}");
        }
    }
}
