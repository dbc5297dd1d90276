//! Rulings on files. They look at names and file types, and open nothing.

use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use autohand_sandbox::{Access, Rule, Source, TEMP_FOLDERS, Verdict};

use super::mentions::{Mention, PathUse};
use super::{Attempt, Audience, Explainer, Grant, Ruling};
use crate::base::files;
use crate::base::resolve::ResolvedPath;
use crate::broker::guard::{self, GuardedKind};
use crate::broker::masks::MASK_RULE;
use crate::broker::roots;

const DEFAULT: &str = "the default";
const OWN_DEVICES: &str = "null zero full random urandom tty ptmx pts fd stdin stdout stderr";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Is(FileType),
    Absent,
    /// The audience must not learn whether the path exists.
    Withheld,
}

impl Explainer {
    pub(super) fn rule_on_read(&self, named: &Path) -> Ruling {
        let path = self.resolved(named);
        let attempt = Attempt::Read(path.clone());
        match self.policy.can_read(&path) {
            Verdict::Allowed(rule @ Rule { access: Access::StandIn(_), .. }) => {
                let is_masked = rule.source == Source::BuiltIn(MASK_RULE.into());
                let state =
                    if self.context.has_stand_ins { "it reads as a stand-in" } else { "it is hidden" };
                Ruling::denied(attempt, state, &rule.source).with(is_masked.then_some(Grant::Read(path)))
            }
            Verdict::Allowed(rule) => {
                Ruling::allowed(attempt, format!("{} is readable", rule.path.display()), &rule.source)
            }
            Verdict::Denied(None) if self.is_the_jails_own(&path) => allowed_as_the_jails_own(attempt),
            Verdict::Denied(rule) => {
                let wanted = if files::is_among_devices(&path) { Grant::Device } else { Grant::Read };
                let ruling = self.by_rule(attempt, rule, Some(wanted(path.clone())));
                Ruling { caveat: self.caveat(&path, rule), ..ruling }
            }
        }
    }

    pub(super) fn rule_on_write(&self, named: &Path) -> Ruling {
        let path = self.resolved(named);
        let attempt = Attempt::Write(path.clone());
        let guarded = self.guard.lock().places().into_iter().find(|(place, _)| path.starts_with(place));
        match (self.policy.can_write(&path), guarded) {
            (Verdict::Allowed(_), Some((_, kind))) => {
                self.guarded(&path, kind, &guard::reason_for(kind, None))
            }
            (Verdict::Allowed(rule), None)
            | (Verdict::Denied(Some(rule @ Rule { access: Access::Device, .. })), _) => {
                Ruling::allowed(attempt, format!("{} is writable", rule.path.display()), &rule.source)
            }
            (Verdict::Denied(None), _) if self.is_the_jails_own(&path) && !path.starts_with("/proc/sys") => {
                allowed_as_the_jails_own(attempt)
            }
            (Verdict::Denied(rule), _) => {
                // A readable folder inside the hidden home is read-only, and not hidden.
                let rule = match (rule, self.policy.can_read(&path)) {
                    (Some(Rule { access: Access::Hidden, .. }), Verdict::Allowed(readable)) => Some(readable),
                    _ => rule,
                };
                let ruling = self.by_rule(attempt, rule, self.write_grant(&path, rule));
                Ruling { caveat: self.caveat(&path, rule), ..ruling }
            }
        }
    }

    pub(super) fn guarded(&self, path: &Path, kind: GuardedKind, reason: &str) -> Ruling {
        let grant =
            if kind == GuardedKind::Settings { Grant::WriteFile(path.into()) } else { Grant::OnTheHost };
        let caveat = (kind == GuardedKind::Settings)
            .then_some("take care: what it holds then runs outside the sandbox");
        Ruling { caveat, ..Ruling::denied(Attempt::Write(path.into()), reason, kind.describe()).with(grant) }
    }

    pub(super) fn rule_on_socket(&self, named: &Path) -> Ruling {
        let path = self.resolved(named);
        let attempt = Attempt::Socket(path.clone());
        match self.policy.can_connect(&path) {
            Verdict::Allowed(rule) => Ruling::allowed(attempt, "the socket is granted", &rule.source),
            Verdict::Denied(_) => {
                Ruling::denied(attempt, "the jail reaches its own sockets, and not the host's", DEFAULT)
                    .with(Grant::Socket(path))
            }
        }
    }

    /// The ruling on a path that a failed command names, if that could be why it failed.
    pub(super) fn rule_on_mentioned_path(&self, Mention { path, used, .. }: &Mention) -> Option<Ruling> {
        // Text such as `/api/users` is no file.
        let top = path.ancestors().filter(|folder| folder.parent().is_some()).last()?;
        if !used.writes() && !top.exists() {
            return None;
        }
        let path = self.resolved(path);
        // A writable path can be refused only by the guard, which reports its refusals itself.
        if self.context.has_stand_ins
            && self.policy.can_write(&path).is_allowed()
            && !path.metadata().is_ok_and(|it| it.file_type().is_socket())
        {
            return None;
        }
        let has_folder = path.parent().is_some_and(|folder| matches!(self.presence(folder), Presence::Is(_)));
        match (used, self.presence(&path)) {
            (PathUse::Created, Presence::Is(_)) => None,
            (PathUse::Written | PathUse::Created, _) => Some(self.rule_on_write(&path)),
            (_, Presence::Is(kind)) if kind.is_socket() => Some(self.rule_on_socket(&path)),
            (_, Presence::Withheld) if path.extension() == Some("sock".as_ref()) => {
                Some(self.rule_on_socket(&path))
            }
            (PathUse::Unknown, Presence::Absent) if has_folder => Some(self.rule_on_write(&path)),
            (_, Presence::Absent) => None,
            _ if !self.context.has_stand_ins => Some(self.rule_on_read(&path)),
            // Reading a stand-in succeeds.
            _ => (!self.policy.can_read(&path).is_allowed()).then(|| self.rule_on_read(&path)),
        }
    }

