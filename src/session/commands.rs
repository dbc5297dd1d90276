//! The slash commands that the user or the project has written.

use std::collections::BTreeSet;
use std::path::Path;

use super::Session;
use crate::protocol::{Observer, Tool};
use crate::tools::definitions_in;

/// A Markdown file in a `commands/` folder.
#[derive(Clone, Debug)]
pub struct CustomCommand {
    pub name: String,
    pub description: String,
    body: String,
}

impl CustomCommand {
    fn parse(file: &Path, text: &str) -> Self {
        let text = text.replace("\r\n", "\n");
        let front = text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"));
        let (front, body) = front.map_or(("", text.trim()), |(front, body)| (front, body.trim()));
        let described = front.lines().find_map(|line| line.strip_prefix("description:"));
        let description =
            described.or(body.lines().next()).unwrap_or_default().trim().trim_matches(['"', '\'']);
        let name = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        Self { name, description: description.into(), body: body.into() }
    }

    fn request(&self, arguments: &str) -> String {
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
        let withheld = self.toolbox.authorizer.permissions().withheld_from(Tool::ReadFile);
        let mut commands = Vec::new();
        for folder in [users, claudes].iter().chain(&projects) {
            for (path, text) in definitions_in(folder, &["md"], &withheld, self.jail.context()) {
                match text {
                    Ok(text) => commands.push(CustomCommand::parse(&path, &text)),
                    Err(cause) => {
                        observer.notice(&format!("the command {} is left out: {cause}", path.display()))
                    }
                }
            }
        }
        let mut seen = BTreeSet::new();
        commands.retain(|command| seen.insert(command.name.clone()));
        commands
    }

    /// The request that `/name arguments` stands for, if that is a custom command or a skill.
    pub fn request_for(&self, name: &str, arguments: &str, observer: &mut dyn Observer) -> Option<String> {
        let custom = self.custom_commands(observer).into_iter().find(|command| command.name == name);
        let skill = || Some(format!("${} {arguments}", self.skills().find(name)?.name).trim_end().into());
        custom.map(|command| command.request(arguments)).or_else(skill)
    }
}
