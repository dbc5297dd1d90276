//! How a path is written in the settings.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

/// A path in the settings starts at `~/`, at `/` or `//`, or else at the workspace.
pub fn path_from_setting(text: &str, key: &str, home: &Path, workspace: &Path) -> Result<PathBuf> {
    let path = pattern_from_setting(text, key, home, workspace)?;
    ensure!(
        !has_wildcard(text),
        "{key}: {:?} has a wildcard. Name the file or the folder itself",
        text.trim()
    );
    Ok(path)
}

pub fn has_wildcard(text: &str) -> bool {
    without_trailing_wildcard(text).contains('*')
}

/// As [`path_from_setting`], for the keys that take wildcards.
pub fn pattern_from_setting(text: &str, key: &str, home: &Path, workspace: &Path) -> Result<PathBuf> {
    let text = without_trailing_wildcard(text);
    ensure!(!text.is_empty() && !text.contains('\0'), "{key}: {text:?} is not a path");
    ensure!(!text.starts_with('$'), "{key}: {text:?} has a variable. Start with ~/, ./ or /");
    Ok(match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => home.join(rest.trim_start_matches('/')),
        Some(_) => bail!("{key}: {text:?} names another account's home. Write the path out"),
        None => workspace.join(text),
    })
}

/// `*.{pem,key}` gives `*.pem` and `*.key`.
pub fn alternatives(text: &str) -> Result<Vec<String>> {
    const MAX_ALTERNATIVES: usize = 64;
    let braced = text.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let Some((before, (choices, after))) = braced.filter(|(_, (choices, _))| choices.contains(',')) else {
        return Ok(vec![text.into()]);
    };
    ensure!(text.matches(',').count() < MAX_ALTERNATIVES, "it has more than {MAX_ALTERNATIVES} alternatives");
    let ends = alternatives(after)?;
    let all = Vec::from_iter(
        choices.split(',').flat_map(|it| ends.iter().map(move |end| format!("{before}{it}{end}"))),
    );
    ensure!(all.len() <= MAX_ALTERNATIVES, "it has more than {MAX_ALTERNATIVES} alternatives");
    Ok(all)
}

/// The folder in which the matches of `pattern` lie.
pub fn before_wildcard(pattern: &Path) -> &Path {
    pattern
        .ancestors()
        .find(|folder| !folder.as_os_str().as_encoded_bytes().contains(&b'*'))
        .unwrap_or(pattern)
}

/// All that is below a folder is the folder.
fn without_trailing_wildcard(text: &str) -> &str {
    let text = text.trim();
    text.strip_suffix("/**").or(text.strip_suffix("/*")).unwrap_or(text)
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
