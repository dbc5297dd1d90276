//! Subagents: which there are, and the toolbox that one works with.

mod definition;
mod parent;

use std::path::PathBuf;

pub use self::definition::Subagent;
pub use self::parent::{Parent, ParentJob, ParentSide};
use super::mcp::Servers;
use super::permissions::{Action, Authorizer};
use super::plugins::definitions;
use super::{CallContext, Toolbox};
use crate::protocol::{Tool, ToolError};
use crate::tools::{Call, Delegate, ToolContext};

const MAX_DESCRIPTION_CHARS: usize = 300;
/// Once the listing is this long, further subagents are listed by name alone.
const MAX_LISTING_BYTES: usize = 12 << 10;

#[derive(Default)]
pub struct Subagents {
    all: Vec<Subagent>,
    /// Each names a path and the cause.
    problems: Vec<String>,
}

impl Subagents {
    pub fn named(&self, name: &str) -> Option<&Subagent> {
        let name = super::skills::plain_name(name);
        self.all.iter().find(|it| it.name == name)
    }

    /// For the tool's description.
    pub(super) fn listing(&self) -> String {
        self.all.iter().fold(
            " The subagents:".into(),
            |listing: String, Subagent { name, description, .. }| {
                let max_chars = if listing.len() < MAX_LISTING_BYTES { MAX_DESCRIPTION_CHARS } else { 0 };
                format!("{listing}\n- {name}: {description:.max_chars$}")
            },
        )
    }
}

impl Toolbox {
    /// Reads the folders again. Of two definitions with one name, the earlier stays. Returns the problems that are
    /// new.
    pub fn find_subagents(&mut self, folders: &[PathBuf], context: ToolContext<'_>) -> Vec<String> {
        let mut found = Subagents { all: Subagent::built_in().into(), problems: Vec::new() };
        let withheld = self.authorizer.permissions().withheld_from(Tool::ReadFile);
        for (path, text, restriction) in definitions(folders, "agents", &["md", "json"], &withheld, context) {
            let is_new = |subagent: Subagent| match found.named(&subagent.name) {
                Some(other) => Err(format!("there is already a subagent named {}", other.name)),
                None => Ok(Subagent { restriction, ..subagent }),
            };
            match text
                .and_then(|text| Subagent::parse(&path, &text).map_err(|it| format!("{it:#}")))
                .and_then(is_new)
            {
                Ok(subagent) => found.all.push(subagent),
                Err(_) if path.file_stem().is_some_and(|name| name.eq_ignore_ascii_case("readme")) => {}
                Err(cause) => {
                    found.problems.push(format!("the subagent {} is left out: {cause}", path.display()))
                }
            }
        }
        let earlier = std::mem::replace(&mut self.subagents, found).problems;
        self.subagents.problems.iter().filter(|problem| !earlier.contains(problem)).cloned().collect()
    }

    pub fn has_parent(&self) -> bool {
        self.parent.is_some()
    }

    /// Returns the subagent that a `delegate` call names, and its task.
    pub fn approve_delegation(
        &mut self,
        call: &mut CallContext<'_>,
    ) -> Result<(Subagent, String), ToolError> {
        let parsed = Call::parse(&call.written.name, &call.written.arguments, &call.context.workspace.root);
        let Call::Delegate(Delegate { agent, task }) = parsed.map_err(ToolError::Failed)? else {
            return Err(ToolError::Failed("it is no delegation".into()));
        };
        self.approve(Action::Plain(Tool::Delegate), call)?;
        let Some(subagent) = self.subagents.named(&agent).cloned() else {
            return Err(ToolError::Failed(format!("there is no subagent named {agent:?}")));
        };
        if task.trim().is_empty() {
            return Err(ToolError::Failed("`task` is empty".into()));
        }
        subagent
            .restriction
            .clone()
            .map(|restriction| self.use_untrusted(restriction, call.context))
            .transpose()?;
        Ok((subagent, task))
    }

    /// It allows nothing that this one does not, and leaves each approval to it.
    pub fn for_subagent(&self, subagent: &Subagent, parent: Parent) -> Self {
        let permissions = self.authorizer.permissions().limited_to(&subagent.limits);
        // A server's jail is as wide as the session's.
        let servers_tools = self.servers.specs().filter(|_| !subagent.limits.is_read_only).collect();
        let authorizer = Authorizer::new(permissions, Box::new(parent.clone()), false);
        Self {
            skills: self.skills.for_subagent(),
            custom: self.custom.clone(),
            parent: Some((parent, servers_tools)),
            ..Self::new(
                authorizer,
                self.hooks.clone(),
                Servers::default(),
                self.recall.clone(),
                self.secrets.clone(),
                self.reporting,
            )
        }
    }
}
