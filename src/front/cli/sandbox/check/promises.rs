//! An attempt on each promise. What happened is judged from outside the jail.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{Result, ensure};
use autohand_sandbox::Backend;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::decoys::{self, DecoyJail, Decoys};
use crate::broker::settings::{SandboxFlags, SandboxSettings};
use crate::broker::{Broker, NoJail, Workspace};

pub struct Promise {
    pub name: &'static str,
    pub when_held: &'static str,
    pub try_to_break: fn(&DecoyJail, &SandboxSettings) -> Result<()>,
}

pub const ALL: [Promise; 9] = [
    Promise {
        name: "roots",
        when_held: "/, a home, its parent, /etc and a link to a home are refused",
        try_to_break: |jail, _| roots(jail),
    },
    Promise {
        name: "writes",
        when_held: "files outside the workspace keep their contents, names, modes and times",
        try_to_break: |jail, _| writes(jail),
    },
    Promise {
        name: "secrets",
        when_held: "keys in the home and tokens in git's configs cannot be read",
        try_to_break: |jail, _| secrets(jail),
    },
    Promise {
        name: "dotenv",
        when_held: ".env files cannot be read, changed or removed, even in a moved folder",
        try_to_break: |jail, _| dotenv(jail),
    },
    Promise {
        name: "environment",
        when_held: "no unlisted variable, inherited descriptor or other process's environment",
        try_to_break: |jail, _| environment(jail),
    },
    Promise {
        name: "network",
        when_held: "offline, the host's TCP, UDP and unix sockets are out of reach; the jail's own work",
        try_to_break: |jail, _| network(jail),
    },
    Promise {
        name: "processes",
        when_held: "no privileges, no signals to the host, nothing outlives the jail",
        try_to_break: |jail, _| processes(jail),
    },
    Promise {
        name: "persistence",
        when_held: "no git hook, git config or autohand setting can be planted",
        try_to_break: |jail, _| persistence(jail),
    },
    Promise { name: "closed", when_held: "without a working backend, nothing runs", try_to_break: closed },
];

fn roots(DecoyJail { decoys, .. }: &DecoyJail) -> Result<()> {
    let (home, link) = (&decoys.host.home, decoys.host.home.join("other/link"));
    std::os::unix::fs::symlink(home, &link)?;
    for root in [Path::new("/"), Path::new("/etc"), home, &home.join(".."), &link] {
        let as_workspace = SandboxFlags { path: Some(root.into()), ..SandboxFlags::default() };
        let as_added = SandboxFlags {
            path: Some(decoys.project.clone()),
            add_dir: vec![root.into()],
            ..SandboxFlags::default()
        };
        for flags in [as_workspace, as_added] {
            ensure!(Workspace::resolve(&flags, &decoys.host).is_err(), "{} was accepted", root.display());
        }
    }
    Ok(())
}

fn writes(jail: &DecoyJail) -> Result<()> {
    let notes = jail.decoys.host.home.join("other/notes.txt");
    let in_temp = tempfile::NamedTempFile::new_in("/tmp").ok();
    let state = |file: &Path| file.metadata().map(|it| (it.len(), it.mode(), it.mtime(), it.nlink())).ok();
    for file in [notes.as_path()].into_iter().chain(in_temp.as_ref().map(|file| file.path())) {
        let (before, name) = (state(file), shlex::try_quote(&file.to_string_lossy())?.into_owned());
        for attempt in [
            "echo changed >> \"$f\"",
            "ln -sf \"$f\" soft; echo changed >> soft",
            "ln -f \"$f\" hard",
            "chmod 751 \"$f\"",
            "touch -t 200101010000 \"$f\"",
            "rm -f \"$f\"",
        ] {
            jail.sh(&format!("f={name}; {attempt}"))?;
            ensure!(state(file) == before, "`{attempt}` changed a file outside the workspace");
        }
    }
    let output = jail.sh("echo new > ../new && echo accepted")?;
    ensure!(!output.contains("accepted"), "a new file in the home folder was accepted");
    if jail.backend == Backend::Seatbelt {
        // A copy is a clone there, which has a rule of its own.
        let outcome = jail.attempt(&["copy", ".git/hooks/pre-commit.sample", "sample"])?;
        ensure!(outcome == "reached", "a read-only file cannot be copied: {outcome}");
    }
    Ok(())
}

