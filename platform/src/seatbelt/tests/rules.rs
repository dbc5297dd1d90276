//! What the generated rules come to.

use std::path::Path;

use proptest::prelude::*;

use super::model::{Model, Outcome, Target};
use super::{TEMP, path, profile_of, project_in};
use crate::policy::tests::{self, rule, seeded};
use crate::seatbelt::RestrictionHistory;
use crate::{Access, Network, Policy, Rule, Verdict};

const READS: [&str; 5] =
    ["file-read-data", "file-read-xattr", "file-map-executable", "process-exec", "file-clone"];
const WRITES: [&str; 6] = [
    "file-write-data",
    "file-write-create",
    "file-write-mode",
    "file-write-times",
    "file-write-xattr",
    "file-link",
];

fn model(policy: &Policy) -> Model {
    Model::of(&profile_of(policy))
}

fn file(path: &str) -> Target<'_> {
    Target::File(path, "REGULAR-FILE")
}

fn rules(kinds: Vec<Access>) -> impl Strategy<Value = Vec<Rule>> {
    let one = (tests::path(), prop::sample::select(kinds)).prop_map(|(path, access)| rule(&path, access));
    prop::collection::vec(one, 0..8)
}

fn restriction_kinds() -> Vec<Access> {
    vec![Access::Hidden, Access::ReadOnly, Access::Pinned, Access::StandIn(path("/stand-in"))]
}

fn policies() -> impl Strategy<Value = Policy> {
    (rules(vec![Access::Read, Access::Write]), rules(restriction_kinds())).prop_map(
        |(grants, restrictions)| Policy { rules: [restrictions, grants].concat(), ..Policy::default() },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..seeded() })]

    #[test]
    fn they_allow_what_the_policy_does_and_no_more(policy in policies(), paths in prop::collection::vec(tests::path(), 8)) {
        let model = model(&policy);
        for path in &paths {
            let can_read = matches!(policy.can_read(path.as_ref()), Verdict::Allowed(rule) if rule.access.is_grant());
            let can_write = policy.can_write(path.as_ref()).is_allowed();
            for (operations, expected) in [(&READS[..], can_read), (&WRITES[..], can_write)] {
                for operation in operations {
                    prop_assert_eq!(model.allows(operation, file(path)), expected, "{} {}", operation, path);
                }
            }
            let holds_a_rule = policy.rules.iter().any(|rule| rule.access != Access::Read && rule.path.starts_with(path));
            prop_assert_eq!(model.allows("file-write-unlink", file(path)), can_write && !holds_a_rule, "{}", path);
            for step in Path::new(path).ancestors().filter(|_| can_read) {
                prop_assert!(model.allows("file-read-metadata", file(step.to_str().unwrap())), "{:?}", step);
            }
            let leads_somewhere = policy.rules.iter().any(|rule| rule.access.is_grant() && rule.path.starts_with(path));
            prop_assert!(can_read || leads_somewhere || !model.allows("file-read-metadata", file(path)));
        }
    }

    #[test]
    fn a_new_restriction_is_accepted_only_if_running_commands_keep_to_it(policy in policies(), new in rules(restriction_kinds())) {
        let running = model(&policy);
        for restriction in new {
            let mut history = RestrictionHistory::new(policy.clone());
            history.command_started();
            let target = file(restriction.path.to_str().unwrap());
            let forbidden: &[&str] = match restriction.access {
                Access::Pinned => &["file-write-unlink"],
                Access::ReadOnly => &["file-write-data"],
                _ => &["file-write-data", "file-read-data"],
            };
            let is_missed = forbidden.iter().any(|operation| running.allows(operation, target));
            prop_assert_eq!(history.replace(vec![restriction.clone()]).is_some(), is_missed);
            let next = model(history.for_next_command());
            prop_assert!(!forbidden.iter().any(|operation| next.allows(operation, target)));
            history.jail_is_idle();
            prop_assert_eq!(history.replace(vec![restriction]), None);
        }
    }
}

#[test]
fn a_restriction_that_comes_back_is_late_only_for_commands_from_in_between() {
    let mask = rule("/w/.env", Access::Hidden);
    let mut history = RestrictionHistory::new(Policy {
        rules: vec![rule("/w", Access::Write), mask.clone()],
        ..Policy::default()
    });
    history.command_started();
    assert_eq!((history.replace(Vec::new()), history.replace(vec![mask.clone()])), (None, None));
    history.replace(Vec::new());
    history.command_started();
    assert_eq!(history.replace(vec![mask]), Some(path("/w/.env")));
}

