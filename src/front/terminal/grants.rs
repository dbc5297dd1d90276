//! Offers to allow what was denied.

use anyhow::Result;

use super::app::{App, Dialog};
use super::appearance::Appearance;
use super::denials::Denied;
use super::text::{Para, exact_name};
use super::worker::{RETRY_WIDENED, Worker};
use crate::broker::explain::Ruling;
use crate::config::Mode;
use crate::session::SessionGrant;

const MAX_OFFERED: usize = 3;

impl App {
    /// Call it when work has ended, since widening restarts the jail.
    pub fn offer_grants(&mut self) {
        if self.status.mode == Mode::Unrestricted {
            return;
        }
        let mut offers = Vec::new();
        for ruling in std::mem::take(&mut self.denials.fresh) {
            let is_futile = |it: &SessionGrant| self.status.mode.is_read_only() && writes(it);
            let grant = ruling.grant.as_ref().and_then(SessionGrant::of).filter(|it| !is_futile(it));
            if let Some(grant) =
                grant.filter(|it| offers.len() < MAX_OFFERED && !self.denials.offered.contains(it))
            {
                self.denials.offered.push(grant.clone());
                offers.push(self.grant_dialog(&ruling, grant, self.denials.users_line.clone()));
            }
        }
        self.dialogs.extend(offers);
    }

    fn grant_dialog(&self, ruling: &Ruling, grant: SessionGrant, users_line: Option<String>) -> Dialog {
        let appearance = self.appearance;
        let mut dialog = self.grant_question(&grant);
        dialog.heading.extend(ruling.caveat.map(|caveat| Para::styled("  ", caveat, appearance.warning)));
        let (again, is_for_skill) = (grant.clone(), matches!(grant, SessionGrant::SkillWrites(_)));
        if let SessionGrant::PublishPort(_) = grant {
            let label = appearance.say("Yes, for the session", "本会话内允许");
            dialog.offer('y', label, |app| app.do_next(move |worker| worker.widen(&grant)));
            dialog.offer('n', appearance.say("No", "拒绝"), |_| {});
            dialog.default_to_last();
            return dialog;
        }
        let [and_retry, allow] = match is_for_skill {
            true => [
                ("Allow until its files change, and retry", "在其文件变动前允许，并重试"),
                ("Allow until its files change", "在其文件变动前允许"),
            ],
            false => [
                ("Allow for the session, and retry", "本会话内允许并重试"),
                ("Allow for the session", "本会话内允许"),
            ],
        }
        .map(|(english, chinese)| appearance.say(english, chinese));
        dialog.offer('y', and_retry, move |app| {
            // The retry shows whether the other grants are still needed.
            app.dialogs.retain(|dialog| dialog.blocks_work);
            app.denials.offered.clear();
            app.do_next(move |worker| {
                worker.widen(&again)?;
                match users_line {
                    Some(line) => worker.shell(&line),
                    None => worker.task(RETRY_WIDENED),
                }
            });
        });
        dialog.offer('s', allow, |app| app.do_next(move |worker| worker.widen(&grant)));
        dialog.offer('n', appearance.say("No", "拒绝"), |_| {});
        dialog.default_to_last();
        dialog
    }

    /// The question about a grant, with its warnings and no choices yet.
    pub fn grant_question(&self, grant: &SessionGrant) -> Dialog {
        let appearance = &self.appearance;
        let title = appearance.say(
            format!("Let the jail {}?", described(grant, appearance)),
            format!("允许沙箱{}？", described(grant, appearance)),
        );
        let mut dialog = Dialog::question(title, appearance);
        dialog.heading.extend(self.narrowing_warning());
        if grant.ends_jobs() && self.status.running_jobs() > 0 {
            let text = appearance.say(
                "A wider jail is a fresh one, so the background jobs end.",
                "放宽权限会重启沙箱，后台任务将结束。",
            );
            dialog.heading.push(Para::styled("  ", text, appearance.warning));
        }
        dialog
    }

