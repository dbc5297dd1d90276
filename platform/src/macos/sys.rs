//! System calls that no safe wrapper covers.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::time::Duration;

use rustix::event::kqueue::{Event, EventFilter, EventFlags, kevent};
use rustix::process::{Pid, Signal};

use crate::posix::checked;
use crate::seatbelt::SeatbeltProfile;

// libSystem exports these, and the SDK's headers declare only the last. Chromium, WebKit and Nix
// rely on them. `sandbox-exec` does the same as the first, but only together with an exec.
unsafe extern "C" {
    fn sandbox_init_with_parameters(
        profile: *const c_char,
        flags: u64,
        parameters: *const *const c_char,
        error: *mut *mut c_char,
    ) -> c_int;
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
    fn sandbox_free_error(error: *mut c_char);
}

const FILTER_NONE: c_int = 0;
const FILTER_GLOBAL_NAME: c_int = 2;
const CHECK_NO_REPORT: c_int = 0x4000_0000;
/// No process has a higher id.
const PID_MAX: usize = 99_999;

/// Confines this process, and all that it starts, for good.
pub fn enter_sandbox(profile: &SeatbeltProfile) -> io::Result<()> {
    let text = CString::new(profile.text.as_str())?;
    let words =
        profile.parameters().flat_map(|(name, path)| [CString::new(name), CString::new(path.as_bytes())]);
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let parameters: Vec<*const c_char> = words.iter().map(|word| word.as_ptr()).chain([null()]).collect();
    let mut error = null_mut();
    // SAFETY: the text, and each name and value up to the null pointer, are C strings that outlive the call.
    if unsafe { sandbox_init_with_parameters(text.as_ptr(), 0, parameters.as_ptr(), &mut error) } == 0 {
        return Ok(());
    } else if error.is_null() {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: on failure `error` is a C string that is ours to free, and it is copied first.
    unsafe {
        let reason = CStr::from_ptr(error).to_string_lossy().into_owned();
        sandbox_free_error(error);
        Err(io::Error::other(reason))
    }
}

pub fn is_sandboxed() -> bool {
    // SAFETY: with no operation, the call reads no further argument.
    unsafe { sandbox_check(rustix::process::getpid().as_raw_pid(), null(), FILTER_NONE) == 1 }
}

/// Whether the sandbox of `pid` lets it look up a service. A process that has gone may not.
pub fn may_look_up(pid: Pid, service: &str) -> Option<bool> {
    let (service, filter) = (CString::new(service).ok()?, FILTER_GLOBAL_NAME | CHECK_NO_REPORT);
    // SAFETY: this filter takes one C string, which outlives the call.
    let answer =
        unsafe { sandbox_check(pid.as_raw_pid(), c"mach-lookup".as_ptr(), filter, service.as_ptr()) };
    (answer >= 0).then_some(answer == 0)
}

/// The kernel lists processes under one lock, so the list is a consistent snapshot.
pub fn all_processes() -> Option<Vec<Pid>> {
    let mut ids: Vec<c_int> = vec![0; PID_MAX];
    // SAFETY: the kernel writes at most the given number of bytes.
    let count = unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), size_of_val(&ids[..]) as c_int) };
    ids.truncate(usize::try_from(count).ok().filter(|count| *count > 0)?);
    Some(ids.into_iter().filter(|id| *id > 1).filter_map(Pid::from_raw).collect())
}

/// # Safety
///
/// `T` must be the C struct that `flavor` fills, and any bytes must be a valid `T`.
unsafe fn process_info<T>(pid: Pid, flavor: c_int) -> Option<T> {
    let (mut info, size) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as c_int);
    // SAFETY: the kernel writes at most `size` bytes, and any bytes are a valid `T`.
    unsafe {
        let written = libc::proc_pidinfo(pid.as_raw_pid(), flavor, 0, info.as_mut_ptr().cast(), size);
        (written == size).then(|| info.assume_init())
    }
}

/// `None` for a zombie, and for another account's process.
pub fn bsd_info_of(pid: Pid) -> Option<libc::proc_bsdinfo> {
    // SAFETY: `PROC_PIDTBSDINFO` fills a `proc_bsdinfo`, which holds only integers.
    unsafe { process_info(pid, libc::PROC_PIDTBSDINFO) }
}

pub fn threads_of(pid: Pid) -> Option<u64> {
    // SAFETY: `PROC_PIDTASKINFO` fills a `proc_taskinfo`, which holds only integers.
    let task: libc::proc_taskinfo = unsafe { process_info(pid, libc::PROC_PIDTASKINFO) }?;
    task.pti_threadnum.try_into().ok()
}

