//! What the model asks the user: a question of its own, or whether a plan is approved.

use std::sync::mpsc::Sender;

use super::app::{App, Dialog};
use super::text::{Para, exact_name};
use crate::protocol::{PlanAnswer, UserQuestion};

impl App {
    /// The title is autohand's, so that the model cannot make its question look like an approval.
    pub fn ask_for_model(&mut self, UserQuestion { question, options }: UserQuestion, reply: Sender<String>) {
        let appearance = self.appearance;
        let mut dialog = Dialog::question(appearance.say("The model asks:", "模型提问："), &appearance);
        dialog.details = question.lines().map(|line| Para::styled("  ", line, appearance.accent)).collect();
        for (key, option) in ('1'..).zip(options) {
            let reply = reply.clone();
            dialog.offer(key, exact_name(&option), move |_| _ = reply.send(option));
        }
        let skip = reply.clone();
        dialog.offer_with_text('t', appearance.say("Type an answer", "输入回答"), move |_, text| {
            _ = reply.send(text)
        });
        dialog.offer('n', appearance.say("Let it decide", "由它决定"), move |_| {
            _ = skip.send(String::new())
        });
        dialog.blocks_work = true;
        self.dialogs.push_back(dialog);
    }

    pub fn ask_about_plan(&mut self, plan: &str, reply: Sender<PlanAnswer>) {
        let appearance = self.appearance;
        self.transcript.stream(plan, &appearance);
        self.transcript.end_reply(&appearance);
        let mut dialog = Dialog::question(appearance.say("Approve this plan?", "批准此计划？"), &appearance);
        for (key, label, answer) in [
            (
                'y',
                appearance.say("Yes, and allow all inside the jail", "批准，并允许沙箱内的一切操作"),
                PlanAnswer::AllInJail,
            ),
            (
                'a',
                appearance.say("Yes, and ask about each step", "批准，每一步都询问"),
                PlanAnswer::StepByStep,
            ),
            ('n', appearance.say("No, keep planning", "否，继续规划"), PlanAnswer::No(String::new())),
        ] {
            let reply = reply.clone();
            dialog.offer(key, label, move |_| _ = reply.send(answer));
        }
        dialog.default_to_last();
        let label = appearance.say("No, and say what to change", "否，并说明要改什么");
        dialog.offer_with_text('r', label, move |_, feedback| _ = reply.send(PlanAnswer::No(feedback)));
        dialog.blocks_work = true;
        self.dialogs.push_back(dialog);
    }
}
