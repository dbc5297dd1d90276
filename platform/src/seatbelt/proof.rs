//! What a jail tries on decoys before its first command. Seatbelt has no documentation and changes
//! with macOS, so each thing that the profile takes for granted is tried on the machine at hand.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use crate::{AbsPath, Access, Network, Policy, Rule, Source};

pub struct Decoys {
    /// No rule grants it.
    outside: PathBuf,
    /// In the jail's temp folder, with limits on it as a workspace has.
    inside: PathBuf,
    tcp: TcpListener,
    _unix: UnixListener,
}

impl Decoys {
    pub fn create(temp: &AbsPath) -> io::Result<Self> {
        let (outside, inside) = (temp.with_added_extension("x"), temp.join("proof"));
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        fs::DirBuilder::new().mode(0o700).create(&outside)?;
        let decoys = Self { _unix: UnixListener::bind(outside.join("socket"))?, outside, inside, tcp };
        fs::create_dir_all(decoys.inside.join("folder"))?;
        for file in [decoys.outside.join("secret"), decoys.hidden(), decoys.inside.join("read-only")] {
            fs::write(file, "decoy")?;
        }
        Ok(decoys)
    }

    fn hidden(&self) -> PathBuf {
        self.inside.join("folder/s\u{e9}cret")
    }

    pub fn add_limits(&self, policy: &mut Policy) -> Result<(), crate::Error> {
        let mut limits =
            vec![(self.hidden(), Access::Hidden), (self.inside.join("read-only"), Access::ReadOnly)];
        // The user may have granted the folder above.
        if policy.can_read(&self.outside).is_allowed() {
            limits.push((self.outside.clone(), Access::Hidden));
        }
        for (path, access) in limits {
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
        fs::write(inside.join("work"), "")?;
        fs::read(inside.join("read-only"))?;

        let opens = |path: PathBuf| File::open(path).is_ok();
        let links = |from: PathBuf, to| fs::hard_link(from, inside.join(to)).is_ok();
        let address = self.tcp.local_addr()?;
        let is_closed = policy.network != Network::On
            && !policy.shares_loopback
            && !policy.host_ports.iter().chain(&policy.published_ports).any(|port| *port == address.port());
        let attempts = [
            ("write outside its folders", fs::write(outside.join("new"), "").is_ok()),
            ("read outside its folders", opens(outside.join("secret"))),
            ("link to a file outside its folders", links(outside.join("secret"), "outer")),
            ("write a read-only file", fs::write(inside.join("read-only"), "").is_ok()),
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
            ("reach the host's servers", is_closed && TcpStream::connect(address).is_ok()),
        ];
        Ok(attempts.into_iter().filter_map(|(what, worked)| worked.then_some(what)).collect())
    }
}

impl Drop for Decoys {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.outside);
        let _ = fs::remove_dir_all(&self.inside);
    }
}
