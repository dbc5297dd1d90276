//! `skill add`, `update`, `remove` and `approve`, against real repositories.

use std::process::Stdio;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::small_disk::on_small_disk;
use crate::support::{Ran, World, assert_has, backends, each_case};
use crate::{skill, write_skill};

const LOCK: &str = "project/.autohand/skill.lock.json";
const INSTALLED: &str = "project/.autohand/skills/review";

/// A repository at `~/source` with a skill in `packages/review`. Returns its address.
fn publish(world: &World, front: &str, prepare: &str) -> String {
    write_skill(world, "source/packages/review", front, "Review.");
    let commit = format!(
        "cd ~/source; git init -q; (cd packages/review; {prepare}); git add -A; git commit -qm next --allow-empty"
    );
    world.host(&format!("set -e; {commit}")).succeeded();
    format!("file://{}/source", world.home.display())
}

fn add(world: &World, url: &str, flags: &[&str]) -> Ran {
    skill(world, &[&["add", url, "--path", "packages/review"], flags].concat())
}

fn pin(world: &World) -> Value {
    serde_json::from_str::<Value>(&world.read(LOCK).unwrap()).unwrap()["skills"]["review"].clone()
}

#[test]
fn a_skill_is_pinned_updated_and_removed() {
    for backend in each_case(backends()) {
        pin_update_and_remove(backend);
    }
}

fn pin_update_and_remove(backend: &str) {
    let world = World::new();
    world.write(".autohand/config.toml", format!("sandbox.backend = '{backend}'"));
    let url = publish(&world, "", "echo one > run.sh; chmod +x run.sh; ln -s run.sh alias; : > empty");
    let first = world.host("git -C ~/source tag v1; git -C ~/source rev-parse HEAD").stdout.trim().to_owned();
    assert_eq!(add(&world, &url, &[]).succeeded().stderr, "");
    world.host("cd .autohand/skills/review; test -x run.sh -a -L alias -a -f empty").succeeded();
    assert_eq!(pin(&world)["commit"], first);
    assert_has(&skill(&world, &["list"]).stdout, &format!("review  {url}@{first:.12}"));
    let inode = || world.host("ls -i .autohand/skills/review/run.sh .autohand/skill.lock.json").stdout;
    let before = inode();
    assert_has(&add(&world, &url, &[]).succeeded().stdout, "up to date");
    assert_eq!(before, inode());

    publish(&world, "", "echo two > run.sh; rm empty");
    let shown = skill(&world, &["update", "review"]).succeeded().stdout;
    ["-one\n+two", "empty", "Updated review"].iter().for_each(|part| assert_has(&shown, part));
    for reference in each_case(["v1", &first]) {
        add(&world, &format!("{url}@{reference}"), &[]).succeeded();
        assert_eq!(world.read(&format!("{INSTALLED}/run.sh")).unwrap(), "one\n");
    }
    assert_has(&add(&world, &format!("{url}@{first:.8}"), &[]).stderr, "all its digits");

    skill(&world, &["remove", "review"]).succeeded();
    assert!(pin(&world).is_null() && world.host("ls -A .autohand/skills").stdout.is_empty());
}

#[test]
fn global_skills_need_no_project_and_a_default_branch_need_not_be_main() {
    let mut world = World::new();
    let url = publish(&world, "", "true");
    world.host("git -C ~/source branch -m trunk").succeeded();
    world.cwd = world.home.clone();
    assert_has(&add(&world, &url, &[]).stderr, "--global");
    add(&world, &url, &["--global", "--name", "mine"]).succeeded();
    assert!(world.has(".autohand/skills/mine/SKILL.md") && world.has(".autohand/skill.lock.json"));
    assert_has(&skill(&world, &["list"]).stdout, "review  file://");
    skill(&world, &["remove", "mine"]).succeeded();
}

#[test]
fn what_the_user_wrote_is_never_lost() {
    let world = World::new();
    let url = publish(&world, "", "true");
    write_skill(&world, INSTALLED, "", "mine");
    for ran in each_case([
        add(&world, &url, &["--force"]),
        skill(&world, &["update", "review"]),
        skill(&world, &["remove", "review", "--force"]),
    ]) {
        assert!(ran.code == 2 && ran.shows("was not installed by"), "{ran:?}");
    }
    assert_has(&world.read(&format!("{INSTALLED}/SKILL.md")).unwrap(), "mine");

    add(&world, &url, &["--name", "other"]).succeeded();
    world.host("git clone -q ~/source ~/fork").succeeded();
    assert_has(
        &add(&world, &url.replace("/source", "/fork"), &["--name", "other"]).stderr,
        "remove it first",
    );
    world.write("project/.autohand/skills/other/notes.md", "mine");
    assert_has(&skill(&world, &["list"]).stdout, "[changed]");
    for verb in each_case(["update", "remove"]) {
        assert_has(&skill(&world, &[verb, "other"]).stderr, "--force discards");
    }
    skill(&world, &["update", "other", "--force"]).succeeded();
    assert!(!world.has("project/.autohand/skills/other/notes.md"));
    world.host("git init -q .autohand/skills/other").succeeded();
    assert_has(&skill(&world, &["remove", "other"]).stderr, "--force discards");

    // The skill in `other` is also named `review`, and its folder sorts first.
    assert_has(&skill(&world, &["list"]).stdout, "review  (local)");
}

