//! Tells which processes are a jail's, after `setsid` and after their parents have gone.
//!
//! A process can change its group, its session and its environment, but not its profile. So each profile
//! allows two Mach services that do not exist, its marks, and the kernel is asked who may look them up.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::posix;

const MAX_ROUNDS: usize = 100;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Marks(pub u64);

impl Marks {
    pub fn random() -> Self {
        Self(posix::random())
    }

    pub fn of_jail(self) -> String {
        self.name("jail")
    }

    pub fn of_command(self, command: u32) -> String {
        self.name(&command.to_string())
    }

    fn name(self, last: &str) -> String {
        format!("autohand.{:016x}.{last}", self.0)
    }

    /// Whether a process has `mark`. An unsandboxed process may look up anything, so it must first be
    /// refused a name that no profile allows. In the other order, an unrelated process that enters a
    /// sandbox between the two checks would pass.
    pub fn is_present(self, mark: &str, may_look_up: impl Fn(&str) -> Option<bool>) -> bool {
        may_look_up(&self.name("nobody")) == Some(false) && may_look_up(mark) == Some(true)
    }

    /// Short, since the path of a socket in this folder must fit in 104 bytes.
    pub fn folder_name(self) -> String {
        format!("ah-{:08x}", self.0 as u32)
    }
}

pub struct ProcessScan<P> {
    pub members: Vec<P>,
    /// False if processes came and went too fast to be sure that there are no more.
    pub is_complete: bool,
}

impl<P: Copy + Eq + std::hash::Hash> ProcessScan<P> {
    /// A member may fork and exit between the listing and the check, and its child would be missed. So
    /// this repeats until a listing has no new process.
    pub fn take(mut list: impl FnMut() -> Option<Vec<P>>, mut is_member: impl FnMut(P) -> bool) -> Self {
        let (mut asked, mut members) = (HashSet::new(), Vec::new());
        for listing in std::iter::from_fn(&mut list).take(MAX_ROUNDS) {
            let before = asked.len();
            members.extend(listing.into_iter().filter(|pid| asked.insert(*pid) && is_member(*pid)));
            if asked.len() == before {
                return Self { members, is_complete: true };
            }
        }
        Self { members, is_complete: false }
    }
}