pub fn physical_memory() -> Option<u64> {
    // SAFETY: `sysconf` takes and returns only numbers.
    let [pages, size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    u64::try_from(pages).ok()?.checked_mul(size.try_into().ok()?)
}

/// What Activity Monitor shows: a process's own pages, the compressed ones too.
pub fn memory_of(pid: Pid) -> Option<u64> {
    let mut usage = MaybeUninit::<libc::rusage_info_v0>::zeroed();
    // SAFETY: the kernel fills the struct of the version asked for, and any bytes are a valid one.
    unsafe {
        checked(libc::proc_pid_rusage(pid.as_raw_pid(), libc::RUSAGE_INFO_V0, usage.as_mut_ptr().cast()))
            .ok()?;
        Some(usage.assume_init().ri_phys_footprint)
    }
}

pub fn session_of(pid: Pid) -> Option<Pid> {
    // The wrappers in nix and rustix assume that a session id is never zero.
    // SAFETY: the call takes no pointer.
    let session = unsafe { libc::getsid(pid.as_raw_pid()) };
    Pid::from_raw(session.max(0))
}

pub fn can_read_environment(pid: Pid) -> bool {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.as_raw_pid()];
    let mut buffer = vec![0u8; 1 << 16];
    let mut size = buffer.len();
    // SAFETY: the kernel reads three numbers, and writes at most `size` bytes.
    unsafe { libc::sysctl(name.as_mut_ptr(), 3, buffer.as_mut_ptr().cast(), &mut size, null_mut(), 0) == 0 }
}

/// This process's open descriptors.
pub fn descriptors() -> io::Result<Vec<libc::proc_fdinfo>> {
    let own = rustix::process::getpid().as_raw_pid();
    let mut capacity = 256;
    loop {
        let mut open = vec![libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }; capacity];
        let size = size_of_val(&open[..]) as c_int;
        // SAFETY: the kernel writes at most `size` bytes of such entries.
        match unsafe { libc::proc_pidinfo(own, libc::PROC_PIDLISTFDS, 0, open.as_mut_ptr().cast(), size) } {
            ..=0 => return Err(io::Error::last_os_error()),
            written if written < size => {
                open.truncate(written as usize / size_of::<libc::proc_fdinfo>());
                return Ok(open);
            }
            _ => capacity *= 4,
        }
    }
}

/// Closes all descriptors but the standard streams.
///
/// # Safety
///
/// No owner of a closed descriptor may use or drop it afterwards, on this thread or another.
pub unsafe fn close_other_descriptors() -> io::Result<()> {
    for open in descriptors()?.iter().filter(|open| open.proc_fd > 2) {
        // SAFETY: the caller promises that this descriptor is not used again.
        unsafe { libc::close(open.proc_fd) };
    }
    Ok(())
}

/// One of the folders that macOS keeps for each account, by its name for `confstr`.
pub fn account_folder(kind: c_int) -> io::Result<PathBuf> {
    let mut path = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the call writes at most the given number of bytes.
    match unsafe { libc::confstr(kind, path.as_mut_ptr().cast(), path.len()) } {
        0 => Err(io::Error::last_os_error()),
        length => Ok(OsStr::from_bytes(path.get(..length - 1).ok_or(io::ErrorKind::InvalidFilename)?).into()),
    }
}

/// Whether `from` could be cloned, which needs no descriptor of it.
pub fn clones(from: &Path, to: &Path) -> bool {
    let [Ok(from), Ok(to)] = [from, to].map(|path| CString::new(path.as_os_str().as_bytes())) else {
        return false;
    };
    // SAFETY: both paths are C strings that outlive the call.
    unsafe { libc::clonefile(from.as_ptr(), to.as_ptr(), 0) == 0 }
}

/// Follows no link at the end of `path`.
pub fn set_flags(path: &Path, flags: u32) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string that outlives the call.
    checked(unsafe { libc::lchflags(path.as_ptr(), flags) })?;
    Ok(())
}

pub fn subscribe(queue: BorrowedFd<'_>, signal: Signal) -> io::Result<()> {
    let filter = EventFilter::Signal { signal, times: 0 };
    let change = Event::new(filter, EventFlags::ADD | EventFlags::CLEAR, null_mut());
    // SAFETY: `kevent` needs the descriptors in events to stay open, and a signal event has none.
    unsafe { kevent(queue, &[change], &mut [] as &mut [Event], Some(Duration::ZERO)) }?;
    Ok(())
}

/// Each subscription has at most one event waiting.
pub fn take_events(queue: BorrowedFd<'_>) -> Vec<EventFilter> {
    let mut events = [const { MaybeUninit::<Event>::uninit() }; 128];
    // SAFETY: `kevent` needs the descriptors in new events to stay open, and no event is added.
    let taken = unsafe { kevent(queue, &[], &mut events, Some(Duration::ZERO)) };
    taken.map(|(events, _)| events.iter().map(Event::filter).collect()).unwrap_or_default()
}
