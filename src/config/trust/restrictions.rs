//! The allowlist of settings that can tighten. A key that is not named here needs trust.

use serde_json::Result;

use crate::config::rule::{Effect, PermissionRule, ToolPattern};
use crate::config::{Config, Setting};

/// The result of applying only the tightening part of a setting. With neither flag, nothing changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tightening {
    pub tightened: bool,
    /// It asks for something that only trust can give.
    pub loosens: bool,
}

impl Tightening {
    pub const NEEDS_TRUST: Self = Self { tightened: false, loosens: true };
    const TIGHTENED: Self = Self { tightened: true, loosens: false };
}

pub fn restrict(config: &mut Config, setting: &Setting) -> Result<Tightening> {
    let Config { sandbox, permissions, agent, project_disables_auto_mode, .. } = config;
    Ok(match setting.key()[..] {
        ["sandbox", "enabled"] => narrow(&mut sandbox.enabled, setting.value()?, bool::ge),
        ["sandbox", "failIfUnavailable"] => {
            narrow(&mut sandbox.fail_if_unavailable, setting.value()?, bool::ge)
        }
        ["sandbox", "allowUnsandboxedCommands"] => {
            lower(&mut sandbox.allow_unsandboxed_commands, setting.value()?)
        }
        ["sandbox", "network", "mode"] => lower(&mut sandbox.network.mode, setting.value()?),
        ["sandbox", "limits", "memory"] => cap(&mut sandbox.limits.memory, setting.value()?),
        ["sandbox", "limits", "processes"] => cap(&mut sandbox.limits.processes, setting.value()?),
        ["sandbox", "limits", "temp"] => cap(&mut sandbox.limits.temp, setting.value()?),
        ["sandbox", "filesystem", "denyRead"] => add(&mut sandbox.filesystem.deny_read, setting.value()?),
        ["sandbox", "filesystem", "denyWrite"] => add(&mut sandbox.filesystem.deny_write, setting.value()?),
        ["sandbox", "credentials", "files"] => add(&mut sandbox.credentials.files, setting.value()?),
        ["sandbox", "credentials", "envVars"] => add(&mut sandbox.credentials.env_vars, setting.value()?),
        ["permissions", "mode"] => {
            narrow(&mut permissions.mode, setting.value()?, |new, old| new.is_within(*old))
        }
        ["permissions", "blacklist"] => add(&mut permissions.blacklist, setting.value()?),
        ["permissions", "rules"] => match setting.value::<[PermissionRule; 1]>()? {
            [PermissionRule { effect: Effect::Allow, .. }] => Tightening::NEEDS_TRUST,
            [entry] => add(&mut permissions.rules, [entry]),
        },
        ["permissions", "availableTools"] => keep_only(
            permissions.available_tools.get_or_insert(vec![ToolPattern::any()]),
            &setting.value::<Vec<_>>()?,
        ),
        ["disableAutoMode"] => narrow(project_disables_auto_mode, true, bool::ge),
        ["agent", "maxIterations"] => lower(&mut agent.max_iterations, setting.value()?),
        ["agent", "toolTimeout"] => lower(&mut agent.tool_timeout, setting.value()?),
        ["agent", "runTimeout"] => lower(&mut agent.run_timeout, setting.value()?),
        _ => Tightening::NEEDS_TRUST,
    })
}

fn narrow<T: PartialEq>(current: &mut T, wanted: T, is_within: fn(&T, &T) -> bool) -> Tightening {
    if !is_within(&wanted, current) {
        return Tightening::NEEDS_TRUST;
    }
    let before = std::mem::replace(current, wanted);
    Tightening { tightened: before != *current, loosens: false }
}

fn lower<T: PartialOrd>(current: &mut T, wanted: T) -> Tightening {
    narrow(current, wanted, T::le)
}

/// As [`lower`], where `None` is no limit.
fn cap<T: PartialOrd>(current: &mut Option<T>, wanted: T) -> Tightening {
    narrow(current, Some(wanted), |wanted, current| current.is_none() || wanted <= current)
}

fn add<T>(list: &mut Vec<T>, entry: [T; 1]) -> Tightening {
    list.extend(entry);
    Tightening::TIGHTENED
}

fn keep_only(tools: &mut Vec<ToolPattern>, wanted: &[ToolPattern]) -> Tightening {
    let within = |inner: &[ToolPattern], outer: &[ToolPattern]| -> Vec<ToolPattern> {
        inner.iter().filter(|tool| outer.iter().any(|pattern| pattern.includes(tool))).cloned().collect()
    };
    let (kept, granted) = (within(tools, wanted), within(wanted, tools));
    let outcome = Tightening { tightened: kept.len() < tools.len(), loosens: granted.len() < wanted.len() };
    *tools = [kept, granted].concat();
    tools.sort();
    tools.dedup();
    outcome
}
