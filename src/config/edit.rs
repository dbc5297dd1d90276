//! Changes one key in a file's text. Comments, order and spacing stay as the user wrote them.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, ensure};
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;

use super::format::{Format, Table};
use super::messages;
use super::parse::ALIASES;

#[derive(Clone, Debug)]
pub struct ConfigEdit {
    pub key: Vec<String>,
    /// `None` removes the key.
    pub value: Option<Value>,
}

impl ConfigEdit {
    pub fn set(key: &[&str], value: impl Into<Value>) -> Self {
        Self { value: Some(value.into()), ..Self::remove(key) }
    }

    pub fn remove(key: &[&str]) -> Self {
        Self { key: key.iter().map(|step| (*step).into()).collect(), value: None }
    }

    /// The edits that merge `new` into `old`. Lists gain the entries that they lack, so no rule is lost.
    pub fn merging(old: &Table, new: &Table) -> Vec<Self> {
        let mut changes = Vec::new();
        for (name, value) in new {
            match (old.get(name), value) {
                (Some(old), _) if old == value => {}
                (Some(Value::Object(old)), Value::Object(new)) => {
                    let below = |it: Self| Self { key: [vec![name.clone()], it.key].concat(), ..it };
                    changes.extend(Self::merging(old, new).into_iter().map(below));
                }
                // These two lists are replaced whole: merging would change their meaning.
                (Some(Value::Array(old)), Value::Array(new))
                    if !["args", "availableTools"].contains(&name.as_str()) =>
                {
                    let known: HashSet<&Value> = old.iter().collect();
                    let both: Vec<_> =
                        old.iter().chain(new.iter().filter(|it| !known.contains(it))).cloned().collect();
                    changes.extend((both != *old).then(|| Self::set(&[name], both)));
                }
                _ => changes.push(Self::set(&[name], value.clone())),
            }
        }
        changes
    }

    /// The key, safe to show in a message.
    pub fn name(&self) -> String {
        messages::dotted(&self.key)
    }

    /// `text` must parse. The result is read back, so a bug in an editing library cannot lose a setting.
    pub(super) fn apply(&self, format: Format, text: &str) -> Result<String> {
        let mut tree = format.tree(text).map_err(|error| anyhow!(error.message))?;
        let key = as_spelled_in(&tree, &self.key);
        // The edit is made at the first step that is missing, with the rest nested in its value.
        let (mut table, mut depth) = (tree.as_object_mut().context("the file is not a table")?, 0);
        while depth + 1 < key.len() && table.get(key[depth]).is_some_and(Value::is_object) {
            table = table.get_mut(key[depth]).and_then(Value::as_object_mut).context("not a table")?;
            depth += 1;
        }
        let (above, [name, below @ ..]) = key.split_at(depth) else {
            return Err(anyhow!("the key is empty"));
        };
        let nest = |value: Value, step: &&str| Value::from_iter([(*step, value)]);
        let value = self.value.clone().map(|value| below.iter().rev().fold(value, nest));
        match &value {
            Some(value) => _ = table.insert((*name).into(), value.clone()),
            None if below.is_empty() && table.remove(*name).is_some() => {}
            None => return Ok(text.into()),
        }

        let edited = match format {
            Format::Json => in_json(text, above, name, value.as_ref()),
            Format::Yaml => in_yaml(text, above, name, value.as_ref()),
            Format::Toml => in_toml(text, above, name, value.as_ref()),
        };
        let edited = edited.unwrap_or_default();
        // In YAML, a table without its last key reads as no table.
        let is_right =
            format.tree(&edited).is_ok_and(|read| without_empty_tables(read) == without_empty_tables(tree));
        ensure!(
            is_right,
            "cannot change `{}` and keep the rest of the file as it is; edit it by hand",
            self.name()
        );
        Ok(edited)
    }
}

fn as_spelled_in<'a>(tree: &Value, key: &'a [String]) -> Vec<&'a str> {
    let mut key: Vec<_> = key.iter().map(String::as_str).collect();
    if let ["permissions", list] = &mut key[..] {
        let names = ALIASES.iter().find(|(alias, name)| alias == list || name == list);
        let mut names = names.into_iter().flat_map(|(alias, name)| [*alias, *name]);
        *list = names.find(|name| !tree["permissions"][name].is_null()).unwrap_or(list);
    }
    key
}

fn without_empty_tables(value: Value) -> Value {
    let Value::Object(table) = value else { return value };
    let entries = table.into_iter().map(|(name, value)| (name, without_empty_tables(value)));
    entries.filter(|(_, value)| !value.as_object().is_some_and(Table::is_empty)).collect()
}

fn in_json(text: &str, above: &[&str], name: &str, value: Option<&Value>) -> Option<String> {
    fn input(value: &Value) -> CstInputValue {
        match value {
            Value::Null => CstInputValue::Null,
            Value::Bool(truth) => CstInputValue::Bool(*truth),
            Value::Number(number) => CstInputValue::Number(number.to_string()),
            Value::String(text) => CstInputValue::String(text.clone()),
            Value::Array(entries) => CstInputValue::Array(entries.iter().map(input).collect()),
            Value::Object(table) => CstInputValue::Object(
                table.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
            ),
        }
    }
    let root = CstRootNode::parse(text, &Default::default()).ok()?;
    let table = above.iter().try_fold(root.object_value_or_set(), |table, step| table.object_value(step))?;
    match (table.get(name), value) {
        (Some(entry), Some(value)) => entry.set_value(input(value)),
        (None, Some(value)) => _ = table.append(name, input(value)),
        (entry, None) => entry?.remove(),
    }
    Some(root.to_string())
}

fn in_yaml(text: &str, above: &[&str], name: &str, value: Option<&Value>) -> Option<String> {
    let file: yaml_edit::YamlFile = text.parse().ok()?;
    let Some(top) = file.document().and_then(|document| document.as_mapping()) else {
        let only_key = Format::Yaml.render(&Table::from_iter([(name.into(), value?.clone())])).ok()?;
        return Some(format!("{}\n{only_key}", text.trim_end()).trim_start().into());
    };
    let table = above.iter().try_fold(top, |table, step| table.get_mapping(*step))?;
    match value {
        // JSON is YAML, and on one line it fits at any depth.
        Some(value) => {
            let parsed: yaml_edit::Document = format!("value: {}", flow(value)).parse().ok()?;
            table.set(name, parsed.get("value")?);
        }
        None => _ = table.remove(name)?,
    }
    Some(file.to_string())
}

fn flow(value: &Value) -> String {
    match value {
        Value::Array(entries) => format!("[{}]", entries.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(table) => {
            let entries =
                table.iter().map(|(name, value)| format!("{}: {}", Value::from(name.as_str()), flow(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}

fn in_toml(text: &str, above: &[&str], name: &str, value: Option<&Value>) -> Option<String> {
    let mut document: toml_edit::DocumentMut = text.parse().ok()?;
    let table = above
        .iter()
        .try_fold(document.as_item_mut(), |item, step| item.get_mut(step))?
        .as_table_like_mut()?;
    let Some(value) = value else { return table.remove(name).map(|_| document.to_string()) };
    let mut new: toml_edit::Value = toml::Value::try_from(value).ok()?.to_string().parse().ok()?;
    match table.get_mut(name).and_then(toml_edit::Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => _ = table.insert(name, new.into()),
    }
    Some(document.to_string())
}