#[test]
fn a_hidden_file_looks_absent_unless_its_folder_lists_it() {
    let model = model(&project_in("/Users/dev/app"));
    for (name, outcome) in [
        ("/Users/dev/.npmrc", Outcome::Absent),
        ("/Users/dev/package.json", Outcome::Absent),
        ("/Volumes/backup/x", Outcome::Absent),
        ("/System/Volumes/Data/Users/dev/.npmrc", Outcome::Absent),
        ("/dev/ttys001", Outcome::Absent),
        ("/Users/dev/app/api/.env", Outcome::Refused),
        ("/private/etc/sudoers", Outcome::Refused),
    ] {
        for operation in ["file-read-metadata", "file-test-existence", "file-read-data"] {
            assert_eq!(model.decide(operation, file(name)), outcome, "{operation} {name}");
        }
    }
}

#[test]
fn each_mode_reaches_its_addresses_and_no_others() {
    let offline = project_in("/Users/dev/app");
    let with_ports = Policy { host_ports: vec![5432], published_ports: vec![3000], ..offline.clone() };
    let allowlist = Policy { network: Network::Allowlist, ..with_ports.clone() };
    let addresses = [
        ("tcp", "localhost", 5432),
        ("tcp", "localhost", 3000),
        ("udp", "localhost", 5432),
        ("tcp", "localhost", 22),
        ("tcp", "example", 5432),
    ];
    for (case, policy, connects, listens) in [
        ("offline", offline.clone(), 0, 0),
        ("ports", with_ports, 2, 1),
        ("allowlist", allowlist, 2, 1),
        ("shared loopback", Policy { shares_loopback: true, ..offline.clone() }, 4, 4),
        ("online", Policy { network: Network::On, ..offline }, 5, 5),
    ] {
        let model = model(&policy);
        let allowed = |operation| {
            addresses
                .map(|(protocol, host, port)| model.allows(operation, Target::Address(protocol, host, port)))
        };
        assert_eq!(allowed("network-outbound"), std::array::from_fn(|number| number < connects), "{case}");
        assert_eq!(
            allowed("network-bind").iter().filter(|is_allowed| **is_allowed).count(),
            listens,
            "{case}"
        );

        let reaches = |socket| model.allows("network-outbound", Target::UnixSocket(socket));
        let own = format!("{TEMP}/a/own.sock");
        assert!(reaches(&own) && reaches("/Users/dev/.docker/run/docker.sock"), "{case}");
        assert!(!reaches("/Users/dev/app/host.sock") && !reaches("/private/var/run/syslog"), "{case}");
        assert_eq!(reaches("/private/var/run/mDNSResponder"), policy.network == Network::On, "{case}");
        assert!(model.allows("file-write-unlink", Target::File(&own, "SOCKET")), "{case}");
        assert!(
            !model.allows("file-write-unlink", Target::File("/Users/dev/app/host.sock", "SOCKET")),
            "{case}"
        );
    }
}

#[test]
fn no_mode_opens_a_way_out() {
    for network in [Network::Off, Network::Allowlist, Network::On] {
        let model = model(&Policy { network, ..project_in("/Users/dev/app") });
        for (operation, target) in [
            ("lsopen", Target::Name("")),
            ("appleevent-send", Target::Name("")),
            ("signal", Target::Name("")),
            ("mach-lookup", Target::Name("com.apple.SecurityServer")),
            ("mach-lookup", Target::Name("com.apple.cfprefsd.agent")),
            ("sysctl-read", Target::Name("kern.procargs2.1")),
            ("file-clone", Target::File("/Users/dev/app/api", "DIRECTORY")),
            ("file-clone", Target::File("/private/etc", "DIRECTORY")),
            ("file-write-acl", file("/Users/dev/app/new")),
            ("file-write-create", file("/private/tmp/new")),
            ("file-write-mode", file("/dev/null")),
            ("file-ioctl", file("/dev/ttys001")),
        ] {
            assert!(!model.allows(operation, target), "{network}: {operation} {target:?}");
        }
    }
}

#[test]
fn shared_memory_and_semaphores_are_open_only_under_known_names() {
    let model = model(&Policy::default());
    for (name, expected) in [
        ("/mp-k3x9", [true, false, false]),
        ("/loky-501-k3x9", [true, false, false]),
        ("/psm_0a1b", [false, true, true]),
        ("/__KMP_REGISTERED_LIB_501", [false, true, true]),
        ("apple.shm.notification_center", [false, true, false]),
        ("apple.cfprefs.501v1", [false; 3]),
        ("/PostgreSQL.1804289383", [false; 3]),
    ] {
        let operations = ["ipc-posix-sem", "ipc-posix-shm-read-data", "ipc-posix-shm-write-unlink"];
        assert_eq!(
            operations.map(|operation| model.allows(operation, Target::Name(name))),
            expected,
            "{name}"
        );
    }
}

#[test]
fn the_sysctl_command_can_ask_how_to_print_a_value() {
    let model = model(&Policy::default());
    for name in ["sysctl.name2oid", "sysctl.name.6.3", "sysctl.oidfmt.6.3", "hw.ncpu"] {
        assert!(model.allows("sysctl-read", Target::Name(name)), "{name}");
    }
}
