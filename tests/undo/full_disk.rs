//! A full disk gives an error that says so, and loses nothing.

use crate::support::harness::Project;
use crate::support::model::{Model, shell};
use crate::support::small_disk::on_small_disk;
use crate::support::{assert_has, shell_wait};

const WRITE_BIG: &str = "head -c 3M /dev/urandom > big";

/// The task runs `tasks`. The user's script must print `parts`, and that there is no space.
#[track_caller]
fn check(folder: &str, tasks: &str, users: &str, parts: &[&str]) {
    // A try that fails for want of a checkpoint has used up a reply.
    let tries = 1 + usize::from(users.contains("fails task; test -e README.md"));
    let (project, model) = (Project::new(), Model::new(vec![shell(tasks); tries]));
    let task = project.command(&model, &["--yes"]);
    let Some(ran) = on_small_disk(&project.world, folder, Some(&task), users) else { return };
    let printed = ran.stdout + &ran.stderr;
    parts.iter().chain(&["No space left"]).for_each(|part| assert_has(&printed, part));
}

#[test]
fn a_task_does_not_start_until_its_checkpoint_fits() {
    let users = "for name in {1..30}; do head -c 100K /dev/urandom > $name; done
        leave 1M; fails task; test -e README.md; head -c 900K /dev/zero > ~/the-room-is-back
        make_room; task; test ! -e README.md; autohand undo; test -e README.md";
    check("", "rm README.md", users, &["the task was not started"]);
}

#[test]
fn a_task_that_fills_the_disk_is_undone_once_there_is_room() {
    let users = "leave 4M; fails task; fails autohand diff; fails autohand undo; test -e big
        make_room; autohand undo; test -e README.md -a ! -e big";
    let parts = ["the checkpoint from before it is kept", "nothing was taken back"];
    check("", &format!("rm README.md; {WRITE_BIG}"), users, &parts);
}

#[test]
fn a_file_that_does_not_fit_stays_as_it_is_until_the_next_try() {
    let users = format!(
        "{WRITE_BIG}; sum=$(cksum big); task; leave 1M; fails autohand undo
         test \"$(cat big; ls -A | wc -l)\" = $'small\\n3'
         make_room; autohand undo; test \"$(cksum big)\" = \"$sum\""
    );
    check("", "echo small > big", &users, &["FAILED   big", "`autohand undo 1` tries again"]);
}

#[test]
fn an_undo_that_cannot_record_its_end_is_finished_by_the_next() {
    // A checkpoint trusts a file's timestamps only once they are 20 ms old.
    let settled = shell_wait("find 100 -cmin +0.002 | grep -q .");
    let users = format!(
        "for name in {{1..100}}; do echo $name > $name; done; {settled}; task
         leave 100K; fails autohand undo; make_room; autohand undo; test \"$(cat {{1..100}})\" = \"$(seq 100)\""
);
    check("", "rm {1..100}", &users, &["run it again to finish it", "Finished an undo"]);
}

#[test]
fn a_patch_that_does_not_fit_is_made_by_the_next_run() {
    let users = "leave 4M; fails task --patch > ~/../printed; test ! -s ~/../printed -a ! -e big
        rm ~/filler; mount --options-mode ignore -o remount,size=64m ~
        task; git apply ~/.autohand/patches/*; test -s big";
    check("", WRITE_BIG, users, &["the task's work is in", "its work is kept as a patch"]);
}

#[test]
fn a_copy_that_does_not_fit_is_removed() {
    let users = format!("{WRITE_BIG}; leave 1M; fails task --patch; test -z \"$(ls -A ~/.autohand-copies)\"");
    check("", "true", &users, &["cannot copy", "project/big"]);
}

#[test]
fn an_output_file_that_does_not_fit_leaves_the_earlier_one() {
    let users = "leave 1M; fails task --patch --output ~/other/notes.txt; grep -x original ~/other/notes.txt
        test $(ls -A ~/other | wc -l) = 2; git apply ~/.autohand/patches/*; test -s big";
    check("other", WRITE_BIG, users, &["other/notes.txt", "is kept as a patch"]);
}
