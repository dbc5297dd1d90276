//! Finding a jail's processes, and the proof at its start.

use super::model::{Model, Target};
use super::profile_of;
use crate::seatbelt::{Census, Decoys, Marks};
use crate::{AbsPath, Policy};

#[test]
fn only_a_commands_own_profile_bears_its_marks() {
    let model = Model::of(&profile_of(&Policy::default()));
    let (ours, theirs) = (Marks(1), Marks(2));
    let under_profile = |service: &str| Some(model.allows("mach-lookup", Target::Name(service)));
    assert!(
        ours.is_borne(&ours.of_jail(), under_profile) && ours.is_borne(&ours.of_command(7), under_profile)
    );
    assert!(
        !ours.is_borne(&ours.of_command(70), under_profile)
            && !theirs.is_borne(&theirs.of_jail(), under_profile)
    );
    for answer in [Some(true), Some(false), None] {
        assert!(!ours.is_borne(&ours.of_jail(), |_| answer));
    }
    let is_unconfined = std::cell::Cell::new(true);
    assert!(!ours.is_borne(&ours.of_jail(), |_| Some(is_unconfined.replace(false))));
}

#[test]
fn a_process_that_forks_and_exits_is_followed() {
    let mut listings = [vec![1, 10], vec![1, 11], vec![1, 12], vec![1, 12]].into_iter();
    let census = Census::take(|| listings.next(), |pid| pid == 12);
    assert_eq!((census.members, census.is_complete), (vec![12], true));

    let mut ids = 10..;
    assert!(!Census::take(|| Some(vec![1, ids.next()?]), |_| false).is_complete);
    assert!(!Census::<i32>::take(|| None, |_| false).is_complete);
}

#[test]
fn without_a_sandbox_the_proof_finds_every_breach_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let temp = AbsPath::new(folder.path().join("temp")).unwrap();
    let decoys = Decoys::create(&temp).unwrap();
    let mut breaches = decoys.breaches(&Policy::default(), |from, to| from.exists() && !to.exists()).unwrap();
    // Only some volumes have another spelling.
    breaches.retain(|breach| !breach.contains("spelling"));
    assert_eq!(breaches.len(), 11, "{breaches:?}");
    drop(decoys);
    assert_eq!((folder.path().read_dir().unwrap().count(), temp.read_dir().unwrap().count()), (1, 0));
}
