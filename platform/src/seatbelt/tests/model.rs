//! Reads a profile as Seatbelt is understood to. It shows that the rules say what the policy does,
//! and nothing about macOS itself: that is for the proof at the start.

use std::collections::HashMap;
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::str::Chars;

use crate::seatbelt::SeatbeltProfile;

#[derive(Debug, PartialEq)]
enum Form {
    Word(String),
    Text(String),
    List(Vec<Form>),
}

/// What an operation is done to.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A path, and its `vnode-type`.
    File(&'a str, &'a str),
    UnixSocket(&'a str),
    /// A protocol, a host and a port.
    Address(&'a str, &'a str, u16),
    Name(&'a str),
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Allowed,
    Refused,
    Absent,
}

struct Rule {
    outcome: fn() -> Outcome,
    operations: Vec<String>,
    filters: Vec<Form>,
}

pub struct Model {
    rules: Vec<Rule>,
    parameters: HashMap<String, PathBuf>,
}

impl Model {
    pub fn of(profile: &SeatbeltProfile) -> Self {
        let text = format!("{}\n)", profile.text);
        let mut letters = text.chars().peekable();
        let mut forms = read_list(&mut letters).into_iter();
        assert_eq!(letters.next(), None, "a bracket too many");
        assert_eq!(
            forms.next(),
            Some(Form::List(vec![Form::Word("version".into()), Form::Word("1".into())]))
        );
        let parameters = profile.parameters().map(|(name, path)| (name, path.into())).collect();
        Self { rules: forms.map(Rule::from).collect(), parameters }
    }

    pub fn allows(&self, operation: &str, target: Target<'_>) -> bool {
        self.decide(operation, target) == Outcome::Allowed
    }

    /// The operation's own rules come first, last to first, and then those of each family that it is in.
    pub fn decide(&self, operation: &str, target: Target<'_>) -> Outcome {
        let families = (1..=operation.len()).rev().map(|length| format!("{}*", &operation[..length]));
        let mut names = [operation.into()].into_iter().chain(families).chain(["default".into()]);
        let rule = names.find_map(|name| {
            let own = self.rules.iter().rev().filter(|rule| rule.operations.contains(&name));
            let matching = own.clone().find(|rule| rule.filters.iter().any(|it| self.matches(it, target)));
            matching.or(own.clone().find(|rule| rule.filters.is_empty()))
        });
        (rule.unwrap().outcome)()
    }

    fn matches(&self, filter: &Form, target: Target<'_>) -> bool {
        let Form::List(list) = filter else { panic!("{filter:?} is no filter") };
        let [Form::Word(kind), arguments @ ..] = &list[..] else { panic!("{filter:?} has no name") };
        match (kind.as_str(), arguments, target) {
            ("require-all", all, _) => all.iter().all(|it| self.matches(it, target)),
            ("require-not", [one], _) => !self.matches(one, target),
            ("literal" | "path-literal", [own], Target::File(path, _)) => Path::new(path) == self.path(own),
            ("subpath", [own], Target::File(path, _)) => Path::new(path).starts_with(self.path(own)),
            ("vnode-type", [Form::Word(own)], Target::File(_, kind)) => own == kind,
            ("local" | "remote", [Form::Word(own), inner], Target::UnixSocket(path)) => {
                own == "unix-socket" && self.matches(inner, Target::File(path, "SOCKET"))
            }
            (
                "local" | "remote",
                [Form::Word(own), Form::Text(address)],
                Target::Address(protocol, host, port),
            ) => {
                let (own_host, own_port) = address.split_once(':').unwrap();
                ["ip", protocol].contains(&own.as_str())
                    && ["*", host].contains(&own_host)
                    && ["*", &port.to_string()].contains(&own_port)
            }
            ("global-name" | "sysctl-name" | "ipc-posix-name", [Form::Text(own)], Target::Name(name)) => {
                own == name
            }
            ("sysctl-name-prefix" | "ipc-posix-name-prefix", [Form::Text(own)], Target::Name(name)) => {
                name.starts_with(own)
            }
            _ => false,
        }
    }

    fn path<'a>(&'a self, form: &'a Form) -> &'a Path {
        match form {
            Form::Text(text) => text.as_ref(),
            Form::List(list) => &self.parameters[self.path(&list[1]).to_str().unwrap()],
            Form::Word(word) => panic!("{word} is no path"),
        }
    }
}

impl From<Form> for Rule {
    fn from(form: Form) -> Self {
        let Form::List(mut list) = form else { panic!("{form:?} is no rule") };
        let outcome = match list.remove(0) {
            Form::Word(word) if word == "allow" => || Outcome::Allowed,
            Form::Word(word) if word == "deny" => || Outcome::Refused,
            other => panic!("{other:?} is no action"),
        };
        let mut rule = Self { outcome, operations: Vec::new(), filters: Vec::new() };
        for part in list {
            match part {
                Form::Word(operation) => rule.operations.push(operation),
                Form::List(list) if list[0] == Form::Word("with".into()) => rule.outcome = || Outcome::Absent,
                filter => rule.filters.push(filter),
            }
        }
        rule
    }
}

/// Up to and with the closing bracket.
fn read_list(letters: &mut Peekable<Chars<'_>>) -> Vec<Form> {
    let mut list = Vec::new();
    loop {
        match letters.next().expect("a closing bracket") {
            ')' => return list,
            '(' => list.push(Form::List(read_list(letters))),
            '"' => list.push(Form::Text(letters.take_while(|letter| *letter != '"').collect())),
            ';' => letters.take_while(|letter| *letter != '\n').for_each(drop),
            ' ' | '\n' | '#' => {}
            first => {
                let rest = std::iter::from_fn(|| letters.next_if(|letter| !" \n()".contains(*letter)));
                list.push(Form::Word([first].into_iter().chain(rest).collect()));
            }
        }
    }
}
