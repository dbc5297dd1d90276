//! Rewrites a tool's schema into what every provider takes, since one that is refused fails every request.
//!
//! The result may admit more than the original. The server checks the arguments anyway.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

const COMBINERS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
/// No provider takes these at the top.
const ONLY_INSIDE: [&str; 8] = ["not", "enum", "const", "if", "then", "else", "$ref", "$schema"];
/// The keywords whose values are tables of schemas.
const TABLES: [&str; 3] = ["properties", "$defs", "definitions"];
const MAX_NAME_BYTES: usize = 64;

pub fn portable(original: Value) -> Value {
    let resolved = |schema: &Value| {
        let target = schema["$ref"].as_str().and_then(|it| original.pointer(it.strip_prefix('#')?));
        target.unwrap_or(schema).clone()
    };
    let mut top = original.as_object().cloned().unwrap_or_default();
    let mut forms = vec![original.clone(), resolved(&original)];
    forms.extend(COMBINERS.iter().filter_map(|key| original[key].as_array()).flatten().map(resolved));
    let (mut properties, mut merged) = (Map::new(), BTreeSet::new());
    for (name, schema) in forms.iter().filter_map(|form| form["properties"].as_object()).flatten() {
        match properties.get_mut(name) {
            Some(earlier) if earlier == schema => {}
            Some(earlier) => match earlier.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(choices) if merged.contains(&name) => choices.push(schema.clone()),
                _ => {
                    *earlier = json!({ "anyOf": [earlier, schema] });
                    merged.insert(name);
                }
            },
            None if is_valid_name(name) => _ = properties.insert(name.clone(), schema.clone()),
            None => {}
        }
    }
    let required = forms[1]["required"].as_array().into_iter().flatten();
    let required = Vec::from_iter(
        required.filter(|name| name.as_str().is_some_and(|it| properties.contains_key(it))).cloned(),
    );
    top.retain(|key, _| !COMBINERS.contains(&&**key) && !ONLY_INSIDE.contains(&&**key));
    top.extend([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
        ("required".into(), required.into()),
    ]);
    let mut schema = Value::Object(top);
    mend(&mut schema, &original);
    schema
}

/// Anthropic refuses any other name for an argument.
fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it))
}

/// Mends what servers often get wrong, at any depth.
fn mend(schema: &mut Value, whole: &Value) {
    let Some(fields) = schema.as_object_mut() else { return *schema = json!({}) };
    let is_defined = |reference: &str| {
        let is_in_table = ["#/$defs/", "#/definitions/"].iter().any(|start| reference.starts_with(start));
        is_in_table && whole.pointer(&reference[1..]).is_some()
    };
    fields.retain(|key, value| match key.as_str() {
        "$ref" => value.as_str().is_some_and(is_defined),
        "required" | "enum" => value.as_array().is_some_and(|list| !list.is_empty()),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        _ => !value.is_null(),
    });
    let is_array = |kind: &Value| {
        kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&"array".into()))
    };
    if fields.get("type").is_some_and(is_array) {
        fields.entry("items").or_insert(json!({}));
    }
    for (key, value) in fields {
        match value {
            Value::Object(table) if TABLES.contains(&&**key) => {
                table.values_mut().for_each(|it| mend(it, whole))
            }
            Value::Array(list) if COMBINERS.contains(&&**key) => {
                list.iter_mut().for_each(|it| mend(it, whole))
            }
            _ if key == "items" || key == "additionalProperties" && value.is_object() => mend(value, whole),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_of_a_choice_become_one_object() {
        let by_id =
            json!({"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}, "required": ["id"]});
        let schema = portable(json!({
            "oneOf": [{"$ref": "#/$defs/id"}, {"properties": {"kind": {"const": "name"}, "a b": {}}}],
            "$defs": {"id": by_id},
        }));
        let kind = json!({"anyOf": [{"const": "id"}, {"const": "name"}]});
        assert_eq!(
            schema,
            json!({"type": "object", "properties": {"kind": kind, "id": {"type": "integer"}}, "$defs": {"id": by_id}})
        );
    }

    #[test]
    fn what_a_provider_would_refuse_inside_is_mended() {
        let properties = json!({
            "list": {"type": "array", "required": true},
            "pair": {"type": "array", "items": [{}, {}]},
            "far": {"$ref": "https://schemas.example/a"},
            "required": {"type": "string"},
        });
        let list = json!({"type": "array", "items": {}});
        let mended = json!({"list": list, "pair": list, "far": {}, "required": {"type": "string"}});
        let schema = portable(json!({"properties": properties, "required": ["far", "gone"]}));
        assert_eq!(schema, json!({"type": "object", "properties": mended, "required": ["far"]}));
    }
}
