//! `git apply` passes a file through the repository's clean filter, `ident` and `working-tree-encoding` before it
//! patches it, and back afterwards. So a patch must describe the files in that form.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::{Access, Source};

use super::git_jail::GitJail;
use crate::base::text::is_binary;
use crate::broker::{CONVERSIONS, JailSpec, Narrowing, PathRule, Widening};
use crate::undo::checkpoint::Waiting;
use crate::undo::checkpoint::objects::Objects;
use crate::undo::checkpoint::patch::start_of_paths;
use crate::undo::checkpoint::tree::{Entry, EntryKind, TreeChange};

/// `git apply` matches a text patch with either line end, but a binary patch only with the converted file.
const LINE_ENDS: [&str; 2] = ["text", "eol"];

/// Prints its input as git would store it at the path `$1`, whose filter is `$2`. Git goes on without a filter
/// that fails, unless it is required.
const CLEAN: &str = r#"path=$1 filter=$2; shift 2
    GIT_OBJECT_DIRECTORY=$(mktemp -d) && export GIT_OBJECT_DIRECTORY && trap 'rm -rf "$GIT_OBJECT_DIRECTORY"' EXIT
    if [ -n "$("$@" config "filter.$filter.clean"; "$@" config "filter.$filter.process")" ]; then
        set -- "$@" -c "filter.$filter.required=true"
    fi
    id=$("$@" -c "lfs.storage=$GIT_OBJECT_DIRECTORY/lfs" hash-object -w --stdin --path="$path") &&
        "$@" cat-file blob "$id""#;

struct Converter<'a> {
    jail: GitJail,
    objects: &'a Objects,
}

/// Gives the files of `changes`, which lie in the copy `root`, the contents that git would store. The filters run
/// in the real workspace, which the task could not change, in a jail that cannot either.
pub fn convert(
    changes: &mut [TreeChange],
    root: &Path,
    real: &JailSpec,
    objects: &Objects,
    waiting: &mut Waiting<'_>,
) -> Result<()> {
    let mut files =
        Vec::from_iter(changes.iter_mut().filter(|it| it.sides().any(|it| it.kind == EntryKind::File)));
    let (workspace, top) = (&real.workspace().root, start_of_paths(&real.workspace().root));
    if files.is_empty() || !top.join(".git").exists() {
        return Ok(());
    }
    let source = Source::BuiltIn("the repository around the workspace".into());
    let around = (top != workspace)
        .then(|| Widening::Path(PathRule { path: top.into(), access: Access::Read, source }));
    let spec = real.narrow([Narrowing::ReadOnly, Narrowing::Enforced])?.widen(around)?;
    let converter = Converter { jail: GitJail::start(&spec, "git hash-object")?, objects };

    let name = |change: &TreeChange| change.path.strip_prefix(root).unwrap_or(&change.path).to_owned();
    let attributes = converter.attributes(files.iter().map(|change| name(change)), waiting)?;
    // Each answer is a path, an attribute and its value.
    let values = Vec::from_iter(attributes.split(|byte| *byte == 0).skip(2).step_by(3));
    for (change, values) in files.iter_mut().zip(values.chunks(CONVERSIONS.len() + LINE_ENDS.len())) {
        let is_set = |value: &&[u8]| !matches!(*value, b"unspecified" | b"unset");
        let Some((conversions, [text, eol])) = values.split_last_chunk() else { continue };
        let is_always_text = *text == b"set" || *text == b"unspecified" && is_set(eol);
        if conversions.iter().any(is_set) || is_always_text && has_binary_side(change, objects)? {
            let name = name(change);
            let converted = converter.convert(change, &name, OsStr::from_bytes(values[0]), waiting);
            converted
                .with_context(|| format!("git cannot convert {} as its attributes say", name.display()))?;
        }
    }
    Ok(())
}

fn has_binary_side(change: &TreeChange, objects: &Objects) -> Result<bool> {
    for side in change.sides().filter(|it| it.kind == EntryKind::File) {
        if is_binary(&objects.read(side.id)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Converter<'_> {
    fn attributes(&self, names: impl Iterator<Item = PathBuf>, waiting: &mut Waiting<'_>) -> Result<Vec<u8>> {
        let script =
            format!(r#""$@" check-attr -z --stdin {} {}"#, CONVERSIONS.join(" "), LINE_ENDS.join(" "));
        let names = Vec::from_iter(names.flat_map(|name| [name.as_os_str().as_bytes(), b"\0"].concat()));
        let (mut input, mut answers) = (tempfile::tempfile_in(self.objects.folder())?, Vec::new());
        input.write_all(&names)?;
        self.run(&script, &[], input, waiting)
            .context("git cannot read the attributes")?
            .read_to_end(&mut answers)?;
        Ok(answers)
    }

    fn convert(
        &self,
        change: &mut TreeChange,
        name: &Path,
        filter: &OsStr,
        waiting: &mut Waiting<'_>,
    ) -> Result<()> {
        let mut clean = |side: &Option<Entry>| {
            let file = side.as_ref().filter(|it| it.kind == EntryKind::File);
            file.map(|file| self.clean(file, name, filter, waiting)).transpose()
        };
        // The repository lacks the object that a new LFS pointer would name, and LFS passes other contents through.
        let is_edited = change.old.as_ref().map(|it| it.id) != change.new.as_ref().map(|it| it.id);
        let new = if filter == "lfs" && is_edited { Ok(None) } else { clean(&change.new) };
        match clean(&change.old) {
            Ok(old) => change.old = old.or(change.old.take()),
            // The filter works here, so it fails on these contents for `git apply` too, which then goes on without it.
            Err(_) if matches!(new, Ok(Some(_))) => {}
            Err(error) => return Err(error),
        }
        change.new = new.ok().flatten().or(change.new.take());
        Ok(())
    }

    fn clean(&self, file: &Entry, name: &Path, filter: &OsStr, waiting: &mut Waiting<'_>) -> Result<Entry> {
        let mut input = tempfile::tempfile_in(self.objects.folder())?;
        self.objects.copy(file.id, &mut input)?;
        let output = self.run(CLEAN, &[name.as_os_str(), filter], input, waiting)?;
        let (id, size) = self.objects.put_file(&output, output.metadata()?.len(), &|| false)?;
        Ok(Entry { id, size, ..file.clone() })
    }

    fn run(
        &self,
        script: &str,
        arguments: &[&OsStr],
        mut input: File,
        waiting: &mut Waiting<'_>,
    ) -> Result<File> {
        let mut output = tempfile::tempfile_in(self.objects.folder())?;
        input.rewind()?;
        self.jail.script(script, arguments, (input, output.try_clone()?), waiting)?;
        output.rewind()?;
        Ok(output)
    }
}
