//! Every call that goes to the supervisor, and the calls that are refused because they could bypass it.

use std::ops::Range;

use libc::{ENOSYS, EPERM, c_long};
use rustix::io::Errno;

use super::call_groups::CallGroup;
use super::caller::Caller;
use super::datagrams;
use super::ipc::IpcKind::{Memory, Queue, Semaphores};
use super::listener::CallResult;
use super::metadata::MetadataChange::{Attribute, Length, Mode, NoAttribute, Owner, Times};
use super::metadata::TimeLayout;
use super::open::CHANGING_FLAGS;
use super::socket_table::End;
use super::staged_file::DESCRIPTORS;
use super::state::Supervisor;
use super::visibility::StatLayout;
use crate::linux::seccomp::{ALWAYS, Arg, ArgumentTests, RefusedCalls, holds};

type SupervisedCall = (c_long, ArgumentTests, fn(&'static Supervisor, &Caller) -> Result<CallResult, Errno>);

/// The ways in which the flags of an `open`, in the argument `$index`, ask for a change.
macro_rules! changes {
    ($index:literal) => {
        &[
            &[opens_with($index, CHANGING_FLAGS[0])],
            &[opens_with($index, CHANGING_FLAGS[1])],
            &[opens_with($index, CHANGING_FLAGS[2])],
            &[opens_with($index, CHANGING_FLAGS[3])],
            &[opens_with($index, CHANGING_FLAGS[4])],
        ]
    };
}

/// An `O_PATH` open is not supervised. Its descriptor gives no access, and each call that uses it is checked.
const fn opens_with(index: u8, flag: i32) -> Arg {
    Arg::Bits { index, mask: (flag | libc::O_PATH) as u32, value: flag as u32 }
}

#[rustfmt::skip]
const READS: &[SupervisedCall] = &[
    (libc::SYS_openat, &[&[Arg::lacks(2, libc::O_PATH)]], |s, c| s.open(c, c.path_at(0)?, c.int(2), c.mode(3))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, &[&[Arg::lacks(1, libc::O_PATH)]], |s, c| s.open(c, c.path(0)?, c.int(1), c.mode(2))),
    (libc::SYS_fstat, &[&[IN_MEMORY]], |s, c| s.stat_snapshot(c, StatLayout::Stat(1))),
    (libc::SYS_newfstatat, &[&[IN_MEMORY, Arg::has(3, libc::AT_EMPTY_PATH)]], |s, c| s.stat_snapshot(c, StatLayout::Stat(2))),
    (libc::SYS_statx, &[&[IN_MEMORY, Arg::has(2, libc::AT_EMPTY_PATH)]], |s, c| s.stat_snapshot(c, StatLayout::Statx(4))),
];

/// The first argument is in `numbers`, whose length is a power of two and divides its start.
const fn descriptor_among(numbers: Range<i32>) -> Arg {
    Arg::Bits { index: 0, mask: !(numbers.end - numbers.start - 1) as u32, value: numbers.start as u32 }
}

/// It may be a staged file, a snapshot or a listing.
const IN_MEMORY: Arg = descriptor_among(DESCRIPTORS);
const ON_DATAGRAM_SOCKET: ArgumentTests = &[&[descriptor_among(datagrams::DESCRIPTORS)]];

#[rustfmt::skip]
const CHANGES: &[SupervisedCall] = &[
    (libc::SYS_close, &[&[IN_MEMORY]], |s, c| s.close(c)),
    // Only so that a file which was just written is in place, and not busy, for the next program.
    (libc::SYS_execve, ALWAYS, |s, _| Ok(s.listener.after_copies_are_closed())),
    (libc::SYS_openat, changes!(2), |s, c| s.open(c, c.path_at(0)?, c.int(2), c.mode(3))),
    (libc::SYS_mkdirat, ALWAYS, |s, c| s.make_folder(c, c.path_at(0)?, c.mode(2))),
    (libc::SYS_mknodat, ALWAYS, |s, c| s.make_node(c, c.path_at(0)?, c.int(2))),
    (libc::SYS_symlinkat, ALWAYS, |s, c| s.make_symlink(c, &c.string(0)?, c.path_at(1)?)),
    (libc::SYS_linkat, ALWAYS, |s, c| s.link(c, c.path_at(0)?, c.path_at(2)?, c.int(4))),
    (libc::SYS_unlinkat, ALWAYS, |s, c| s.remove(c, c.path_at(0)?, c.int(2))),
    (SYS_RENAMEAT, ALWAYS, |s, c| s.rename(c, c.path_at(0)?, c.path_at(2)?, 0)),
    (libc::SYS_renameat2, ALWAYS, |s, c| s.rename(c, c.path_at(0)?, c.path_at(2)?, c.int(4))),
    (libc::SYS_truncate, ALWAYS, |s, c| s.change(c, c.path(0)?, Length(c.arguments[1]))),
    (libc::SYS_fchmod, ALWAYS, |s, c| s.change(c, c.descriptor(0)?, Mode(c.mode(1)))),
    (libc::SYS_fchmodat, ALWAYS, |s, c| s.change(c, c.path_at(0)?, Mode(c.mode(2)))),
    (SYS_FCHMODAT2, ALWAYS, |s, c| s.change(c, c.path_at(0)?.with_flags(c.int(3))?, Mode(c.mode(2)))),
    (libc::SYS_fchown, ALWAYS, |s, c| s.change(c, c.descriptor(0)?, Owner(c.int(1), c.int(2)))),
    (libc::SYS_fchownat, ALWAYS, |s, c| s.change(c, c.path_at(0)?.with_flags(c.int(4))?, Owner(c.int(2), c.int(3)))),
    (libc::SYS_utimensat, ALWAYS, |s, c| s.change(c, c.path_at_or_descriptor(0)?.with_flags(c.int(3))?, Times(c.times(2, TimeLayout::Nano)?))),
    (libc::SYS_setxattr, ALWAYS, |s, c| s.change(c, c.path(0)?, Attribute(c.attribute()?))),
    (libc::SYS_lsetxattr, ALWAYS, |s, c| s.change(c, c.path(0)?.not_followed(), Attribute(c.attribute()?))),
    (libc::SYS_fsetxattr, ALWAYS, |s, c| s.change(c, c.descriptor(0)?, Attribute(c.attribute()?))),
    (libc::SYS_removexattr, ALWAYS, |s, c| s.change(c, c.path(0)?, NoAttribute(c.string(1)?))),
    (libc::SYS_lremovexattr, ALWAYS, |s, c| s.change(c, c.path(0)?.not_followed(), NoAttribute(c.string(1)?))),
    (libc::SYS_fremovexattr, ALWAYS, |s, c| s.change(c, c.descriptor(0)?, NoAttribute(c.string(1)?))),
];

/// The libc crate lacks these for some targets.
const SYS_FCHMODAT2: c_long = 452;
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

#[rustfmt::skip]
#[cfg(target_arch = "x86_64")]
const OLDER_CHANGES: &[SupervisedCall] = &[
    (libc::SYS_open, changes!(1), |s, c| s.open(c, c.path(0)?, c.int(1), c.mode(2))),
    (libc::SYS_creat, ALWAYS, |s, c| s.open(c, c.path(0)?, libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, c.mode(1))),
    (libc::SYS_mkdir, ALWAYS, |s, c| s.make_folder(c, c.path(0)?, c.mode(1))),
    (libc::SYS_mknod, ALWAYS, |s, c| s.make_node(c, c.path(0)?, c.int(1))),
    (libc::SYS_symlink, ALWAYS, |s, c| s.make_symlink(c, &c.string(0)?, c.path(1)?)),
    (libc::SYS_link, ALWAYS, |s, c| s.link(c, c.path(0)?, c.path(1)?, 0)),
    (libc::SYS_unlink, ALWAYS, |s, c| s.remove(c, c.path(0)?, 0)),
    (libc::SYS_rmdir, ALWAYS, |s, c| s.remove(c, c.path(0)?, libc::AT_REMOVEDIR)),
    (libc::SYS_rename, ALWAYS, |s, c| s.rename(c, c.path(0)?, c.path(1)?, 0)),
    (libc::SYS_chmod, ALWAYS, |s, c| s.change(c, c.path(0)?, Mode(c.mode(1)))),
    (libc::SYS_chown, ALWAYS, |s, c| s.change(c, c.path(0)?, Owner(c.int(1), c.int(2)))),
    (libc::SYS_lchown, ALWAYS, |s, c| s.change(c, c.path(0)?.not_followed(), Owner(c.int(1), c.int(2)))),
    (libc::SYS_utime, ALWAYS, |s, c| s.change(c, c.path(0)?, Times(c.times(1, TimeLayout::Seconds)?))),
    (libc::SYS_utimes, ALWAYS, |s, c| s.change(c, c.path(0)?, Times(c.times(1, TimeLayout::Micro)?))),
    (libc::SYS_futimesat, ALWAYS, |s, c| s.change(c, c.path_at_or_descriptor(0)?, Times(c.times(2, TimeLayout::Micro)?))),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CHANGES: &[SupervisedCall] = &[];

#[rustfmt::skip]
const VISIBILITY: &[SupervisedCall] = &[
    (libc::SYS_newfstatat, &[&[Arg::lacks(3, libc::AT_EMPTY_PATH)]], |s, c| s.stat(c, c.path_at(0), c.int(3), StatLayout::Stat(2))),
    (libc::SYS_statx, &[&[Arg::lacks(2, libc::AT_EMPTY_PATH)]], |s, c| s.stat(c, c.path_at(0), c.int(2), StatLayout::Statx(4))),
    (libc::SYS_faccessat, ALWAYS, |s, c| s.access(c, c.path_at(0), c.int(2), 0)),
    (libc::SYS_faccessat2, ALWAYS, |s, c| s.access(c, c.path_at(0), c.int(2), c.int(3))),
    (libc::SYS_chdir, ALWAYS, |s, c| s.access(c, c.path(0), libc::F_OK, 0)),
    (libc::SYS_getdents64, &[&[IN_MEMORY]], |s, c| s.list(c)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, ALWAYS, |s, c| s.access(c, c.path(0), c.int(1), 0)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, ALWAYS, |s, c| s.stat(c, c.path(0), 0, StatLayout::Stat(1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, ALWAYS, |s, c| s.stat(c, c.path(0), libc::AT_SYMLINK_NOFOLLOW, StatLayout::Stat(1))),
];

const fn socket_type(kind: i32) -> Arg {
    Arg::Bits { index: 1, mask: 0xf, value: kind as u32 }
}

#[rustfmt::skip]
const SOCKETS: &[SupervisedCall] = &[
    (libc::SYS_socket, ALWAYS, |s, c| s.socket(c)),
    (libc::SYS_socketpair, &[&[socket_type(libc::SOCK_DGRAM)], &[socket_type(libc::SOCK_RAW)]], |s, c| s.datagram_pair(c)),
    (libc::SYS_bind, ALWAYS, |s, c| s.bind(c)),
    (libc::SYS_listen, ALWAYS, |s, c| s.listen(c)),
    (libc::SYS_connect, ALWAYS, |s, c| s.connect(c)),
    (libc::SYS_getsockname, ALWAYS, |s, c| s.name_as_given(c, End::Own)),
    (libc::SYS_getpeername, ALWAYS, |s, c| s.name_as_given(c, End::Peer)),
    (libc::SYS_sendto, &[ON_DATAGRAM_SOCKET[0], &[Arg::NotNull(4)]], |s, c| s.send(c, Caller::sent_to)),
    (libc::SYS_write, ON_DATAGRAM_SOCKET, |s, c| s.send(c, Caller::written)),
    (libc::SYS_writev, ON_DATAGRAM_SOCKET, |s, c| s.send(c, Caller::written_in_pieces)),
    (libc::SYS_sendmsg, ON_DATAGRAM_SOCKET, |s, c| s.send(c, |c| c.message_at(c.arguments[1], c.int(2)))),
    (libc::SYS_sendmmsg, ON_DATAGRAM_SOCKET, |s, c| s.send_several(c)),
];

const SOCKET_FILES: &[SupervisedCall] = &[(libc::SYS_bind, ALWAYS, |s, c| s.bind_if_file(c))];

/// The executor's id in a PID namespace, where the supervisor is process 1 and the executor its first
/// child.
pub const EXECUTOR_IN_NAMESPACE: i32 = 2;
const AT_EXECUTOR: ArgumentTests = &[&[Arg::Is(0, EXECUTOR_IN_NAMESPACE as u32)]];
const AT_EXECUTOR_OR_ALL: ArgumentTests =
    &[AT_EXECUTOR[0], &[Arg::Is(0, -EXECUTOR_IN_NAMESPACE as u32)], &[Arg::Is(0, -1i32 as u32)]];

/// This keeps `pkill` and `kill -1` from ending the jail. A command that sets out to end it harms only itself.
#[rustfmt::skip]
const EXECUTOR: &[SupervisedCall] = &[
    (libc::SYS_kill, AT_EXECUTOR_OR_ALL, |s, c| s.kill(c)),
    (libc::SYS_tkill, AT_EXECUTOR, |_, _| Err(Errno::SRCH)),
    (libc::SYS_tgkill, AT_EXECUTOR, |_, _| Err(Errno::SRCH)),
    (libc::SYS_rt_sigqueueinfo, AT_EXECUTOR, |_, _| Err(Errno::SRCH)),
    (libc::SYS_rt_tgsigqueueinfo, AT_EXECUTOR, |_, _| Err(Errno::SRCH)),
    (libc::SYS_pidfd_open, AT_EXECUTOR, |_, _| Err(Errno::SRCH)),
];

/// Matches setting a new action for one of these signals, which programs receive routinely.
macro_rules! actions_for {
    ($($signal:ident)*) => { &[$(&[Arg::Is(0, libc::$signal as u32), Arg::NotNull(1)]),*] };
}

#[rustfmt::skip]
const RESTARTS: &[SupervisedCall] = &[
    // No program checks `umask` or `exit_group` for `EINTR`, so they are supervised only where they can be
    // restarted.
    (libc::SYS_umask, ALWAYS, |s, _| s.change_umask()),
    // Supervised so that staged files are in place before the parent's `wait` returns.
    (libc::SYS_exit_group, ALWAYS, |_, _| Ok(CallResult::Proceed)),
    (libc::SYS_rt_sigaction, actions_for!(SIGALRM SIGCHLD SIGHUP SIGIO SIGPROF SIGUSR1 SIGUSR2 SIGVTALRM SIGWINCH), |s, c| s.tracer.set_signal_action(c)),
    (libc::SYS_ptrace, &[&[Arg::Is(0, libc::PTRACE_TRACEME as _)], &[Arg::Is(0, libc::PTRACE_ATTACH as _)], &[Arg::Is(0, libc::PTRACE_SEIZE as _)]], |s, c| s.tracer.start_tracing(c)),
];

const ANOTHER_PROCESS: ArgumentTests = &[&[Arg::IsNot(0, 0)]];

/// Landlock's signal scope would leave the executor reachable, and does not cover limits, priorities or
/// scheduling.
#[rustfmt::skip]
const SIGNALS: &[SupervisedCall] = &[
    (libc::SYS_kill, ALWAYS, |s, c| s.kill(c)),
    (libc::SYS_tkill, ALWAYS, |s, c| s.check_target(c, c.int(0))),
    (libc::SYS_tgkill, ALWAYS, |s, c| s.check_target(c, c.int(1))),
    (libc::SYS_rt_sigqueueinfo, ALWAYS, |s, c| s.check_target(c, c.int(0))),
    (libc::SYS_rt_tgsigqueueinfo, ALWAYS, |s, c| s.check_target(c, c.int(1))),
    (libc::SYS_pidfd_open, ALWAYS, |s, c| s.check_target(c, c.int(0).max(0))),
    (libc::SYS_pidfd_send_signal, ALWAYS, |s, c| s.signal_by_descriptor(c)),
    (libc::SYS_fcntl, &[&[Arg::Is(1, libc::F_SETOWN as u32)]], |s, c| s.check_target(c, c.int(2))),
    // A lowered limit can kill a process, and a lowered priority can starve it.
    (libc::SYS_prlimit64, &[&[Arg::IsNot(0, 0), Arg::NotNull(2)]], |s, c| s.check_target(c, c.int(0))),
    (libc::SYS_setpriority, ALWAYS, |s, c| s.prioritise(c, libc::PRIO_PROCESS as i32)),
    (libc::SYS_ioprio_set, ALWAYS, |s, c| s.prioritise(c, 1)),
    (libc::SYS_sched_setaffinity, ANOTHER_PROCESS, |s, c| s.check_target(c, c.int(0))),
    (libc::SYS_sched_setattr, ANOTHER_PROCESS, |s, c| s.check_target(c, c.int(0))),
    (libc::SYS_sched_setparam, ANOTHER_PROCESS, |s, c| s.check_target(c, c.int(0))),
    (libc::SYS_sched_setscheduler, ANOTHER_PROCESS, |s, c| s.check_target(c, c.int(0))),
    (libc::SYS_setsid, ALWAYS, |s, _| s.change_group()),
    (libc::SYS_setpgid, ALWAYS, |s, _| s.change_group()),
];

#[rustfmt::skip]
const IPC: &[SupervisedCall] = &[
    (libc::SYS_shmget, ALWAYS, |s, c| s.ipc().get(c, Memory)),
    (libc::SYS_shmat, ALWAYS, |s, c| s.ipc().use_own(c, Memory)),
    (libc::SYS_shmctl, ALWAYS, |s, c| s.ipc().use_own(c, Memory)),
    (libc::SYS_semget, ALWAYS, |s, c| s.ipc().get(c, Semaphores)),
    (libc::SYS_semop, ALWAYS, |s, c| s.ipc().use_own(c, Semaphores)),
    (libc::SYS_semtimedop, ALWAYS, |s, c| s.ipc().use_own(c, Semaphores)),
    (libc::SYS_semctl, ALWAYS, |s, c| s.ipc().use_own(c, Semaphores)),
    (libc::SYS_msgget, ALWAYS, |s, c| s.ipc().get(c, Queue)),
    (libc::SYS_msgsnd, ALWAYS, |s, c| s.ipc().use_own(c, Queue)),
    (libc::SYS_msgrcv, ALWAYS, |s, c| s.ipc().use_own(c, Queue)),
    (libc::SYS_msgctl, ALWAYS, |s, c| s.ipc().use_own(c, Queue)),
];

/// Matches a call that asks for one of these namespaces.
macro_rules! any_of {
    ($($flag:ident)*) => { &[$(&[Arg::has(0, libc::$flag)]),*] };
}

const NEW_NAMESPACE: ArgumentTests =
    any_of!(CLONE_NEWUSER CLONE_NEWNS CLONE_NEWNET CLONE_NEWPID CLONE_NEWIPC CLONE_NEWUTS CLONE_NEWCGROUP);

/// These always fail. They come here so that the user can be told why.
#[rustfmt::skip]
const NESTED_SANDBOXES: &[SupervisedCall] = &[
    // In a namespace of its own, a command would have capabilities again.
    (libc::SYS_clone, NEW_NAMESPACE, |s, c| s.refuse_sandbox(c, Errno::PERM)),
    (libc::SYS_unshare, NEW_NAMESPACE, |s, c| s.refuse_sandbox(c, Errno::PERM)),
    // A Landlock domain that a command enters would not bind the calls made for it.
    (libc::SYS_landlock_create_ruleset, ALWAYS, |s, c| s.refuse_sandbox(c, Errno::NOSYS)),
];

const SUPERVISED_CALLS: [(CallGroup, &[SupervisedCall]); 11] = [
    (CallGroup::Changes, NESTED_SANDBOXES),
    (CallGroup::Changes, CHANGES),
    (CallGroup::Changes, OLDER_CHANGES),
    (CallGroup::Reads, READS),
    (CallGroup::Visibility, VISIBILITY),
    (CallGroup::Sockets, SOCKETS),
    (CallGroup::SocketFiles, SOCKET_FILES),
    (CallGroup::Signals, SIGNALS),
    (CallGroup::Executor, EXECUTOR),
    (CallGroup::Ipc, IPC),
    (CallGroup::Restarts, RESTARTS),
];

/// An ioctl request by its type and number, whatever size it encodes.
const fn ioctl(kind: u8, number: u8) -> Arg {
    Arg::Bits { index: 1, mask: 0xffff, value: (kind as u32) << 8 | number as u32 }
}

/// Requests with which an owner changes a file through a descriptor that is only open for reading.
const FILE_IOCTLS: ArgumentTests = &[
    &[ioctl(b'f', 2)],   // FS_IOC_SETFLAGS
    &[ioctl(b'f', 4)],   // EXT4_IOC_SETVERSION
    &[ioctl(b'f', 9)],   // EXT4_IOC_MIGRATE
    &[ioctl(b'f', 19)],  // FS_IOC_SET_ENCRYPTION_POLICY
    &[ioctl(b'f', 24)],  // FS_IOC_REMOVE_ENCRYPTION_KEY
    &[ioctl(b'f', 133)], // FS_IOC_ENABLE_VERITY
    &[ioctl(b'v', 2)],   // FS_IOC_SETVERSION
    &[ioctl(b'X', 32)],  // FS_IOC_FSSETXATTR
    // All btrfs requests except cloning: they create, copy and delete subvolumes.
    &[
        Arg::Bits { index: 1, mask: 0xff00, value: 0x9400 },
        Arg::IsNot(1, libc::FICLONE as u32),
        Arg::IsNot(1, libc::FICLONERANGE as u32),
    ],
];

/// Its flags are in memory. Programs fall back to `openat`.
pub const OPENAT2: RefusedCalls = RefusedCalls::of(&[libc::SYS_openat2], ALWAYS, ENOSYS);

#[rustfmt::skip]
const REFUSALS: &[(CallGroup, RefusedCalls)] = &[
    (CallGroup::Changes, RefusedCalls::of(&[libc::SYS_ioctl], FILE_IOCTLS, EPERM)),
    // This succeeds without effect, since the supervisor must still be able to read the caller's memory.
    (CallGroup::Changes, RefusedCalls::of(&[libc::SYS_prctl], &[&[Arg::Is(0, libc::PR_SET_DUMPABLE as u32), Arg::Is(1, 0)]], 0)),
    // TCP Fast Open connects without `connect`, or long after it.
    (CallGroup::Sockets, RefusedCalls::of(&[libc::SYS_sendto, libc::SYS_sendmmsg], &[&[Arg::has(3, libc::MSG_FASTOPEN)]], libc::EOPNOTSUPP)),
    (CallGroup::Sockets, RefusedCalls::of(&[libc::SYS_sendmsg], &[&[Arg::has(2, libc::MSG_FASTOPEN)]], libc::EOPNOTSUPP)),
    (CallGroup::Sockets, RefusedCalls::of(&[libc::SYS_setsockopt], &[&[Arg::Is(1, libc::IPPROTO_TCP as u32), Arg::Is(2, libc::TCP_FASTOPEN_CONNECT as u32)]], libc::EOPNOTSUPP)),
    // These name their target in memory.
    (CallGroup::Signals, RefusedCalls::of(&[libc::SYS_fcntl], &[&[Arg::Is(1, 15)]], EPERM)), // F_SETOWN_EX
    (CallGroup::Signals, RefusedCalls::of(&[libc::SYS_ioctl], &[&[Arg::Is(1, 0x8901)], &[Arg::Is(1, 0x8902)]], EPERM)), // FIOSETOWN, SIOCSPGRP
    // POSIX queues are shared with the host.
    (CallGroup::Ipc, RefusedCalls::of(&[libc::SYS_mq_open, libc::SYS_mq_unlink], ALWAYS, ENOSYS)),
];

fn calls_in(groups: &[CallGroup]) -> impl Iterator<Item = &'static SupervisedCall> {
    SUPERVISED_CALLS.iter().filter(|(group, _)| groups.contains(group)).flat_map(|(_, calls)| *calls)
}

pub fn supervised(groups: &[CallGroup]) -> Vec<(c_long, ArgumentTests)> {
    calls_in(groups).map(|(number, when, _)| (*number, *when)).collect()
}

pub fn refusals(groups: &[CallGroup]) -> Vec<&'static RefusedCalls> {
    REFUSALS.iter().filter(|(group, _)| groups.contains(group)).map(|(_, refusal)| refusal).collect()
}

pub fn handle(supervisor: &'static Supervisor, caller: &Caller) -> Result<CallResult, Errno> {
    let mut calls = calls_in(&supervisor.groups).chain(READS);
    let call = calls.find(|(number, when, _)| *number == caller.number && holds(when, &caller.arguments));
    call.ok_or(Errno::NOSYS)?.2(supervisor, caller)
}
