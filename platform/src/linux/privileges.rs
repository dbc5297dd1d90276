//! Capabilities, and whether other processes may trace this one.

use std::io;

use caps::{CapSet, Capability, CapsHashSet};
use rustix::io::Errno;
use rustix::process::DumpableBehavior;

use crate::Policy;
use crate::error::Step;

/// What root needs to write and `chmod` files that belong to another account.
pub const OVERRIDE_OWNERSHIP: [Capability; 2] = [Capability::CAP_DAC_OVERRIDE, Capability::CAP_FOWNER];

/// Root's programs count on changing what is in a read-only folder. Its supervisor keeps this to make such changes,
/// but permitted only, so that it widens no read.
pub const RESERVE: Capability = Capability::CAP_DAC_OVERRIDE;

pub fn has(capability: Capability) -> bool {
    caps::has_cap(None, CapSet::Effective, capability).unwrap_or(false)
}

/// Leaves only what `policy` asks for, and the [`RESERVE`].
pub fn drop_permanently(policy: &Policy) -> io::Result<()> {
    let wanted = OVERRIDE_OWNERSHIP.into_iter().filter(|_| policy.override_ownership);
    let keep: CapsHashSet = wanted.filter(|capability| has(*capability)).collect();
    let permitted = keep.iter().copied().chain(has(RESERVE).then_some(RESERVE)).collect();
    // Without this, root would get everything back at the next exec.
    rustix::thread::set_no_new_privs(true)?;
    if has(Capability::CAP_SETPCAP) {
        for capability in caps::all().difference(&keep) {
            // An older kernel does not know the newest ones.
            let _ = caps::drop(None, CapSet::Bounding, *capability);
        }
    }
    // Clearing the inheritable set clears the ambient one too.
    caps::clear(None, CapSet::Inheritable).step("drop capabilities")?;
    caps::set(None, CapSet::Effective, &keep).step("drop capabilities")?;
    caps::set(None, CapSet::Permitted, &permitted).step("drop capabilities")
}

pub fn drop_reserve() -> io::Result<()> {
    let effective = caps::read(None, CapSet::Effective).step("drop capabilities")?;
    caps::set(None, CapSet::Permitted, &effective).step("drop capabilities")
}

/// Makes a change that the policy allows. If a file's mode refuses it, the [`RESERVE`] is used.
pub fn overriding_modes<T>(change: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    match change() {
        Err(Errno::ACCESS) if !has(RESERVE) && caps::raise(None, CapSet::Effective, RESERVE).is_ok() => {
            let changed = change();
            if caps::drop(None, CapSet::Effective, RESERVE).is_err() {
                // This thread would go on to open files for commands.
                std::process::abort();
            }
            changed
        }
        changed => changed,
    }
}

/// Commands run as the executor's user, so without this they could trace it or open its descriptors.
pub fn become_untraceable() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// For a builtin, which has no exec to do this. The supervisor must read the paths that it passes.
pub fn become_traceable() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}