    /// What to know before granting a denied `path`.
    fn caveat(&self, path: &Path, rule: Option<&Rule>) -> Option<&'static str> {
        let first_in_home =
            path.strip_prefix(self.resolved(&self.context.host.home)).map(|below| below.iter().next());
        let is_private = match first_in_home {
            Ok(name) => name.is_none_or(|name| name.as_encoded_bytes().starts_with(b".") && name != ".cache"),
            Err(_) => rule.is_some_and(|rule| {
                rule.access == Access::Hidden && matches!(rule.source, Source::Profile(_))
            }),
        };
        match self.presence(path) {
            _ if is_private => Some("take care: such a place can hold logins, or what runs when you log in"),
            Presence::Withheld => Some("only what exists can be granted"),
            Presence::Is(_) | Presence::Absent => None,
        }
    }

    fn by_rule(&self, attempt: Attempt, rule: Option<&Rule>, wanted: Option<Grant>) -> Ruling {
        let Some(Rule { path, access, source }) = rule else {
            return Ruling::denied(attempt, "no rule grants it", DEFAULT).with(wanted);
        };
        let state = match access {
            Access::Hidden => "hidden",
            Access::StandIn(_) if self.context.has_stand_ins => "a stand-in",
            Access::StandIn(_) => "hidden",
            _ => "read-only",
        };
        let is_home_rule = self.resolved(&self.context.host.home) == **path;
        let grant = match source {
            _ if access.is_grant() || is_home_rule => wanted,
            Source::Setting(key) => Some(Grant::Remove(path.to_path_buf(), key.clone())),
            Source::Profile(_) => wanted.filter(|grant| matches!(grant, Grant::Read(_))),
            Source::BuiltIn(_) | Source::Flag(_) => None,
        };
        Ruling::denied(attempt, format!("{} is {state}", path.display()), source).with(grant)
    }

    fn write_grant(&self, path: &Path, rule: Option<&Rule>) -> Option<Grant> {
        if rule.is_some_and(|rule| {
            rule.access == Access::Read && self.context.read_only.contains(&rule.path.to_path_buf())
        }) {
            return Some(Grant::WritableMode);
        }
        let is_safe = |path: &&Path| roots::refuse_if_dangerous(path, "", &self.context.host).is_ok();
        match self.presence(path) {
            _ if files::is_among_devices(path) => Some(Grant::Device(path.into())),
            _ if !is_safe(&path) => None,
            Presence::Is(kind) if kind.is_dir() => Some(Grant::WriteFolder(path.into())),
            Presence::Is(_) => Some(Grant::WriteFile(path.into())),
            Presence::Absent | Presence::Withheld => {
                let folder =
                    path.ancestors().skip(1).find(|folder| self.presence(folder) != Presence::Absent)?;
                let child = path.ancestors().find(|child| child.parent() == Some(folder))?;
                Some(if is_safe(&folder) {
                    Grant::WriteFolder(folder.into())
                } else {
                    Grant::CreateFirst(child.into())
                })
            }
        }
    }

    fn is_the_jails_own(&self, path: &Path) -> bool {
        let is_temp = TEMP_FOLDERS.iter().any(|temp| path.starts_with(temp));
        let is_hosts = matches!(self.presence(path), Presence::Is(_))
            && !TEMP_FOLDERS.iter().any(|temp| path == Path::new(temp));
        let is_device = OWN_DEVICES.split(' ').any(|name| path.starts_with(Path::new("/dev").join(name)));
        is_temp && !is_hosts || is_device || path.starts_with("/proc")
    }

    fn may_reveal(&self, path: &Path) -> bool {
        self.audience == Audience::User
            || self.policy.can_read(path).is_allowed()
            || self.policy.links.keys().any(|link| **link == *path)
            || path.components().count() <= 2
    }

    fn presence(&self, path: &Path) -> Presence {
        match path.symlink_metadata() {
            _ if !self.may_reveal(path) => Presence::Withheld,
            Ok(metadata) => Presence::Is(metadata.file_type()),
            Err(_) => Presence::Absent,
        }
    }

    fn resolved(&self, path: &Path) -> PathBuf {
        // These links would lead to the host's own descriptors.
        let follows =
            |link: &Path| self.may_reveal(link) && !link.starts_with("/proc") && !link.starts_with("/dev");
        ResolvedPath::following(path, &follows).map_or_else(|_| files::normalised(path), |route| route.end)
    }
}

fn allowed_as_the_jails_own(attempt: Attempt) -> Ruling {
    Ruling::allowed(attempt, "the jail has temp folders, devices and processes of its own", DEFAULT)
}