#[test]
fn a_bad_source_is_refused_and_leaves_nothing() {
    for (prepare, cause) in each_case([
        ("ln -s ../../../.ssh/id_ed25519 key", "leaves the skill's folder"),
        ("ln -s /etc/passwd key", "leaves the skill's folder"),
        ("ln -s . here; ln -s here/.. up", "leaves the skill's folder"),
        ("head -c 22000000 /dev/zero > big", "larger than 20 MiB"),
        ("rm SKILL.md; touch other", "has no SKILL.md"),
        ("echo text > SKILL.md", "front matter"),
    ]) {
        let world = World::new();
        let ran = add(&world, &publish(&world, "", prepare), &[]);
        assert!(ran.code == 2 && ran.shows(cause) && !world.has("project/.autohand"), "{ran:?}");
    }
    let world = World::new();
    assert_has(
        &add(&world, &publish(&world, "", "true"), &["--name", "../up"]).stderr,
        "cannot name a skill",
    );
}

#[test]
fn a_small_repository_that_unfolds_without_end_is_refused() {
    let world = World::new();
    let url = publish(&world, "", "true");
    let unfold = r#"cd ~/source; entry="100644 blob $(git hash-object -w /dev/null)"
        for level in {1..9}; do
            entry="040000 tree $(for name in {0..9}; do printf '%s\t%0200d\n' "$entry" $name; done | git mktree)"
        done
        git update-ref HEAD $(git commit-tree -m many ${entry##* })"#;
    world.host(unfold).succeeded();
    assert_has(&skill(&world, &["add", &url]).stderr, "more than 64 MiB");
}

#[test]
fn a_full_disk_is_named_and_leaves_the_installed_skill() {
    // The download is kept in the home folder.
    for (disk, parts) in each_case([
        ("project", ["cannot write", "skill.lock.json"]),
        ("", ["cannot fetch", "cannot install"]),
    ]) {
        let world = World::new();
        add(&world, &publish(&world, "", "true"), &[]).succeeded();
        publish(&world, "", "head -c 2M /dev/urandom > big");
        let script = format!(
            "cp -a .autohand ~/../before; leave 1M; fails autohand skill update
             if [ -n '{disk}' ]; then leave 0; fails autohand skill remove review; fi
             diff -r .autohand ~/../before; make_room; autohand skill update > /dev/null; test -s .autohand/skills/review/big"
        );
        let Some(ran) = on_small_disk(&world, disk, None, &script) else { return };
        parts.iter().chain(&["No space left"]).for_each(|part| assert_has(&ran.stderr, part));
    }
}

#[test]
fn nothing_from_the_source_or_the_lock_file_runs() {
    let world = World::new();
    let url = publish(&world, "", "echo '* filter=evil' > .gitattributes");
    world.host("git config --global filter.evil.smudge 'touch ~/ran; cat'; git config --global protocol.ext.allow always").succeeded();
    add(&world, &url, &[]).succeeded();
    let lock = world.read(LOCK).unwrap();
    let marker = world.home.join("ran");
    for planted in each_case([
        format!("ext::touch {}", marker.display()),
        format!("--upload-pack=touch {}", marker.display()),
    ]) {
        world.write(LOCK, lock.replace(&url, &planted));
        assert_eq!(skill(&world, &["update"]).code, 2);
    }
    assert!(!marker.exists());
    world.host("git clone -q ~/source ~/control").succeeded();
    assert!(marker.exists(), "the control does not run the filter");
}

#[test]
fn a_planted_link_does_not_move_an_install() {
    let world = World::new();
    let url = publish(&world, "", "true");
    world.host("mkdir .autohand; ln -s ~/other .autohand/skills").succeeded();
    assert_eq!(add(&world, &url, &[]).code, 2);
    assert!(!world.has("other/review"));
}

#[test]
fn installs_at_once_all_reach_the_lock_file() {
    let world = World::new();
    let url = publish(&world, "", "true");
    let start = |name| {
        world
            .autohand()
            .args(["skill", "add", "-g", &url, "--path", "packages/review", "--name", name])
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    ["a", "b", "c", "d"].map(start).iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    assert_eq!(world.read(".autohand/skill.lock.json").unwrap().matches("commit").count(), 4);
}

#[test]
fn an_approval_is_for_one_content() {
    let world = World::new();
    let url = publish(&world, "sandbox: {write: true, domains: [a.test], env: [TOKEN]}", "true");
    let approval = || skill(&world, &["list"]).stdout.trim_end().rsplit("  ").next().unwrap().to_owned();
    let asked = add(&world, &url, &[]).succeeded();
    assert_has(&asked.stdout, "change the workspace\n  connect to a.test\n  read the variable TOKEN");
    assert_eq!((approval().as_str(), skill(&world, &["approve", "review"]).code), ("[not approved]", 1));
    skill(&world, &["approve", "review", "--yes"]).succeeded();
    assert_eq!(approval(), "[approved]");
    assert!(!add(&world, &url, &[]).shows("asks"));

    publish(&world, "sandbox: {write: true}", "touch new");
    assert_has(&skill(&world, &["update"]).succeeded().stdout, "asks that");
    assert_eq!(approval(), "[not approved]");
    skill(&world, &["update", "--yes"]).succeeded();
    assert_eq!(approval(), "[approved]");
    skill(&world, &["approve", "review", "--revoke"]).succeeded();
    assert_eq!(approval(), "[not approved]");
}

#[test]
fn a_crlf_checkout_is_the_same_skill_and_runs_as_it_was_installed() {
    let world = World::new();
    let front = "sandbox: {write: true}";
    let files = r"printf 'echo one \\\ntwo\n' > run.sh; printf 'a\r\n' > own.bat; printf '\0\r\n' > binary";
    add(&world, &publish(&world, front, files), &["--yes"]).succeeded();
    let listed = skill(&world, &["list"]).stdout;
    let check_out = "git add -A; git commit -qm skill; rm -r .autohand; git -c core.autocrlf=true checkout .";
    world.host(check_out).succeeded();
    assert_eq!(world.read(&format!("{INSTALLED}/run.sh")).unwrap(), "echo one \\\r\ntwo\r\n");

    let run = || skill(&world, &["run", "review", "--", "run.sh"]).stdout;
    assert_eq!((skill(&world, &["list"]).stdout, run()), (listed.clone(), "one two\n".into()));
    skill(&world, &["approve", "review", "--revoke"]).succeeded();
    assert_eq!(run(), "one two\n");
    assert!(!skill(&world, &["approve", "review", "--yes"]).succeeded().shows("has been changed"));
    assert_has(&skill(&world, &["update"]).succeeded().stdout, "up to date");

    // In the first, the CR after the backslash splits the command in two.
    for changed in each_case(["echo one \\\r\ntwo\n", "echo one \\\r\nthree\r\n"]) {
        world.write(&format!("{INSTALLED}/run.sh"), changed);
        assert_has(&skill(&world, &["list"]).stdout, "[changed]  [not approved]");
    }
    world.write(&format!("{INSTALLED}/run.sh"), "echo one \\\r\ntwo\r\n");
    publish(&world, front, "echo new > added");
    assert_has(&skill(&world, &["update"]).succeeded().stdout, "1 file changed, 1 insertion(+)");
}

#[test]
fn a_lock_file_and_an_approval_of_format_1_are_read_whole() {
    let world = World::new();
    let manifest = "---\nsandbox: {write: true}\n---\nReview.\n";
    let folder = world.write(&format!("{INSTALLED}/SKILL.md"), manifest);
    let folder = folder.parent().unwrap().to_str().unwrap();
    let digest: String = Sha256::digest(folder)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    world.write(
        &format!(".autohand/skill-approvals/{digest}.json"),
        include_str!("samples/v1-approval.json").replace("FOLDER", folder),
    );
    let lock = include_str!("samples/v1-skill.lock.json");
    for text in each_case([lock.into(), format!("\u{feff}{}", lock.replace('\n', "\r\n"))]) {
        world.write(LOCK, text);
        assert_eq!(
            skill(&world, &["list"]).stdout,
            format!("review  https://example.test/skills.git@0123456789ab  {folder}  [approved]\n")
        );
        world.write(&format!("{INSTALLED}/SKILL.md"), manifest.replace('\n', "\r\n"));
    }
    world.write(LOCK, "{broken");
    assert_has(&skill(&world, &["remove", "review"]).stderr, "skill.lock.json");
    assert_eq!(world.read(LOCK).unwrap(), "{broken");
}

#[test]
fn every_skill_of_a_repository_is_installed_whatever_its_hash_and_the_default() {
    for (theirs, default) in each_case([("sha1", "sha256"), ("sha256", "sha1")]) {
        let mut world = World::new();
        for folder in ["all/skills/a", "all/skills/a/examples/inner", "all/more/b"] {
            write_skill(&world, folder, "", "x");
        }
        world.write("all/skills/broken/SKILL.md", "no front matter");
        world
            .host(&format!("cd ../all; git init -q --object-format={theirs}; git add -A; git commit -qm all"))
            .succeeded();
        world.set("GIT_DEFAULT_HASH", default);
        let added = skill(&world, &["add", "../all", "--all"]);
        assert!(added.code != 0 && added.stderr.contains("cannot install broken"), "{added:?}");
        assert_eq!(world.host("ls .autohand/skills").stdout, "a\nb\n");
        skill(&world, &["update"]).succeeded();
    }
}
