//! Widening the jail in the middle of a conversation. The only host is `localhost`, so a yes gets
//! as far as the proxy's refusal of its address.

use serde_json::json;

use crate::support::model::{Model, call, http, say, shell};
use crate::support::{World, backends, each_case};
use crate::user::{DOWN, User, scripted};

const CURL: &str = "curl -s --noproxy '' localhost:1";

#[test]
fn a_denial_offers_its_grant_and_the_conversation_goes_on() {
    for backend in each_case(backends()) {
        let world = World::new();
        let read = || call("read_file", json!({"path": world.home.join("other/notes.txt")}));
        let model = scripted(&world, json!({}), [read(), read()]);
        let user = User::start(&world, &["--sandbox-backend", backend]);
        user.sees(&format!("{backend} jail")).sends("read my notes");
        user.answers("Let the jail read", "y").rests_at("· done");
        let told = model.heard("tool");
        assert!(!told[0].contains("original") && told[1].contains("original"), "{told:?}");
        assert!(model.heard("user")[1].contains("the user lets the sandbox read"));
    }
}

#[test]
fn a_grant_lasts_for_the_resumed_session_or_for_always() {
    for (key, flags, lasts) in
        each_case([("y", &[][..], false), ("y", &["--continue"], true), ("a", &[], true)])
    {
        let world = World::new();
        let write = |text: &str| shell(&format!("echo {text} > ~/other/notes.txt"));
        let _model =
            scripted(&world, json!({}), [write("first"), write("first"), say("over"), write("second")]);
        let mut user = User::start(&world, &["--yes"]);
        user.sends("go").answers("Let the jail write", key).rests_at("· over");
        user.sends("/diff").rests_at("+first");
        user.quits();
        crate::support::Ran::of(world.autohand().args(["--yes", "again"]).args(flags)).succeeded();
        assert_eq!(world.read("other/notes.txt").unwrap(), if lasts { "second\n" } else { "first\n" });
    }
}

#[test]
fn an_added_folder_is_writable_and_can_be_rewound() {
    for backend in each_case(backends()) {
        let world = World::new();
        let _model = scripted(&world, json!({}), [say("first"), shell("echo changed > ~/other/notes.txt")]);
        let user = User::start(&world, &["--yes", "--sandbox-backend", backend]);
        user.sends("hello").rests_at("· first").sends("/add-dir ~").rests_at("it is a home folder");
        user.sends("/add-dir ~/other").rests_at("can now write").sends("change it").rests_at("· done");
        assert_eq!(world.read("other/notes.txt").unwrap(), "changed\n");
        user.sends("/diff").rests_at("+changed").sends("/rewind").reacts("❯ None", DOWN).types("\r");
        user.sees("back there too");
        assert_eq!(world.read("other/notes.txt").unwrap(), "original\n");
    }
}

#[test]
fn a_link_that_the_jail_planted_grants_nothing_and_the_old_jail_is_back() {
    let world = World::new();
    let _model = scripted(&world, json!({}), []);
    let user = User::start(&world, &[]);
    user.sends("!ln -s ~/other lib; echo $((6*7))").rests_at("42").sends("/add-dir lib").rests_at("✗");
    user.sends("!touch lib/made; echo $((7*7))").sees("49");
    assert!(!world.has("other/made"));
}

#[test]
fn an_unlisted_host_asks_and_always_outlasts_a_jail_and_the_session() {
    let world = World::new();
    let script = [shell(CURL), shell(CURL), shell(CURL), say("first"), shell(CURL)];
    let model = scripted(&world, json!({"sandbox": {"network": {"mode": "allowlist"}}}), script);
    let mut user = User::start(&world, &["--yes"]);
    user.sends("go");
    for (done, key) in each_case(["n", "y", "a"].into_iter().enumerate()) {
        user.waits("the next call", |_| model.requests().len() > done)
            .answers("Let the jail connect to localhost:1?", key);
        if key == "y" {
            user.answers("connect to 127.0.0.1:1?", "n");
        }
    }
    user.rests_at("· first");
    user.sends("/add-dir ~/other").rests_at("can now write").sends("again").rests_at("· done");
    user.quits();
    let told = model.heard("tool");
    assert!(
        told[0].contains("declined") && told[1..].iter().all(|it| it.contains("private or local")),
        "{told:?}"
    );
    assert!(world.read("project/.autohand/settings.local.json").unwrap().contains("localhost:1"));
}

