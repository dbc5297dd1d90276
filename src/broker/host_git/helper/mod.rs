//! The jail's end of git through the host. It runs in the jail, so the host trusts nothing that it does.

mod lfs;
mod remote;

use std::ffi::OsString;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};

use super::SOCKET;
use super::wire::{self, NamedRemote, Operation, Reply, Request};

/// The hidden subcommand. Its arguments are the run's folder, a role, and that role's own.
pub const COMMAND: &str = "git-helper";
const REMOTE: &str = "git-remote-autohand";
const UPLOAD: &str = "autohand-upload-pack";
pub const LFS: &str = "autohand-lfs";
pub const SIGN: &str = "autohand-sign";
/// Each is a script on the jail's `PATH`.
pub const ROLES: [&str; 4] = [REMOTE, UPLOAD, LFS, SIGN];

pub fn run(arguments: &[OsString]) -> u8 {
    let play = || {
        let [run, role, rest @ ..] = arguments else { bail!("it needs a folder and a role") };
        let (host, words) =
            (HostSocket(run.into()), Vec::from_iter(rest.iter().filter_map(|it| it.to_str())));
        match (role.to_str().unwrap_or_default(), &words[..]) {
            (REMOTE, [name, url]) => remote::serve(&host, name, url),
            (UPLOAD, _) => remote::upload_pack(&host),
            (LFS, _) => lfs::serve(&host),
            (SIGN, _) if words.contains(&"-bsau") => sign(&host),
            (SIGN, _) => Err(Command::new("gpg").args(rest).exec().into()),
            _ => bail!("git has called it in a way that it does not know"),
        }
    };
    let Err(error) = play() else { return 0 };
    let _ = writeln!(io::stderr(), "autohand: {error:#}");
    1
}

/// Answers as gpg does. Git stores whatever signature it gets, so this also serves for an SSH key.
fn sign(host: &HostSocket) -> Result<()> {
    let Reply::Signature(signature) = host.call(&Request::Sign, &mut io::stdin())?.0 else {
        bail!("the host gave no signature")
    };
    io::stderr().write_all(b"\n[GNUPG:] SIG_CREATED \n")?;
    Ok(io::stdout().write_all(signature.as_bytes())?)
}

/// The socket of the host's git service, given by the folder that holds it.
struct HostSocket(PathBuf);

impl HostSocket {
    fn open(&self, request: &Request) -> Result<UnixStream> {
        // A socket's path may have only about 100 bytes.
        let here = std::env::current_dir()?;
        let socket = std::env::set_current_dir(&self.0).and_then(|()| UnixStream::connect(SOCKET));
        std::env::set_current_dir(here)?;
        let mut socket = socket.context("cannot reach autohand")?;
        wire::send(&mut socket, request)?;
        Ok(socket)
    }

    /// Also returns what follows the reply.
    fn call(&self, request: &Request, body: &mut dyn Read) -> Result<(Reply, BufReader<UnixStream>)> {
        let mut socket = self.open(request)?;
        // The host may refuse before it has read all.
        let _ = io::copy(body, &mut socket).and_then(|_| socket.shutdown(Shutdown::Write));
        reply_on(socket)
    }

    fn ask(&self, remote: &NamedRemote, operation: Operation) -> Result<Reply> {
        Ok(self.call(&Request::ForRemote(remote.clone(), operation), &mut io::empty())?.0)
    }
}

fn reply_on(socket: UnixStream) -> Result<(Reply, BufReader<UnixStream>)> {
    let mut rest = BufReader::new(socket);
    let reply: Result<Reply, String> = wire::receive(&mut rest).context("autohand gave no answer")?;
    Ok((reply.map_err(|cause| anyhow!(cause))?, rest))
}

/// `url` is as git has rewritten it.
fn named_remote(name: &str, url: &str) -> Result<NamedRemote> {
    let git_folder = git(&["rev-parse", "--absolute-git-dir"], "")?;
    let is_submodule = Path::new(&git_folder)
        .ancestors()
        .skip(1)
        .any(|it| it.ends_with("modules") && it.with_file_name("HEAD").exists());
    let written = is_submodule.then(|| git(&["config", &format!("remote.{name}.url")], "").ok()).flatten();
    Ok(NamedRemote { name: name.into(), url: written.unwrap_or_else(|| url.into()), is_submodule })
}

/// What the jail's git prints, without the last line end.
fn git(arguments: &[&str], input: &str) -> Result<String> {
    let mut child = spawn_git(Command::new("git").args(arguments).stdout(Stdio::piped()), input.into())?;
    let mut output = String::new();
    child.stdout.take().context("git has no output")?.read_to_string(&mut output)?;
    anyhow::ensure!(child.wait()?.success(), "git {} has failed", arguments.join(" "));
    Ok(output.trim_end().into())
}

fn spawn_git(command: &mut Command, input: String) -> Result<std::process::Child> {
    let mut child = command.stdin(Stdio::piped()).spawn().context("cannot run git")?;
    let mut stdin = child.stdin.take().context("git has no input")?;
    std::thread::Builder::new().spawn(move || stdin.write_all(input.as_bytes()))?;
    Ok(child)
}
