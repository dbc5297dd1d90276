//! The Claude Code plugins that the user has enabled. Their skills, commands and agents count as someone else's, and
//! nothing else of theirs is read: no hook and no server.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::skills::SkillRestriction;
use crate::base::files;
use crate::base::host::Host;
use crate::base::text::split_bom;
use crate::broker::{Broker, managed_source};
use crate::config::PathPattern;
use crate::tools::{ToolContext, definitions_in};

pub struct Plugin {
    pub name: String,
    folder: PathBuf,
    manifest: Value,
}

#[derive(Default)]
pub struct Plugins {
    pub enabled: Vec<Plugin>,
    /// Each names a path and the cause.
    pub problems: Vec<String>,
}

impl Plugin {
    /// Where it has its `skills`, `commands` or `agents`.
    pub fn places(&self, kind: &str) -> Vec<PathBuf> {
        let named = super::front_matter::list(&self.manifest[kind])
            .into_iter()
            .chain([kind.to_owned()])
            .map(PathBuf::from);
        let inner = named.filter(|path| {
            path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        });
        let mut places =
            Vec::from_iter(inner.map(|path| self.folder.join(path).components().collect::<PathBuf>()));
        places.sort();
        places.dedup_by(|inner, outer| inner.starts_with(outer));
        places
    }

    /// What using one of its commands or agents costs.
    pub fn restriction(&self) -> SkillRestriction {
        SkillRestriction { skill: format!("the plugin {}", self.name), domains: Vec::new() }
    }

    /// A link of the plugin's must not bring in a file of the user's.
    pub fn holds(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| real.starts_with(&self.folder))
    }
}

impl Plugins {
    /// `jail` is the workspace's, if there is one.
    pub fn discover(host: &Host, jail: Option<&Broker>) -> Self {
        let mut found = Self::default();
        let (claude, workspace) =
            (host.home.join(".claude"), jail.map(|broker| broker.spec().lasting_root()));
        let installed = found.read(&claude.join("plugins/installed_plugins.json"), jail);
        let Some(installed) = installed["plugins"].as_object() else { return found };
        let users = found.read(&claude.join("settings.json"), jail);
        // A project can only choose among the plugins that the user has installed for it.
        let projects = workspace.into_iter().flat_map(|root| {
            ["settings.json", "settings.local.json"].map(|it| root.join(".claude").join(it))
        });
        let projects = projects
            .filter_map(|file| serde_json::from_slice::<Value>(split_bom(&files::read(&file).ok()?).1).ok());
        let projects =
            BTreeMap::from_iter(projects.flat_map(|it| it["enabledPlugins"].as_object().cloned()).flatten());
        for (key, entries) in installed {
            let is_enabled = |entry: &&Value| match (entry["projectPath"].as_str(), projects.get(key)) {
                (Some(project), _) if workspace != Some(project.as_ref()) => false,
                (Some(_), Some(switch)) | (None, Some(switch @ Value::Bool(false))) => *switch == true,
                _ => users["enabledPlugins"][key] == true,
            };
            let entries = entries.as_array().map_or(std::slice::from_ref(entries), Vec::as_slice);
            let Some(written) =
                entries.iter().find(is_enabled).and_then(|entry| entry["installPath"].as_str())
            else {
                continue;
            };
            match checked(&host.expand(written), jail) {
                Ok(folder) => {
                    let manifest = found.read(&folder.join(".claude-plugin/plugin.json"), jail);
                    found.enabled.push(Plugin {
                        name: key.split('@').next().unwrap_or(key).into(),
                        folder,
                        manifest,
                    });
                }
                Err(error) => found.problems.push(format!("the plugin {written} is left out: {error:#}")),
            }
        }
        found
    }

    /// Null if it is missing or broken.
    fn read(&mut self, file: &Path, jail: Option<&Broker>) -> Value {
        let read = || Ok(serde_json::from_slice(split_bom(&files::read(&unchangeable(file, jail)?)?).1)?);
        let result: Result<Value> = if file.symlink_metadata().is_ok() { read() } else { Ok(Value::Null) };
        result
            .map_err(|error| self.problems.push(format!("cannot use {}: {error:#}", file.display())))
            .unwrap_or_default()
    }
}

fn checked(folder: &Path, jail: Option<&Broker>) -> Result<PathBuf> {
    let is_allowed =
        jail.is_none_or(|broker| broker.spec().is_permitted(|policy| policy.allows_skill(folder)));
    is_allowed.then_some(()).with_context(|| format!("{} does not allow it", managed_source()))?;
    unchangeable(folder, jail)
}

fn unchangeable(path: &Path, jail: Option<&Broker>) -> Result<PathBuf> {
    anyhow::ensure!(!jail.is_some_and(|broker| broker.jail_can_change(path)), "the sandbox can change it");
    Ok(path.canonicalize()?)
}

/// The files in `folders`, and then those of this `kind` in each plugin, with what using one costs.
pub fn definitions(
    folders: &[PathBuf],
    kind: &str,
    endings: &[&str],
    withheld: &[PathPattern],
    context: ToolContext<'_>,
) -> Vec<(PathBuf, Result<String, String>, Option<SkillRestriction>)> {
    let read = |folder: &Path| definitions_in(folder, endings, withheld, context);
    let mut all =
        Vec::from_iter(folders.iter().flat_map(|folder| read(folder)).map(|(path, text)| (path, text, None)));
    for plugin in Plugins::discover(context.broker.spec().host(), Some(context.broker)).enabled {
        let files = plugin.places(kind).into_iter().flat_map(|place| read(&place));
        all.extend(
            files
                .filter(|(path, _)| plugin.holds(path))
                .map(|(path, text)| (path, text, Some(plugin.restriction()))),
        );
    }
    all
}
