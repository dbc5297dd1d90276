//! Tools from MCP servers. A server on stdio runs in a jail of its own.
//!
//! A server's output is read only during a request, so a server that writes between requests fills its pipe
//! and waits.

mod jail;
mod schema;
mod server;
mod wire;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use futures_util::future::join_all;
use serde_json::{Map, Value};

pub use self::jail::written_by_servers;
pub use self::schema::portable;
use self::server::Server;
use self::wire::CallError;
use super::permissions::Confinement;
use crate::base::digest;
use crate::base::runtime::NetworkRuntime;
use crate::base::scrub::redact::Redactor;
use crate::config::mcp::McpSettings;
use crate::protocol::{Outcome, Status, Tool, ToolError, ToolSpec};
use crate::tools::{Clipped, ToolContext};

/// Of all servers together. With autohand's own and `submit`, that stays within the 128 of the strictest provider.
const MAX_TOOLS: usize = 128 - Tool::ALL.len() - 1;
/// The maximum of the strictest provider.
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 2000;
const MAX_SCHEMA_BYTES: usize = 32 << 10;
const MAX_RESULT_BYTES: usize = 48 << 10;
const MAX_CAUSE_CHARS: usize = 4000;
const MAX_RESTARTS: u32 = 3;

#[derive(Default)]
pub struct Servers {
    servers: Vec<Server>,
    /// What the user's own tools leave of [`MAX_TOOLS`].
    max_tools: usize,
    /// By the name that the model and the rules know.
    tools: BTreeMap<String, OfferedTool>,
    /// `Some` while the servers run. It is the last field, since their connections must be dropped before
    /// it.
    runtime: Option<NetworkRuntime>,
}

struct OfferedTool {
    server: usize,
    /// With the name that the server gave the tool.
    spec: ToolSpec,
}

impl Servers {
    pub fn new(settings: &McpSettings, custom_tools: usize) -> Self {
        let wanted = settings.servers.iter().filter(|(_, server)| settings.enabled && server.is_on());
        let mut servers = Vec::<Server>::new();
        for (written, its_settings) in wanted {
            // A name that holds `__`, or equals another server's, could match the rules for another server.
            let mut name =
                sanitised(written).split('_').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
            let is_taken =
                settings.servers.contains_key(&name) || servers.iter().any(|server| server.name == name);
            if name != *written && (name.is_empty() || is_taken) {
                name = format!("{name}-{:.8}", digest::of_path(written.as_ref()));
            }
            servers.push(Server::new(name, its_settings.clone()));
        }
        Self { servers, max_tools: MAX_TOOLS - custom_tools, ..Self::default() }
    }

    /// Starts the servers concurrently, unless they are running. Returns notices for the user.
    pub fn start(
        &mut self,
        context: ToolContext<'_>,
        is_available: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        if self.runtime.is_some() || self.servers.is_empty() {
            return Ok(Vec::new());
        }
        let (runtime, mut notices) = (NetworkRuntime::new()?, Vec::new());
        let starting = join_all(self.servers.iter_mut().map(|server| server.start(context.broker)));
        for (index, started) in runtime.run(context.stop, starting)?.into_iter().enumerate() {
            match started {
                Ok(tools) => notices.extend(self.offer(index, tools, is_available)),
                Err(error) => {
                    notices.extend(stop_and_explain(&mut self.servers[index], "is left out", &error, context))
                }
            }
        }
        self.runtime = Some(runtime);
        Ok(notices)
    }

    pub fn stop(&mut self) -> Vec<String> {
        let notices = self.servers.iter_mut().flat_map(|server| server.stop().1).collect();
        // An HTTP server is told that its session is over.
        self.runtime.take().iter().for_each(NetworkRuntime::run_briefly);
        self.tools.clear();
        notices
    }

    pub fn specs(&self) -> impl Iterator<Item = ToolSpec> {
        self.tools.iter().map(|(name, offered)| ToolSpec { name: name.clone(), ..offered.spec.clone() })
    }

    pub fn confinement(&self, tool: &str) -> Option<Confinement> {
        Some(self.servers[self.tools.get(tool)?.server].confinement)
    }

