//! Talking to a model.

mod kind;

pub use self::kind::Kind;
