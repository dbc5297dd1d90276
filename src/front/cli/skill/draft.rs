//! `autohand --auto-skill`

use anyhow::Result;

use super::workspace::workspace_jail;
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::config::Mode;
use crate::front::cli::stdio::{show, tell};
use crate::front::cli::task::TaskArgs;
use crate::front::output::Plain;
use crate::protocol::Nobody;
use crate::session::{ConversationChoice, Options, Session, Settings};
use crate::toolbox::skills::file_ops::{SkillFileOp, SkillFiles};
use crate::toolbox::skills::{draft, project_skill_dir};

pub fn run(args: &TaskArgs) -> Result<u8> {
    let (host, stop) = (Host::current()?, Stop::default());
    let output = &mut Plain::new(&stop, true).on_stderr();
    let options = Options {
        mode: Some(Mode::Restricted),
        history: ConversationChoice::Unsaved,
        ..args.options(&host)?
    };
    let settings = Settings::load(options, output)?;
    let flags = settings.options.sandbox.clone();
    stop.catch_signals()?;
    let mut session = Session::open(settings, Box::new(Nobody), stop.clone(), output)?;
    let skill_dir = project_skill_dir(&session.workspace().root);
    let drafts = session.run(draft::TASK.into(), output).and_then(|answer| draft::parse(&answer));
    session.close(output)?;
    let drafts = drafts.inspect_err(|error| tell(&format!("{error:#}"))).unwrap_or_default();

    let (jail, mut saved) = (workspace_jail(&host, flags)?, 0);
    for (name, bundle) in drafts {
        let folder = skill_dir.skills().join(&name);
        match (SkillFileOp::Create { skill_dir: skill_dir.clone(), name, bundle })
            .run::<()>(SkillFiles(jail.as_ref()))
        {
            Ok(()) => saved += show(&format!("{}\n", folder.display())).map(|()| 1)?,
            Err(error) => tell(&format!("a draft was not saved: {error:#}")),
        }
    }
    Ok(u8::from(saved == 0))
}
