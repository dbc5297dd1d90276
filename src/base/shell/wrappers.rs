//! Finds the commands behind programs that only start another: `env`, `sh -c`, `xargs` and their like.

use super::{Outline, commands_in};

/// Each level may parse all of the line again.
const MAX_DEPTH: usize = 8;
pub const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];

/// A program, its options that take a value, and how many operands come before the command.
const WRAPPERS: [(&str, &[&str], usize); 18] = [
    ("builtin", &[], 0),
    ("busybox", &[], 0),
    ("chrt", &[], 1),
    ("command", &[], 0),
    ("doas", &["-u", "-C"], 0),
    ("env", &["-u", "--unset", "-C", "--chdir", "-a", "--argv0"], 0),
    ("exec", &["-a"], 0),
    ("flock", &["-w", "--timeout", "-E"], 1),
    ("ionice", &["-c", "-n"], 0),
    ("nice", &["-n", "--adjustment"], 0),
    ("nohup", &[], 0),
    ("setsid", &[], 0),
    ("stdbuf", &["-i", "-o", "-e"], 0),
    ("sudo", &["-u", "--user", "-g", "--group", "-C", "-D", "-p"], 0),
    ("taskset", &[], 1),
    ("time", &["-f", "--format", "-o", "--output"], 0),
    ("timeout", &["-s", "--signal", "-k", "--kill-after"], 1),
    ("xargs", &["-a", "-d", "-E", "-I", "-L", "-n", "-P", "-s", "--max-args", "--max-procs"], 0),
];

/// Every command that the line's text shows it to run, each with and without its program's folder.
/// `None` if some part does not parse, or nests too deeply.
pub fn all_that_runs(line: &str) -> Option<Vec<Vec<String>>> {
    let mut pending: Vec<_> = commands_in(line)?.into_iter().map(|words| (words, 0)).collect();
    let (mut found, mut has_read_heredocs) = (Vec::new(), false);
    while let Some((words, depth)) = pending.pop() {
        let Some((program, arguments)) = words.split_first() else { continue };
        if depth > MAX_DEPTH {
            return None;
        }
        let name = program.rsplit('/').next().unwrap_or_default();
        let started = if reads_script_from_stdin(name, arguments) {
            commands_in_heredocs(line, &mut has_read_heredocs)?
        } else {
            started_by(name, arguments)?
        };
        if name == "git" && arguments.first().is_some_and(|word| word.starts_with('-')) {
            let rest = wrapped(name, arguments, &["-C", "-c", "--git-dir", "--work-tree"], 0)?.concat();
            found.push([vec![name.to_owned()], rest].concat());
        }
        pending.extend(started.into_iter().map(|inner| (inner, depth + 1)));
        if name != program {
            found.push([&[name.to_owned()], arguments].concat());
        }
        found.push(words);
    }
    Some(found)
}

fn reads_script_from_stdin(name: &str, arguments: &[String]) -> bool {
    let only_prints_help = arguments.iter().any(|word| word == "--version" || word == "--help");
    let has_operand = arguments.iter().any(|word| !word.starts_with(['-', '+']) && word != "pipefail");
    SHELLS.contains(&name) && !only_prints_help && (!has_operand || arguments.iter().any(|word| word == "-s"))
}

/// The commands in the line's here-documents. What a shell reads from anywhere else cannot be known.
fn commands_in_heredocs(line: &str, has_read_heredocs: &mut bool) -> Option<Vec<Vec<String>>> {
    let contents = Outline::of(line)?.contents;
    if contents.is_empty() || std::mem::replace(has_read_heredocs, true) {
        return None;
    }
    let texts = contents.into_iter().filter_map(|place| line.get(place)).map(super::commands::unquoted);
    Some(texts.map(|text| commands_in(&text)).collect::<Option<Vec<_>>>()?.concat())
}

/// Whether the program runs whatever its arguments say.
pub fn is_wrapper(name: &str) -> bool {
    SHELLS.contains(&name) || ["eval", "find"].contains(&name) || WRAPPERS.iter().any(|(it, ..)| *it == name)
}

fn started_by(name: &str, arguments: &[String]) -> Option<Vec<Vec<String>>> {
    match name {
        "eval" => commands_in(&arguments.join(" ")),
        "trap" => arguments
            .iter()
            .find(|word| !word.starts_with('-'))
            .map_or(Some(Vec::new()), |it| commands_in(it)),
        "command" if arguments.first().is_some_and(|option| option.eq_ignore_ascii_case("-v")) => {
            Some(Vec::new())
        }
        "find" => {
            let actions =
                arguments.split(|word| ["-exec", "-execdir", "-ok", "-okdir"].contains(&word.as_str()));
            let command = |action: &[String]| {
                action.iter().take_while(|it| *it != ";" && *it != "+").cloned().collect()
            };
            Some(actions.skip(1).map(command).collect())
        }
        _ if SHELLS.contains(&name) => match script_among(arguments.iter().map(String::as_str)) {
            Some(index) => commands_in(&arguments[index]),
            None => Some(Vec::new()),
        },
        _ => match WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name) {
            Some((_, valued, operands)) => wrapped(name, arguments, valued, *operands),
            None => Some(Vec::new()),
        },
    }
}

/// With `-c` among the options, alone or as in `-lc`, the first operand is the script. Returns its index.
pub fn script_among<'a>(arguments: impl Iterator<Item = &'a str>) -> Option<usize> {
    let (mut words, mut has_script) = (arguments.enumerate(), false);
    while let Some((index, word)) = words.next() {
        if !word.starts_with(['-', '+']) {
            return has_script.then_some(index);
        }
        let is_short = !word.starts_with("--");
        has_script |= is_short && word.contains('c');
        if (is_short && word.ends_with(['o', 'O'])) || ["--rcfile", "--init-file"].contains(&word) {
            words.next();
        }
    }
    None
}

fn wrapped(
    name: &str,
    mut rest: &[String],
    valued: &[&str],
    mut operands: usize,
) -> Option<Vec<Vec<String>>> {
    while let [word, after @ ..] = rest {
        // `env -S` and `flock -c` take the command as one word.
        let joined = ["--split-string=", "--split-string", "-S"].iter().find_map(|it| word.strip_prefix(it));
        match (name, joined) {
            ("env", Some(start)) => return commands_in(&format!("env {start} {}", after.join(" "))),
            ("flock", _) if word == "-c" => return commands_in(&after.join(" ")),
            _ if takes_a_value(word, valued) => rest = after.get(1..).unwrap_or_default(),
            _ if word.starts_with('-') || word.contains('=') || word == "{" || word == "!" => rest = after,
            _ if operands > 0 => (rest, operands) = (after, operands - 1),
            _ => break,
        }
    }
    Some(vec![rest.to_vec()])
}

/// In `-iu NAME` the value is the next word, and in `-uNAME` it is not.
fn takes_a_value(word: &str, valued: &[&str]) -> bool {
    let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-')).unwrap_or_default();
    let first_valued =
        letters.char_indices().find(|(_, letter)| valued.contains(&format!("-{letter}").as_str()));
    valued.contains(&word) || first_valued.is_some_and(|(index, _)| index + 1 == letters.len())
}
