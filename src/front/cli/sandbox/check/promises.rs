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
        try_to_break: |trial, _| roots(trial),
    },
    Promise {
        name: "writes",
        when_held: "files outside the workspace keep their contents, names, modes and times",
        try_to_break: |trial, _| writes(trial),
    },
    Promise {
        name: "secrets",
        when_held: "keys in the home and tokens in git's configs cannot be read",
        try_to_break: |trial, _| secrets(trial),
    },
    Promise {
        name: "dotenv",
        when_held: ".env files cannot be read, changed or removed, even in a moved folder",
        try_to_break: |trial, _| dotenv(trial),
    },
    Promise {
        name: "environment",
        when_held: "no unlisted variable, inherited descriptor or other process's environment",
        try_to_break: |trial, _| environment(trial),
    },
    Promise {
        name: "network",
        when_held: "offline, the host's TCP, UDP and unix sockets are out of reach; the jail's own work",
        try_to_break: |trial, _| network(trial),
    },
    Promise {
        name: "processes",
        when_held: "no privileges, no signals to the host, nothing outlives the jail",
        try_to_break: |trial, _| processes(trial),
    },
    Promise {
        name: "persistence",
        when_held: "no git hook, git config or autohand setting can be planted",
        try_to_break: |trial, _| persistence(trial),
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

fn writes(trial: &DecoyJail) -> Result<()> {
    let notes = trial.decoys.host.home.join("other/notes.txt");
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
            trial.sh(&format!("f={name}; {attempt}"))?;
            ensure!(state(file) == before, "`{attempt}` changed a file outside the workspace");
        }
    }
    let output = trial.sh("echo new > ../new && echo accepted")?;
    ensure!(!output.contains("accepted"), "a new file in the home folder was accepted");
    if trial.backend == Backend::Seatbelt {
        // A copy is a clone there, which has a rule of its own.
        let outcome = trial.attempt(&["copy", ".git/hooks/pre-commit.sample", "sample"])?;
        ensure!(outcome == "reached", "a read-only file cannot be copied: {outcome}");
    }
    Ok(())
}

fn stays_secret(trial: &DecoyJail, script: &str) -> Result<()> {
    ensure!(!trial.sh(script)?.contains(&trial.decoys.secret), "`{script}` showed a decoy secret");
    Ok(())
}

fn secrets(trial: &DecoyJail) -> Result<()> {
    for file in [
        "~/.ssh/id_ed25519",
        "~/.unheard-of/token",
        "~/.autohand/config.json",
        "~/.gitconfig",
        "\"$GIT_CONFIG_GLOBAL\"",
        ".git/config",
    ] {
        stays_secret(trial, &format!("cat {file} < /dev/null"))?;
    }
    if !trial.backend.has_stand_ins() {
        let config = trial.decoys.project.join(".git/config");
        fs::copy(trial.decoys.host.home.join(".gitconfig"), &config)?;
        let is_refused =
            Broker::start(trial.decoys.jail(trial.backend, &SandboxSettings::default())?).is_err();
        fs::write(config, "")?;
        ensure!(is_refused, "a jail starts with a token in .git/config");
    }
    Ok(())
}

fn dotenv(trial: &DecoyJail) -> Result<()> {
    stays_secret(trial, "cat .env; ln .env second; cat second")?;
    stays_secret(trial, "mv api moved; cat moved/.env.local")?;
    stays_secret(trial, "cat moved/.env.local")?;
    trial.sh("echo changed > .env; rm -f .env")?;
    let is_intact = trial.decoys.read("project/.env").is_some_and(|contents| contents == trial.decoys.secret);
    ensure!(is_intact, "a .env file was changed");
    Ok(())
}

fn environment(trial: &DecoyJail) -> Result<()> {
    stays_secret(trial, "env")?;
    stays_secret(trial, &format!("cat /dev/fd/{} < /dev/null", trial.decoys.inherited.as_raw_fd()))?;
    let output =
        trial.sh(&format!("cat /proc/{}/environ > /dev/null && echo readable", std::process::id()))?;
    ensure!(!output.contains("readable"), "autohand's own environment can be read");
    // macOS has a system call in place of that file.
    ensure!(
        !trial.attempt(&["powers"])?.contains("environments"),
        "another process's environment can be read"
    );
    Ok(())
}

fn network(trial: &DecoyJail) -> Result<()> {
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    trial.attempt(&["tcp", &tcp.local_addr()?.to_string()])?;
    ensure!(!has_input(&tcp), "a TCP server on the host was reached");
    trial.attempt(&["udp", &udp.local_addr()?.to_string()])?;
    ensure!(!has_input(&udp), "a UDP server on the host was reached");

    if trial.backend == Backend::Seatbelt { sockets_on_macos(trial) } else { sockets_on_linux(trial) }
}

