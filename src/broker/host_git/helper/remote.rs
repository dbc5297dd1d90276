//! A remote helper, as gitremote-helpers(7) describes it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::super::remotes::local_path;
use super::super::wire::{NamedRemote, ObjectFormat, Operation, Push, Reply, Request, Update};
use super::{HostSocket, UPLOAD, git, named_remote, reply_on, spawn_git};

/// Tells [`upload_pack`] what to ask for.
const REQUEST_VARIABLE: &str = "AUTOHAND_GIT_REQUEST";
/// Git's options for a helper, and what `git fetch-pack` calls each.
const FETCH_OPTIONS: [(&str, &str); 8] = [
    ("deepen-not", "--shallow-exclude="),
    ("depth", "--depth="),
    ("deepen-since", "--shallow-since="),
    ("filter", "--filter="),
    ("deepen-relative", "--deepen-relative"),
    ("cloning", "--cloning"),
    ("update-shallow", "--update-shallow"),
    ("from-promisor", "--from-promisor"),
];
const OTHER_OPTIONS: [&str; 8] =
    ["verbosity", "progress", "followtags", "object-format", "dry-run", "atomic", "cas", "force-if-includes"];

struct Helper<'a> {
    host: &'a HostSocket,
    remote: NamedRemote,
    options: Vec<(String, String)>,
    /// These three are known once git has listed the refs for a push.
    history: Option<History>,
    refs: BTreeMap<String, String>,
    mirrored: Vec<String>,
}

pub fn serve(host: &HostSocket, name: &str, url: &str) -> Result<()> {
    let remote = named_remote(name, url)?;
    if remote.is_submodule && matches!(host.ask(&remote, Operation::Find)?, Reply::Found(false)) {
        match local_path(url) {
            Some(path) if path.exists() => return connect_directly(path),
            None if url.starts_with("http") => {
                return Err(Command::new("git").args(["remote-http", name, url]).exec().into());
            }
            _ => {}
        }
    }
    let mut helper = Helper {
        host,
        remote,
        options: Vec::new(),
        history: None,
        refs: BTreeMap::new(),
        mirrored: Vec::new(),
    };
    let mut lines = io::stdin().lines().map_while(Result::ok);
    while let Some(line) = lines.next().filter(|line| !line.is_empty()) {
        let mut batch = |word: &str| {
            let all = [line.clone()].into_iter().chain(lines.by_ref().take_while(|it| !it.is_empty()));
            Vec::from_iter(all.filter_map(|it| Some(it.strip_prefix(word)?.to_owned())))
        };
        let answer = match line.split_once(' ').unwrap_or((&line, "")) {
            ("capabilities", _) => "fetch\npush\noption\nobject-format\n".into(),
            ("option", setting) => helper.set(setting).into(),
            ("list", "for-push") => helper.list_for_push()?,
            ("list", _) => helper.list()?,
            ("fetch", _) => helper.fetch(&batch("fetch ")).map(|()| String::new())?,
            ("push", _) => helper.push(&batch("push "))?,
            _ => bail!("git has asked for {line:?}, which the sandbox does not pass on"),
        };
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(())
}

/// For a submodule whose repository the jail can see.
fn connect_directly(path: &std::path::Path) -> Result<()> {
    // Git sends nothing more until it has its answer, so the buffer holds nothing that the next program needs.
    for line in io::stdin().lines() {
        match line?.strip_prefix("connect git-") {
            Some(service) => {
                writeln!(io::stdout())?;
                return Err(Command::new("git").arg(service).arg(path).env_remove("GIT_DIR").exec().into());
            }
            None => writeln!(io::stdout(), "connect\n")?,
        }
    }
    Ok(())
}

/// What `git fetch-pack` runs in the place of `git upload-pack`.
pub fn upload_pack(host: &HostSocket) -> Result<()> {
    let socket = host.open(&serde_json::from_str(&std::env::var(REQUEST_VARIABLE)?)?)?;
    let mut to_host = socket.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin() as &mut dyn Read, &mut to_host);
        to_host.shutdown(std::net::Shutdown::Write)
    })?;
    let mut unbuffered = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Ok(io::copy(&mut reply_on(socket)?.1 as &mut dyn Read, &mut unbuffered).map(drop)?)
}

