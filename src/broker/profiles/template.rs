//! Text with references in it, such as `$CARGO_HOME/bin`. It is checked when the profile is read.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    /// `$NAME` or `${NAME}`: a place, a built-in name or one of the user's variables.
    Variable(String),
    /// `${bin:COMMAND}`: the folder on `PATH` that holds the command.
    Bin(String),
    /// `${real:COMMAND}`: the folder that holds it once links are followed.
    Real(String),
    /// `${config:KEY}`: a setting that was kept in one of this profile's configs.
    Setting(String),
    /// `${if-config:KEY}`: nothing, and it has no value unless there is that setting.
    IfSetting(String),
}

#[derive(Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Template(pub Vec<Piece>);

pub fn is_name_char(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.contains('\0') {
            return Err(format!("{text:?} holds a NUL character"));
        }
        let mut pieces = Vec::new();
        let mut rest = text.as_str();
        if rest == "~" || rest.starts_with("~/") {
            pieces.push(Piece::Variable("HOME".into()));
            rest = &rest[1..];
        }
        while let Some((before, after)) = rest.split_once('$') {
            pieces.extend((!before.is_empty()).then(|| Piece::Text(before.into())));
            let (piece, after) = reference(after).map_err(|problem| format!("in {text:?}: {problem}"))?;
            pieces.push(piece);
            rest = after;
        }
        pieces.extend((!rest.is_empty()).then(|| Piece::Text(rest.into())));
        Ok(Self(pieces))
    }
}

/// Reads what follows a `$`.
fn reference(text: &str) -> Result<(Piece, &str), &'static str> {
    if let Some(rest) = text.strip_prefix('$') {
        return Ok((Piece::Text("$".into()), rest));
    }
    let (inner, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').ok_or("`${` has no closing `}`")?,
        None => text.split_at(text.find(|letter| !is_name_char(letter)).unwrap_or(text.len())),
    };
    let piece = match inner.split_once(':') {
        Some(("bin", command)) => Piece::Bin(command.into()),
        Some(("real", command)) => Piece::Real(command.into()),
        Some(("config", key)) => Piece::Setting(key.into()),
        Some(("if-config", key)) => Piece::IfSetting(key.into()),
        None if !inner.is_empty() && inner.chars().all(is_name_char) => Piece::Variable(inner.into()),
        _ => {
            return Err(
                "expected $NAME, ${bin:COMMAND}, ${real:COMMAND}, ${config:KEY}, ${if-config:KEY} or $$",
            );
        }
    };
    Ok((piece, rest))
}

/// A template that gives an absolute path. A relative one would silently name nothing.
#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
pub struct PathTemplate(pub Template);

impl TryFrom<String> for PathTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.starts_with(['/', '$']) || text.starts_with("~/") {
            text.try_into().map(Self)
        } else {
            Err(format!("{text:?} must start with `/`, `~/` or a variable such as $WORKSPACE"))
        }
    }
}

/// A template or a list of them, of which the first whose references all have values is used.
pub struct Choices(pub Vec<Template>);

impl<'de> Deserialize<'de> for Choices {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ChoicesVisitor)
    }
}

struct ChoicesVisitor;

impl<'de> Visitor<'de> for ChoicesVisitor {
    type Value = Choices;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Choices, E> {
        Ok(Choices(vec![text.to_owned().try_into().map_err(E::custom)?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Choices, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Choices)
    }
}
