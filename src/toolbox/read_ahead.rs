//! Runs a reply's reads side by side. Each is still approved and reported in its turn, and then takes its result
//! from here.

use super::Toolbox;
use super::permissions::{Action, Judgement};
use crate::base::files::normalised;
use crate::protocol::{Outcome, Tool, ToolCall, ToolError};
use crate::tools::{Call, Files, ToolContext};

const MAX_AT_ONCE: usize = 8;

type Read<'a> = Box<dyn FnOnce() -> Result<Outcome, ToolError> + Send + 'a>;

impl Toolbox {
    /// Takes the first of `calls` for as long as they only read, and need no question.
    pub fn read_ahead(&mut self, calls: &[ToolCall], context: ToolContext<'_>) {
        if calls.first().is_some_and(|first| self.read_ahead.contains_key(&first.id)) {
            return;
        }
        let reads = calls.iter().map_while(|call| Some((call.id.clone(), self.as_read(call, context)?)));
        let reads = Vec::from_iter(reads.take(MAX_AT_ONCE));
        let reads = if reads.len() > 1 { reads } else { Vec::new() };
        self.read_ahead = std::thread::scope(|threads| {
            let start =
                |(id, read)| Some((id, std::thread::Builder::new().spawn_scoped(threads, read).ok()?));
            let running = Vec::from_iter(reads.into_iter().filter_map(start));
            running.into_iter().filter_map(|(id, thread)| Some((id, thread.join().ok()?))).collect()
        });
    }

    /// A later reply may use the same ids.
    pub fn forget_reads(&mut self) {
        self.read_ahead.clear();
    }

    fn as_read<'a>(&self, call: &ToolCall, context: ToolContext<'a>) -> Option<Read<'a>> {
        let permissions = self.authorizer.permissions();
        let is_allowed = |action: Action<'_>| permissions.decide(action) == Judgement::Allow;
        Tool::named(&call.name).filter(|tool| tool.only_reads())?;
        match Call::parse(&call.name, &call.arguments, &context.workspace.root).ok()? {
            Call::WebFetch(fetch) if is_allowed(self.in_own_jail(Tool::WebFetch.name())) => {
                Some(Box::new(move || Files(context).fetch(&fetch.url)))
            }
            Call::File { tool, path, operation } if !permissions.needs_real_path(tool) => {
                let (named, withheld) =
                    (normalised(&context.workspace.cwd.join(&path)), permissions.withheld_from(tool));
                is_allowed(Action::File { tool, named: &named, resolved: &named }).then(|| {
                    Box::new(move || Files(context).request(&path, operation, withheld, None)) as Read<'a>
                })
            }
            _ => None,
        }
    }
}
