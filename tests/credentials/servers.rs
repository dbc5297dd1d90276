//! Real servers on loopback, and a project whose `origin` is on one of them.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::support::runner::{Runner, in_each_jail};
use crate::support::{SECRET, World, each_case, has_program, is_root, wait_until};

pub struct Server {
    process: Child,
    pub port: u16,
    folder: PathBuf,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Server {
    /// See `server.py`. The user's tools trust its authority.
    pub fn web(world: &mut World) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "a company");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (issuer, key) = (
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let names = ["127.0.0.1", "localhost", "api.github.com", "registry.test"].map(String::from);
        let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &issuer).unwrap();
        world.write(
            "server/server.pem",
            pem("CERTIFICATE", certificate.der()) + &pem("PRIVATE KEY", &key.serialize_der()),
        );
        let authority = world.write("company.pem", pem("CERTIFICATE", issuer.der()));
        world.set("SSL_CERT_FILE", &authority);
        world.set("GIT_SSL_CAINFO", &authority);

        let (folder, mut command) = (world.home.join("server"), world.command("python3"));
        command.args(["-c", include_str!("server.py")]).arg(&folder).arg(SECRET);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
        Self { process, port, folder }
    }

    /// OpenSSH, which lets in only the user's key.
    fn ssh(world: &World) -> Option<Self> {
        has_program("/usr/sbin/sshd").then_some(())?;
        if is_root() {
            std::fs::create_dir_all("/run/sshd").unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let home = world.home.display();
        world.host(&format!("mkdir -p ~/server; ssh-keygen -qN '' -f ~/server/host -t ed25519; ssh-keygen -qN '' -C {SECRET} -f ~/.ssh/key -t ed25519")).succeeded();
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {home}/server/host\nAuthorizedKeysFile {home}/.ssh/key.pub\nStrictModes no\nPidFile none\n"
        );
        world.write(".ssh/config", format!("IdentityFile {home}/.ssh/key\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel error\n"));
        // ssh does not take the home from HOME.
        world.host("git config --global core.sshCommand \"ssh -F $HOME/.ssh/config\"").succeeded();
        let process = world
            .command("/usr/sbin/sshd")
            .arg("-Df")
            .arg(world.write("server/sshd_config", settings))
            .spawn()
            .unwrap();
        wait_until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Some(Self { process, port, folder: world.home.join("server") })
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// A line for each so far: the method, the path and the login, in which the token reads `TOKEN`.
    pub fn requests(&self) -> String {
        std::fs::read_to_string(self.folder.join("requests")).unwrap_or_default()
    }
}

fn pem(kind: &str, bytes: &[u8]) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let lines = Vec::from_iter(bytes.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)));
    format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", lines.join("\n"))
}

#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Path,
    Https,
    Ssh,
}

/// Holds `app.git`, which is the project's `origin`. `~/theirs` is another clone of it.
pub struct Forge {
    pub server: Option<Server>,
    /// That of the folder with the repositories.
    pub url: String,
}

impl Forge {
    pub fn start(world: &mut World, transport: Transport) -> Option<Self> {
        let folder = world.home.join("server/git").display().to_string();
        let (url, server) = match transport {
            Transport::Path => (folder, None),
            Transport::Https => {
                let server = Server::web(world);
                world.write(".git-credentials", format!("https://dev:{SECRET}@{}\n", server.host()));
                world.host("git config --global credential.helper store").succeeded();
                (format!("https://{}/git", server.host()), Some(server))
            }
            Transport::Ssh => {
                Server::ssh(world).map(|server| (format!("ssh://{}{folder}", server.host()), Some(server)))?
            }
        };
        let prepare = format!(
            "set -e; git init -q --bare ~/server/git/app.git; git remote add origin {url}/app.git; git push -qu origin main
             git clone -q ~/server/git/app.git ~/theirs"
        );
        world.host(&prepare).succeeded();
        Some(Self { server, url })
    }
}

pub fn with_forge(transports: &[Transport], case: impl Fn(&mut World, Runner, &Forge)) {
    for transport in each_case(transports) {
        in_each_jail(|world, runner| {
            Forge::start(world, *transport).iter().for_each(|forge| case(world, runner, forge))
        });
    }
}

/// A line for each ref of `origin`: its name, and its commit's subject.
pub fn remote_refs(world: &World) -> String {
    world.host("git -C ~/server/git/app.git for-each-ref --format='%(refname:short) %(subject)'").stdout
}
