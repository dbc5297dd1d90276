//! What the model can do.

mod name;

pub use self::name::Tool;
