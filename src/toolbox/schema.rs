//! A JSON Schema that a user has written.
//!
//! With a recursive schema, a short value can take exponential time and memory. So values are checked by a process
//! with limits. It is not in the jail, where a job could forge its answer.

use std::io::{self, Seek, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};
use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

/// The hidden subcommand that calls [`serve`].
pub const COMMAND: &str = "check-schema";
const ADDRESS: &str = "urn:autohand:schema";
const MAX_ERROR_CHARS: usize = 3000;
const LIMITS: [(Resource, u64); 3] = [(Resource::Cpu, 3), (Resource::Data, 512 << 20), (Resource::Core, 0)];

#[derive(Clone)]
pub struct Schema {
    pub written: Value,
}

impl Schema {
    pub fn compile(written: Value) -> Result<Self> {
        compiled(written.clone()).map(|_| Self { written })
    }

    /// The error says on one line what does not fit.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let ask = || -> io::Result<_> {
            let mut input = tempfile::tempfile()?;
            input.write_all(&serde_json::to_vec(&(&self.written, value))?).and_then(|()| input.rewind())?;
            let mut command = Command::new(autohand_sandbox::own_program()?);
            command.arg(COMMAND).env_clear().stdin(input).stderr(Stdio::null()).output()
        };
        let answer = ask().map_err(|error| format!("it cannot be checked: {error} "))?;
        serde_json::from_slice(&answer.stdout)
            .unwrap_or_else(|_| Err("it is nested too deeply to be checked in 3 s and 512 MiB ".into()))
    }
}

fn compiled(written: Value) -> Result<(Schemas, SchemaIndex)> {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // It knows no scheme, so a `$ref` reads no file and no address.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let refuse = |error| anyhow!("it is no JSON Schema that stands alone (no `$ref` is fetched): {error:#}");
    compiler.add_resource(ADDRESS, written).map_err(refuse)?;
    let index = compiler.compile(ADDRESS, &mut schemas).map_err(refuse)?;
    Ok((schemas, index))
}

/// Reads a schema and a value from stdin, and writes the result of [`Schema::check`].
pub fn serve() -> Result<u8> {
    for (resource, limit) in LIMITS {
        // This fails if the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let (written, value) = serde_json::from_reader(io::stdin().lock())?;
    let (schemas, index) = compiled(written)?;
    let result = schemas.validate(&value, index).map_err(|error| {
        let text = format!("{error:#}");
        String::from_iter(
            text.lines().skip(1).flat_map(|line| line.chars().chain([' '])).take(MAX_ERROR_CHARS),
        )
    });
    Ok(serde_json::to_writer(io::stdout(), &result).map(|()| 0)?)
}
