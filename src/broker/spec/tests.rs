use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;

use autohand_sandbox::proxy::Destination;
use autohand_sandbox::{Network, Verdict};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::broker::plan::Plan;
use crate::broker::settings::SandboxFlags;
use crate::broker::store::JailFolders;
use crate::broker::survey::Survey;

/// Each holds `file` and `.env`.
const FOLDERS: [&str; 7] =
    ["home", "home/app", "home/app/a", "home/app/a/b", "home/lib", "shared", "shared/kit"];
const GRANTABLE: [&str; 6] = ["./a", "./a/b", "./.env", "~/lib", "../../shared", "../../shared/kit"];
const RESTRICTABLE: [&str; 7] = ["~", "./a", "./a/b", "./a/file", "./.env", "~/lib", "../../shared/kit"];
const DOMAINS: [&str; 6] =
    ["a.test", "a.test:8080", "*.a.test", "x.a.test:443", "b.test", "registry.npmjs.org"];
const DESTINATIONS: [&str; 7] = [
    "a.test:443",
    "a.test:8080",
    "a.test:22",
    "x.a.test:443",
    "x.a.test:80",
    "b.test:443",
    "registry.npmjs.org:443",
];
const VARIABLES: [&str; 2] = ["FIRST_DECOY", "SECOND_DECOY"];

struct Machine {
    top: PathBuf,
    host: Host,
    _folder: tempfile::TempDir,
}

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for folder in FOLDERS.map(|name| top.join(name)) {
            fs::create_dir_all(&folder).unwrap();
            ["file", ".env"].iter().for_each(|name| fs::write(folder.join(name), "A=1").unwrap());
        }
        let mut env = BTreeMap::from(VARIABLES.map(|name| (name.into(), format!("value of {name}").into())));
        let programs = ["home/lib", "shared/kit", "home/app/a"].map(|folder| top.join(folder));
        env.insert("PATH".into(), std::env::join_paths(programs).unwrap());
        let profile = |read: &str, hidden: &str| {
            let [read, hidden] = [read, hidden].map(|path| top.join(path));
            format!("guarded = [{hidden:?}]\n[jail]\nread = [{read:?}]\nhide = [{hidden:?}]\n").replacen(
                &format!("{}/", top.display()),
                "",
                1,
            )
        };
        fs::create_dir_all(top.join("home/.autohand/sandbox-profiles")).unwrap();
        fs::write(
            top.join("home/.autohand/sandbox-profiles/own.toml"),
            profile("home/lib", "home/app/a/file"),
        )
        .unwrap();
        fs::write(top.join("home/app/given.toml"), profile("shared", "home/app/a/b/file")).unwrap();
        let host = Host { env, home: top.join("home"), autohand_home: top.join("home/.autohand") };
        Self { top, host, _folder: folder }
    }

    fn spec(&self, settings: &serde_json::Value) -> JailSpec {
        self.spec_with(&SandboxFlags::default(), settings)
    }

    fn spec_with(&self, flags: &SandboxFlags, settings: &serde_json::Value) -> JailSpec {
        let root = self.top.join("home/app");
        let (workspace, settings) =
            (Workspace { cwd: root.clone(), root }, serde_json::from_value(settings.clone()));
        JailSpec::resolve(self.host.clone(), workspace, flags, &settings.unwrap()).unwrap()
    }

    /// All that the jail may do, as its resolved policy says and not as the spec does.
    fn abilities(&self, spec: &JailSpec) -> BTreeSet<String> {
        let survey = Survey::of(spec).unwrap();
        let (policy, plan, mut can) = (survey.policy(), &survey.plan, BTreeSet::new());
        let mut note = |is_so: bool, what: String| can.extend(is_so.then_some(what));
        for name in FOLDERS.iter().flat_map(|folder| ["file", ".env"].map(|name| format!("{folder}/{name}")))
        {
            let path = self.top.join(&name);
            let is_real = |verdict| matches!(verdict, Verdict::Allowed(rule) if rule.access.is_grant());
            note(is_real(policy.can_read(&path)), format!("read {name}"));
            note(policy.can_write(&path).is_allowed(), format!("write {name}"));
            note(!plan.launcher.programs.jail_can_change(&path), format!("have the host run {name}"));
        }
        note(policy.can_write(&self.top.join("home/app/given.toml")).is_allowed(), "write a profile".into());
        for name in ["home/app/a/file", "home/app/a/b/file"] {
            note(!plan.guarded_area.settings.holds(name.as_ref()), format!("leave {name} unguarded"));
        }
        for text in DESTINATIONS {
            let destination: Destination = text.parse().unwrap();
            let is_listed = plan.network.hosts().any(|domain| domain.matches(&destination));
            let is_open = policy.network == Network::On || policy.network == Network::Allowlist && is_listed;
            note(is_open, format!("connect to {text}"));
            let is_limited =
                policy.network == Network::Allowlist && plan.network.routes.limit_of(&destination).is_some();
            note(is_open && !is_limited, format!("send anything to {text}"));
        }
        note(
            policy.network == Network::On || policy.host_ports.contains(&5432),
            "connect to port 5432".into(),
        );
        for route in plan.network.routes.named().filter(|_| policy.network == Network::Allowlist) {
            note(route.credential.is_some(), format!("use the credential for {}", route.host));
        }
        note(plan.network.git.fetches(), "fetch".into());
        note(!policy.published_ports.is_empty(), "publish a port".into());
        for name in VARIABLES {
            let value = OsString::from(format!("value of {name}"));
            note(plan.launcher.env.values().any(|it| *it == value), format!("see {name}"));
        }
        note(policy.budget.processes.is_none(), "start any number of processes".into());
        note(!spec.grants().excluded.patterns().is_empty(), "run a command outside".into());
        note(spec.grants().may_ask_to_leave, "ask to leave".into());
        note(spec.enforcement() != Enforcement::Required, "run if no backend works".into());
        note(spec.enforcement() == Enforcement::Off, "run with no jail".into());
        can
    }

    /// The strategies do not know where the folders will be.
    fn placed(&self, step: Narrowing) -> Narrowing {
        let place =
            |path: PathBuf| crate::base::files::anchored(&path, &self.top.join("home/app"), &self.host.home);
        match step {
            Narrowing::Hide(path, why) => Narrowing::Hide(place(path), why),
            Narrowing::DenyWrite(path, why) => Narrowing::DenyWrite(place(path), why),
            step => step,
        }
    }
}

