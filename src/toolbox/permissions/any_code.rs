//! Recognises the allow rules that let any code run, which auto mode ignores, and finds those that do not.

use crate::base::shell::is_wrapper;
use crate::base::wildcard;
use crate::config::Matcher;

const INTERPRETERS: [&str; 17] = [
    "awk",
    "bun",
    "bunx",
    "deno",
    "lua",
    "make",
    "node",
    "npx",
    "osascript",
    "perl",
    "php",
    "pwsh",
    "python",
    "ruby",
    "ssh",
    "tsx",
    "uvx",
];

/// Programs that run any code under one of [`RUN_SUBCOMMANDS`].
const RUNNERS: [&str; 10] =
    ["bundle", "cargo", "docker", "go", "npm", "pipx", "pnpm", "poetry", "uv", "yarn"];

const RUN_SUBCOMMANDS: [&str; 4] = ["run", "exec", "dlx", "x"];

/// Programs that cannot run another, whatever their arguments. Most can, as `git -c` and `sed` do.
const READ_ONLY_PROGRAMS: &str =
    "ls cat head tail wc grep diff stat file du df pwd echo which tree cut uniq jq";

/// Commands that mean much the same whatever follows them, and that are not meant to overwrite files.
const EVERYDAY: [(&str, &str); 9] = [
    ("git", "status diff log show blame add commit ls-files rev-parse"),
    ("cargo", "build check test clippy fmt doc bench tree nextest"),
    ("go", "build test vet fmt list doc"),
    ("npm pnpm yarn bun", "test build lint typecheck ls list"),
    ("dotnet", "build test format"),
    ("mvn gradle ./mvnw ./gradlew", "test compile verify build check"),
    ("ruff", "check format"),
    ("pytest mypy tsc eslint jest vitest", ""),
    ("ls cat head tail wc grep diff stat du df pwd echo which cut jq", ""),
];

/// The start of a command line that a user who approves it would approve with any ending.
pub fn sensible_prefix(words: &[String]) -> Option<String> {
    let is_among = |word: &String, list: &str| list.split(' ').any(|it| it == word);
    let (_, subcommands) =
        EVERYDAY.iter().find(|(programs, _)| words.first().is_some_and(|it| is_among(it, programs)))?;
    match words {
        [program, ..] if subcommands.is_empty() => Some(program.clone()),
        [program, subcommand, ..] if is_among(subcommand, subcommands) => {
            Some(format!("{program} {subcommand}"))
        }
        _ => None,
    }
}

/// Whether an allow rule amounts to allowing everything, and so would bypass the classifier.
pub fn runs_any_code(approval: &Matcher) -> bool {
    let Some(pattern) = approval.pattern() else { return true };
    let words = shlex::split(pattern).unwrap_or_default();
    let Some((program, arguments)) = words.split_first().filter(|_| pattern.contains('*')) else {
        return false;
    };
    let name = program.rsplit('/').next().unwrap_or_default();
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let may_run = |first: &String| {
        first.starts_with(['-', '+']) || RUN_SUBCOMMANDS.iter().any(|it| wildcard::matches(first, it))
    };
    name.contains('*')
        || (arguments == ["*"] && !READ_ONLY_PROGRAMS.split(' ').any(|it| it == name))
        || is_wrapper(name)
        || INTERPRETERS.contains(&name)
        || (RUNNERS.contains(&name) && arguments.first().is_some_and(may_run))
}
