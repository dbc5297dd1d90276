//! `/model`, `/provider` and `/cost`

use anyhow::Result;
use clap::ValueEnum;

use super::app::Dialog;
use super::text::exact_name;
use super::worker::Worker;
use crate::config::{ProviderKind, Thinking};
use crate::protocol::Usage;
use crate::provider::ModelChoice;

impl Worker {
    fn switch(&mut self, choice: ModelChoice) -> Result<()> {
        self.session.set_model(choice, &mut self.relay)?;
        let endpoint = self.session.endpoint();
        let now = format!("{} · {endpoint}", endpoint.model);
        self.relay.tell(move |app| app.note(&now));
        Ok(())
    }

    pub fn model(&mut self, name: &str) -> Result<()> {
        if !name.is_empty() {
            return self.switch(ModelChoice { model: Some(name.into()), ..ModelChoice::default() });
        }
        let listed = self.session.models()?;
        self.relay.tell(|app| {
            let (appearance, status) = (app.appearance, &app.status);
            let mut menu = Dialog::menu(format!("{} · {}", status.model, status.provider));
            menu.offer_with_text(
                'm',
                appearance.say("Another model, by name", "按名称切换模型"),
                |app, name| {
                    app.do_next(move |worker| worker.model(name.trim()));
                },
            );
            for (key, level) in ('1'..).zip(Thinking::value_variants().iter().copied()) {
                let name = level.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
                menu.offer(
                    key,
                    format!("{} {name}", appearance.say("Thinking:", "思考档位：")),
                    move |app| {
                        app.do_next(move |worker| {
                            worker.switch(ModelChoice { thinking: Some(level), ..ModelChoice::default() })
                        });
                    },
                );
            }
            for name in listed {
                menu.offer(None, exact_name(&name), |app| app.do_next(move |worker| worker.model(&name)));
            }
            app.dialogs.push_front(menu);
        });
        Ok(())
    }

    pub fn cost(&mut self) -> Result<()> {
        let Usage { input_tokens, output_tokens, cache_read_tokens: read, cache_write_tokens: written } =
            self.session.usage();
        self.relay.tell(move |app| {
            app.note(&app.appearance.say(
                format!("{input_tokens} tokens in ({read} read from the cache, {written} written to it), {output_tokens} out."),
                format!("输入 {input_tokens} 个 token（缓存命中 {read}，写入缓存 {written}），输出 {output_tokens} 个。"),
            ));
        });
        Ok(())
    }

    pub fn provider(&mut self, name: &str) -> Result<()> {
        if !name.is_empty() {
            return self.switch(ModelChoice { provider: Some(name.into()), ..ModelChoice::default() });
        }
        let profiles = self.session.settings().config.providers.keys().cloned();
        let names: Vec<String> = profiles.chain(ProviderKind::all().map(|kind| kind.name().into())).collect();
        self.relay.tell(|app| {
            let mut menu = Dialog::menu(app.appearance.say("Provider", "服务商"));
            for name in names {
                let is_current = name == app.status.provider;
                menu.offer(None, name.clone(), |app| app.do_next(move |worker| worker.provider(&name)));
                if is_current {
                    menu.default_to_last();
                }
            }
            app.dialogs.push_front(menu);
        });
        Ok(())
    }
}
