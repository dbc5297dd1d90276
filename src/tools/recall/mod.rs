//! Searches knowledge bases, memory and past sessions, by words and, with an embedding model, by meaning.

mod collection;
mod history;
mod index;
mod knowledge;
mod text;

use std::fmt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::Access;

use self::collection::{Documents, HITS, Query, Searcher};
pub use self::collection::{Hit, IndexReport};
use self::history::{Notes, Sessions};
use self::knowledge::Folder;
pub use self::knowledge::KnowledgeBase;
pub use self::text::terms;
use super::{ToolContext, memory};
use crate::base::digest;
use crate::base::files::is_within_any;
use crate::base::host::Host;
use crate::base::stop::{Stop, Stopped};
use crate::broker::settings::SandboxFlags;
use crate::config::{self, PathPattern};
use crate::protocol::Observer;
use crate::provider::Embedder;

const MAX_QUERY_BYTES: usize = 2000;

#[derive(Clone)]
pub struct Recall {
    pub host: Host,
    /// For the config file and the backend.
    pub flags: SandboxFlags,
}

impl Recall {
    pub fn index(
        &self,
        base: &KnowledgeBase,
        stop: &Stop,
        observer: &mut dyn Observer,
    ) -> Result<IndexReport> {
        let folder = &mut Folder::open(&base.folder, &self.host, &self.flags, stop)?;
        self.searcher(None, stop, observer)?.with_index(
            &base.index_file(&self.host),
            folder,
            |_, _, report| Ok(report),
        )
    }

    /// For the user.
    pub fn search(
        &self,
        text: &str,
        bases: Vec<KnowledgeBase>,
        stop: &Stop,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Hit>> {
        let searcher = &mut self.searcher(None, stop, observer)?;
        let query = query(text, searcher, &|_| false)?;
        let mut found = Vec::from_iter(bases.iter().map(|base| self.in_base(base, &query, searcher)));
        if found.iter().all(Result::is_err) {
            found.pop().transpose()?;
        }
        merged(found, searcher.observer)
    }

    /// For the model of `session`. What its jail hides, or a rule has `withheld`, is passed over.
    pub fn recall(
        &self,
        text: &str,
        session: &str,
        withheld: &[PathPattern],
        context: ToolContext<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Hit>> {
        let searcher =
            &mut self.searcher(Some(Instant::now() + context.time_limit), context.stop, observer)?;
        let (spec, home) = (context.broker.spec(), &self.host.autohand_home);
        let mut hidden = spec.real_paths(Access::Hidden)?;
        // A task in a copy or a worktree has the real workspace hidden only so that it works in the right place.
        hidden.retain(|path| spec.origin().is_none_or(|origin| origin.root != *path));
        let is_withheld = |path: &Path| {
            let in_copy =
                path.strip_prefix(spec.lasting_root()).map(|rest| context.workspace.root.join(rest));
            let names = [path, in_copy.as_deref().unwrap_or(path)];
            is_within_any(path, &hidden)
                || withheld.iter().any(|it| names.iter().any(|name| it.matches(name)))
        };
        let in_bases = query(text, searcher, &is_withheld)?;
        let in_history = Query { is_withheld: &|_| false, vector: in_bases.vector.clone(), ..in_bases };

        let own = home.join(knowledge::FOLDER).join(digest::of_path(spec.lasting_root()));
        let sessions =
            Sessions { folder: home.join("sessions"), workspace: spec.lasting_root(), current: session };
        let mut found = vec![
            hits(
                &own.with_extension("memory.index"),
                Notes(memory::files(withheld, context)),
                &in_history,
                searcher,
            ),
            hits(&own.with_extension("sessions.index"), sessions, &in_history, searcher),
        ];
        found.splice(
            ..0,
            KnowledgeBase::all(&self.host).into_iter().map(|base| self.in_base(&base?, &in_bases, searcher)),
        );
        merged(found, searcher.observer)
    }

    fn in_base(
        &self,
        base: &KnowledgeBase,
        query: &Query<'_>,
        searcher: &mut Searcher<'_>,
    ) -> Result<Vec<Hit>> {
        Folder::open(&base.folder, &self.host, &self.flags, searcher.stop)
            .and_then(|folder| hits(&base.index_file(&self.host), folder, query, searcher))
            .with_context(|| format!("the knowledge base {} is not searched", base.name))
    }

    /// Only the user's own config says where texts are sent.
    fn searcher<'a>(
        &self,
        deadline: Option<Instant>,
        stop: &'a Stop,
        observer: &'a mut dyn Observer,
    ) -> Result<Searcher<'a>> {
        let config = config::load(&self.host, self.flags.config.as_deref())?;
        Searcher::new(
            Embedder::connect(&self.host, &config, stop),
            config.secrets(&self.host),
            deadline,
            stop,
            observer,
        )
    }
}

fn query<'a>(
    text: &'a str,
    searcher: &mut Searcher<'_>,
    is_withheld: &'a dyn Fn(&Path) -> bool,
) -> Result<Query<'a>> {
    ensure!(
        text.len() <= MAX_QUERY_BYTES && !terms(text).is_empty(),
        "a query has a word, and at most {MAX_QUERY_BYTES} bytes"
    );
    Ok(Query { text, vector: searcher.embed_query(text)?, is_withheld })
}

fn hits(
    file: &Path,
    mut documents: impl Documents,
    query: &Query<'_>,
    searcher: &mut Searcher<'_>,
) -> Result<Vec<Hit>> {
    searcher.with_index(file, &mut documents, |index, documents, _| query.hits(index, documents))
}

/// The scores of two indexes cannot be compared, so the best of each come first, and then the second best.
/// One that has failed does not keep the others from being shown.
fn merged(lists: Vec<Result<Vec<Hit>>>, observer: &mut dyn Observer) -> Result<Vec<Hit>> {
    let (count, mut ranked) = (HITS.max(lists.len()), Vec::new());
    for list in lists {
        match list {
            Ok(hits) => ranked.extend(hits.into_iter().enumerate()),
            Err(error) if error.is::<Stopped>() => return Err(error),
            Err(error) => observer.notice(&format!("{error:#}")),
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ranked.into_iter().take(count).map(|(_, hit)| hit).collect())
}

/// The text is indented, so that it cannot pass for a citation.
impl fmt::Display for Hit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}:{}", self.path.replace('\n', "\\n"), self.line)?;
        self.text.lines().try_for_each(|line| writeln!(out, "    {line}"))
    }
}
