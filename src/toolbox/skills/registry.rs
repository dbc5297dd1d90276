//! A git repository that lists skills: its own, and those that a Claude marketplace names in other repositories.

use anyhow::{Context, Result};
use serde_json::Value;

use super::manifest::{FILE_NAME, Manifest, plain_name};
use super::source::{Fetched, SkillSource};
use crate::base::text::split_bom;
use crate::tools::recall::terms;

const MARKETPLACE: &str = ".claude-plugin/marketplace.json";
const MAX_ENTRIES: usize = 2000;

#[derive(Clone)]
pub struct Listing {
    pub name: String,
    pub description: String,
    /// It may have several skills.
    pub source: SkillSource,
}

pub struct Registry(pub Vec<Listing>);

impl Registry {
    pub fn read(fetched: &Fetched<'_>, source: &SkillSource) -> Result<Self> {
        let is_manifest =
            |path: &str| path.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME));
        let files = fetched.files(source, |path| path == MARKETPLACE || is_manifest(path))?;
        let own = files.paths().filter(|path| is_manifest(path)).filter_map(|path| {
            let source =
                SkillSource { path: path.rsplit_once('/').unwrap_or_default().0.into(), ..source.clone() };
            let manifest =
                Manifest::parse(&String::from_utf8_lossy(files.file(path)?), source.name()).ok()?;
            Some(Listing { name: manifest.name, description: manifest.description, source })
        });
        let market = files.file(MARKETPLACE).map(|bytes| serde_json::from_slice::<Value>(split_bom(bytes).1));
        let market = market
            .transpose()
            .with_context(|| format!("cannot use {MARKETPLACE} of {}", source.url))?
            .unwrap_or_default();
        let others = market["plugins"].as_array().into_iter().flatten().filter_map(elsewhere);
        let all = Vec::from_iter(own.chain(others).take(MAX_ENTRIES + 1));
        anyhow::ensure!(all.len() <= MAX_ENTRIES, "{} lists more than {MAX_ENTRIES} skills", source.url);
        Ok(Self(all))
    }

    /// Those that have the most of the query's words first. A word in the name counts double.
    pub fn search(&self, query: &str) -> Vec<Listing> {
        let query = query.to_lowercase();
        let score = |Listing { name, description, .. }: &Listing| {
            let description = description.to_lowercase();
            terms(&query)
                .iter()
                .map(|term| 2 * usize::from(name.contains(term)) + usize::from(description.contains(term)))
                .sum()
        };
        let mut scored = Vec::<(usize, _)>::from_iter(
            self.0.iter().map(|it| (score(it), it)).filter(|it| it.0 > 0 || query.is_empty()),
        );
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        scored.into_iter().map(|(_, listing)| listing.clone()).collect()
    }
}

/// A plugin in another repository. A stranger's list must not name a folder on this machine, or use the user's SSH key.
fn elsewhere(plugin: &Value) -> Option<Listing> {
    let (place, text) = (&plugin["source"], |value: &Value| value.as_str().map(String::from));
    let url = text(&place["url"]).or(text(&place["repo"]))?;
    let url = if url.contains(':') { url } else { format!("https://github.com/{url}") };
    let parsed = SkillSource::parse(&url, place["path"].as_str().unwrap_or_default()).ok();
    let source = parsed.filter(|source| source.url.starts_with("https://"))?;
    Some(Listing {
        name: plain_name(plugin["name"].as_str()?),
        description: Vec::from_iter(plugin["description"].as_str().unwrap_or_default().split_whitespace())
            .join(" "),
        source: SkillSource { reference: text(&place["sha"]).or(text(&place["ref"])), ..source },
    })
}