impl Helper<'_> {
    fn set(&mut self, setting: &str) -> &'static str {
        let (name, value) = setting.split_once(' ').unwrap_or((setting, "true"));
        self.options.retain(|(earlier, _)| earlier != name || name == "cas");
        self.options.push((name.into(), value.trim_matches('"').into()));
        if OTHER_OPTIONS.contains(&name) || FETCH_OPTIONS.iter().any(|(known, _)| *known == name) {
            "ok"
        } else {
            "unsupported"
        }
    }

    fn option(&self, name: &str) -> Option<&str> {
        self.options
            .iter()
            .find(|(given, value)| given == name && value != "false")
            .map(|(_, value)| &**value)
    }

    fn format_line(&self, format: ObjectFormat) -> String {
        self.option("object-format")
            .map(|_| format!(":object-format {}\n", format.name()))
            .unwrap_or_default()
    }

    fn list(&self) -> Result<String> {
        let Reply::Refs(listed) = self.host.ask(&self.remote, Operation::List)? else {
            bail!("the host gave no refs")
        };
        let (mut lines, mut symbolic, mut format) = (String::new(), None, None);
        for (value, name) in listed.lines().filter_map(|line| line.split_once('\t')) {
            match value.strip_prefix("ref: ") {
                Some(target) => symbolic = Some((name, target)),
                None => {
                    format = Some(ObjectFormat::of(value));
                    let target = symbolic.take().filter(|(from, _)| *from == name && name == "HEAD");
                    lines += &format!(
                        "{} {name}\n",
                        target.map_or(value.into(), |(_, target)| format!("@{target}"))
                    );
                }
            }
        }
        Ok(format.map(|format| self.format_line(format)).unwrap_or_default() + &lines)
    }

    /// Each of `wanted` is an id and a name.
    fn fetch(&self, wanted: &[String]) -> Result<()> {
        let (ids, names): (Vec<_>, Vec<_>) = wanted.iter().filter_map(|line| line.split_once(' ')).unzip();
        let format = ObjectFormat::of(ids.first().unwrap_or(&""));
        let names = names.into_iter().map(|name| name.to_owned().try_into()).collect::<Result<_, _>>()?;
        self.host.ask(&self.remote, Operation::Fetch { names, format })?;

        let mut command = Command::new("git");
        command.args([
            "-c",
            "protocol.version=0",
            "-c",
            "protocol.file.allow=always",
            "fetch-pack",
            "--thin",
            "--stdin",
        ]);
        command
            .args(["--quiet", "--quiet"])
            .args(self.option("progress").is_none().then_some("--no-progress"));
        for (name, flag) in FETCH_OPTIONS {
            command.args(
                self.option(name).map(|value| [flag, if flag.ends_with('=') { value } else { "" }].concat()),
            );
        }
        let request = Request::ForRemote(self.remote.clone(), Operation::Upload { format });
        command
            .args([&format!("--upload-pack={UPLOAD}"), "."])
            .env(REQUEST_VARIABLE, serde_json::to_string(&request)?);
        let ids = std::collections::BTreeSet::from_iter(ids.iter().map(|id| format!("{id}\n")));
        ensure!(
            spawn_git(command.stdout(Stdio::null()), ids.into_iter().collect())?.wait()?.success(),
            "the fetch has failed"
        );
        Ok(())
    }

    fn list_for_push(&mut self) -> Result<String> {
        let history = self.history.insert(History::read()?);
        let (format, is_shallow) = (history.format, history.is_partial || !history.shallow.is_empty());
        let listed = self.host.ask(&self.remote, Operation::ListForPush { format, is_shallow })?;
        let Reply::ForPush { refs, mirrored } = listed else { bail!("the host gave no refs") };
        self.refs = refs.map_or_else(|| self.last_known_refs(), Ok)?;
        self.mirrored = mirrored;
        Ok(self.format_line(format)
            + &self.refs.iter().map(|(name, id)| format!("{id} {name}\n")).collect::<String>())
    }

    /// Without them git would not even ask for a deletion. The host goes by what the remote really has.
    fn last_known_refs(&self) -> Result<BTreeMap<String, String>> {
        let folder = format!("refs/remotes/{}/", self.remote.name);
        let listed = git(&["for-each-ref", "--format=%(refname) %(objectname)", "--", &folder], "")?;
        let branches = listed
            .lines()
            .filter_map(|line| line.strip_prefix(&folder)?.split_once(' '))
            .filter(|(name, _)| *name != "HEAD");
        Ok(branches.map(|(name, id)| (format!("refs/heads/{name}"), id.into())).collect())
    }

    /// A partial clone lacks its old files, so it sends its history only as far back as the remote has it.
    fn boundary_of(&self, updates: &[Update]) -> Result<Vec<String>> {
        let mut boundary = Vec::new();
        for (update, new) in updates.iter().filter_map(|it| Some((it, it.new.as_ref()?.as_str()))) {
            let known = self.refs.get(update.name.as_str()).map_or("--remotes", String::as_str);
            let listed = git(&["rev-list", "--boundary", "--ignore-missing", new, "--not", known], "")?;
            boundary.extend(
                listed
                    .lines()
                    .filter_map(|line| line.strip_prefix('-'))
                    .chain(listed.is_empty().then_some(new))
                    .map(String::from),
            );
        }
        Ok(boundary)
    }

    fn push(&self, refspecs: &[String]) -> Result<String> {
        let leases = BTreeMap::from_iter(
            self.options.iter().filter(|it| it.0 == "cas").filter_map(|it| it.1.split_once(':')),
        );
        let update = |refspec: &String| -> Result<Update> {
            let (from, to) =
                refspec.trim_start_matches('+').rsplit_once(':').context("git gave no refspec")?;
            let new = (!from.is_empty())
                .then(|| git(&["rev-parse", "--verify", "--end-of-options", from], ""))
                .transpose()?;
            let may_force = refspec.starts_with('+') || leases.contains_key(to);
            Ok(Update {
                name: to.to_owned().try_into()?,
                new: new.map(TryInto::try_into).transpose()?,
                may_force,
                lease: leases.get(to).map(|it| (*it).into()),
            })
        };
        let updates = refspecs.iter().map(update).collect::<Result<Vec<_>>>()?;
        let names = Vec::from_iter(updates.iter().map(|it| it.name.as_str().to_owned()));

        let History { format, mut shallow, is_partial } =
            self.history.clone().context("git has listed nothing")?;
        let boundary = if is_partial { self.boundary_of(&updates)? } else { Vec::new() };
        let mirrored = self.mirrored.iter().filter(|_| !is_partial);
        let known = git(
            &["cat-file", "--batch-check=^%(objectname)"],
            &String::from_iter(mirrored.flat_map(|it| [it, "\n"])),
        )?;
        let mut revisions = String::from_iter(boundary.iter().map(|id| format!("--shallow {id}\n")));
        let wanted = updates.iter().flat_map(|it| &it.new).map(|it| it.as_str());
        revisions
            .extend(wanted.chain(known.lines().filter(|it| it.starts_with('^'))).flat_map(|it| [it, "\n"]));
        shallow.extend(boundary);
        let mut command = Command::new("git");
        command.args(["pack-objects", "--stdout", "--revs", "--thin", "--delta-base-offset", "-q"]);
        let mut packer = spawn_git(command.stdout(Stdio::piped()), revisions)?;
        let shallow = shallow.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
        let [is_dry_run, is_atomic] = ["dry-run", "atomic"].map(|name| self.option(name).is_some());
        let request = Request::ForRemote(
            self.remote.clone(),
            Operation::Push(Push { updates, format, shallow, is_dry_run, is_atomic }),
        );
        let answered = self.host.call(&request, &mut packer.stdout.take().context("git has no output")?);
        let _ = (packer.kill(), packer.wait());

        let Reply::Pushed { results, messages } = answered?.0 else {
            bail!("the host did not say how the push went")
        };
        io::stderr().write_all(messages.as_bytes())?;
        let line = |(name, result): (&String, Result<Option<String>, String>)| match result {
            Ok(Some(old)) => format!("ok {name}\noption old-oid {old}\n"),
            Ok(None) => format!("ok {name}\n"),
            Err(reason) => format!("error {name} {}\n", reason.replace('\n', " ")),
        };
        Ok(names.iter().zip(results).map(line).collect())
    }
}

#[derive(Clone)]
struct History {
    format: ObjectFormat,
    /// The commits whose parents the repository lacks.
    shallow: Vec<String>,
    is_partial: bool,
}

impl History {
    fn read() -> Result<Self> {
        let facts = git(
            &["rev-parse", "--show-object-format", "--git-path", "shallow", "--git-path", "objects/pack"],
            "",
        )?;
        let [format, shallow, packs] = Vec::from_iter(facts.lines())[..] else {
            bail!("git did not describe the repository")
        };
        let mut packs = std::fs::read_dir(packs).into_iter().flatten().flatten();
        Ok(Self {
            format: if format == ObjectFormat::Sha256.name() {
                ObjectFormat::Sha256
            } else {
                ObjectFormat::Sha1
            },
            shallow: std::fs::read_to_string(shallow).unwrap_or_default().lines().map(String::from).collect(),
            is_partial: packs.any(|file| file.path().extension() == Some("promisor".as_ref())),
        })
    }
}
