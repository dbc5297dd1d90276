//! Which files hold secrets, by their names. Masks, diffs and grants share these lists.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const TEMPLATE_ENDINGS: [&str; 8] =
    ["example", "examples", "sample", "template", "tmpl", "tpl", "dist", "schema"];

/// The names to check for in a folder whose entries are not read.
pub const USUAL_DOTENV_NAMES: [&str; 2] = [".env", ".env.local"];
const OTHER_NAMES: [&str; 4] = [".envrc", ".netrc", ".npmrc", ".git"];

/// A wider test than [`is_dotenv`], for folders that are granted only for their programs.
pub fn may_hold_secret(name: &OsStr) -> bool {
    is_dotenv(name) || OTHER_NAMES.iter().any(|other| name == *other)
}

pub fn is_dotenv(name: &OsStr) -> bool {
    // Editors keep copies named `.env~` and `#.env#`.
    let name = name.as_bytes().strip_prefix(b"#").unwrap_or(name.as_bytes());
    if !name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b".env")) {
        return false;
    }
    let name = name.strip_suffix(b"~").or(name.strip_suffix(b"#")).unwrap_or(name).to_ascii_lowercase();
    let mut endings = name.rsplit(|byte| b".-_".contains(byte));
    let is_template =
        endings.next().is_some_and(|last| TEMPLATE_ENDINGS.iter().any(|it| it.as_bytes() == last));
    name == b".env" || name.starts_with(b".env.") && !is_template
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_secrets_from_templates() {
        for name in [
            ".env",
            ".ENV",
            ".env.local",
            ".env.production",
            ".env.example.local",
            ".env.bak",
            ".env~",
            "#.env#",
        ] {
            assert!(is_dotenv(name.as_ref()), "{name}");
        }
        for name in [
            ".env.example",
            ".env.Sample",
            ".env.local.template",
            ".env.test-example",
            ".envrc",
            "env",
            "a.env",
        ] {
            assert!(!is_dotenv(name.as_ref()), "{name}");
        }
    }
}
