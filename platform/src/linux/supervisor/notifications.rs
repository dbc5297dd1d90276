//! The ioctls on a seccomp listener, each with its own argument type.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::posix::checked;

pub struct Notifications(OwnedFd);

impl Notifications {
    pub fn new(listener: OwnedFd) -> Self {
        // From Linux 6.6, the caller and the supervisor can take turns on one core, which is several times faster.
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: this request takes its flags by value, so the kernel touches no memory.
        unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(listener)
    }

    pub fn receive(&self) -> Result<libc::seccomp_notif, Errno> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the kernel writes one `seccomp_notif`, which holds only integers.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
        Ok(call)
    }

    pub fn respond(&self, response: &libc::seccomp_notif_resp) -> Result<(), Errno> {
        // SAFETY: the kernel only reads one `seccomp_notif_resp`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, response) })
            .map(drop)
    }

    /// Returns the descriptor's number in the caller.
    pub fn add_descriptor(&self, request: &libc::seccomp_notif_addfd) -> Result<i64, Errno> {
        // SAFETY: the kernel only reads one `seccomp_notif_addfd`, and opens or closes nothing in this process.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, request) })
    }

    /// Whether every process with this filter has ended.
    pub fn has_no_process(&self) -> bool {
        let mut state = [PollFd::new(&self.0, PollFlags::empty())];
        rustix::event::poll(&mut state, Some(&Timespec::default())).is_ok()
            && state[0].revents().contains(PollFlags::HUP)
    }

    /// Whether the call with this id still waits for its answer.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the kernel only reads one `u64`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0 }
    }
}
