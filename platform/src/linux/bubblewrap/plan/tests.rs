use proptest::prelude::*;

use super::*;
use crate::AbsPath;
use crate::policy::tests::{rule, seeded};

fn kind_of(path: &Path) -> Option<MountPointKind> {
    match path.extension().and_then(OsStr::to_str) {
        Some("absent") => None,
        Some(_) => Some(MountPointKind::File),
        None => Some(MountPointKind::Folder),
    }
}

fn plan(policy: &Policy, account: Account) -> String {
    arguments(policy, account, &kind_of).join(" ".as_ref()).to_string_lossy().replace(" --", "\n--")
}

fn developers_policy() -> Policy {
    let path = |path| AbsPath::new(path).unwrap();
    let rules = vec![
        rule("/home/dev/app", Access::Write),
        rule("/home/dev/app/.git/hooks", Access::ReadOnly),
        rule("/home/dev/app/node_modules/bin", Access::Read),
        rule("/home/dev/app/local.env", Access::StandIn(path("/state/1"))),
        rule("/home/dev/.cargo/config.toml", Access::StandIn(path("/state/2"))),
        rule("/home/dev", Access::Hidden),
        rule("/usr", Access::Read),
        rule("/usr/lib", Access::Read),
        rule("/opt/tool.absent", Access::Read),
        rule("/dev/kvm", Access::Device),
    ];
    Policy {
        rules,
        links: [(path("/bin"), path("/usr/bin")), (path("/usr/x"), path("/usr/y"))].into(),
        ..Policy::default()
    }
}

#[test]
fn an_ordinary_user_offline() {
    insta::assert_snapshot!(plan(&developers_policy(), Account::User));
}

#[test]
fn root_online_in_another_accounts_checkout() {
    let policy = Policy { network: Network::On, override_ownership: true, ..developers_policy() };
    insta::assert_snapshot!(plan(&policy, Account::Root));
}

fn path() -> impl Strategy<Value = String> {
    let names = prop::collection::vec(prop::sample::select(["a", "b"].as_slice()), 1..5);
    (prop::sample::select(["/x", "/tmp"].as_slice()), names)
        .prop_map(|(top, names)| format!("{top}/{}", names.join("/")))
}

proptest! {
    #![proptest_config(seeded())]

    /// Whatever the plan leaves exposed, a later mount on the restriction's own path must cover.
    #[test]
    fn the_mounts_and_the_later_restrictions_give_exactly_the_policy(
        rules in prop::collection::vec((path(), prop::sample::select(vec![Access::Read, Access::Write, Access::Hidden, Access::ReadOnly])), 0..7),
        path in path(),
    ) {
        let rules: Vec<Rule> = rules.into_iter().map(|(path, access)| rule(&path, access)).collect();
        let (policy, path) = (Policy { rules, ..Policy::default() }, Path::new(&path));
        let mounts = mounts(&policy, &kind_of);
        let later = |access: Access| policy.rules.iter().any(|restriction| {
            let is_exposed = match enclosing(&mounts, &restriction.path) {
                Some(Mount::Host { writable }) => writable || access == Access::Hidden,
                _ => false,
            };
            restriction.access == access && is_exposed && path.starts_with(&restriction.path)
        });
        let shown = enclosing(&mounts, path);
        let read = matches!(shown, Some(Mount::Host { .. })) && !later(Access::Hidden);
        let write = read && shown == Some(Mount::Host { writable: true }) && !later(Access::ReadOnly);
        prop_assert_eq!((read, write), (policy.can_read(path).is_allowed(), policy.can_write(path).is_allowed()));
    }
}
