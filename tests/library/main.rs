//! A session as an interactive front end uses it: on a worker thread, with a person, for many tasks.
//!
//! A jail runs its own program again, so this binary has a `main` that can serve one.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use autohand::base::host::Host;
use autohand::base::stop::{Stop, Stopped};
use autohand::config::Mode;
use autohand::protocol::{Answer, ApprovalRequest, Approver};
use autohand::provider::ModelChoice;
use autohand::session::{Options, Session, Settings};
use libtest_mimic::{Arguments, Trial};
use serde_json::json;
use support::model::{Model, call, say, shell};
use support::{Quiet, SECRET, World, wait_until};

fn main() {
    autohand_sandbox::serve_if_inside(autohand::front::builtins::ALL);
    let tests: [(&str, fn()); 3] = [
        (
            "an_interrupted_task_leaves_the_session_and_its_jail_alive",
            an_interrupted_task_leaves_the_session_and_its_jail_alive,
        ),
        ("mode_model_and_context_change_between_tasks", mode_model_and_context_change_between_tasks),
        ("a_person_lets_one_command_out_at_a_time", a_person_lets_one_command_out_at_a_time),
    ];
    let trial = |(name, test): (&str, fn())| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    libtest_mimic::run(&Arguments::from_args(), tests.map(trial).into()).exit();
}

/// Gives each answer after its delay.
struct Person(Vec<(Duration, Answer)>);

impl Approver for Person {
    fn ask(&mut self, _: &ApprovalRequest<'_>, _: &Stop) -> Answer {
        let (delay, answer) = self.0.remove(0);
        std::thread::sleep(delay);
        answer
    }

    fn is_person(&self) -> bool {
        true
    }
}

fn open(world: &World, model: &Model, person: Person, stop: &Stop) -> Session {
    world.write(
        ".autohand/config.json",
        json!({"openai": {"api": "openai", "baseUrl": model.address}}).to_string(),
    );
    let env = world.env.iter().map(|(name, value)| (name.into(), value.clone())).collect();
    let mut options =
        Options::new(Host { env, home: world.home.clone(), autohand_home: world.home.join(".autohand") });
    (options.sandbox.path, options.mode) = (Some(world.project.clone()), Some(Mode::AcceptEdits));
    Session::open(Settings::load(options, &mut Quiet).unwrap(), Box::new(person), stop.clone(), &mut Quiet)
        .unwrap()
}

fn an_interrupted_task_leaves_the_session_and_its_jail_alive() {
    let (world, stop) = (World::new(), Stop::default());
    let model =
        Model::new([shell("echo kept >$TMPDIR/note; touch begun; sleep 60"), shell("cat $TMPDIR/note")]);
    let mut session = open(&world, &model, Person(Vec::new()), &stop);
    let worker = std::thread::spawn(move || (session.run("one".into(), &mut Quiet), session));
    wait_until("the command runs", || world.has("project/begun"));
    stop.interrupt();
    let (first, mut session) = worker.join().unwrap();
    assert!(first.unwrap_err().is::<Stopped>());

    stop.reset();
    assert_eq!(session.run("two".into(), &mut Quiet).unwrap(), "done");
    assert_eq!(model.heard("tool"), ["[stopped: interrupted]", "kept\n[exit status 0]"]);
    session.close(&mut Quiet).unwrap();
}

fn mode_model_and_context_change_between_tasks() {
    let world = World::new();
    let model = Model::new([shell("touch a"), say("planned"), shell("touch b"), say("did"), say("[notes]")]);
    let mut session = open(&world, &model, Person(Vec::new()), &Stop::default());
    // The second jail is started by a thread that is gone when it is used.
    let mut session = std::thread::spawn(move || session.set_mode(Mode::Plan, &mut Quiet).map(|()| session))
        .join()
        .unwrap()
        .unwrap();
    session.run("plan".into(), &mut Quiet).unwrap();
    session.set_mode(Mode::AcceptEdits, &mut Quiet).unwrap();
    session
        .set_model(ModelChoice { model: Some("other".into()), ..ModelChoice::default() }, &mut Quiet)
        .unwrap();
    assert!(
        session
            .set_model(ModelChoice { provider: Some("none".into()), ..ModelChoice::default() }, &mut Quiet)
            .is_err()
    );
    session.run("go".into(), &mut Quiet).unwrap();
    assert_eq!((world.has("project/a"), world.has("project/b")), (false, true));
    assert!(model.requests()[2].body["model"] == "other" && !model.heard("system")[0].contains("read-only"));

    assert!(session.compact(&mut Quiet).unwrap() && !session.compact(&mut Quiet).unwrap());
    session.run("next".into(), &mut Quiet).unwrap();
    assert!(model.heard("user")[0].contains("[notes]") && model.heard("tool").is_empty());
    assert_eq!(session.usage().input_tokens, 6 * 30);
}

fn a_person_lets_one_command_out_at_a_time() {
    let (world, stop) = (World::new(), Stop::default());
    let leave = call("run_command", json!({"command": "cat ~/.ssh/id_ed25519", "outside": true}));
    let model = Model::new([leave.clone(), leave]);
    let answers = vec![
        (Duration::from_secs(4), Answer::Always),
        (Duration::ZERO, Answer::No("once was enough".into())),
    ];
    let mut session = open(&world, &model, Person(answers), &stop);
    // Less than the person takes.
    stop.start_clock(Duration::from_secs(3));
    session.run("read it".into(), &mut Quiet).unwrap();
    session.close(&mut Quiet).unwrap();
    assert!(model.heard("tool")[0].starts_with(SECRET) && model.heard("tool")[1].contains("once was enough"));
    assert!(!world.has("project/.autohand"));
}
