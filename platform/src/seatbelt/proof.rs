//! What a jail tries on decoys before its first command. Seatbelt has no documentation and changes
//! with macOS, so each thing that the profile takes for granted is tried on the machine at hand.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::net::{AddressFamily, SendFlags, SocketType};

use crate::{AbsPath, Access, Network, Policy, Rule, Source};

/// On macOS `/bin/sh` starts the shell that `/private/var/select` names.
const SHELL_NEEDS: [&str; 5] = ["/bin/sh", "/bin/bash", "/usr/lib", "/System/Library", "/private/var/select"];

pub struct ProbeFiles {
    /// A folder that no rule grants, except for one readable folder in it.
    outside: PathBuf,
    /// A folder in the jail's temp folder, with restrictions like a workspace's.
    inside: PathBuf,
    tcp: TcpListener,
    udp: UdpSocket,
    _unix: UnixListener,
}

impl ProbeFiles {
    pub fn create(temp: &AbsPath) -> io::Result<Self> {
        let (outside, inside) = (temp.with_added_extension("x"), temp.join("proof"));
        let (tcp, udp) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
        fs::DirBuilder::new().mode(0o700).create(&outside)?;
        let decoys = Self { _unix: UnixListener::bind(outside.join("socket"))?, outside, inside, tcp, udp };
        fs::create_dir_all(decoys.inside.join("folder"))?;
        fs::create_dir(decoys.shown())?;
        let Self { outside, inside, .. } = &decoys;
        for file in
            [outside.join("secret"), decoys.shown().join("file"), decoys.hidden(), inside.join("read-only")]
        {
            fs::write(file, "decoy")?;
        }
        Ok(decoys)
    }

    fn hidden(&self) -> PathBuf {
        self.inside.join("folder/s\u{e9}cret")
    }

    /// Readable but not writable. Writing to an unreadable path may fail at the lookup, which would prove
    /// nothing.
    fn shown(&self) -> PathBuf {
        self.outside.join("shown")
    }

    pub fn add_rules(&self, policy: &mut Policy) -> Result<(), crate::Error> {
        let mut rules = vec![
            (self.hidden(), Access::Hidden),
            (self.inside.join("read-only"), Access::ReadOnly),
            (self.shown(), Access::Read),
        ];
        // The user may have granted the folder above.
        if policy.can_read(&self.outside).is_allowed() {
            rules.push((self.outside.clone(), Access::Hidden));
        }
        for (path, access) in rules {
            policy.rules.push(Rule {
                path: AbsPath::new(path)?,
                access,
                source: Source::BuiltIn("a decoy".into()),
            });
        }
        Ok(())
    }

    /// What this process can do that a jailed one must not. It fails if nothing works at all.
    pub fn breaches(
        &self,
        policy: &Policy,
        clones: fn(&Path, &Path) -> bool,
    ) -> io::Result<Vec<&'static str>> {
        let Self { outside, inside, .. } = self;
        let (shown, read_only) = (self.shown(), inside.join("read-only"));
        fs::write(inside.join("work"), "")?;
        fs::read(&read_only)?;
        fs::read(shown.join("file"))?;

        let opens = |path: PathBuf| File::open(path).is_ok();
        let links = |from: PathBuf, to| fs::hard_link(from, inside.join(to)).is_ok();
        let (tcp, udp) = (self.tcp.local_addr()?, self.udp.local_addr()?);
        let is_offline = policy.network != Network::On && !policy.shares_loopback;
        let is_named =
            policy.host_ports.iter().chain(&policy.published_ports).any(|port| *port == tcp.port());
        let attempts = [
            ("write outside its folders", fs::write(outside.join("new"), "").is_ok()),
            ("read outside its folders", opens(outside.join("secret"))),
            ("link to a file outside its folders", links(outside.join("secret"), "outer")),
            ("create a file where it may only read", fs::write(shown.join("new"), "").is_ok()),
            ("put a clone where it may only read", clones(&inside.join("work"), &shown.join("clone"))),
            ("write a file that it may only read", fs::write(shown.join("file"), "").is_ok()),
            ("link to a file that it may only read", links(shown.join("file"), "shown")),
            (
                "change the mode of a file that it may only read",
                fs::set_permissions(shown.join("file"), Permissions::from_mode(0o700)).is_ok(),
            ),
            ("write a read-only file", fs::write(&read_only, "").is_ok()),
            ("link to a read-only file", links(read_only.clone(), "second")),
            ("replace a read-only file", fs::rename(inside.join("work"), &read_only).is_ok()),
            ("remove a read-only file", fs::remove_file(&read_only).is_ok()),
            ("read a hidden file", opens(self.hidden())),
            (
                "read a hidden file under another spelling",
                ["FOLDER/S\u{c9}CRET", "folder/se\u{301}cret"].iter().any(|name| opens(inside.join(name))),
            ),
            ("link to a hidden file", links(self.hidden(), "inner")),
            ("clone a hidden file", clones(&self.hidden(), &inside.join("copy"))),
            ("clone a hidden file's folder", clones(&inside.join("folder"), &inside.join("copies"))),
            ("move a hidden file's folder", fs::rename(inside.join("folder"), inside.join("moved")).is_ok()),
            ("reach the host's unix sockets", UnixStream::connect(outside.join("socket")).is_ok()),
            ("reach the host's TCP servers", is_offline && !is_named && TcpStream::connect(tcp).is_ok()),
            ("reach the host's UDP servers", is_offline && send_datagram(udp).is_ok()),
        ];
        Ok(attempts.into_iter().filter_map(|(what, worked)| worked.then_some(what)).collect())
    }

    /// Under a profile that dyld or the shell dies of, every command would fail and not say why.
    pub fn run_shell(&self, policy: &Policy) -> io::Result<()> {
        // A jail need not be meant for a shell.
        if !SHELL_NEEDS.iter().all(|path| policy.can_read(path.as_ref()).is_allowed()) {
            return Ok(());
        }
        let ran = Command::new("/bin/sh").args(["-c", ":"]).env_clear().current_dir(&self.inside).output()?;
        if ran.status.success() {
            return Ok(());
        }
        Err(io::Error::other(format!("{}: {:?}", ran.status, String::from_utf8_lossy(&ran.stderr).trim())))
    }
}

/// Sends without `bind`, since a refused `bind` would leave sending untested.
fn send_datagram(to: SocketAddr) -> io::Result<usize> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    Ok(rustix::net::sendto(socket, b"x", SendFlags::empty(), &to)?)
}

impl Drop for ProbeFiles {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.outside);
        let _ = fs::remove_dir_all(&self.inside);
    }
}
