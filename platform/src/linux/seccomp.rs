//! The seccomp filter: the calls that every jail refuses, and the way a filter is built.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{ENOSYS, EPERM, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use super::sys;
use crate::error::Step;
use crate::posix::checked;

/// A test of the argument with the given index.
#[derive(Clone, Copy)]
pub enum Arg {
    Is(u8, u32),
    IsNot(u8, u32),
    /// The bits in the mask have the given value.
    Bits {
        index: u8,
        mask: u32,
        value: u32,
    },
    NotNull(u8),
}

impl Arg {
    pub const fn has(index: u8, flag: i32) -> Self {
        Self::Bits { index, mask: flag as u32, value: flag as u32 }
    }

    pub const fn lacks(index: u8, flags: i32) -> Self {
        Self::Bits { index, mask: flags as u32, value: 0 }
    }
}

/// A call matches if all the tests of any one list hold. No list at all means always.
pub type ArgumentTests = &'static [&'static [Arg]];
pub const ALWAYS: ArgumentTests = &[];

/// Fails the matching calls with `errno`.
pub struct RefusedCalls {
    pub calls: &'static [c_long],
    pub when: ArgumentTests,
    pub errno: i32,
}

impl RefusedCalls {
    pub const fn of(calls: &'static [c_long], when: ArgumentTests, errno: i32) -> Self {
        Self { calls, when, errno }
    }
}

/// The number after `mseal`. Later calls, and x32's aliases far above them, fail as on an older
/// kernel: one of them may change a file in a way that nothing here knows to check.
const FIRST_UNKNOWN_CALL: u32 = 463;

/// A lease that also covers renames, from Linux 6.19 on.
const F_SETDELEG: u32 = 1040;

const EVERY_JAIL: &[RefusedCalls] = &[
    RefusedCalls::of(&[libc::SYS_setns], ALWAYS, EPERM),
    // Its flags are in memory, where a filter cannot look. The C library falls back to `clone`.
    RefusedCalls::of(&[libc::SYS_clone3], ALWAYS, ENOSYS),
    // These could uncover what a mount hides, or reach a file without a path.
    RefusedCalls::of(
        &[
            libc::SYS_mount,
            libc::SYS_umount2,
            libc::SYS_pivot_root,
            libc::SYS_chroot,
            libc::SYS_open_tree,
            libc::SYS_move_mount,
            libc::SYS_fsopen,
            libc::SYS_fsconfig,
            libc::SYS_fsmount,
            libc::SYS_fspick,
            libc::SYS_mount_setattr,
            libc::SYS_open_by_handle_at,
            libc::SYS_fanotify_init,
        ],
        ALWAYS,
        EPERM,
    ),
    // Its operations never pass through seccomp.
    RefusedCalls::of(
        &[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register],
        ALWAYS,
        ENOSYS,
    ),
    // Keyrings hold the user's tickets and disk keys, and belong to no namespace.
    RefusedCalls::of(&[libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl], ALWAYS, ENOSYS),
    // Large parts of the kernel that ordinary work does not need, and the kernel's log.
    RefusedCalls::of(
        &[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_syslog],
        ALWAYS,
        EPERM,
    ),
    // With a lease, a command could hold up the user's git in the middle of saving a file.
    RefusedCalls::of(
        &[libc::SYS_fcntl],
        &[&[Arg::Is(1, libc::F_SETLEASE as u32)], &[Arg::Is(1, F_SETDELEG)]],
        libc::EINVAL,
    ),
    // These inject input into a terminal.
    RefusedCalls::of(
        &[libc::SYS_ioctl],
        &[&[Arg::Is(1, libc::TIOCSTI as u32)], &[Arg::Is(1, libc::TIOCLINUX as u32)]],
        EPERM,
    ),
    // Other families, vsock above all, lead out of a network namespace.
    RefusedCalls::of(
        &[libc::SYS_socket, libc::SYS_socketpair],
        &[
            &[
                Arg::IsNot(0, libc::AF_UNIX as u32),
                Arg::IsNot(0, libc::AF_INET as u32),
                Arg::IsNot(0, libc::AF_INET6 as u32),
                Arg::IsNot(0, libc::AF_NETLINK as u32),
            ],
            // Listing the network interfaces needs `NETLINK_ROUTE`.
            &[Arg::Is(0, libc::AF_NETLINK as u32), Arg::IsNot(2, libc::NETLINK_ROUTE as u32)],
        ],
        libc::EAFNOSUPPORT,
    ),
];

/// What can interrupt a call after the supervisor has received it.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Wait {
    Killable,
    /// Before Linux 5.19, any signal.
    Interruptible,
}

/// Installs a filter that refuses [`EVERY_JAIL`] and `refusals`.
pub fn refuse(refusals: &[&RefusedCalls]) -> io::Result<()> {
    let mut program = vec![
        sock_filter { code: LOAD_WORD, jt: 0, jf: 0, k: 0 },
        sock_filter { code: IF_AT_LEAST, jt: 0, jf: 1, k: FIRST_UNKNOWN_CALL },
        sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ERRNO | ENOSYS as u32 },
    ];
    program.extend(compile(EVERY_JAIL.iter().chain(refusals.iter().copied()), &[])?);
    load(&program, 0).map(drop).step("install the seccomp filter")
}

