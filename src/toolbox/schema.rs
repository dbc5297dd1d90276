//! A JSON Schema that a user has written.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

const ADDRESS: &str = "urn:autohand:schema";
const MAX_ERROR_CHARS: usize = 3000;

#[derive(Clone)]
pub struct Schema {
    pub written: Value,
    compiled: Arc<(Schemas, SchemaIndex)>,
}

impl Schema {
    pub fn compile(written: Value) -> Result<Self> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // It knows no scheme, so a `$ref` reads no file and no address.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let refuse =
            |error| anyhow!("it is no JSON Schema that stands alone (no `$ref` is fetched): {error:#}");
        compiler.add_resource(ADDRESS, written.clone()).map_err(refuse)?;
        let index = compiler.compile(ADDRESS, &mut schemas).map_err(refuse)?;
        Ok(Self { written, compiled: Arc::new((schemas, index)) })
    }

    /// The error says on one line what does not fit.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.compiled.0.validate(value, self.compiled.1).map_err(|error| {
            format!("{error:#}")
                .lines()
                .skip(1)
                .flat_map(|line| line.chars().chain([' ']))
                .take(MAX_ERROR_CHARS)
                .collect()
        })
    }
}
