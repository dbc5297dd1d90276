//! Capabilities, and whether other processes may trace this one.

use std::io;

use caps::{CapSet, Capability, CapsHashSet};
use rustix::process::DumpableBehavior;

use crate::Policy;
use crate::error::Step;

/// What root needs to write and `chmod` files that belong to another account.
pub const OVERRIDE_OWNERSHIP: [Capability; 2] = [Capability::CAP_DAC_OVERRIDE, Capability::CAP_FOWNER];

pub fn has(capability: Capability) -> bool {
    caps::has_cap(None, CapSet::Effective, capability).unwrap_or(false)
}

pub fn drop_permanently(policy: &Policy) -> io::Result<()> {
    let wanted = OVERRIDE_OWNERSHIP.into_iter().filter(|_| policy.override_ownership);
    let keep: CapsHashSet = wanted.filter(|capability| has(*capability)).collect();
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
    caps::set(None, CapSet::Permitted, &keep).step("drop capabilities")
}

/// Commands run as the executor's user, so without this they could trace it or open its descriptors.
pub fn become_untraceable() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// For a builtin, which has no exec to do this. The supervisor must read the paths that it passes.
pub fn become_traceable() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}
