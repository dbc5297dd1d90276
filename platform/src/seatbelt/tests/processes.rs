//! Finding a jail's processes, and the proof at its start.

use super::model::{Model, Target};
use super::profile_of;
use crate::policy::tests::rule;
use crate::seatbelt::{Marks, ProbeFiles, ProcessScan};
use crate::{AbsPath, Access, Policy};

#[test]
fn only_a_commands_own_profile_has_its_marks() {
    let model = Model::of(&profile_of(&Policy::default()));
    let (ours, theirs) = (Marks(1), Marks(2));
    let under_profile = |service: &str| Some(model.allows("mach-lookup", Target::Name(service)));
    assert!(
        ours.is_present(&ours.of_jail(), under_profile)
            && ours.is_present(&ours.of_command(7), under_profile)
    );
    assert!(
        !ours.is_present(&ours.of_command(70), under_profile)
            && !theirs.is_present(&theirs.of_jail(), under_profile)
    );
    for answer in [Some(true), Some(false), None] {
        assert!(!ours.is_present(&ours.of_jail(), |_| answer), "{answer:?}");
    }
    let is_unconfined = std::cell::Cell::new(true);
    assert!(!ours.is_present(&ours.of_jail(), |_| Some(is_unconfined.replace(false))));
}

#[test]
fn a_process_that_forks_and_exits_is_followed() {
    let mut listings = [vec![1, 10], vec![1, 11], vec![1, 12], vec![1, 12]].into_iter();
    let scan = ProcessScan::take(|| listings.next(), |pid| pid == 12);
    assert_eq!((scan.members, scan.is_complete), (vec![12], true));

    let mut ids = 10..;
    assert!(!ProcessScan::take(|| Some(vec![1, ids.next()?]), |_| false).is_complete);
    assert!(!ProcessScan::<i32>::take(|| None, |_| false).is_complete);
}

#[test]
fn without_a_sandbox_the_proof_finds_every_breach_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let temp = AbsPath::new(folder.path().join("temp")).unwrap();
    let decoys = ProbeFiles::create(&temp).unwrap();
    let mut breaches = decoys.breaches(&Policy::default(), |from, to| from.exists() && !to.exists()).unwrap();
    // Only some volumes have another spelling.
    breaches.retain(|breach| !breach.contains("spelling"));
    assert_eq!(breaches.len(), 20, "{breaches:?}");
    drop(decoys);
    assert_eq!((folder.path().read_dir().unwrap().count(), temp.read_dir().unwrap().count()), (1, 0));
}

#[test]
fn the_proof_asks_the_same_of_a_jail_that_was_granted_the_folder_above_its_decoys() {
    let folder = tempfile::tempdir().unwrap();
    let decoys = ProbeFiles::create(&AbsPath::new(folder.path().join("temp")).unwrap()).unwrap();
    let top = folder.path().to_str().unwrap();
    for rules in [
        vec![],
        vec![rule(top, Access::Read)],
        vec![rule(top, Access::Write)],
        vec![rule(top, Access::Hidden)],
    ] {
        let mut policy = Policy { rules, ..Policy::default() };
        decoys.add_rules(&mut policy).unwrap();
        let model = Model::of(&profile_of(&policy));
        let allows = |operation, name| {
            model.allows(operation, Target::File(&format!("{top}/temp.x/{name}"), "REGULAR-FILE"))
        };
        assert!(
            allows("file-read-data", "shown/file") && !allows("file-read-data", "secret"),
            "{:?}",
            policy.rules
        );
        assert!(
            !allows("file-write-data", "shown/file") && !allows("file-link", "shown/file"),
            "{:?}",
            policy.rules
        );
    }
}

#[test]
fn the_proof_runs_a_shell_only_where_the_policy_grants_one() {
    let folder = tempfile::tempdir().unwrap();
    let temp = AbsPath::new(folder.path().join("temp")).unwrap();
    let decoys = ProbeFiles::create(&temp).unwrap();
    let rules = ["/bin", "/usr", "/System", "/private"].map(|path| rule(path, Access::Read)).to_vec();
    let with_shell = Policy { rules, ..Policy::default() };
    decoys.run_shell(&with_shell).unwrap();
    // No shell starts without its current folder.
    std::fs::remove_dir_all(&temp).unwrap();
    assert!(decoys.run_shell(&with_shell).is_err() && decoys.run_shell(&Policy::default()).is_ok());
}
