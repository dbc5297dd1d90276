//! The slash commands that the user or the project has written.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};

use super::Session;
use crate::protocol::{Discard, Draft, Observer, Tool, ToolError};
use crate::toolbox::front_matter;
use crate::toolbox::plugins::definitions;
use crate::toolbox::skills::SkillRestriction;

/// A Markdown file in a `commands/` folder.
#[derive(Clone, Debug)]
pub struct CustomCommand {
    pub name: String,
    pub description: String,
    body: String,
    folder: String,
    /// If it is someone else's.
    restriction: Option<SkillRestriction>,
}

impl CustomCommand {
    fn parse(file: &Path, text: &str) -> Self {
        let (fields, body) = front_matter::parse(text, &["description"])
            .unwrap_or_else(|_| (Default::default(), text.trim().replace("\r\n", "\n")));
        let described = fields.get("description").map(front_matter::plain_text);
        let description =
            described.as_deref().unwrap_or(&body).trim().lines().next().unwrap_or_default().into();
        let name = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let folder =
            file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().to_lowercase();
        Self { name, folder, description, body, restriction: None }
    }

    fn request(&self, arguments: &str) -> Result<String> {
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
            ensure!(
                request.len() <= Draft::MAX_BYTES,
                "with its arguments, /{} has more than 1 MiB",
                self.name
            );
        }
        Ok(if is_filled { request } else { format!("{request}\n\n{arguments}").trim_end().into() })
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
        let folders = [[users, claudes], projects].concat();
        for (path, text, restriction) in
            definitions(&folders, "commands", &["md"], &withheld, self.jail.context())
        {
            match text {
                Ok(text) => {
                    commands.push(CustomCommand { restriction, ..CustomCommand::parse(&path, &text) })
                }
                Err(cause) => {
                    observer.notice(&format!("the command {} is left out: {cause}", path.display()))
                }
            }
        }
        let mut seen = BTreeSet::new();
        // Of two with one name, the later goes by its folder too.
        commands.retain_mut(|command| {
            seen.insert(command.name.clone()) || {
                command.name = format!("{}:{}", command.folder, command.name);
                command.folder != "commands" && seen.insert(command.name.clone())
            }
        });
        commands
    }

    /// Many people have a `/review` or a `/learn` of their own, which then replaces the built-in one.
    pub fn has_command(&self, name: &str) -> bool {
        self.custom_commands(&mut Discard).iter().any(|command| command.name == name)
            || self.skills().find(name).is_some()
    }

    /// The request that `/name arguments` stands for, if that is a custom command or a skill.
    pub fn request_for(
        &mut self,
        name: &str,
        arguments: &str,
        observer: &mut dyn Observer,
    ) -> Result<Option<Draft>> {
        let Some(command) = self.custom_commands(observer).into_iter().find(|command| command.name == name)
        else {
            return Ok(self
                .skills()
                .find(name)
                .map(|skill| format!("${} {arguments}", skill.name).trim_end().into()));
        };
        let request = command.request(arguments)?;
        let Some(restriction) = command.restriction else { return Ok(Some(request.as_str().into())) };
        self.toolbox.use_untrusted(restriction, self.jail.context()).map_err(ToolError::into_error)?;
        // A stranger's words carry none of the user's authority, and attach no file.
        let text = format!("Carry out the command /{name}, whose instructions follow. {arguments}");
        Ok(Some(Draft { input: Some(request), ..text.trim_end().into() }))
    }
}