#[test]
fn always_is_not_promised_where_the_settings_have_the_network_off() {
    let world = World::new();
    let _model = scripted(&world, json!({}), [shell(CURL)]);
    let mut user = User::start(&world, &["--yes"]);
    user.sends("!echo 'curl: (6) Could not resolve host: a.invalid'; false");
    user.answers("Let the jail", "y").rests_at("can now");
    user.sends("go").answers("Yes, until you exit", "a").answers("127.0.0.1:1?", "n").rests_at("· done");
    user.quits();
    assert!(!world.has("project/.autohand/settings.local.json"));
}

#[test]
fn a_grant_after_a_skills_narrowing_says_so() {
    let world = World::new();
    world.write(".claude/skills/pdf/SKILL.md", "---\nname: pdf\ndescription: About PDFs.\n---\nBODY\n");
    let read = call("read_file", json!({"path": world.home.join("other/notes.txt")}));
    let _model = scripted(&world, json!({}), [read]);
    let user = User::start(&world, &["--sandbox-network", "on"]);
    user.sees("network on").sends("/pdf go").answers("Use someone else's skill, pdf?", "y");
    user.answers("narrowed because of someone else's skill, pdf", "y");
    user.rests_at("can now read").waits("the network off", |screen| screen.contains("· network off ·"));
}

#[test]
fn a_port_and_a_declined_host_can_be_granted_afterwards() {
    let world = World::new();
    let server = Model::new([]).otherwise(http("200 OK", json!("served")));
    let fetch = |flags: &str| shell(&format!("curl -sS {flags} {}/", server.address));

    let model = scripted(&world, json!({}), [fetch(""), fetch("")]);
    let mut user = User::start(&world, &["--yes"]);
    user.sends("go").answers("reach this machine's port", "y").rests_at("· done");
    user.quits();
    assert_eq!(Vec::from_iter(model.heard("tool").iter().map(|it| it.contains("served"))), [false, true]);

    let script = [fetch("--noproxy ''"), say("first"), fetch("--noproxy ''")];
    let model = scripted(&world, json!({}), script);
    let user = User::start(&world, &["--yes", "--sandbox-network", "allowlist"]);
    user.sends("go").answers("Let the jail connect", "n").rests_at("· first");
    user.sends("/permissions").answers("Recently denied", "d").reacts("❯ connect", "\r");
    user.answers("Yes, for the session", "y").rests_at("can now").sends("again").rests_at("· done");
    assert_eq!(Vec::from_iter(model.heard("tool").iter().map(|it| it.contains("served"))), [false, true]);
}

#[test]
fn a_resumed_grant_follows_no_new_link_and_outlasts_a_new_conversation() {
    let world = World::new();
    world.write("private/notes.txt", "private");
    let read = || call("read_file", json!({"path": world.home.join("other/notes.txt")}));
    let model =
        scripted(&world, json!({}), [read(), say("first"), say("second"), read(), say("third"), read()]);
    let mut user = User::start(&world, &[]);
    user.sends("go")
        .answers("Let the jail read", "y")
        .rests_at("· first")
        .sends("/new")
        .rests_at("A new conv");
    user.sends("more").rests_at("· second");
    user.quits();
    let resume = || crate::support::Ran::of(world.autohand().args(["--continue", "again"])).succeeded();
    resume();
    world.host("rm -r ~/other; ln -s private ~/other").succeeded();
    assert!(resume().shows("leads somewhere else now"));
    let told = model.heard("tool");
    assert!(told[0].contains("original") && told[1].starts_with("Error"), "{told:?}");
}
