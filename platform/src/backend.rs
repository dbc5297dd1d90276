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
    pub const NATIVE: &[Self] =
        if cfg!(target_os = "macos") { &[Self::Seatbelt] } else { &[Self::Bubblewrap, Self::Landlock] };

    /// Without stand-ins, a file that has [one](crate::Access::StandIn) is denied instead.
    pub fn has_stand_ins(self) -> bool {
        self != Self::Seatbelt
    }

    /// Without a supervisor, the host is not asked before a change, and nothing records who made one.
    pub fn has_supervisor(self) -> bool {
        self != Self::Seatbelt
    }

    pub fn alone(self) -> &'static [Self] {
        match self {
            Self::Bubblewrap => &[Self::Bubblewrap],
            Self::Landlock => &[Self::Landlock],
            Self::Seatbelt => &[Self::Seatbelt],
        }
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