    /// A server that has failed is restarted for its next call. The call that it failed on is not retried.
    pub fn call(
        &mut self,
        tool: &str,
        arguments: Map<String, Value>,
        context: ToolContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let Some((OfferedTool { server: index, spec }, runtime)) =
            self.tools.get(tool).zip(self.runtime.as_ref())
        else {
            return Err(ToolError::Failed(format!("there is no tool named {tool:?}")));
        };
        let server = &mut self.servers[*index];
        let broken = |server: &mut Server, error| {
            ToolError::Failed(stop_and_explain(server, "has failed", &error, context).join("\n"))
        };
        if server.connection.is_none() && server.restarts < MAX_RESTARTS {
            server.restarts += 1;
            runtime
                .run(context.stop, server.start(context.broker))?
                .map_err(|error| broken(server, error))?;
        }
        let gone = || {
            ToolError::Failed(format!(
                "the MCP server {} keeps failing, and is not started again",
                server.name
            ))
        };
        let (connection, timeout) =
            (server.connection.as_ref().ok_or_else(gone)?, server.timeout().unwrap_or(context.time_limit));
        let answer = runtime.run(context.stop, async {
            tokio::time::timeout(timeout, connection.call(&spec.name, arguments)).await
        })?;
        let (text, succeeded) = match answer {
            Ok(Ok(result)) => result,
            Ok(Err(CallError::Refused(reason))) => (format!("Error: {reason}"), false),
            Ok(Err(CallError::Broken(error))) => return Err(broken(server, error)),
            Err(_) => {
                // The cancellation is yet to be sent.
                runtime.run_briefly();
                (format!("Error: timed out after {} s", timeout.as_secs()), false)
            }
        };
        let mut output = Clipped::new(MAX_RESULT_BYTES);
        // Anthropic refuses an error that says nothing.
        output.push(if text.trim().is_empty() { b"[the tool gave no output]" } else { text.as_bytes() });
        let uncut = output.uncut();
        let outcome = Outcome::new(if succeeded { Status::Ok } else { Status::Failed }, output.into_text());
        Ok(Outcome { uncut, notices: server.settle(&outcome.output).lines(), ..outcome })
    }

    fn offer(
        &mut self,
        server: usize,
        mut tools: Vec<ToolSpec>,
        is_available: &dyn Fn(&str) -> bool,
    ) -> Option<String> {
        let (owner, listed) = (&self.servers[server].name, tools.len());
        let full_name = |spec: &ToolSpec| format!("mcp__{owner}__{}", sanitised(&spec.name));
        tools.sort_by_cached_key(|spec| !is_available(&full_name(spec)));
        let fitting = tools.into_iter().filter(|tool| tool.parameters.to_string().len() <= MAX_SCHEMA_BYTES);
        let mut taken = 0;
        for mut spec in fitting.take(self.max_tools - self.tools.len()) {
            let mut name = full_name(&spec);
            if name.len() > MAX_NAME_BYTES || self.tools.contains_key(&name) {
                name = format!(
                    "{name:.55}_{:.8}",
                    digest::of_path(Path::new(&format!("{server}/{}", spec.name)))
                );
            }
            spec.description = spec.description.chars().take(MAX_DESCRIPTION_CHARS).collect();
            spec.parameters = schema::portable(spec.parameters);
            self.tools.insert(name, OfferedTool { server, spec });
            taken += 1;
        }
        (taken < listed).then(|| {
            format!("{} tools of the MCP server {owner} are left out: the limits are {} tools in all, and 32 KiB of schema. permissions.availableTools can choose among them", listed - taken, self.max_tools)
        })
    }
}

fn sanitised(name: &str) -> String {
    name.chars()
        .map(|letter| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' })
        .collect()
}

/// A server's URL and its output may hold its tokens, so the cause is redacted.
fn stop_and_explain(
    server: &mut Server,
    what_happened: &str,
    error: &anyhow::Error,
    context: ToolContext<'_>,
) -> Vec<String> {
    let (printed, notices) = server.stop();
    let printed = Some(printed.trim())
        .filter(|it| !it.is_empty())
        .map(|it| format!("; it printed: {it}"))
        .unwrap_or_default();
    let known = jail::secrets_of(&server.settings, context.broker.spec().host());
    let cause = Redactor::new(&known, &context.broker.spec().host().env).redact(&format!("{error}{printed}"));
    [format!("the MCP server {} {what_happened}: {cause:.MAX_CAUSE_CHARS$}", server.name)]
        .into_iter()
        .chain(notices)
        .collect()
}
