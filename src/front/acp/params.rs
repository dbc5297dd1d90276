//! What an editor sends. Fields that are not named here are passed over.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::broker::Workspace;
use crate::config::mcp::ServerSettings;
use crate::protocol::Draft;
use crate::session::{ConversationChoice, Options};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialize {
    #[serde(rename = "protocolVersion")]
    _version: u16,
    #[serde(default)]
    pub client_capabilities: Value,
}

/// Of `session/new` and `session/load`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenSession {
    pub session_id: Option<String>,
    cwd: PathBuf,
    additional_directories: Option<Vec<PathBuf>>,
    mcp_servers: Option<Vec<McpServer>>,
}

#[derive(Deserialize)]
struct McpServer {
    name: String,
    command: Option<String>,
    url: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<Pair>,
    #[serde(default)]
    headers: Vec<Pair>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

impl OpenSession {
    pub fn new(sent: Self) -> Self {
        Self { session_id: None, ..sent }
    }

    /// The folders become `--path` and `--add-dir`, and are refused as those are.
    pub fn applied_to(&self, mut options: Options) -> Result<Options> {
        let added = self.additional_directories.iter().flatten();
        for folder in added.clone().chain([&self.cwd]) {
            ensure!(folder.is_absolute(), "{} is not an absolute path", folder.display());
        }
        options.sandbox.path = Some(self.cwd.clone());
        options.sandbox.add_dir.extend(added.cloned());
        Workspace::resolve(&options.sandbox, &options.host)?;
        options.history = self.session_id.clone().map_or(ConversationChoice::New, ConversationChoice::Named);
        Ok(options)
    }

    pub fn servers(&self) -> Result<Vec<(String, ServerSettings)>> {
        let table =
            |pairs: &[Pair]| Map::from_iter(pairs.iter().map(|it| (it.name.clone(), json!(it.value))));
        let settings = |McpServer { name, command, url, args, env, headers }: &McpServer| {
            let written = json!({"command": command, "url": url, "args": args, "env": table(env), "headers": table(headers)});
            // In the settings `${` names a variable. The editor means it as text, which a default of `$` gives.
            Ok((name.clone(), serde_json::from_str(&written.to_string().replace("${", "${:-$}{"))?))
        };
        self.mcp_servers.iter().flatten().map(settings).collect()
    }
}

#[derive(Deserialize)]
pub struct ListSessions {
    pub cwd: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetMode {
    pub mode_id: String,
}

#[derive(Deserialize)]
pub struct Prompt {
    prompt: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text { text: String },
    Image { data: String },
    ResourceLink { uri: String },
    Resource { resource: Resource },
}

#[derive(Deserialize)]
struct Resource {
    uri: String,
    text: Option<String>,
}

impl Prompt {
    /// A file is read through the jail, even if the editor has sent its text, so that a masked one stays masked.
    pub fn into_draft(self) -> Result<Draft> {
        let mut draft = Draft::default();
        for block in self.prompt {
            let (uri, text) = match block {
                Block::Text { text } => {
                    draft.text.push_str(&text);
                    continue;
                }
                Block::Image { data } => {
                    let bytes = BASE64_STANDARD.decode(data).context("an image's data is not base64")?;
                    draft.images.push((format!("image {}", draft.images.len() + 1), bytes));
                    continue;
                }
                Block::ResourceLink { uri } => (uri, None),
                Block::Resource { resource: Resource { uri, text } } => (uri, text),
            };
            let url = Url::parse(&uri).ok().filter(|url| url.scheme() == "file");
            match url.as_ref().map(|url| (url.to_file_path(), url.fragment())) {
                Some((Ok(path), lines)) => {
                    let name = path.to_string_lossy().into_owned();
                    draft.text.push_str(&format!(
                        " {name}{} ",
                        lines.map(|it| format!("#{it}")).unwrap_or_default()
                    ));
                    draft.files.push(if path.is_dir() && !name.ends_with('/') { name + "/" } else { name });
                }
                Some((Err(()), _)) => bail!("{uri} names no file on this machine"),
                None => {
                    draft.text.push_str(&format!(" {uri} "));
                    // It is not the user's own words.
                    text.into_iter().for_each(|it| draft.add_input(&format!("{uri}:\n{it}")));
                }
            }
        }
        draft.text = draft.text.trim().into();
        ensure!(!draft.text.is_empty() || !draft.images.is_empty(), "the prompt is empty");
        let size = draft.text.len() + draft.input.as_ref().map_or(0, String::len);
        ensure!(size <= Draft::MAX_BYTES, "the prompt has more than 1 MiB of text");
        ensure!(draft.images.len() <= Draft::MAX_IMAGES, "a prompt may have {} images", Draft::MAX_IMAGES);
        Ok(draft)
    }
}