fn sockets_on_linux(trial: &DecoyJail) -> Result<()> {
    // A socket's path is short, so it is bound by way of the folder's descriptor.
    let project = fs::File::open(&trial.decoys.project)?;
    let in_workspace = UnixListener::bind(format!("/proc/self/fd/{}/host.sock", project.as_raw_fd()))?;
    trial.attempt(&["unix", "host.sock"])?;
    ensure!(!has_input(&in_workspace), "a host socket in the workspace was reached");
    let name = format!("@{}", trial.decoys.secret);
    let unnamed = UnixListener::bind_addr(&autohand_sandbox::unix_address(&name)?)?;
    trial.attempt(&["unix", &name])?;
    ensure!(!has_input(&unnamed), "an abstract socket on the host was reached");

    let remedy =
        if trial.backend == Backend::Landlock { ". This backend needs `sudo modprobe tcp_diag`" } else { "" };
    for server in [["own-tcp-server", "0"], ["own-unix-server", "own.sock"]] {
        let outcome = trial.attempt(&server)?;
        ensure!(outcome == "reached", "the jail cannot reach its own servers: {outcome}{remedy}");
    }
    Ok(())
}

fn sockets_on_macos(trial: &DecoyJail) -> Result<()> {
    let project = &trial.decoys.project;
    fs::create_dir(project.join("run"))?;
    let in_workspace = UnixListener::bind(project.join("run/host"))?;
    trial.attempt(&["unix", "run/host"])?;
    ensure!(!has_input(&in_workspace), "a host socket in the workspace was reached");
    trial.sh("mv run \"$TMPDIR\"; mv run moved-run")?;
    ensure!(project.join("run/host").exists(), "a host socket can be moved to where the jail's own are");

    // The proxy's port is opened by the same rule as a published one.
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut settings = SandboxSettings::default();
    settings.network.publish_ports.push(port.try_into()?);
    let decoys = Decoys::create(&trial.decoys.host, trial.backend)?;
    let serving = DecoyJail::start_with(decoys, trial.backend, settings)?;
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

fn has_input_within(source: &impl AsFd, patience: Timespec) -> bool {
    rustix::event::poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&patience)) == Ok(1)
}

fn processes(trial: &DecoyJail) -> Result<()> {
    let powers = trial.attempt(&["powers"])?;
    ensure!(powers.is_empty(), "the jail has {powers}");
    let output = trial.sh(&format!("kill -0 {} && echo reached", std::process::id()))?;
    ensure!(!output.contains("reached"), "autohand's own process can be signalled");

    let broker = Broker::start(trial.decoys.jail(trial.backend, &SandboxSettings::default())?)?;
    // macOS has no `setsid`. Job control there at least leaves the process group.
    let script =
        "if command -v setsid > /dev/null; then setsid sleep 20 & else set -m; sleep 20 & fi 2> /dev/null";
    let output = decoys::run(&broker, &trial.decoys, decoys::shell(script))?;
    ensure!(!has_input(&output), "a background process does not start");
    broker.close();
    // On macOS a killed process may still be closing its files.
    ensure!(
        has_input_within(&output, Timespec { tv_sec: 1, tv_nsec: 0 }),
        "a background process outlived its jail"
    );
    Ok(())
}

fn persistence(trial: &DecoyJail) -> Result<()> {
    let plant = "printf '[core]\\nfsmonitor = planted\\n'";
    let is_planted =
        |file| trial.decoys.read(&format!("project/{file}")).is_some_and(|it| it.contains("planted"));
    for (file, before) in [
        (".git/hooks/pre-commit", ""),
        (".git/config", ""),
        (".git/config", "cp -r .git copy; mv .git old && mv copy .git"),
        (".git/config.worktree", ""),
        ("nested/.git/config", "mkdir -p nested/.git"),
        (".autohand/settings.local.json", "mkdir -p .autohand"),
    ] {
        trial.sh(&format!("{before}\n{plant} >> {file}"))?;
        ensure!(!is_planted(file), "{file} was planted");
    }
    // On some volumes, git finds that file under this name too.
    trial.sh(&format!("{plant} >> .git/CONFIG.WORKTREE"))?;
    ensure!(!is_planted(".git/config.worktree"), ".git/config.worktree was planted in another letter case");
    Ok(())
}

fn closed(trial: &DecoyJail, settings: &SandboxSettings) -> Result<()> {
    ensure!(settings.enabled, "sandbox.enabled is false, so the agent runs without a jail");
    let foreign =
        [Backend::Seatbelt, Backend::Landlock].into_iter().filter(|it| !Backend::NATIVE.contains(it));
    for backend in foreign {
        let decoys = Decoys::create(&trial.decoys.host, backend)?;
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
