//! A person is asked about what no grant covers.

use crate::servers::{Transport, remote_refs, with_forge};
use crate::support::runner::at_terminal;

#[test]
fn a_person_sees_the_remote_the_branch_and_the_commits() {
    with_forge(&[Transport::Path], |world, runner, _| {
        let script =
            "git commit -qm 'mend the parser' --allow-empty; git push origin main:a; git push origin main:b
            git commit -qm more --allow-empty; git push origin main:b; git push -f origin main~:b";
        let user = "see('a: new'); see('mend the parser'); see('push to origin ('); type('\\r'); see('the user declined it')
see('b: new'); type('s\\r'); see('b: FORCED'); type('y\\r'); assert status() == 0";
        at_terminal(world, runner, script, user).succeeded();
        assert_eq!(remote_refs(world), "b mend the parser\nmain first\n");
    });
}

#[test]
fn one_yes_allows_fetching() {
    with_forge(&[Transport::Path], |world, runner, _| {
        at_terminal(
            world,
            runner,
            "git fetch && git pull",
            "see('fetch from origin'); type('y\\r'); assert status() == 0",
        )
        .succeeded();
    });
}

#[test]
fn a_person_can_allow_a_lease_and_a_deletion_with_no_grant() {
    with_forge(&[Transport::Path], |world, runner, _| {
        world.host("git push -q origin main:a main:b main:c; cd ~/theirs; git commit -qm theirs --allow-empty; git push -q origin main:c").succeeded();
        let script = "git commit -q --amend -m new; git push --force-with-lease origin main:a; git push origin :b; git push --force-with-lease origin main:c";
        let user = "see('a: FORCED'); type('y\\r'); see('b: DELETED'); type('y\\r'); see('stale info'); assert status() == 1";
        at_terminal(world, runner, script, user).succeeded();
        assert_eq!(remote_refs(world), "a new\nc theirs\nmain first\n");
    });
}