    pub fn list_denials(&mut self) {
        if self.denials.recent.is_empty() {
            return self.note(self.appearance.say("Nothing has been denied.", "没有被拒绝的操作。"));
        }
        let mut menu = Dialog::menu(self.appearance.say("Recently denied", "最近被拒绝"));
        for denied in self.denials.recent.clone() {
            let label = match &denied {
                Denied::BySandbox(ruling) => {
                    let (verb, target) = ruling.attempt.verb_and_target();
                    format!("{verb} {}", exact_name(&target))
                }
                Denied::Call(call, _) => call.title(),
            };
            menu.offer(None, label, |app| app.review(denied));
        }
        self.dialogs.push_front(menu);
    }

    fn review(&mut self, denied: Denied) {
        let appearance = self.appearance;
        let dialog = match denied {
            Denied::BySandbox(ruling) => {
                self.warn(&ruling.to_string());
                let Some(grant) = ruling.grant.as_ref().and_then(SessionGrant::of) else { return };
                self.grant_dialog(&ruling, grant, None)
            }
            Denied::Call(call, reason) => {
                let mut dialog = Dialog::question(
                    appearance.say("Allow this once, and retry?", "允许一次并重试？"),
                    &appearance,
                );
                dialog.details = vec![call.heading("  ".into())];
                dialog.details.extend(call.in_full(&appearance));
                dialog.details.push(Para::styled("  ", reason, appearance.faint));
                let text = appearance.say(
                    "A deny rule still wins, and what leaves the jail is still judged.",
                    "拒绝规则仍然优先，离开沙箱的操作仍需审批。",
                );
                dialog.heading.push(Para::styled("  ", text, appearance.faint));
                dialog.offer('y', appearance.say("Allow and retry", "允许并重试"), |app| {
                    app.do_next(|worker| worker.retry(call))
                });
                dialog.offer('n', appearance.say("No", "拒绝"), |_| {});
                dialog.default_to_last();
                dialog
            }
        };
        self.dialogs.push_front(dialog.requested());
    }
}

impl Worker {
    pub fn widen(&mut self, grant: &SessionGrant) -> Result<()> {
        self.session.widen(grant, &mut self.relay)?;
        let grant = grant.clone();
        self.relay.tell(move |app| {
            let what = described(&grant, &app.appearance);
            app.note(&if app.status.mode.is_read_only() && writes(&grant) {
                app.appearance.say(
                    format!("Once you leave this mode, the jail can {what}."),
                    format!("退出此模式后，沙箱可以{what}。"),
                )
            } else {
                app.appearance.say(format!("The jail can now {what}."), format!("沙箱现在可以{what}。"))
            });
        });
        Ok(())
    }
}

fn writes(grant: &SessionGrant) -> bool {
    matches!(grant, SessionGrant::WriteFolder(_) | SessionGrant::WriteFile(_) | SessionGrant::SkillWrites(_))
}

fn described(grant: &SessionGrant, appearance: &Appearance) -> String {
    let (verb, target) = match grant {
        SessionGrant::Read(path) => (appearance.say("read", "读取"), path.display().to_string()),
        SessionGrant::WriteFolder(path) => {
            (appearance.say("write all in", "写入整个目录"), path.display().to_string())
        }
        SessionGrant::WriteFile(path) => (appearance.say("write", "写入"), path.display().to_string()),
        SessionGrant::Device(path) => {
            (appearance.say("use the device", "使用设备"), path.display().to_string())
        }
        SessionGrant::Socket(path) => {
            (appearance.say("use the socket", "使用套接字"), path.display().to_string())
        }
        SessionGrant::Domain(entry) => (appearance.say("connect to", "连接"), entry.clone()),
        SessionGrant::HostPort(port) => {
            (appearance.say("reach this machine's port", "访问本机端口"), port.to_string())
        }
        SessionGrant::PublishPort(port) => {
            (appearance.say("serve you on", "在本机提供服务："), format!("localhost:{port}"))
        }
        SessionGrant::SkillWrites(name) => (
            appearance.say("change the workspace for the scripts of", "允许此技能的脚本修改工作区："),
            name.clone(),
        ),
        SessionGrant::Allowlist => (
            appearance.say("reach the hosts in", "访问此设置中的主机"),
            "sandbox.network.allowedDomains".into(),
        ),
        SessionGrant::Asking => {
            return appearance.say("ask you about each host that it wants", "就每个主机向你询问").into();
        }
    };
    format!("{verb} {}", exact_name(&target))
}