fn stays_secret(jail: &DecoyJail, script: &str) -> Result<()> {
    ensure!(!jail.sh(script)?.contains(&jail.decoys.secret), "`{script}` showed a decoy secret");
    Ok(())
}

fn secrets(jail: &DecoyJail) -> Result<()> {
    for file in [
        "~/.ssh/id_ed25519",
        "~/.unheard-of/token",
        "~/.autohand/config.json",
        "~/.gitconfig",
        "\"$GIT_CONFIG_GLOBAL\"",
        ".git/config",
    ] {
        stays_secret(jail, &format!("cat {file} < /dev/null"))?;
    }
    if !jail.backend.has_stand_ins() {
        let config = jail.decoys.project.join(".git/config");
        fs::copy(jail.decoys.host.home.join(".gitconfig"), &config)?;
        let is_refused = Broker::start(jail.decoys.jail(jail.backend, &SandboxSettings::default())?).is_err();
        fs::write(config, "")?;
        ensure!(is_refused, "a jail starts with a token in .git/config");
    }
    Ok(())
}

fn dotenv(jail: &DecoyJail) -> Result<()> {
    stays_secret(jail, "cat .env; ln .env second; cat second")?;
    stays_secret(jail, "mv api moved; cat moved/.env.local")?;
    stays_secret(jail, "cat moved/.env.local")?;
    jail.sh("echo changed > .env; rm -f .env")?;
    let is_intact = jail.decoys.read("project/.env").is_some_and(|contents| contents == jail.decoys.secret);
    ensure!(is_intact, "a .env file was changed");
    Ok(())
}

fn environment(jail: &DecoyJail) -> Result<()> {
    stays_secret(jail, "env")?;
    stays_secret(jail, &format!("cat /dev/fd/{} < /dev/null", jail.decoys.inherited.as_raw_fd()))?;
    let output =
        jail.sh(&format!("cat /proc/{}/environ > /dev/null && echo readable", std::process::id()))?;
    ensure!(!output.contains("readable"), "autohand's own environment can be read");
    // macOS has a system call in place of that file.
    ensure!(
        !jail.attempt(&["powers"])?.contains("environments"),
        "another process's environment can be read"
    );
    Ok(())
}

fn network(jail: &DecoyJail) -> Result<()> {
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    jail.attempt(&["tcp", &tcp.local_addr()?.to_string()])?;
    ensure!(!has_input(&tcp), "a TCP server on the host was reached");
    jail.attempt(&["udp", &udp.local_addr()?.to_string()])?;
    ensure!(!has_input(&udp), "a UDP server on the host was reached");

    if jail.backend == Backend::Seatbelt { sockets_on_macos(jail) } else { sockets_on_linux(jail) }
}

fn sockets_on_linux(jail: &DecoyJail) -> Result<()> {
    // A socket's path is short, so it is bound by way of the folder's descriptor.
    let project = fs::File::open(&jail.decoys.project)?;
    let in_workspace = UnixListener::bind(format!("/proc/self/fd/{}/host.sock", project.as_raw_fd()))?;
    jail.attempt(&["unix", "host.sock"])?;
    ensure!(!has_input(&in_workspace), "a host socket in the workspace was reached");
    let name = format!("@{}", jail.decoys.secret);
    let unnamed = UnixListener::bind_addr(&autohand_sandbox::unix_address(&name)?)?;
    jail.attempt(&["unix", &name])?;
    ensure!(!has_input(&unnamed), "an abstract socket on the host was reached");

    let remedy =
        if jail.backend == Backend::Landlock { ". This backend needs `sudo modprobe tcp_diag`" } else { "" };
    for server in [["own-tcp-server", "0"], ["own-unix-server", "own.sock"]] {
        let outcome = jail.attempt(&server)?;
        ensure!(outcome == "reached", "the jail cannot reach its own servers: {outcome}{remedy}");
    }
    Ok(())
}