/// Installs a filter that refuses `refusals`, and sends `supervised` to the returned listener.
pub fn supervise(
    refusals: &[&RefusedCalls],
    supervised: &[(c_long, ArgumentTests)],
    wait: Wait,
) -> io::Result<OwnedFd> {
    listen(&compile(refusals.iter().copied(), supervised)?, wait).step("install the seccomp filter")
}

/// Tests that a filter can have a listener here. It leaves this thread with a filter that allows everything.
pub fn best_wait() -> rustix::io::Result<Wait> {
    match listen(&[ALLOW], Wait::Killable) {
        Err(rustix::io::Errno::INVAL) => listen(&[ALLOW], Wait::Interruptible).map(|_| Wait::Interruptible),
        listener => listener.map(|_| Wait::Killable),
    }
}

/// Tries in a child whether a filter can have a listener here.
pub fn probe_listener() -> io::Result<()> {
    let attempt = || rustix::thread::set_no_new_privs(true).and_then(|()| best_wait()).map(drop);
    // SAFETY: `attempt` calls `prctl`, `seccomp` and `close`, with a program that is on the stack.
    unsafe { sys::in_child(attempt) }
}

/// Whether a call with these arguments matches `when`, as the filter would decide.
pub fn holds(when: ArgumentTests, arguments: &[u64; 6]) -> bool {
    let low = |index: u8| arguments[usize::from(index)] as u32;
    let passes = |test: &Arg| match *test {
        Arg::Is(index, value) => low(index) == value,
        Arg::IsNot(index, value) => low(index) != value,
        Arg::Bits { index, mask, value } => low(index) & mask == value,
        Arg::NotNull(index) => arguments[usize::from(index)] != 0,
    };
    when.is_empty() || when.iter().any(|tests| tests.iter().all(passes))
}

/// Installs `program`, and returns its listener.
fn listen(program: &[sock_filter], wait: Wait) -> rustix::io::Result<OwnedFd> {
    let killable = if wait == Wait::Killable { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 };
    let fd = load(program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | killable)?;
    // SAFETY: with the listener flag, the call returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

fn load(program: &[sock_filter], flags: libc::c_ulong) -> rustix::io::Result<i64> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: `program` points at `len` live instructions of the kernel's layout, which it only copies.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

const LOAD_WORD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;
const ALLOW: sock_filter = sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };

/// A seccompiler program has one verdict, so one is built for each verdict, and they are concatenated.
fn compile<'a>(
    refusals: impl Iterator<Item = &'a RefusedCalls>,
    supervised: &[(c_long, ArgumentTests)],
) -> io::Result<BpfProgram> {
    let mut by_errno: BTreeMap<i32, Vec<(c_long, ArgumentTests)>> = BTreeMap::new();
    for refusal in refusals {
        by_errno
            .entry(refusal.errno)
            .or_default()
            .extend(refusal.calls.iter().map(|call| (*call, refusal.when)));
    }
    let mut program = Vec::new();
    for (errno, calls) in by_errno {
        program.extend(section(&calls, libc::SECCOMP_RET_ERRNO | errno as u32).step("compile the filter")?);
    }
    if !supervised.is_empty() {
        program.extend(section(supervised, libc::SECCOMP_RET_USER_NOTIF).step("compile the filter")?);
    }
    program.push(ALLOW);
    Ok(program)
}

/// A program that returns `verdict` for the matching calls, kills on other architectures, and otherwise
/// falls through to the next section.
fn section(calls: &[(c_long, ArgumentTests)], verdict: u32) -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for (call, when) in calls {
        let alternatives = rules.entry(*call).or_default();
        for tests in *when {
            alternatives.push(SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)?);
        }
    }
    let (matched, passed) = (SeccompAction::Trap, SeccompAction::Allow);
    let filter = SeccompFilter::new(rules, passed, matched, std::env::consts::ARCH.try_into()?)?;
    let mut program = BpfProgram::try_from(filter)?;
    for (to_end, instruction) in program.iter_mut().rev().enumerate() {
        match (instruction.code, instruction.k) {
            (RETURN, libc::SECCOMP_RET_TRAP) => instruction.k = verdict,
            (RETURN, libc::SECCOMP_RET_ALLOW) => (instruction.code, instruction.k) = (JUMP, to_end as u32),
            _ => {}
        }
    }
    Ok(program)
}

/// The kernel reads only the low half of an `int`, so a test of all 64 bits could be dodged.
fn condition(test: &Arg) -> Result<SeccompCondition, seccompiler::BackendError> {
    use SeccompCmpArgLen::{Dword, Qword};
    match *test {
        Arg::Is(index, value) => SeccompCondition::new(index, Dword, SeccompCmpOp::Eq, value.into()),
        Arg::IsNot(index, value) => SeccompCondition::new(index, Dword, SeccompCmpOp::Ne, value.into()),
        Arg::Bits { index, mask, value } => {
            SeccompCondition::new(index, Dword, SeccompCmpOp::MaskedEq(mask.into()), value.into())
        }
        Arg::NotNull(index) => SeccompCondition::new(index, Qword, SeccompCmpOp::Ne, 0),
    }
}
