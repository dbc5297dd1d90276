//! The worker that performs the file tools. It runs inside the jail, so the kernel decides what it can open.

mod definitions;
mod edit;
mod fetch;
mod file;
mod image;
mod notes;
mod output;
mod patch;
mod read;
mod request;
mod save;
mod search;
#[cfg(test)]
mod tests;
mod walk;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use autohand_sandbox::secrets::CheckedReader;
use base64::prelude::{BASE64_STANDARD, Engine};

pub use self::definitions::Definition;
pub(super) use self::definitions::texts_in;
pub use self::image::MAX_FILE_BYTES as MAX_IMAGE_BYTES;
pub use self::notes::list_notes;
pub(super) use self::notes::{add_note, change_note};
pub use self::patch::Patch;
pub(super) use self::read::MAX_DOCUMENT_BYTES;
pub use self::read::read_whole;
pub use self::request::Operation;
pub(super) use self::request::{FileAnswer, FileRequest, Shown};

/// The builtin's name.
pub const NAME: &str = "files";

/// The worker was to check its own reads, and its rules do not cover the path.
pub const CANNOT_CHECK: &str = "it leads out of the workspace's files";

/// Reads one request from stdin and writes its answer to stdout. An argument is the [`CheckedReader`] for a
/// search whose reads are not supervised.
pub fn serve(arguments: &[OsString]) -> u8 {
    let exchange = || -> io::Result<bool> {
        let reader = arguments.first().map(|it| serde_json::from_slice(it.as_encoded_bytes())).transpose()?;
        let answer = answer(serde_json::from_reader(io::stdin().lock())?, reader.as_ref());
        let mut stdout = io::stdout().lock();
        stdout.write_all(&serde_json::to_vec(&answer)?)?;
        stdout.flush().map(|()| answer.is_ok())
    };
    u8::from(!exchange().unwrap_or(false))
}

fn answer(request: FileRequest, reader: Option<&CheckedReader>) -> FileAnswer {
    // A patch's errors name its files themselves.
    let about = if let Operation::ApplyPatch(_) = request.operation {
        "nothing was changed".into()
    } else {
        request.path.display().to_string()
    };
    perform(request, reader).map_err(|error| format!("{about}: {error:#}"))
}

fn perform(
    FileRequest { path, operation, withheld }: FileRequest,
    reader: Option<&CheckedReader>,
) -> anyhow::Result<Shown> {
    ensure!(
        reader.is_none_or(|reader| path.canonicalize().is_ok_and(|real| reader.applies_to(&real))),
        CANNOT_CHECK
    );
    let as_text =
        |path: PathBuf| path.into_os_string().into_string().ok().context("its real name is not UTF-8");
    let text = match operation {
        Operation::ReadFile { .. } if image::is_image(&path) => return image::read(&path),
        Operation::ShowImage { base64 } => {
            return image::shown(&path.to_string_lossy(), &BASE64_STANDARD.decode(base64)?);
        }
        Operation::WebFetch => return fetch::fetch(&path.to_string_lossy()),
        Operation::KeepOutput { text } => output::keep(&text),
        Operation::ReadFile { offset, limit } => read::numbered(&path, offset, limit),
        Operation::ReadWhole => read_whole(&path),
        Operation::WriteFile { contents } => edit::write(&path, &contents),
        Operation::EditFile { old_string, new_string, replace_all } => {
            edit::replace(&path, &old_string, &new_string, replace_all)
        }
        Operation::ApplyPatch(patch) => patch.apply(),
        Operation::Search { query, context, glob } => {
            search::search(&walk::Walk::new(&path, glob.as_deref(), withheld)?, &query, context, reader)
        }
        Operation::ListTree { depth, glob } => walk::Walk::new(&path, glob.as_deref(), withheld)?.list(depth),
        Operation::AddNote { line } => add_note(&path, &line),
        Operation::ChangeNote { old, earlier, new } => change_note(&path, &old, earlier, new.as_deref()),
        Operation::ReadDocuments { names } => read::documents(&path, &names),
        Operation::ListNotes => Ok(list_notes(&path).join("\n")),
        Operation::ReadDefinitions { endings } => definitions::as_json(&path, &endings, &withheld),
        Operation::ListPaths => Ok(walk::Walk::new(&path, None, withheld)?.paths()),
        Operation::Resolve => as_text(file::resolve(&path)?),
        Operation::ResolveFolder => {
            ensure!(path.metadata()?.is_dir(), "it is not a folder");
            as_text(path.canonicalize()?)
        }
        Operation::Find => match path.symlink_metadata() {
            Ok(_) => as_text(file::resolve(&path)?),
            Err(_) => Ok(String::new()),
        },
    };
    text.map(Shown::from)
}
