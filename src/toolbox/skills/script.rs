//! The jail of a skill's script: what was approved, as far as the session has it, and nothing else.

use std::ffi::OsString;
use std::path::{Component, Path};

use anyhow::{Result, ensure};

use super::catalog::PROJECT_PLACES;
use super::file_ops::SkillFiles;
use super::skill_dir::LOCK_FILE;
use super::{ApprovalState, Bundle, Skill};
use crate::broker::settings::{Filesystem, SandboxFlags, SandboxSettings};
use crate::broker::store::RunFolder;
use crate::broker::{Broker, Owner, Setup};

/// Few published scripts are marked executable. The script and its arguments are never part of this text.
const LAUNCHER: &str = r#"
[ -f "$0" ] || { echo "the skill has no script ${0#"$AUTOHAND_SKILL_DIR"/}" >&2; exit 127; }
case $(head -n 1 "$0") in
  *"$(printf '\r')") ;;
  '#!'*) [ -x "$0" ] && exec "$0" "$@" ;;
esac 2> /dev/null
case $0 in
  *.py) exec python3 "$0" "$@" ;;
  *.js | *.mjs | *.cjs) exec node "$0" "$@" ;;
  *.rb) exec ruby "$0" "$@" ;;
esac
[ -x "$0" ] && exec "$0" "$@"
exec bash "$0" "$@"
"#;

pub struct Script {
    pub setup: Setup,
    pub command: Vec<OsString>,
    /// For the log.
    pub line: String,
    /// What it asks for and does not get.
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

        let (outer, courier) = (session.setup(), SkillFiles(Some(session)));
        let standing = ApprovalState::of(skill, &outer.host, courier);
        let (mut notices, granted) = (Vec::new(), standing.granted());
        if matches!(standing, ApprovalState::Unapproved) {
            notices.push(format!(
                "what {0} asks for is not approved for this content; see `autohand skill approve {0}`",
                skill.name
            ));
        }
        let copy = content_to_copy(skill, standing, courier).map(|content| {
            let copy = RunFolder::create(&outer.host)?;
            content.write(copy.path()).map(|()| copy)
        });
        let copy = copy.transpose()?;
        let folder = copy.as_ref().map_or(&*skill.folder, RunFolder::path);

        let mut setup = bare(outer, skill);
        if !courier.jail_can_change(folder) {
            setup.flags.allow_read.push(folder.into());
        }
        // Many published skills know only the second.
        for name in ["AUTOHAND_SKILL_DIR", "CLAUDE_SKILL_DIR"] {
            setup.settings.env.insert(name.into(), folder.to_string_lossy().into());
        }
        setup.read_only |= !granted.write;
        let mut lacking =
            Vec::from_iter((granted.write && outer.read_only).then(|| "a mode that may write".to_owned()));
        let (domains, out_of_reach) = session.reachable(&granted.domains);
        setup.reach_only(domains);
        lacking.extend(out_of_reach.iter().map(|domain| format!("--allow-domain {domain}")));
        for name in granted.env {
            match session.variable(&name).and_then(|value| value.into_string().ok()) {
                Some(value) => drop(setup.settings.env.insert(name, value)),
                None => lacking.push(format!("--pass-env {name}")),
            }
        }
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
        Ok(Self { setup, command, line, notices, _copy: copy })
    }
}

/// Approved content runs from a copy, so that nothing can change it after the check. So does a CRLF
/// checkout of an installed skill, which a shell could not read.
fn content_to_copy(skill: &Skill, standing: ApprovalState, courier: SkillFiles<'_>) -> Option<Bundle> {
    if let ApprovalState::Approved(_, content) = standing {
        return Some(content);
    }
    let found = skill.pin.as_ref().and_then(|_| skill.on_disk(courier).ok())?;
    skill.as_installed(&found).filter(|installed| *installed != found)
}

/// Every restriction of the session's, and none of its grants. Fields are listed, so that a new kind
/// of grant is left out by default.
fn bare(outer: &Setup, skill: &Skill) -> Setup {
    let SandboxSettings { backend, profiles, filesystem, credentials, limits, .. } = outer.settings.clone();
    let own_folder =
        skill.folder.to_str().filter(|_| skill.folder.starts_with(&outer.workspace.root)).map(String::from);
    // A skill that may write must not change the others, or where they are fetched from.
    let others = PROJECT_PLACES.map(|place| format!("./{place}"));
    let deny_write = filesystem.deny_write.into_iter().chain(own_folder).chain(others);
    let deny_write = deny_write.chain([format!("./.autohand/{LOCK_FILE}")]).collect();
    let filesystem = Filesystem { deny_read: filesystem.deny_read, deny_write, ..Filesystem::default() };
    Setup {
        flags: SandboxFlags { sandbox_backend: outer.flags.sandbox_backend, ..SandboxFlags::default() },
        settings: SandboxSettings {
            backend,
            profiles,
            filesystem,
            credentials,
            limits,
            ..SandboxSettings::default()
        },
        unconfined: false,
        ask: None,
        tenant: Some(Owner::Skill(skill.folder.clone())),
        ..outer.clone()
    }
}
