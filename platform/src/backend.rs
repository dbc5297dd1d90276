//! The mechanisms that can enforce a policy.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Bubblewrap,
    Landlock,
    Seatbelt,
}

impl Backend {
    /// The backends of this operating system, best first.
    pub const NATIVE: &[Self] = &[Self::Bubblewrap, Self::Landlock];

    pub fn alone(self) -> &'static [Self] {
        match self {
            Self::Bubblewrap => &[Self::Bubblewrap],
            Self::Landlock => &[Self::Landlock],
            Self::Seatbelt => &[Self::Seatbelt],
        }
    }

    /// Whether a limit holds for the path, whatever is there: also while nothing is, and across
    /// the host replacing the file. A mount holds only for the file that it was put on.
    pub fn limits_paths(self) -> bool {
        self != Self::Bubblewrap
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Bubblewrap => "bubblewrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        })
    }
}