fn some_of(all: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
    subsequence(all, 0..=all.len().min(3))
}

fn any_settings() -> impl Strategy<Value = serde_json::Value> {
    let paths =
        (some_of(&GRANTABLE), some_of(&GRANTABLE), some_of(&RESTRICTABLE[1..]), some_of(&RESTRICTABLE[1..]));
    let network =
        (select(&["off", "allowlist", "on"][..]), some_of(&["@npm", "a.test", "*.a.test", "b.test:443"]));
    (paths, network, some_of(&VARIABLES), any::<[bool; 8]>()).prop_map(|(paths, network, passed, has)| {
        let ports = |is_so: bool, port: u16| Vec::from_iter(is_so.then_some(port));
        json!({
            "filesystem": {"allowWrite": paths.0, "allowRead": paths.1, "denyRead": paths.2, "denyWrite": paths.3},
            "network": {
                "mode": network.0,
                "allowedDomains": network.1,
                "routes": Vec::from_iter(has[6].then(|| json!({"host": "a.test", "allow": ["GET /a"], "credential": {"env": "TOKEN"}}))),
                "hostPorts": ports(has[0], 5432),
                "publishPorts": ports(has[1], 3000),
            },
            "git": {"fetch": has[7]},
            "passEnv": passed,
            "limits": {"processes": has[2].then_some(100)},
            "excludedCommands": Vec::from_iter(has[3].then_some("docker *")),
            "allowUnsandboxedCommands": has[4],
            "failIfUnavailable": has[5],
        })
    })
}

fn listed(text: &str) -> ListedDomain {
    ListedDomain { domain: text.parse().unwrap(), source: Source::BuiltIn("a test".into()), registry: None }
}

