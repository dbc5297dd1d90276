//! `autohand --permissions` and `--about`

use std::path::Path;

use anyhow::Result;

use super::stdio::{NoticePrinter, one_line, show};
use super::task::TaskArgs;
use crate::base::host::Host;
use crate::config::{Effect, UserFile};
use crate::session::Settings;

pub fn permissions(args: &TaskArgs) -> Result<u8> {
    let settings = Settings::load(args.options(&Host::current()?)?, &mut NoticePrinter)?;
    let Settings { config, workspace, .. } = &settings;
    let (permissions, rules) = (settings.permissions(&settings.jail()?), config.permissions.all_rules());
    let file = config.file.as_ref().map_or("none".into(), |file| file.display().to_string());
    let tools: Vec<_> = permissions.tools().map(|tool| tool.name()).collect();
    let mut report = format!(
        "Mode:       {}\nWorkspace:  {}\nConfig:     {file}\nTools:      {}\n",
        permissions.mode(),
        workspace.root.display(),
        tools.join(", ")
    );
    for (heading, effect) in
        [("Allowed", Effect::Allow), ("Always asked", Effect::Prompt), ("Denied", Effect::Deny)]
    {
        let matchers: Vec<_> =
            rules.iter().filter(|rule| rule.effect == effect).map(|rule| &rule.matcher).collect();
        report.push_str(&format!("\n{heading} ({})\n", matchers.len()));
        for matcher in matchers {
            let is_ignored = effect == Effect::Allow && permissions.auto_mode_ignores(matcher);
            let remark = if is_ignored { "  (set aside for commands in auto mode)" } else { "" };
            report.push_str(&format!("  {}{remark}\n", one_line(&matcher.to_string())));
        }
    }
    show(&format!("{report}\nAlways blocked: sudo, mkfs, and removing the root or home folder.\n"))?;
    Ok(0)
}

pub fn about(config_file: Option<&Path>) -> Result<u8> {
    let host = Host::current()?;
    show(&format!(
        "autohand {} ({} {})\n{}.\nLicense:  {}\nConfig:   {}\nData:     {}\n\n\
         It sends no telemetry. `autohand sandbox check` tries the jail on this machine.\n",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::OS,
        std::env::consts::ARCH,
        env!("CARGO_PKG_DESCRIPTION"),
        env!("CARGO_PKG_LICENSE"),
        UserFile::location(&host, config_file)?.display(),
        host.autohand_home.display(),
    ))?;
    Ok(0)
}
