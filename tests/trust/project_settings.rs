//! How the settings of a project are laid over those of the user.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use autohand::base::host::Host;
use autohand::broker::Workspace;
use autohand::broker::settings::{NetworkMode, SandboxFlags};
use autohand::config::trust::Project;
use autohand::config::{Anchors, Config, trust};
use autohand::protocol::Tool;
use autohand::toolbox::permissions::{Action, Judgement, Permissions, Placement};

use crate::support::each_case;

struct Account {
    host: Host,
    workspace: Workspace,
    _folder: tempfile::TempDir,
}

impl Account {
    fn new(user: &Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let (root, autohand_home) = (home.join("app"), home.join(".autohand"));
        for folder in [&root.join(".autohand"), &root.join(".git"), &autohand_home] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(autohand_home.join("config.json"), user.to_string()).unwrap();
        let host = Host { env: BTreeMap::new(), home, autohand_home };
        Self { host, workspace: Workspace { cwd: root.clone(), root }, _folder: folder }
    }

    fn write(&self, name: &str, settings: &Value) {
        fs::write(self.workspace.root.join(".autohand").join(name), settings.to_string()).unwrap();
    }

    fn load(&self) -> (Config, Vec<String>) {
        trust::settings(&self.host, &self.workspace, &SandboxFlags::default()).unwrap()
    }

    fn project(&self) -> Project<'_> {
        Project::read(&self.host, &self.workspace, None).unwrap()
    }
}

/// `"a.b"` and `1` become `{"a": {"b": 1}}`.
fn table(settings: &[(&str, Value)]) -> Value {
    let mut tree = json!({});
    for (key, value) in settings {
        *key.split('.').fold(&mut tree, |tree, step| &mut tree[step]) = value.clone();
    }
    tree
}

fn any_file() -> impl Strategy<Value = Value> {
    let rule = |action| json!([{"tool": "run_command", "pattern": "make *", "action": action}]);
    let choices = json!({
        "provider": ["openai", "mlx"],
        "openai": [{}, {"baseUrl": "http://127.0.0.1:1"}, {"apiKeyEnv": "TOKEN"}],
        "hooks": [{"preCommand": "make"}],
        "agent.maxIterations": [1, 500],
        "permissions.mode": ["interactive", "accept-edits", "restricted", "unrestricted", "plan"],
        "permissions.allowList": [[], ["*"], ["write_file"]],
        "permissions.blacklist": [[], ["run_command:make *"], ["read_file:a"]],
        "permissions.rules": [[], rule("allow"), rule("deny"), rule("prompt"), [["run_command", null, "allow"]]],
        "permissions.availableTools": [[], ["read_file"], ["*_file"], ["run_command", "write_file"]],
        "sandbox.enabled": [true, false],
        "sandbox.failIfUnavailable": [true, false],
        "sandbox.allowUnsandboxedCommands": [true, false],
        "sandbox.backend": ["landlock"],
        "sandbox.profiles": [[], ["gpu"]],
        "sandbox.network.mode": ["off", "on"],
        "sandbox.filesystem.allowRead": [[], ["~/.ssh"]],
        "sandbox.filesystem.allowWrite": [["~/other"]],
        "sandbox.filesystem.denyRead": [[], ["a"], ["b", "c"]],
        "sandbox.filesystem.denyWrite": [[], ["a"], ["b"]],
        "sandbox.credentials.envVars": [[], ["TOKEN"]],
        "sandbox.env.A": ["1", "2"],
        "sandbox.passEnv": [["*"]],
        "sandbox.excludedCommands": [[], ["make *"]],
    });
    let choices = choices.as_object().unwrap().iter().flat_map(|(key, values)| {
        values.as_array().unwrap().iter().map(move |value| (key.clone(), value.clone()))
    });
    prop::collection::vec(select(choices.collect::<Vec<_>>()), 0..12).prop_map(|settings| {
        table(&settings.iter().map(|(key, value)| (key.as_str(), value.clone())).collect::<Vec<_>>())
    })
}

/// For each of some calls: 0 if it is denied, 1 if it needs a person, 2 if it runs.
fn freedoms(config: &Config) -> Vec<u8> {
    let anchors = Anchors { workspace: "/app".into(), original: "/app".into(), home: "/home".into() };
    let permissions = Permissions::new(&config.permissions, config.permissions.mode, anchors);
    let (named, resolved) = (Path::new("/app/a"), Path::new("/app/a"));
    let files = [Tool::ReadFile, Tool::WriteFile].map(|tool| Action::File { tool, named, resolved });
    let commands = [Placement::Inside, Placement::Excluded, Placement::AskedToLeave]
        .map(|placement| Action::Command { line: "make all", placement });
    let rank = |action| match permissions.decide(action) {
        Judgement::Deny(_) => 0,
        Judgement::Ask(_) | Judgement::Classify => 1,
        Judgement::Allow => 2,
    };
    files.into_iter().chain(commands).map(rank).collect()
}

