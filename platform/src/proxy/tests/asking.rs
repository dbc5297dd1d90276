use super::*;
use crate::proxy::{Destination, HostAnswer};

struct User {
    questions: mpsc::Receiver<String>,
    answers: mpsc::Sender<HostAnswer>,
}

impl User {
    #[track_caller]
    fn is_asked(&self, destination: &str) {
        assert_eq!(self.questions.recv_timeout(TIMEOUT).unwrap(), destination);
    }

    fn is_left_alone(&self) -> bool {
        self.questions.try_recv().is_err()
    }

    fn says(&self, answer: HostAnswer) {
        self.answers.send(answer).unwrap();
    }
}

fn attended() -> (Rig, User) {
    let ((asked, questions), (answers, answered)) = (mpsc::channel(), mpsc::channel());
    let answered = Mutex::new(answered);
    let mut settings = allowing(&["listed.test"]);
    settings.ask = Some(Arc::new(move |destination: &Destination| {
        asked.send(destination.to_string()).unwrap();
        answered.lock().unwrap().recv().unwrap()
    }));
    (Rig::start(settings, ProxyLimits::DEFAULT), User { questions, answers })
}

#[test]
fn only_always_is_remembered_and_only_for_that_port() {
    let (rig, user) = attended();
    for (answer, status) in [(HostAnswer::No, 403), (HostAnswer::Once, 200), (HostAnswer::Always, 200)] {
        let mut client = rig.connect("a.test:443");
        user.is_asked("a.test:443");
        user.says(answer);
        assert_eq!(client.status(), status, "{answer:?}");
    }
    assert_eq!(rig.connect("a.test:443").status(), 200);
    assert_eq!(rig.reasons(), [Reason::Declined]);
    let _client = rig.connect("a.test:22");
    user.is_asked("a.test:22");
    user.says(HostAnswer::No);
}

#[test]
fn questions_are_shared_and_come_one_at_a_time() {
    let (rig, user) = attended();
    let mut first = rig.connect("a.test:443");
    user.is_asked("a.test:443");
    let (mut second, mut other) = (rig.socks_to("A.test", 443), rig.connect("b.test:443"));
    rig.catch_up();
    assert_eq!(rig.connect("listed.test:443").status(), 200);
    assert!(user.is_left_alone());
    assert_eq!(rig.lookups(), ["listed.test"]);
    user.says(HostAnswer::Once);
    assert_eq!((first.status(), second.socks_reply()), (200, 0));
    user.is_asked("b.test:443");
    user.says(HostAnswer::No);
    assert_eq!(other.status(), 403);
}

#[test]
fn clients_that_leave_take_their_unasked_questions_along() {
    let (rig, user) = attended();
    let first = rig.connect("a.test:443");
    user.is_asked("a.test:443");
    let queued = [rig.connect("b.test:443"), rig.socks_to("c.test", 443)];
    rig.catch_up();
    for (name, mut client) in ["b", "c", "a"].into_iter().zip(queued.into_iter().chain([first])) {
        client.stop_sending();
        assert!(client.is_closed(), "{name}.test");
    }
    user.says(HostAnswer::Always);
    // Questions come in order, so one about b.test or c.test would come before this one.
    let _later = rig.connect("d.test:443");
    user.is_asked("d.test:443");
    user.says(HostAnswer::No);
    assert_eq!(rig.connect("a.test:443").status(), 200);
}

#[test]
fn no_answer_approves_a_private_address() {
    let (rig, user) = attended();
    assert_eq!(rig.connect("10.0.0.7:443").status(), 403);
    let mut client = rig.connect("private.test:443");
    user.is_asked("private.test:443");
    user.says(HostAnswer::Always);
    assert_eq!(client.status(), 403);
    assert_eq!(rig.reasons(), [Reason::Private(ip("10.0.0.7")); 2]);
    assert!(rig.dials().is_empty());
}

#[test]
fn a_prompt_that_panics_has_said_no() {
    let (rig, user) = attended();
    drop(user);
    assert_eq!(rig.connect("a.test:443").status(), 403);
}

#[test]
fn an_open_question_does_not_hold_up_the_end() {
    let (rig, user) = attended();
    let mut client = rig.connect("a.test:443");
    user.is_asked("a.test:443");
    drop(rig);
    assert!(client.is_closed());
    user.says(HostAnswer::No);
}
