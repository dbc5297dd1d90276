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
    /// When work has ended, since a wider jail is a fresh one.
    pub fn offer_grants(&mut self) {
        if self.status.mode == Mode::Unrestricted {
            return;
        }
        let mut offers = Vec::new();
        for ruling in std::mem::take(&mut self.denials.fresh) {
            let is_futile = |it: &SessionGrant| self.status.mode.is_read_only() && writes(it);
            let widening = ruling.grant.as_ref().and_then(SessionGrant::of).filter(|it| !is_futile(it));
            if let Some(widening) =
                widening.filter(|it| offers.len() < MAX_OFFERED && !self.denials.offered.contains(it))
            {
                self.denials.offered.push(widening.clone());
                offers.push(self.grant_dialog(&ruling, widening, self.denials.users_line.clone()));
            }
        }
        self.dialogs.extend(offers);
    }

    fn grant_dialog(&self, ruling: &Ruling, widening: SessionGrant, users_line: Option<String>) -> Dialog {
        let look = self.look;
        let mut dialog = self.widening_dialog(&widening);
        dialog.heading.extend(ruling.caveat.map(|caveat| Para::styled("  ", caveat, look.warning)));
        let again = widening.clone();
        dialog.offer(
            'y',
            look.say("Allow for the session, and retry", "本会话内允许并重试"),
            move |app| {
                // The retry shows whether the other grants are still needed.
                app.dialogs.retain(|dialog| dialog.holds_up_work);
                app.denials.offered.clear();
                app.do_next(move |worker| {
                    worker.widen(&again)?;
                    match users_line {
                        Some(line) => worker.shell(&line),
                        None => worker.task(RETRY_WIDENED),
                    }
                });
            },
        );
        dialog.offer('s', look.say("Allow for the session", "本会话内允许"), |app| {
            app.do_next(move |worker| worker.widen(&widening))
        });
        dialog.offer('n', look.say("No", "拒绝"), |_| {});
        dialog.prefer_latest();
        dialog
    }

    /// With what it costs, and no choices yet.
    pub fn widening_dialog(&self, widening: &SessionGrant) -> Dialog {
        let look = &self.look;
        let title = look.say(
            format!("Let the jail {}?", described(widening, look)),
            format!("允许沙箱{}？", described(widening, look)),
        );
        let mut dialog = Dialog::question(title, look);
        dialog.heading.extend(self.narrowing_warning());
        if self.status.running_jobs() > 0 {
            let text = look.say(
                "A wider jail is a fresh one, so the background jobs end.",
                "放宽权限会重启沙箱，后台任务将结束。",
            );
            dialog.heading.push(Para::styled("  ", text, look.warning));
        }
        dialog
    }

    pub fn list_denials(&mut self) {
        if self.denials.recent.is_empty() {
            return self.note(self.look.say("Nothing has been denied.", "没有被拒绝的操作。"));
        }
        let mut menu = Dialog::menu(self.look.say("Recently denied", "最近被拒绝"));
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
        let look = self.look;
        let dialog = match denied {
            Denied::BySandbox(ruling) => {
                self.warn(&ruling.to_string());
                let Some(widening) = ruling.grant.as_ref().and_then(SessionGrant::of) else { return };
                self.grant_dialog(&ruling, widening, None)
            }
            Denied::Call(call, reason) => {
                let mut dialog =
                    Dialog::question(look.say("Allow this once, and retry?", "允许一次并重试？"), &look);
                dialog.evidence = vec![call.heading("  ".into())];
                dialog.evidence.extend(call.in_full(&look));
                dialog.evidence.push(Para::styled("  ", reason, look.faint));
                let text = look.say(
                    "A deny rule still wins, and what leaves the jail is still judged.",
                    "拒绝规则仍然优先，离开沙箱的操作仍需审批。",
                );
                dialog.heading.push(Para::styled("  ", text, look.faint));
                dialog.offer('y', look.say("Allow and retry", "允许并重试"), |app| {
                    app.do_next(|worker| worker.retry(call))
                });
                dialog.offer('n', look.say("No", "拒绝"), |_| {});
                dialog.prefer_latest();
                dialog
            }
        };
        self.dialogs.push_front(dialog.invited());
    }
}

impl Worker {
    pub fn widen(&mut self, widening: &SessionGrant) -> Result<()> {
        self.session.widen(widening, &mut self.relay)?;
        let widening = widening.clone();
        self.relay.tell(move |app| {
            let what = described(&widening, &app.look);
            app.note(&if app.status.mode.is_read_only() && writes(&widening) {
                app.look.say(
                    format!("Once you leave this mode, the jail can {what}."),
                    format!("退出此模式后，沙箱可以{what}。"),
                )
            } else {
                app.look.say(format!("The jail can now {what}."), format!("沙箱现在可以{what}。"))
            });
        });
        Ok(())
    }
}

fn writes(widening: &SessionGrant) -> bool {
    matches!(widening, SessionGrant::WriteFolder(_) | SessionGrant::WriteFile(_))
}

fn described(widening: &SessionGrant, look: &Appearance) -> String {
    let (verb, target) = match widening {
        SessionGrant::Read(path) => (look.say("read", "读取"), path.display().to_string()),
        SessionGrant::WriteFolder(path) => {
            (look.say("write all in", "写入整个目录"), path.display().to_string())
        }
        SessionGrant::WriteFile(path) => (look.say("write", "写入"), path.display().to_string()),
        SessionGrant::Device(path) => (look.say("use the device", "使用设备"), path.display().to_string()),
        SessionGrant::Socket(path) => (look.say("use the socket", "使用套接字"), path.display().to_string()),
        SessionGrant::Domain(entry) => (look.say("connect to", "连接"), entry.clone()),
        SessionGrant::HostPort(port) => {
            (look.say("reach this machine's port", "访问本机端口"), port.to_string())
        }
        SessionGrant::Allowlist => {
            (look.say("reach the hosts in", "访问此设置中的主机"), "sandbox.network.allowedDomains".into())
        }
        SessionGrant::Asking => {
            return look.say("ask you about each host that it wants", "就每个主机向你询问").into();
        }
    };
    format!("{verb} {}", exact_name(&target))
}