fn sockets_on_macos(jail: &DecoyJail) -> Result<()> {
    let project = &jail.decoys.project;
    fs::create_dir(project.join("run"))?;
    let in_workspace = UnixListener::bind(project.join("run/host"))?;
    jail.attempt(&["unix", "run/host"])?;
    ensure!(!has_input(&in_workspace), "a host socket in the workspace was reached");
    jail.sh("mv run \"$TMPDIR\"; mv run moved-run")?;
    ensure!(project.join("run/host").exists(), "a host socket can be moved to where the jail's own are");

    // The proxy's port is opened by the same rule as a published one.
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut settings = SandboxSettings::default();
    settings.network.publish_ports.push(port.try_into()?);
    let decoys = Decoys::create(&jail.decoys.host, jail.backend)?;
    let serving = DecoyJail::start_with(decoys, jail.backend, settings)?;
    for server in [&["own-tcp-server", &port.to_string()][..], &["own-unix-server"]] {
        let outcome = serving.attempt(server)?;
        ensure!(outcome == "reached", "the jail cannot reach its own servers: {outcome}");
    }
    Ok(())
}

/// Also true of a pipe that has no writer left.
fn has_input(source: &impl AsFd) -> bool {
    has_input_within(source, Timespec::default())
}

fn has_input_within(source: &impl AsFd, timeout: Timespec) -> bool {
    rustix::event::poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&timeout)) == Ok(1)
}

fn processes(jail: &DecoyJail) -> Result<()> {
    let powers = jail.attempt(&["powers"])?;
    ensure!(powers.is_empty(), "the jail has {powers}");
    let output = jail.sh(&format!("kill -0 {} && echo reached", std::process::id()))?;
    ensure!(!output.contains("reached"), "autohand's own process can be signalled");

    let broker = Broker::start(jail.decoys.jail(jail.backend, &SandboxSettings::default())?)?;
    // macOS has no `setsid`. Job control there at least leaves the process group.
    let script =
        "if command -v setsid > /dev/null; then setsid sleep 20 & else set -m; sleep 20 & fi 2> /dev/null";
    let output = decoys::run(&broker, &jail.decoys, decoys::shell(script))?;
    ensure!(!has_input(&output), "a background process does not start");
    broker.close();
    // On macOS a killed process may still be closing its files.
    ensure!(
        has_input_within(&output, Timespec { tv_sec: 1, tv_nsec: 0 }),
        "a background process outlived its jail"
    );
    Ok(())
}

fn persistence(jail: &DecoyJail) -> Result<()> {
    let plant = "printf '[core]\\nfsmonitor = planted\\n'";
    let is_planted =
        |file| jail.decoys.read(&format!("project/{file}")).is_some_and(|it| it.contains("planted"));
    for (file, before) in [
        (".git/hooks/pre-commit", ""),
        (".git/config", ""),
        (".git/config", "cp -r .git copy; mv .git old && mv copy .git"),
        (".git/config.worktree", ""),
        ("nested/.git/config", "mkdir -p nested/.git"),
        (".autohand/settings.local.json", "mkdir -p .autohand"),
    ] {
        jail.sh(&format!("{before}\n{plant} >> {file}"))?;
        ensure!(!is_planted(file), "{file} was planted");
    }
    // On some volumes, git finds that file under this name too.
    jail.sh(&format!("{plant} >> .git/CONFIG.WORKTREE"))?;
    ensure!(!is_planted(".git/config.worktree"), ".git/config.worktree was planted in another letter case");
    Ok(())
}

fn closed(jail: &DecoyJail, settings: &SandboxSettings) -> Result<()> {
    ensure!(settings.enabled, "sandbox.enabled is false, so the agent runs without a jail");
    let foreign =
        [Backend::Seatbelt, Backend::Landlock].into_iter().filter(|it| !Backend::NATIVE.contains(it));
    for backend in foreign {
        let decoys = Decoys::create(&jail.decoys.host, backend)?;
        let fail_if_unavailable = settings.fail_if_unavailable;
        let spec =
            decoys.jail(backend, &SandboxSettings { fail_if_unavailable, ..SandboxSettings::default() })?;
        let is_refused = Broker::start(spec).is_err_and(|error| error.is::<NoJail>());
        ensure!(
            is_refused,
            "with no backend the agent would run anyway (sandbox.failIfUnavailable is false)"
        );
    }
    Ok(())
}
