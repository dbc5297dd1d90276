//! A standalone transfer agent for git-lfs, which talks to it in lines of JSON.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::super::wire::{NamedRemote, Operation, Request};
use super::{HostSocket, git, named_remote};

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Init { remote: String },
    Upload { oid: String, path: PathBuf },
    Download { oid: String, size: u64 },
    Terminate,
}

pub fn serve(host: &HostSocket) -> Result<()> {
    let mut remote = None;
    for line in io::stdin().lines() {
        let (oid, moved) = match serde_json::from_str(&line?)? {
            Event::Init { remote: name } => {
                remote = Some(named_remote(&name, &git(&["ls-remote", "--get-url", "--", &name], "")?)?);
                writeln!(io::stdout(), "{{}}")?;
                continue;
            }
            Event::Upload { oid, path } => {
                (oid.clone(), remote.clone().context("no remote").and_then(|it| upload(host, it, oid, path)))
            }
            Event::Download { oid, size } => (
                oid.clone(),
                remote.clone().context("no remote").and_then(|it| download(host, it, oid, size)),
            ),
            Event::Terminate => break,
        };
        let mut answer =
            moved.unwrap_or_else(|error| json!({"error": {"code": 1, "message": format!("{error:#}")}}));
        (answer["event"], answer["oid"]) = ("complete".into(), oid.into());
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(())
}

fn upload(host: &HostSocket, remote: NamedRemote, id: String, path: PathBuf) -> Result<Value> {
    host.call(&Request::ForRemote(remote, Operation::PutLfs { id: id.try_into()? }), &mut File::open(path)?)?;
    Ok(json!({}))
}

fn download(host: &HostSocket, remote: NamedRemote, id: String, size: u64) -> Result<Value> {
    let (_, mut object) = host.call(
        &Request::ForRemote(remote, Operation::GetLfs { id: id.try_into()?, size }),
        &mut io::empty(),
    )?;
    // git-lfs renames the file into its store, so it must be on the same file system.
    let store = git(&["config", "lfs.storage"], "").unwrap_or_else(|_| "lfs".into());
    let folder = PathBuf::from(git(&["rev-parse", "--git-common-dir"], "")?).join(store).join("tmp");
    let mut file = std::fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))?;
    io::copy(&mut object, file.as_file_mut())?;
    Ok(json!({"path": file.keep()?.1}))
}
