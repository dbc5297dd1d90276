//! Offers to allow what was denied.

use std::sync::mpsc::Sender;

use anyhow::Result;

use super::app::{App, Dialog};
use super::appearance::Appearance;
use super::denials::Denied;
use super::text::{Para, exact_name};
use super::worker::Worker;
use crate::broker::explain::Ruling;
use crate::protocol::{GrantAnswer, GrantQuestion, SessionGrant};

impl App {
    /// Dropping `reply` answers no, as for a grant that has been offered before.
    pub fn ask_about_grant(&mut self, question: &GrantQuestion, reply: &Sender<GrantAnswer>) {
        let (appearance, grant) = (self.appearance, &question.grant);
        if self.denials.offered.contains(grant) {
            return;
        }
        self.denials.offered.push(grant.clone());
        let mut dialog = self.grant_question(grant);
        dialog.heading.extend(question.caveat.map(|caveat| Para::styled("  ", caveat, appearance.warning)));
        let lasting = match grant {
            SessionGrant::SkillWrites(_) => {
                appearance.say("Yes, until its files change", "在其文件变动前允许")
            }
            _ => appearance.say("Yes, for the session", "本会话内允许"),
        };
        for (key, label, answer) in [
            ('y', lasting, GrantAnswer::Session),
            ('a', appearance.say("Yes, always in this project", "在此项目中始终允许"), GrantAnswer::Always),
            ('n', appearance.say("No", "拒绝"), GrantAnswer::No),
        ] {
            let reply = reply.clone();
            if question.can_save || answer != GrantAnswer::Always {
                dialog.offer(key, label, move |_| _ = reply.send(answer));
            }
        }
        dialog.default_to_last();
        dialog.blocks_work = true;
        self.dialogs.push_back(dialog);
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
                let grant = ruling.grant.as_ref().and_then(SessionGrant::of);
                self.denials.offered.retain(|it| Some(it) != grant.as_ref());
                return self.do_next(|worker| worker.offer_grants(&[ruling]).map(drop));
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

    pub fn note_grant(&mut self, grant: &SessionGrant) {
        let (appearance, what) = (self.appearance, described(grant, &self.appearance));
        self.note(&if self.status.mode.is_read_only() && grant.writes() {
            appearance.say(
                format!("Once you leave this mode, the jail can {what}."),
                format!("退出此模式后，沙箱可以{what}。"),
            )
        } else {
            appearance.say(format!("The jail can now {what}."), format!("沙箱现在可以{what}。"))
        });
    }
}

impl Worker {
    /// For denials outside a task. Says whether a grant was given.
    pub fn offer_grants(&mut self, denials: &[Ruling]) -> Result<bool> {
        let given = self.session.offer_grants(denials, &mut self.relay)?;
        given
            .iter()
            .for_each(|grant| self.note_user_action(format!("The user has let the sandbox {grant}.")));
        Ok(!given.is_empty())
    }
}

fn described(grant: &SessionGrant, appearance: &Appearance) -> String {
    let chinese = match grant {
        SessionGrant::Read(path) => format!("读取 {}", path.display()),
        SessionGrant::WriteFolder(path) => format!("写入整个目录 {}", path.display()),
        SessionGrant::WriteFile(path) => format!("写入 {}", path.display()),
        SessionGrant::Device(path) => format!("使用设备 {}", path.display()),
        SessionGrant::Socket(path) => format!("使用套接字 {}", path.display()),
        SessionGrant::Domain(entry) => format!("连接 {entry}"),
        SessionGrant::HostPort(port) => format!("访问本机端口 {port}"),
        SessionGrant::PublishPort(port) => format!("在本机提供服务： localhost:{port}"),
        SessionGrant::SkillWrites(name) => format!("允许此技能的脚本修改工作区： {name}"),
        SessionGrant::Allowlist => "访问此设置中的主机 sandbox.network.allowedDomains".into(),
        SessionGrant::Asking => "就每个主机向你询问".into(),
    };
    exact_name(&appearance.say(grant.to_string(), chinese))
}
