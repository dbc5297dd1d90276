//! Puts each command in a sandbox of its own, between the fork and the exec.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, WaitOptions};

use super::self_test::forbidden_privileges;
use super::temp::Temp;
use super::{lineage, sys};
use crate::error::Step;
use crate::protocol::ExecutorSetup;
use crate::seatbelt::{CommandInfo, Marks, ProbeFiles, RestrictionHistory, SeatbeltProfile};
use crate::single_threaded::{SingleThreaded, exit_with};
use crate::{AbsPath, Policy, Rule};

const NO_BREACH: &str = "nothing";

/// `None` in an unconfined executor.
pub struct CommandSandbox(Option<Seatbelt>);

struct Seatbelt {
    history: RestrictionHistory,
    marks: Marks,
    temp: Temp,
}

impl CommandSandbox {
    pub fn new(setup: &ExecutorSetup, single: &SingleThreaded) -> io::Result<Self> {
        let ExecutorSetup::Seatbelt { policy, marks, temp } = setup else { return Ok(Self(None)) };
        let temp = Temp::create(temp).step("create the jail's temp folder")?;
        let seatbelt =
            Seatbelt { history: RestrictionHistory::new(policy.clone()), marks: Marks(*marks), temp };
        seatbelt.prove(single)?;
        Ok(Self(Some(seatbelt)))
    }

    /// For the forked child, once it has its streams.
    pub fn enter(&self, command: u32, _reads: crate::Reads) -> io::Result<()> {
        self.0.iter().try_for_each(|seatbelt| seatbelt.enter(seatbelt.history.for_next_command(), command))
    }

    pub fn command_started(&mut self) {
        self.0.iter_mut().for_each(|seatbelt| seatbelt.history.command_started());
    }

    pub fn jail_is_idle(&mut self) {
        self.0.iter_mut().for_each(|seatbelt| seatbelt.history.jail_is_idle());
    }

    /// Returns the path of a restriction that comes too late for a running command.
    pub fn restrict(&mut self, restrictions: Vec<Rule>) -> Option<AbsPath> {
        self.0.as_mut()?.history.replace(restrictions)
    }
}

impl Seatbelt {
    fn enter(&self, policy: &Policy, command: u32) -> io::Result<()> {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let terminal = streams.into_iter().find(|stream| rustix::termios::isatty(stream));
        let terminal = terminal.map(rustix::fs::getpath).transpose()?;
        let terminal = terminal.map(|name| PathBuf::from(std::ffi::OsString::from_vec(name.into_bytes())));
        let info = CommandInfo {
            temp: self.temp.folders(),
            terminal: terminal.as_deref(),
            marks: self.marks,
            command,
        };
        sys::enter_sandbox(&SeatbeltProfile::new(policy, &info)).step("apply the Seatbelt profile")
    }

    /// Tests the profile: a child enters it and tries what must fail. The child then waits, to test that
    /// the executor can find it by its marks.
    fn prove(&self, single: &SingleThreaded) -> io::Result<()> {
        let temp = self.temp.folders().first().ok_or(io::ErrorKind::NotFound)?;
        let decoys = ProbeFiles::create(temp).step("create the decoys")?;
        let mut policy = self.history.for_next_command().clone();
        decoys.add_rules(&mut policy).map_err(io::Error::other)?;

        let (ours, mut theirs) = UnixStream::pair()?;
        let Some(child) = single.fork()? else {
            drop(ours);
            exit_with(|| {
                let report =
                    self.try_to_break_out(&policy, &decoys).unwrap_or_else(|error| error.to_string());
                let _ = theirs
                    .write_all(report.as_bytes())
                    .and_then(|()| theirs.shutdown(std::net::Shutdown::Write));
                let _ = theirs.read(&mut [0]);
                0
            })
        };
        drop(theirs);
        let report = io::read_to_string(&ours);
        let is_found = self.finds(child);
        let _ = rustix::process::kill_process(child, Signal::KILL);
        rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?;
        match report?.as_str() {
            NO_BREACH if is_found => Ok(()),
            NO_BREACH => {
                Err(io::Error::other("the jail's processes cannot be told from others, to end them"))
            }
            "" => Err(io::Error::other("a process died of the Seatbelt profile")),
            failure => Err(io::Error::other(failure)),
        }
    }

    fn try_to_break_out(&self, policy: &Policy, decoys: &ProbeFiles) -> io::Result<String> {
        self.enter(policy, 0)?;
        let breaches = decoys.breaches(policy, sys::clones).step("work in the jail's own folder")?;
        decoys.run_shell(policy).step("run /bin/sh in the jail")?;
        Ok(match (&breaches[..], &forbidden_privileges()[..]) {
            ([], []) => NO_BREACH.into(),
            ([], powers) => format!("on this Mac a jail has {}", powers.join(", ")),
            (breaches, _) => format!("on this Mac a jail can {}", breaches.join(", ")),
        })
    }

    fn finds(&self, child: Pid) -> bool {
        [self.marks.of_jail(), self.marks.of_command(0)]
            .iter()
            .all(|mark| lineage::marked_processes(self.marks, mark, |_| {}).members == [child])
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{CommandInfo, Marks, Policy, SeatbeltProfile, sys};
    use crate::Access;
    use crate::policy::tests::rule;

    #[test]
    #[ignore = "confines the process that runs it, so .ci/macos runs it alone"]
    #[expect(clippy::print_stdout, reason = "the figure is what it is run for")]
    fn cost_of_a_profile() {
        let rules = (0..100).flat_map(|number| {
            [
                rule(&format!("/opt/{number}"), Access::Read),
                rule(&format!("/opt/{number}/key"), Access::Hidden),
            ]
        });
        let policy = Policy { rules: rules.collect(), ..Policy::default() };
        let info = CommandInfo { temp: &[], terminal: None, marks: Marks(1), command: 0 };
        let start = Instant::now();
        sys::enter_sandbox(&SeatbeltProfile::new(&policy, &info)).unwrap();
        println!(
            "A profile of {} rules took {:?} to make, compile and apply.",
            policy.rules.len(),
            start.elapsed()
        );
        assert!(sys::is_sandboxed());
    }
}
