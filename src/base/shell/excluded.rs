//! `sandbox.excludedCommands`: the lines that run outside the jail.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::excluded_git::UsersRepository;
use super::{CommandPattern, PlainLine, commands_in};

#[derive(Clone, Debug, Default)]
pub struct Excluded {
    written: Vec<String>,
    patterns: Vec<CommandPattern>,
    repository: Option<UsersRepository>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Jail,
    /// The line holds an excluded command but may not leave, for the given reason.
    KeptInside(String),
    /// The line to run outside. It is written afresh from the parsed words, so that whatever the
    /// parser overlooked in the model's text is not there for the shell to find.
    Outside(String),
}

impl Excluded {
    pub fn new(
        patterns: &[String],
        repository: impl FnOnce() -> Option<UsersRepository>,
    ) -> anyhow::Result<Self> {
        let parse = |pattern: &String| {
            let is_one_command = commands_in(pattern).is_some_and(|commands| commands.len() == 1);
            CommandPattern::new(pattern).filter(|_| is_one_command).with_context(|| {
                format!(
                    "sandbox.excludedCommands: `{pattern}` is not a pattern for one command, like `docker *`"
                )
            })
        };
        Ok(Self {
            written: patterns.into(),
            patterns: patterns.iter().map(parse).collect::<Result<_, _>>()?,
            repository: (!patterns.is_empty()).then(repository).flatten(),
        })
    }

    /// Returns the patterns that it has dropped.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) -> Vec<String> {
        let mut written = self.written.iter();
        self.patterns.retain(|_| written.next().is_some_and(|pattern| is_kept(pattern)));
        self.written.extract_if(.., |pattern| !is_kept(pattern)).collect()
    }

    /// As the user wrote them.
    pub fn patterns(&self) -> &[String] {
        &self.written
    }

    /// `find_program` looks a name up on `PATH`, leaving out the folders that the jail can write.
    pub fn route(
        &self,
        line: &str,
        directory: &Path,
        find_program: impl Fn(&str) -> Option<PathBuf>,
    ) -> Route {
        let commands = if self.patterns.is_empty() { None } else { commands_in(line) }.unwrap_or_default();
        if commands.iter().any(|words| self.lists(words)) {
            return self
                .rebuild(line, directory, find_program)
                .map_or_else(Route::KeptInside, Route::Outside);
        }
        let mut entries = self.patterns.iter().zip(&self.written);
        let too_short =
            entries.find(|(pattern, _)| commands.iter().any(|words| words.starts_with(pattern.words())));
        too_short.map_or(Route::Jail, |(_, entry)| {
            Route::KeptInside(format!(
                "the entry `{entry}` admits no further argument. The user can make it `{entry} *`"
            ))
        })
    }

    fn lists(&self, words: &[String]) -> bool {
        self.patterns.iter().any(|pattern| pattern.admits(words))
    }

    fn rebuild(
        &self,
        line: &str,
        directory: &Path,
        find_program: impl Fn(&str) -> Option<PathBuf>,
    ) -> Result<String, String> {
        let plain = PlainLine::parse(line).filter(|plain| !plain.needs_more_than_words).ok_or(
            "it has more than plain words: a substitution, variable, assignment, redirection, glob, `~`, \
             comment or group. Write the excluded command with literal arguments, in a call of its own",
        )?;
        let mut rebuilt = Vec::new();
        for command in &plain.commands {
            let (name, arguments) = command.words.split_first().ok_or("it has an empty command")?;
            if !self.lists(&command.words) {
                return Err(format!(
                    "its `{name}` command is not excluded. Split the line, and run the excluded command in a call \
                     of its own"
                ));
            }
            let program = trusted(name, &find_program).ok_or_else(|| {
                format!("`{name}` is not on PATH outside the folders that the sandbox can write")
            })?;
            rebuilt.push(quote(&program));
            let is_users_own = self.patterns.iter().any(|pattern| pattern.words() == command.words);
            let arguments = if program.ends_with("/git") && !is_users_own {
                let repository = self.repository.as_ref().ok_or("the workspace is no git repository")?;
                repository.checked_arguments(arguments, directory)?
            } else {
                arguments.to_vec()
            };
            rebuilt.extend(arguments.iter().map(|argument| quote(argument)));
            rebuilt.extend(command.then.map(String::from));
        }
        Ok(rebuilt.join(" "))
    }
}

/// A program given by path counts only if that is exactly where its name leads.
fn trusted(name: &str, find_program: impl Fn(&str) -> Option<PathBuf>) -> Option<String> {
    let found = find_program(name.rsplit('/').next()?)?;
    let agrees = !name.contains('/') || found == Path::new(name);
    found.to_str().filter(|_| agrees && found.is_absolute()).map(String::from)
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
