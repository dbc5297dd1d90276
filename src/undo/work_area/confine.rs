//! The jail of a task that works on a copy.

use std::path::PathBuf;

use anyhow::Result;
use autohand_sandbox::{Access, Source};

use super::copy_dir::CopyDir;
use crate::base::path_names::listed;
use crate::base::resolve::ResolvedPath;
use crate::broker::{JailSpec, Narrowing, PathRule, Relocation, Widening};
use crate::undo::checkpoint::Waiting;
use crate::undo::checkpoint::scope::outermost;

/// Why the jail of a task that works elsewhere cannot read the real folders.
pub const REAL_WORKSPACE: &str = "the task works in a copy or a worktree of this";

pub fn link_source() -> Source {
    Source::BuiltIn("a link from the copy to a granted folder".into())
}

/// Leaves the jail nothing to write but the copy, and no way out. `hidden` is what the real jail would hide.
pub fn confine(
    real: &JailSpec,
    copy: &CopyDir,
    originals: &[PathBuf],
    hidden: &[PathBuf],
    waiting: &mut Waiting<'_>,
) -> Result<JailSpec> {
    let moves = originals.iter().map(|original| (original.clone(), copy.copy_of(original))).collect();
    let relocation = Relocation { moves, except: None, is_copy: true };
    let (mut grants, mut outside, mut made_read_only) = (Vec::new(), Vec::new(), Vec::new());
    for rule in [real.paths(Access::Write), real.paths(Access::Read)].concat() {
        let end = ResolvedPath::to(&rule.path)?.end;
        if let Some(path) = relocation.counterpart(&end) {
            grants.push(PathRule { path, ..rule });
            continue;
        } else if rule.access == Access::Write {
            made_read_only.push(end.clone());
        } else if matches!(rule.source, Source::Flag(_)) {
            // A path that the user named through a symlink must be readable by that name too.
            grants.push(rule.clone());
        }
        outside.push(end.clone());
        grants.push(PathRule { path: end, access: Access::Read, source: rule.source });
    }
    // So that `../library` leads from the copy to where it leads from the workspace.
    for path in outermost(outside) {
        if let Ok(link) = copy.link_to(&path) {
            grants.push(PathRule { path: link, access: Access::Read, source: link_source() });
        }
    }
    if !made_read_only.is_empty() {
        let names = listed(&made_read_only, &real.workspace().root);
        waiting
            .output
            .notice(&format!("a patch describes only the workspace, so these are read-only: {names}"));
    }
    if !real.grants().excluded.patterns().is_empty() {
        waiting
            .output
            .notice("sandbox.excludedCommands could change the real workspace, so they run in the jail too");
    }

    let hidden = originals.iter().chain(hidden.iter().filter(|path| relocation.counterpart(path).is_none()));
    let hidden = Vec::from_iter(hidden.map(|path| Narrowing::Hide(path.clone(), REAL_WORKSPACE)));
    let paths = [Access::Write, Access::Read].map(Narrowing::Without);
    real.narrow(paths.into_iter().chain([Narrowing::NoWayOut, Narrowing::Enforced]))?
        .widen([Widening::Relocate(relocation)].into_iter().chain(grants.into_iter().map(Widening::Path)))?
        .narrow(hidden.into_iter().chain([Narrowing::TrustedPath]))
}
