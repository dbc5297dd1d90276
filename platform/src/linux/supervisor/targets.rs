//! Calls that target another process. The target is in a register, which cannot change after the check, so
//! the kernel may then make the call.

use std::sync::atomic::Ordering;

use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::listener::{CallResult, DONE};
use super::resolve;
use super::state::Supervisor;
use crate::linux::processes::{self, ProcStatus, Stat};
use crate::linux::sys;

impl Supervisor {
    /// Zero is the caller or its group, and a negative number is another group. To a command, the
    /// host's processes and the executor do not exist.
    pub(super) fn check_target(&self, caller: &Caller, target: i32) -> Result<CallResult, Errno> {
        let Some(pid) = Pid::from_raw(target.checked_abs().ok_or(Errno::SRCH)?) else {
            return Ok(CallResult::Proceed);
        };
        // A group lies within one session, and every command has left the executor's.
        let has_member = || {
            let commands = processes::descendants(self.executor);
            pid != self.executor
                && commands.into_iter().any(|it| Stat::of(it).is_some_and(|it| it.group == Some(pid)))
        };
        let is_own = self.resolver.is_command(caller, pid) || target < 0 && has_member();
        if is_own { Ok(CallResult::Proceed) } else { Err(Errno::SRCH) }
    }

    pub(super) fn kill(&self, caller: &Caller) -> Result<CallResult, Errno> {
        const EVERYONE_ELSE: i32 = -1;
        if caller.int(0) != EVERYONE_ELSE {
            return self.check_target(caller, caller.int(0));
        }
        let own = caller.status()?.process();
        for pid in processes::descendants(self.executor).into_iter().filter(|pid| Some(*pid) != own) {
            let _ = sys::kill(pid, caller.int(1));
        }
        Ok(DONE)
    }

    /// The descriptor could be swapped after a check, so the signal is sent from here.
    pub(super) fn signal_by_descriptor(&self, caller: &Caller) -> Result<CallResult, Errno> {
        if caller.arguments[2] != 0 || caller.int(3) != 0 {
            return Err(Errno::INVAL);
        }
        let folder =
            || resolve::process_of(&self.resolver.find(caller, &caller.descriptor(0).ok()?).ok()?.path);
        let target = match ProcStatus::of_descriptor(caller.thread, caller.int(0)).ok_or(Errno::BADF)? {
            info if info.has("Pid") => info.number("Pid", 10).and_then(|pid| Pid::from_raw(pid as i32)),
            _ => Some(folder().ok_or(Errno::BADF)?),
        };
        let target = target.filter(|pid| self.resolver.is_command(caller, *pid)).ok_or(Errno::SRCH)?;
        sys::kill(target, caller.int(1)).map(|()| DONE)
    }

    /// The first argument says whether the second is a process, a group or a whole account.
    pub(super) fn prioritise(&self, caller: &Caller, process: i32) -> Result<CallResult, Errno> {
        match (caller.int(0).wrapping_sub(process), caller.int(1)) {
            (0, pid @ 0..) => self.check_target(caller, pid),
            (1, group @ 0..) => self.check_target(caller, -group),
            _ => Err(Errno::PERM),
        }
    }

    /// The jail's processes are killed group by group, so once that has begun, none may change its group.
    pub(super) fn change_group(&self) -> Result<CallResult, Errno> {
        if self.is_ending.load(Ordering::SeqCst) { Err(Errno::PERM) } else { Ok(CallResult::Proceed) }
    }
}
