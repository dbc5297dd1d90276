//! The slash commands that the user or the project has written.

use std::collections::BTreeSet;
use std::path::Path;

use super::Session;
use crate::protocol::Observer;
use crate::tools::{Files, worker};

const MAX_COMMANDS: usize = 100;

/// A Markdown file in a `commands/` folder.
#[derive(Clone, Debug)]
pub struct CustomCommand {
    pub name: String,
    pub description: String,
    body: String,
}

impl CustomCommand {
    fn parse(file_name: &str, text: &str) -> Self {
        let text = text.replace("\r\n", "\n");
        let front = text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"));
        let (front, body) = front.map_or(("", text.trim()), |(front, body)| (front, body.trim()));
        let described = front.lines().find_map(|line| line.strip_prefix("description:"));
        let description =
            described.or(body.lines().next()).unwrap_or_default().trim().trim_matches(['"', '\'']);
        let name = Path::new(file_name).with_extension("").to_string_lossy().to_lowercase();
        Self { name, description: description.into(), body: body.into() }
    }

    pub fn request(&self, arguments: &str) -> String {
        let words = shlex::split(arguments)
            .unwrap_or_else(|| arguments.split_whitespace().map(String::from).collect());
        let (mut pieces, mut is_filled) = (self.body.split('$'), false);
        let mut request = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            // `$1` is a placeholder only if there is such a word, since a script in the text has its own.
            let numbered = || {
                let (digit, rest) =
                    piece.split_at_checked(1).filter(|it| !it.1.starts_with(char::is_numeric))?;
                Some((words.get(digit.parse::<usize>().ok()?.checked_sub(1)?)?.as_str(), rest))
            };
            let filled = piece.strip_prefix("ARGUMENTS").map(|rest| (arguments, rest)).or_else(numbered);
            is_filled |= filled.is_some();
            request.extend(<[&str; 2]>::from(filled.unwrap_or(("$", piece))));
        }
        if is_filled { request } else { format!("{request}\n\n{arguments}").trim_end().into() }
    }
}

impl Session {
    /// The user's come first, so that a repository cannot take one of their names.
    pub fn custom_commands(&self, observer: &mut dyn Observer) -> Vec<CustomCommand> {
        let users = self.settings.options.host.autohand_home.join("commands");
        let claudes = self.settings.options.host.home.join(".claude/commands");
        let projects = [".autohand/commands", ".claude/commands"].map(|it| self.jail.workspace.root.join(it));
        let (mut commands, jail_can_change) =
            (Vec::new(), |path: &Path| self.jail.broker.jail_can_change(path));
        for folder in [users, claudes].iter().chain(&projects).filter(|it| it.symlink_metadata().is_ok()) {
            let is_from_repository = projects.contains(folder) || jail_can_change(folder);
            let names = match is_from_repository {
                true => Files(self.jail.context()).list_notes(folder).unwrap_or_default(),
                false => worker::list_notes(folder),
            };
            if names.len() > MAX_COMMANDS {
                observer
                    .notice(&format!("only the first {MAX_COMMANDS} files in {} are read", folder.display()));
            }
            for name in names.iter().take(MAX_COMMANDS) {
                let path = folder.join(name);
                let text = match is_from_repository || jail_can_change(&path) {
                    true => self.read_jailed(&path, |files| files.read_whole(&path)),
                    false => worker::read_whole(&path).map(Some),
                };
                match text {
                    Ok(text) => commands.extend(text.map(|text| CustomCommand::parse(name, &text))),
                    Err(error) => {
                        observer.notice(&format!("the command {} is left out: {error:#}", path.display()))
                    }
                }
            }
        }
        let mut seen = BTreeSet::new();
        commands.retain(|command| seen.insert(command.name.clone()));
        commands
    }
}