fn any_narrowing() -> impl Strategy<Value = Narrowing> {
    let domains = |texts: Vec<&str>| Narrowing::OnlyDomains(texts.into_iter().map(listed).collect());
    let plain = vec![
        Narrowing::Enforced,
        Narrowing::ReadOnly,
        Narrowing::NoGrants,
        Narrowing::Without(Access::Write),
        Narrowing::Without(Access::Read),
        Narrowing::Without(Access::Hidden),
        Narrowing::NoWayOut,
        Narrowing::NoProfiles,
        Narrowing::Withhold(vec!["value of FIRST_DECOY".into()]),
        Narrowing::TrustedPath,
        Narrowing::For(Owner::Skill("/skill".into())),
        Narrowing::For(Owner::Server("server".into())),
    ];
    prop_oneof![
        6 => select(plain),
        2 => some_of(&DOMAINS).prop_map(domains),
        1 => select(&RESTRICTABLE[..]).prop_map(|path| Narrowing::Hide(path.into(), "a test")),
        1 => select(&RESTRICTABLE[..]).prop_map(|path| Narrowing::DenyWrite(path.into(), "a test")),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn narrowing_never_grants_more(
        settings in any_settings(),
        profiles in some_of(&["own", "./given.toml"]),
        added in some_of(&["home/lib", "shared/kit"]),
        steps in prop::collection::vec(any_narrowing(), 1..4),
    ) {
        let machine = Machine::new();
        let flags = SandboxFlags {
            sandbox_profile: profiles.into_iter().map(String::from).collect(),
            add_dir: added.iter().map(|folder| machine.top.join(folder)).collect(),
            ..SandboxFlags::default()
        };
        let mut spec = machine.spec_with(&flags, &settings);
        let mut before = machine.abilities(&spec);
        for step in steps {
            spec = spec.narrow([machine.placed(step.clone())]).unwrap();
            let after = machine.abilities(&spec);
            let gained = Vec::from_iter(after.difference(&before));
            prop_assert!(gained.is_empty(), "after {step:?} it can also {gained:?}");
            before = after;
        }
    }
}

#[test]
fn each_step_changes_what_it_names() {
    let machine = Machine::new();
    let spec = machine.spec(&json!({
        "filesystem": {"allowWrite": ["~/lib"]},
        "network": {"allowedDomains": ["a.test"]},
    }));
    let before = machine.abilities(&spec);
    let change = |other: Result<JailSpec>| {
        let after = machine.abilities(&other.unwrap());
        Vec::from_iter(after.symmetric_difference(&before).cloned())
    };
    assert_eq!(change(spec.narrow([Narrowing::Without(Access::Write)])), ["write home/lib/file"]);
    assert_eq!(change(spec.narrow([Narrowing::NoWayOut])), ["ask to leave"]);
    assert_eq!(change(spec.widen([Widening::PassVariable("FIRST_*".into())])), ["see FIRST_DECOY"]);
    assert_eq!(
        change(spec.widen([Widening::Domain("b.test:443".parse().unwrap())])),
        ["connect to b.test:443", "send anything to b.test:443"]
    );
    assert!(change(spec.widen([Widening::ListedDomains])).contains(&"connect to a.test:443".into()));
    assert!(change(spec.narrow([Narrowing::ReadOnly]).unwrap().widen([Widening::Writable])).is_empty());
}

#[test]
fn resolving_a_plan_writes_nothing_and_takes_its_port_as_given() {
    let machine = Machine::new();
    fs::write(machine.host.home.join(".gitconfig"), "[user]\nname = A\n").unwrap();
    let listing = || {
        BTreeSet::from_iter(
            ignore::WalkBuilder::new(&machine.top)
                .standard_filters(false)
                .build()
                .map(|it| it.unwrap().into_path()),
        )
    };
    let (before, home) = (listing(), &machine.host.autohand_home);
    let own = JailFolders { home: home.clone(), cache: home.join("cache"), run: home.join("run") };
    let spec = machine.spec(&json!({"network": {"mode": "allowlist", "allowedDomains": ["@npm"]}}));
    let plan = Plan::resolve(&spec, &own, 1).unwrap();
    assert!(plan.files.iter().any(|(_, contents)| contents.windows(4).any(|it| it == b"name")));
    assert_eq!((listing(), plan.launcher.policy.host_ports), (before, vec![1]));
}
