//! Runs the user's own git, with their login, in a repository of autohand's.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::Jail;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::Call;
use super::jail_config::of;
use super::mirror::GitMirror;
use super::process::{Finished, Input, Invocation, input};
use super::remotes::{Remote, RemoteKind, local_path, text_of};
use super::wire::ObjectFormat;
use crate::base::scrub::git::{self, ConfigEntry};
use crate::base::scrub::redact::Redactor;
use crate::base::wildcard;
use crate::broker::environment::Variables;
use crate::broker::{ManagedPolicy, managed_source};

/// What the remote is called there.
pub const REMOTE: &str = "users";
/// The repository's settings that say how to reach a remote. The guard lets no jail set one.
const FOR_CONNECTING: &str = "credential.* http.* url.* ssh.variant core.sshcommand core.askpass core.gitproxy \
    protocol.allow remote.*proxy remote.uploadpack remote.receivepack remote.lfs*url lfs.*url";
/// Git's variables that do so. The others would choose a repository, or print a login.
const VARIABLES: &str =
    "GIT_SSH* GIT_ASKPASS GIT_SSL_* GIT_HTTP_* GIT_PROXY_* GIT_CONFIG_* GIT_EXEC_PATH GIT_ALLOW_PROTOCOL";
const PROGRAM_VARIABLES: [&str; 5] =
    ["GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "SSH_ASKPASS", "GIT_PROXY_COMMAND"];
const NO_HOOKS_OR_MAINTENANCE: [(&str, &str, &str); 4] = [
    ("core", "hookspath", "/dev/null"),
    ("gc", "auto", "0"),
    ("maintenance", "auto", "false"),
    ("fetch", "writecommitgraph", "false"),
];
const LOGIN_HELPER: &str = r#"!printf 'username=%s\npassword=%s\n' "$LOGIN_NAME" "$LOGIN_PASSWORD" #"#;

impl Call<'_> {
    /// It has no terminal, so nothing can prompt on the user's.
    pub(super) fn outside(&self) -> Result<&Jail> {
        let executor = match self.outside.get() {
            Some(executor) => return Ok(executor),
            None => Jail::unconfined()?,
        };
        Ok(self.outside.get_or_init(|| executor))
    }

    pub(super) fn users_variables(&self) -> Result<Variables> {
        let (git, mut env) = (&self.service.git, self.service.git.env.clone());
        let is_kept = |name: &str| {
            !name.starts_with("GIT_") || VARIABLES.split(' ').any(|it| wildcard::matches(it, name))
        };
        env.retain(|name, _| is_kept(&name.to_string_lossy()));
        for (name, value) in env.iter().filter(|(name, _)| PROGRAM_VARIABLES.iter().any(|it| name == it)) {
            let words = shlex::split(&value.to_string_lossy()).unwrap_or_default();
            let mut paths =
                words.iter().map(|word| git.remotes.spec.host().expand(word)).filter(|it| it.is_absolute());
            ensure!(
                !paths.any(|it| git.launcher.programs.jail_can_change(&it)),
                "{} names a file that the sandbox can write",
                name.display()
            );
        }
        env.extend([
            ("PATH".into(), git.launcher.programs.search_path()),
            ("GIT_TERMINAL_PROMPT".into(), "0".into()),
        ]);
        Ok(env)
    }

    /// What it prints on stderr has lost the logins that are known here.
    pub(super) fn users_git(
        &self,
        (remote, mirror): (&Remote, &GitMirror),
        arguments: &[&str],
        input: Input,
        output: Option<&mut dyn Write>,
    ) -> Result<Finished> {
        let is_permitted = |policy: &ManagedPolicy| policy.allows_remote(remote.destination().as_ref());
        anyhow::ensure!(
            local_path(&remote.url).is_some() || self.service.git.remotes.spec.is_permitted(is_permitted),
            "{} does not allow the host of {}",
            managed_source(),
            remote.shown()
        );
        let (mut env, mut settings) = (self.users_variables()?, self.settings_for(remote)?);
        let headers = settings.iter().filter(|it| it.key == "extraheader").filter_map(text_of);
        let mut secrets = Vec::from_iter(headers.filter_map(|it| it.rsplit(' ').next()).map(String::from));
        let mut url = remote.url.clone();
        // Git puts a URL among its helper's arguments, which other processes can read.
        if let Ok(mut parsed) = Url::parse(&url)
            && parsed.scheme().starts_with("http")
            && (parsed.password().is_some()
                || !crate::base::scrub::secret::is_clean(parsed.username().as_bytes()))
        {
            let [name, password] = [parsed.username(), parsed.password().unwrap_or_default()]
                .map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
            secrets.push(if password.is_empty() { name.clone() } else { password.clone() });
            env.extend([("LOGIN_NAME".into(), name.into()), ("LOGIN_PASSWORD".into(), password.into())]);
            let _ = (parsed.set_password(None), parsed.set_username(""));
            let site = parsed.origin().ascii_serialization();
            settings.extend(["", LOGIN_HELPER].map(|helper| of("credential", &site, "helper", helper)));
            url = parsed.into();
        }
        settings.push(of("remote", REMOTE, "url", url));
        settings.push(ConfigEntry::new("remote", "lfsdefault", REMOTE));
        settings.extend(
            NO_HOOKS_OR_MAINTENANCE.map(|(section, key, value)| ConfigEntry::new(section, key, value)),
        );
        git::add_to_variables(&settings, &mut env);
        if remote.kind == RemoteKind::Listed {
            // Git's own caution about a URL that a repository names.
            env.extend(
                super::remotes::local_path(&remote.url)
                    .is_none()
                    .then(|| ("GIT_PROTOCOL_FROM_USER".into(), "0".into())),
            );
        }
        let server = crate::broker::network::destination_of(&remote.url)
            .filter(|_| arguments.first() != Some(&"repack"));
        server.iter().for_each(|server| self.service.reports.note_connection(server));
        let redactor = Redactor::new(&secrets, &env);
        let finished = self.run_git(&mirror.folder, env, arguments, input, output)?;
        Ok(Finished { errors: redactor.redact(&finished.errors), ..finished })
    }

    fn run_git(
        &self,
        git_folder: &Path,
        mut env: Variables,
        arguments: &[&str],
        input: Input,
        output: Option<&mut dyn Write>,
    ) -> Result<Finished> {
        let program = self.service.git.launcher.programs.find("git").context("git is not installed")?;
        env.insert("GIT_DIR".into(), git_folder.into());
        // There, no relative name in a setting leads to a file of the jail's.
        let directory = self.empty_mirror()?.folder;
        Invocation { program: &program, arguments, directory: &directory, env, input }.run(
            self.outside()?,
            self.client,
            output,
        )
    }

    /// A repository with no commit, so that LFS finds no `.lfsconfig` in it.
    pub(super) fn empty_mirror(&self) -> Result<GitMirror> {
        GitMirror::open(self.service.git.run.join("empty.git"), ObjectFormat::Sha1)
    }

    fn settings_for(&self, remote: &Remote) -> Result<Vec<ConfigEntry>> {
        let remotes = &self.service.git.remotes;
        let all = match self.service.repository_settings.get() {
            Some(all) => all,
            None => {
                let (mut here, anywhere) = (
                    self.list_settings(&remotes.git_folder)?,
                    self.list_settings(&self.empty_mirror()?.folder)?,
                );
                for entry in anywhere {
                    here.iter().position(|it| *it == entry).map(|at| here.remove(at));
                }
                self.service.repository_settings.get_or_init(|| [&remotes.lfs_settings[..], &here].concat())
            }
        };
        let for_remote = |entry: &ConfigEntry| match &*entry.section {
            "remote" => (remote.is_own() && entry.subsection.as_deref() == Some(remote.name.as_bytes()))
                .then(|| ConfigEntry { subsection: Some(REMOTE.into()), ..entry.clone() }),
            // A header with no URL is meant for the repository's own remotes.
            "lfs" | "http" if entry.subsection.is_none() && !remote.is_own() => None,
            _ => Some(entry.clone()),
        };
        Ok(all.iter().filter_map(for_remote).collect())
    }

    fn list_settings(&self, git_folder: &Path) -> Result<Vec<ConfigEntry>> {
        let listed = self
            .run_git(git_folder, self.users_variables()?, &["config", "--list", "-z"], input(""), None)?
            .output()?;
        let entry = |item: &str| {
            let (name, value) = item.split_once('\n').unwrap_or((item, "true"));
            let entry = ConfigEntry::named(name, value)?;
            let name = format!("{}.{}", entry.section, entry.key);
            FOR_CONNECTING.split_whitespace().any(|it| wildcard::matches(it, &name)).then_some(entry)
        };
        Ok(listed.split('\0').filter_map(entry).collect())
    }
}
