//! The slash commands that the user or the project has written.

use std::collections::BTreeSet;
use std::path::Path;

use super::Session;
use crate::protocol::Observer;
use crate::tools::{Files, worker};

const MAX_COMMANDS: usize = 100;
const PLACEHOLDER: &str = "$ARGUMENTS";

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
        match self.body.contains(PLACEHOLDER) {
            true => self.body.replace(PLACEHOLDER, arguments),
            false => format!("{}\n\n{arguments}", self.body).trim_end().into(),
        }
    }
}

impl Session {
    /// The user's come first, so that a repository cannot take one of their names.
    pub fn custom_commands(&self, observer: &mut dyn Observer) -> Vec<CustomCommand> {
        let users = self.settings.options.host.autohand_home.join("commands");
        let projects = self.jail.workspace.root.join(".autohand/commands");
        let (mut commands, jail_can_change) =
            (Vec::new(), |path: &Path| self.jail.broker.jail_can_change(path));
        for folder in [users, projects.clone()] {
            let is_from_repository = folder == projects || jail_can_change(&folder);
            let names = match is_from_repository {
                true => Files(self.jail.context()).list_notes(&folder).unwrap_or_default(),
                false => worker::list_notes(&folder),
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
