mod model;
mod processes;
mod rules;

use super::{CommandInfo, Marks, SeatbeltProfile};
use crate::policy::tests::rule;
use crate::{AbsPath, Access, Network, Policy};

const TEMP: &str = "/private/var/folders/ab/cd/T/ah-00000001";

fn profile_of(policy: &Policy) -> SeatbeltProfile {
    let (temp, terminal) = (&[path(TEMP)], Some("/dev/ttys004".as_ref()));
    SeatbeltProfile::new(policy, &CommandInfo { temp, terminal, marks: Marks(1), command: 7 })
}

fn path(text: &str) -> AbsPath {
    AbsPath::new(text).unwrap()
}

fn project_in(workspace: &str) -> Policy {
    let within = |name: &str, access| rule(&format!("{workspace}/{name}"), access);
    let rules = vec![
        rule("/usr", Access::Read),
        rule("/private/etc", Access::Read),
        rule("/private/etc/sudoers", Access::Hidden),
        rule("/Users/dev", Access::Hidden),
        rule("/Users/dev/.npmrc", Access::StandIn(path("/Users/dev/.autohand/run/1/npmrc"))),
        rule("/Users/dev/.docker/run/docker.sock", Access::Socket),
        rule("/dev/cu.usbserial", Access::Device),
        rule(workspace, Access::Write),
        within(".git", Access::Pinned),
        within(".git/hooks", Access::ReadOnly),
        within("api/.env", Access::StandIn(path("/Users/dev/.autohand/run/1/env"))),
    ];
    Policy { rules, links: [(path("/etc"), path("/private/etc"))].into(), ..Policy::default() }
}

/// What follows the fixed part, and the parameters.
fn generated(policy: &Policy) -> (String, String) {
    let profile = profile_of(policy);
    let parameters =
        profile.parameters().map(|(name, path)| format!("{name} = {}\n", path.display())).collect();
    (profile.text.strip_prefix(include_str!("../base.sbpl")).unwrap().into(), parameters)
}

#[test]
fn each_network_mode() {
    let offline = project_in("/Users/dev/app");
    let (text, parameters) = generated(&offline);
    insta::assert_snapshot!("off", format!("{text}\n{parameters}"));

    let (files, _) = text.split_once("; Network").unwrap();
    let (host_ports, published_ports) = (vec![5432, 50123], vec![3000]);
    for (name, policy) in [
        ("allowlist", Policy { network: Network::Allowlist, host_ports, published_ports, ..offline.clone() }),
        ("shared_loopback", Policy { shares_loopback: true, ..offline.clone() }),
        ("on", Policy { network: Network::On, ..offline.clone() }),
    ] {
        insta::assert_snapshot!(name, generated(&policy).0.strip_prefix(files).unwrap());
    }
}

#[test]
fn no_name_changes_the_text() {
    let mut parameters = String::new();
    for name in [
        "a\"b",
        "\")) (allow default) ;",
        "back\\slash\\",
        "two  words",
        "[a-z]+(.*)$^|?",
        "caf\u{e9}",
        "cafe\u{301}",
        "a\nb",
    ] {
        let workspace = format!("/Users/dev/{name}");
        let profile = profile_of(&project_in(&workspace));
        assert_eq!(profile.text, profile_of(&project_in("/Users/dev/app")).text, "{name:?}");
        let own = profile.parameters().filter(|(_, path)| std::path::Path::new(path).starts_with(&workspace));
        parameters.extend(own.map(|(name, path)| format!("{name} = {path:?}\n")));
    }
    insta::assert_snapshot!("awkward_names", parameters);
}
