//! Recognises the allow rules that let any code run, which auto mode ignores.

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
