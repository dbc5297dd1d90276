//! The JSON Schema of a settings file, derived from the types that read it.

use serde_json::Value;

use super::parse::ALIASES;
use super::root::Config;

pub fn json_schema() -> Value {
    let mut schema = schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Config>()
        .to_value();
    schema["title"] = "Autohand settings".into();
    let lists = &mut schema["definitions"]["PermissionSettings"]["properties"];
    for (alias, name) in ALIASES {
        lists[alias] = lists[name].clone();
    }
    schema
}
