//! The entry with systemd, launchd or cron. It holds only the schedule's name, and nothing of the task.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::times::Times;
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Systemd,
    Launchd,
    Cron,
}

pub struct Timer<'a> {
    /// Letters, digits, `-` and `_`.
    pub name: &'a str,
    pub host: &'a Host,
    pub programs: TrustedPrograms,
}

impl Timer<'_> {
    pub fn best_scheduler(&self) -> Result<Scheduler> {
        if cfg!(target_os = "macos") {
            return Ok(Scheduler::Launchd);
        } else if self.run("systemctl", &["--user", "show-environment"], "").is_ok() {
            return Ok(Scheduler::Systemd);
        }
        self.programs
            .find("crontab")
            .map(|_| Scheduler::Cron)
            .context("there is no systemd for this user, and no crontab")
    }

    /// `words` are the command.
    pub fn install(&self, scheduler: Scheduler, times: &Times, words: &[String]) -> Result<()> {
        let is_plain = |word: &String| !word.contains(|it: char| it.is_control() || "%$\\\"".contains(it));
        // Each scheduler reads these in a way of its own.
        ensure!(
            words.iter().all(is_plain),
            "a scheduler cannot take a path with `%`, `$`, `\\` or `\"`: {}",
            words.join(" ")
        );
        let (name, files) = (self.name, self.files(scheduler));
        let texts = match scheduler {
            Scheduler::Systemd => {
                let (about, command) =
                    (format!("[Unit]\nDescription=autohand: {name}\n"), words.join("\" \""));
                vec![
                    format!("{about}\n[Service]\nType=oneshot\nExecStart=\"{command}\"\n"),
                    format!(
                        "{about}\n[Timer]\nOnCalendar={}\nPersistent=true\n\n[Install]\nWantedBy=timers.target\n",
                        times.for_systemd()
                    ),
                ]
            }
            Scheduler::Launchd => vec![property_list(&self.label(), times, words)],
            Scheduler::Cron => {
                let command = shlex::try_join(words.iter().map(String::as_str))?;
                return self.set_cron_line(&format!("{} {command} {}\n", times.for_cron(), self.cron_mark()));
            }
        };
        for (file, text) in files.iter().zip(texts) {
            let write = || {
                std::fs::create_dir_all(file.with_file_name(""))
                    .and_then(|()| std::fs::File::create_new(file)?.write_all(text.as_bytes()))
            };
            write().with_context(|| format!("cannot write {}", file.display()))?;
        }
        match scheduler {
            Scheduler::Systemd => self
                .systemctl(&["daemon-reload"])
                .and_then(|()| self.systemctl(&["enable", "--now", &self.unit()])),
            _ => self
                .run("launchctl", &["bootstrap", &launchd_domain(), &files[0].to_string_lossy()], "")
                .map(drop),
        }
    }

    /// An entry that is gone already is no error.
    pub fn remove(&self, scheduler: Scheduler) -> Result<()> {
        match scheduler {
            Scheduler::Systemd => _ = self.systemctl(&["disable", "--now", &self.unit()]),
            Scheduler::Launchd => {
                _ = self.run("launchctl", &["bootout", &format!("{}/{}", launchd_domain(), self.label())], "")
            }
            Scheduler::Cron => return self.set_cron_line(""),
        }
        let mut files = self.files(scheduler).into_iter().filter(|file| file.exists());
        files.try_for_each(|file| {
            std::fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))
        })
    }

    /// Two autohand homes may have the same names.
    fn label(&self) -> String {
        format!("autohand-{}-{:.6}", self.name, crate::base::digest::of_path(&self.host.autohand_home))
    }

    fn unit(&self) -> String {
        format!("{}.timer", self.label())
    }

    fn cron_mark(&self) -> String {
        format!("# {}", self.label())
    }

    fn files(&self, scheduler: Scheduler) -> Vec<PathBuf> {
        let config =
            self.host.var("XDG_CONFIG_HOME").map_or_else(|| self.host.home.join(".config"), PathBuf::from);
        match scheduler {
            Scheduler::Systemd => ["service", "timer"]
                .map(|kind| config.join(format!("systemd/user/{}.{kind}", self.label())))
                .into(),
            Scheduler::Launchd => {
                vec![self.host.home.join(format!("Library/LaunchAgents/{}.plist", self.label()))]
            }
            Scheduler::Cron => Vec::new(),
        }
    }

    /// Every other line stays byte for byte.
    fn set_cron_line(&self, line: &str) -> Result<()> {
        let old = match self.run("crontab", &["-l"], "") {
            Err(error)
                if error.to_string().contains("no crontab") || error.to_string().contains("No such file") =>
            {
                Vec::new()
            }
            listed => listed?,
        };
        let mark = self.cron_mark();
        let others = old
            .split_inclusive(|byte| *byte == b'\n')
            .filter(|it| !it.trim_ascii_end().ends_with(mark.as_bytes()));
        let mut table = Vec::from_iter(others).concat();
        table.extend(table.last().filter(|last| **last != b'\n').map(|_| b'\n'));
        self.run("crontab", &["-"], [&table, line.as_bytes()].concat()).map(drop)
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<()> {
        self.run("systemctl", &[&["--user"], arguments].concat(), "").map(drop)
    }

    fn run(&self, program: &str, arguments: &[&str], input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let mut command =
            Command::new(self.programs.find(program).with_context(|| format!("there is no {program}"))?);
        command
            .args(arguments)
            .env("LC_ALL", "C")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let sent = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_ref()));
        let Output { status, stdout, stderr } = child.wait_with_output()?;
        ensure!(
            status.success(),
            "{program} {}: {}",
            arguments.join(" "),
            String::from_utf8_lossy(&stderr).trim()
        );
        Ok(sent.transpose().map(|_| stdout)?)
    }
}

fn launchd_domain() -> String {
    format!("gui/{}", nix::unistd::getuid())
}

fn property_list(label: &str, times: &Times, words: &[String]) -> String {
    let escaped = |word: &String| word.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let words: String = words.iter().map(|word| format!("<string>{}</string>", escaped(word))).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>\n<key>Label</key><string>{label}</string>\n\
         <key>ProgramArguments</key><array>{words}</array>\n<key>StartCalendarInterval</key><array>\n{}</array>\n</dict></plist>\n",
        times.for_launchd()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_in_a_property_list() {
        let text = property_list("a", &Times::parse("daily").unwrap(), &["/a&b/</string>".into()]);
        let read = "import plistlib, sys; print(plistlib.loads(sys.argv[1].encode()))";
        let printed = Command::new("python3").args(["-c", read, &text]).output().unwrap().stdout;
        let expected = "{'Label': 'a', 'ProgramArguments': ['/a&b/</string>'], 'StartCalendarInterval': [{'Minute': 0, 'Hour': 0}]}\n";
        assert_eq!(String::from_utf8_lossy(&printed), expected);
    }
}
