//! The jail of a skill's script. It gets only the access that was approved and that the session has too.

use std::ffi::OsString;
use std::path::{Component, Path};

use anyhow::{Result, ensure};
use autohand_sandbox::{Access, Source};

use super::approval::ApprovalState;
use super::bundle::Bundle;
use super::catalog::{PROJECT_SKILL_FOLDERS, Skill};
use super::file_ops::SkillFiles;
use super::manifest::RequestedAccess;
use super::skill_dir::LOCK_FILE;
use crate::broker::settings::{DomainEntry, NetworkMode};
use crate::broker::store::RunFolder;
use crate::broker::{Broker, JailSpec, Narrowing, Owner, PathRule, Widening};

/// Few published scripts are marked executable. The script and its arguments are never part of this text.
const LAUNCHER: &str = r#"
[ -f "$0" ] || { echo "the skill has no script ${0#"$AUTOHAND_SKILL_DIR"/}" >&2; exit 127; }
export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$AUTOHAND_SKILL_DIR"
case $(head -n 1 "$0" | tr -d '\0') in
  *"$(printf '\r')") ;;
  '#!'*) [ -x "$0" ] && exec "$0" "$@" ;;
esac
case $0 in
  *.py) exec python3 "$0" "$@" ;;
  *.js | *.mjs | *.cjs) exec node "$0" "$@" ;;
  *.rb) exec ruby "$0" "$@" ;;
esac
[ -x "$0" ] && exec "$0" "$@"
exec bash "$0" "$@"
"#;

pub struct Script {
    pub spec: JailSpec,
    pub command: Vec<OsString>,
    /// For the log.
    pub line: String,
    /// Notices about access that the skill asks for and does not get.
    pub notices: Vec<String>,
    _copy: Option<RunFolder>,
}

impl Script {
    /// `words` are the script, relative to the skill's folder, and its arguments.
    pub fn prepare(skill: &Skill, words: &[OsString], session: &Broker) -> Result<Self> {
        let script = Path::new(words.first().map_or("".as_ref(), OsString::as_os_str));
        let is_inside =
            script.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(
            is_inside && script.file_name().is_some(),
            "{script:?} is not a path inside the skill's folder"
        );

        let (outer, skill_files) = (session.spec(), SkillFiles(Some(session)));
        let approval_state = ApprovalState::of(skill, outer.host(), skill_files);
        let (mut notices, granted) = (Vec::new(), approval_state.granted().access);
        if matches!(approval_state, ApprovalState::Unapproved) {
            notices.push(format!(
                "what {0} asks for is not approved for this content; see `autohand skill approve {0}`",
                skill.name
            ));
        }
        let copy = content_to_copy(skill, approval_state, skill_files).map(|content| {
            let copy = RunFolder::create(outer.host())?;
            content.write(copy.path()).map(|()| copy)
        });
        let copy = copy.transpose()?;
        let folder = copy.as_ref().map_or(&*skill.folder, RunFolder::path);

        let own_folder = (!skill_files.jail_can_change(folder)).then(|| {
            let source = Source::BuiltIn("the skill's own folder".into());
            Widening::Path(PathRule { path: folder.into(), access: Access::Read, source })
        });
        let mut given = Vec::from_iter(own_folder);
        // Many published skills use only CLAUDE_SKILL_DIR.
        for name in ["AUTOHAND_SKILL_DIR", "CLAUDE_SKILL_DIR"] {
            given.push(Widening::SetVariable(name.into(), folder.to_string_lossy().into()));
        }
        let mut lacking = Vec::from_iter(
            (granted.write && outer.is_read_only()).then(|| "a mode that may write".to_owned()),
        );
        let is_unreachable = |entry: &&DomainEntry| {
            session.backend().is_some()
                && outer.network().limited_to(&session.spelled_out(std::slice::from_ref(entry))).mode
                    == NetworkMode::Off
        };
        lacking
            .extend(granted.domains.iter().filter(is_unreachable).map(|it| format!("--allow-domain {it}")));
        for name in &granted.env {
            match session.variable(name).and_then(|value| value.into_string().ok()) {
                Some(value) => given.push(Widening::SetVariable(name.clone(), value)),
                None => lacking.push(format!("--pass-env {name}")),
            }
        }
        let spec = narrowed_for(skill, &granted, session)?.widen(given)?;
        if !lacking.is_empty() {
            notices.push(format!(
                "{} gets no more than the session has, which lacks {}",
                skill.name,
                lacking.join(", ")
            ));
        }

        let shown = words.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>();
        let line =
            format!("skill run {} -- {}", skill.name, shlex::try_join(shown.iter().map(AsRef::as_ref))?);
        let launcher = ["/bin/sh".into(), "-c".into(), LAUNCHER.into(), folder.join(script).into()];
        let command = launcher.into_iter().chain(words[1..].iter().cloned()).collect();
        Ok(Self { spec, command, line, notices, _copy: copy })
    }
}

/// Approved content runs from a copy, so that nothing can change it after the check. So does a CRLF
/// checkout of an installed skill, which a shell could not read.
fn content_to_copy(
    skill: &Skill,
    approval_state: ApprovalState,
    skill_files: SkillFiles<'_>,
) -> Option<Bundle> {
    if let ApprovalState::Approved(_, content) = approval_state {
        return Some(content);
    }
    let found = skill.pin.as_ref().and_then(|_| skill.on_disk(skill_files).ok())?;
    skill.as_installed(&found).filter(|installed| *installed != found)
}

/// Every restriction of the session's, and of its grants only what was approved for the skill.
fn narrowed_for(skill: &Skill, granted: &RequestedAccess, session: &Broker) -> Result<JailSpec> {
    let root = &session.spec().workspace().root;
    // A skill that may write must not change the others, or where they are fetched from.
    let skills = PROJECT_SKILL_FOLDERS
        .iter()
        .map(|folder| root.join(folder))
        .chain([root.join(".autohand").join(LOCK_FILE)]);
    let skills = skills.chain(skill.folder.starts_with(root).then(|| skill.folder.clone()));
    let steps =
        [Narrowing::Enforced, Narrowing::NoGrants, Narrowing::For(Owner::Skill(skill.folder.clone()))];
    let steps = steps.into_iter().chain((!granted.write).then_some(Narrowing::ReadOnly));
    let spec = session
        .spec()
        .narrow(steps.chain(skills.map(|path| Narrowing::DenyWrite(path, "the project's skills"))))?;
    if session.backend().is_some() {
        return spec.narrow([Narrowing::OnlyDomains(session.spelled_out(&granted.domains))]);
    }
    // A session with no jail reaches every host, whatever its settings list.
    spec.narrow([Narrowing::OnlyDomains(Vec::new())])?
        .widen(granted.domains.iter().cloned().map(Widening::Domain))
}