/// Takes each restriction out of both after comparing it. All that is left must be the same.
fn assert_no_looser(mut now: Config, mut before: Config) {
    assert!(freedoms(&now).iter().zip(freedoms(&before)).all(|(now, before)| *now <= before));
    assert!(now.agent.max_iterations <= before.agent.max_iterations);
    let (new, old) = (&now.sandbox, &before.sandbox);
    assert!(new.enabled >= old.enabled && new.fail_if_unavailable >= old.fail_if_unavailable);
    assert!(new.allow_unsandboxed_commands <= old.allow_unsandboxed_commands);
    assert!(new.network.mode <= old.network.mode);
    for (new, old) in each_case([
        (&new.filesystem.deny_read, &old.filesystem.deny_read),
        (&new.filesystem.deny_write, &old.filesystem.deny_write),
        (&new.credentials.env_vars, &old.credentials.env_vars),
    ]) {
        assert!(old.iter().all(|limit| new.contains(limit)));
    }
    for Config { sandbox, permissions, agent, .. } in [&mut now, &mut before] {
        (*permissions, *agent, sandbox.credentials, sandbox.network.mode) = Default::default();
        (sandbox.filesystem.deny_read, sandbox.filesystem.deny_write) = Default::default();
        (sandbox.enabled, sandbox.fail_if_unavailable, sandbox.allow_unsandboxed_commands) =
            Default::default();
    }
    assert_eq!(format!("{now:?}"), format!("{before:?}"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_untrusted_file_and_no_change_to_one_ever_loosens(
        user in any_file(),
        changes in prop::collection::vec((select(&["settings.json", "settings.local.json"][..]), any_file()), 1..5),
    ) {
        let account = Account::new(&user);
        for (name, settings) in changes {
            let (before, _) = account.load();
            account.write(name, &settings);
            assert_no_looser(account.load().0, before);
        }
    }
}

#[test]
fn a_restriction_that_could_blind_the_guard_needs_trust() {
    let cases = [
        ("filesystem.denyRead", "secrets ./a/b .gitignore ~/.ssh ~/other", true),
        (
            "filesystem.denyRead",
            ". .. ~ ~/APP /usr /usr/bin/git .git .GIT/index a/.git a/../.git to-git",
            false,
        ),
        ("credentials.files", "~/.autohand/run ~/tools/lib ~/other/.git", false),
        ("filesystem.denyWrite", ". .git src .autohand", true),
        ("filesystem.denyWrite", ".git/index.lock to-git/index /etc/shadow to-etc ~/.ssh", false),
        ("credentials.envVars", "GITHUB_TOKEN HOMEBREW_TOKEN AWS_*", true),
        ("credentials.envVars", "* PATH P* GIT* GIT_CONFIG_GLOBAL LD_LIBRARY_PATH", false),
    ];
    for (key, entries, applies) in each_case(cases) {
        for entry in each_case(entries.split(' ')) {
            let mut account = Account::new(&json!({}));
            account.host.env.insert("LD_LIBRARY_PATH".into(), account.host.home.join("tools/lib").into());
            std::os::unix::fs::symlink(".git", account.workspace.root.join("to-git")).unwrap();
            std::os::unix::fs::symlink("/etc/shadow", account.workspace.root.join("to-etc")).unwrap();
            account.write("settings.json", &table(&[(&format!("sandbox.{key}"), json!([entry]))]));
            let (config, notices) = account.load();
            let is_there = format!("{:?}", config.sandbox).contains(&format!("[{entry:?}]"));
            assert_eq!((is_there, notices.is_empty()), (applies, applies), "{key}: {entry}");
        }
    }
}

#[test]
fn such_a_restriction_outlasts_the_trust_that_let_it_apply() {
    let account = Account::new(&json!({}));
    account.write("settings.json", &table(&[("sandbox.filesystem.denyRead", json!(["/etc/hosts"]))]));
    account.project().trust().unwrap();
    account.write("settings.local.json", &json!({"provider": "mlx"}));
    assert_eq!(account.load().0.sandbox.filesystem.deny_read, ["/etc/hosts"]);
    account.write("settings.json", &json!({}));
    assert_eq!(account.load().0.sandbox.filesystem.deny_read, ["/etc/hosts"]);
}

#[test]
fn a_project_that_restricts_the_jail_never_runs_without_one() {
    let account = Account::new(&json!({"sandbox": {"failIfUnavailable": false}}));
    account.write("settings.json", &json!({"permissions": {"blacklist": ["search"]}}));
    assert!(!account.load().0.sandbox.fail_if_unavailable);
    account.write("settings.json", &table(&[("sandbox.filesystem.denyWrite", json!(["a"]))]));
    assert!(account.load().0.sandbox.fail_if_unavailable);
}

#[test]
fn trusted_lists_add_up_and_trusted_values_replace() {
    let file = |mode, profile, denied| {
        table(&[
            ("sandbox.network.mode", json!(mode)),
            ("sandbox.profiles", json!([profile])),
            ("sandbox.filesystem.denyRead", denied),
        ])
    };
    let account = Account::new(&file("off", "go", json!(["a"])));
    account.write("settings.json", &file("off", "c", json!(["b"])));
    account.write("settings.local.json", &file("on", "rust", json!([])));
    account.project().trust().unwrap();
    let (Config { sandbox, .. }, notices) = account.load();
    assert_eq!(sandbox.filesystem.deny_read, ["a", "b"]);
    assert_eq!(sandbox.profiles.unwrap(), ["rust"]);
    assert_eq!((sandbox.network.mode, notices), (NetworkMode::On, vec![]));
}

#[test]
fn a_list_adds_up_under_either_of_its_names() {
    let account = Account::new(&json!({"permissions": {"denyList": ["search"]}}));
    account.write("settings.json", &json!({"permissions": {"blacklist": ["list_tree"]}}));
    account.write("settings.local.json", &json!({"permissions": {"denyList": ["job_stop"]}}));
    assert_eq!(account.load().0.permissions.blacklist.len(), 3);
    account.project().trust().unwrap();
    assert_eq!(account.load().0.permissions.blacklist.len(), 3);
}
