//! Keeps an index in step with its documents, and searches it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use super::index::{Document, Index, Indexed, Place, Vector};
use super::text::{Layout, passages};
use crate::base::files::create_private;
use crate::base::stop::{Stop, Stopped};
use crate::config::Secrets;
use crate::protocol::Observer;
use crate::provider::Embedder;

const BATCH_BYTES: u64 = 4 << 20;
/// Embedding is slow, and a kill loses the batch.
const BATCH_BYTES_WITH_VECTORS: u64 = 64 << 10;
const BATCH_FILES: usize = 2000;
const CANDIDATES: usize = 30;
pub const HITS: usize = 8;
/// The usual constant of reciprocal rank fusion.
const RANK_OFFSET: f32 = 60.0;
const NOTICE_INTERVAL: Duration = Duration::from_secs(1);
const SAMPLE: &str = "Is this the model that has made the index?";

pub struct Listed {
    pub name: String,
    /// It differs after any change. `None` if that cannot be promised yet.
    pub stamp: Option<u64>,
    pub bytes: u64,
}

pub trait Documents {
    const LAYOUT: Layout;

    fn list(&mut self) -> Result<Vec<Listed>>;

    /// The text of each, or why it has none.
    fn read(&mut self, names: &[&str]) -> Result<Vec<Result<String, String>>>;

    fn path_of(&self, name: &str) -> PathBuf;
}

#[derive(Serialize)]
pub struct Hit {
    pub path: String,
    pub line: usize,
    pub text: String,
}

/// What an update has found.
#[derive(Default)]
pub struct IndexReport {
    pub files: usize,
    /// Each with its path and the cause.
    pub unreadable: Vec<String>,
}

pub struct Searcher<'a> {
    pub stop: &'a Stop,
    pub observer: &'a mut dyn Observer,
    /// After this, what is not indexed yet is left for the next search.
    deadline: Option<Instant>,
    /// With its vector for [`SAMPLE`].
    model: Option<(Embedder, Vector)>,
    /// A provider's error may repeat its key.
    secrets: Secrets,
}

impl<'a> Searcher<'a> {
    pub fn new(
        embedder: Result<Option<Embedder>>,
        secrets: Secrets,
        deadline: Option<Instant>,
        stop: &'a Stop,
        observer: &'a mut dyn Observer,
    ) -> Result<Self> {
        let mut searcher = Self { stop, observer, deadline, model: None, secrets };
        let with_sample = |embedder: Embedder| {
            let sample = Vector::of(&embedder.embed_passages(&[SAMPLE.into()], stop)?.concat());
            Ok((embedder, sample))
        };
        searcher.model = searcher.or_words_alone(embedder.and_then(|it| it.map(with_sample).transpose()))?;
        Ok(searcher)
    }

    fn or_words_alone<T>(&mut self, result: Result<Option<T>>) -> Result<Option<T>> {
        match result {
            Err(error) if !error.is::<Stopped>() => {
                let cause = self.secrets.redact(&format!("{error:#}"));
                self.observer
                    .notice(&format!("the search is by words alone, since the embeddings failed: {cause}"));
                self.model = None;
                Ok(None)
            }
            result => result,
        }
    }

    pub fn embed_query(&mut self, query: &str) -> Result<Option<Vector>> {
        let numbers =
            self.model.as_ref().map(|(embedder, _)| embedder.embed_query(query, self.stop)).transpose();
        Ok(self.or_words_alone(numbers)?.map(|numbers| Vector::of(&numbers)))
    }

    /// Brings the index in `file` up to date, and then does `work`. A damaged index is made again.
    pub fn with_index<D: Documents, T>(
        &mut self,
        file: &Path,
        documents: &mut D,
        work: impl Fn(&Index, &mut D, IndexReport) -> Result<T>,
    ) -> Result<T> {
        let mut attempt = |searcher: &mut Self| {
            file.parent().map(create_private).transpose()?;
            let mut index = Index::open(file)?;
            let report = searcher.update(&mut index, documents, file)?;
            work(&index, documents, report)
        };
        match attempt(self) {
            Err(error) if error.downcast_ref().is_some_and(Index::is_damage) => {
                self.observer
                    .notice(&format!("the index {} is damaged, and is made again: {error}", file.display()));
                std::fs::remove_file(file)?;
                attempt(self)
            }
            result => result,
        }
        .map_err(|error| match error.is::<rusqlite::Error>() {
            true => error.context(format!("cannot use the index {}", file.display())),
            false => error,
        })
    }

    fn update<D: Documents>(
        &mut self,
        index: &mut Index,
        documents: &mut D,
        file: &Path,
    ) -> Result<IndexReport> {
        if let Some((embedder, sample)) = &self.model
            && index.use_model(embedder.model(), sample)?
        {
            self.observer
                .notice(&format!("the index {} is from another model, and is made again", file.display()));
        }
        let (listed, mut known) = (documents.list()?, index.files()?);
        let mut due = Vec::new();
        for document in &listed {
            let is_current = |Indexed { stamp, has_vectors }: &Indexed| {
                stamp.is_some() && *stamp == document.stamp && (*has_vectors || self.model.is_none())
            };
            match known.remove(&document.name) {
                Some(indexed) if is_current(&indexed) => {}
                indexed => due.push((document, indexed.is_some())),
            }
        }
        if !known.is_empty() {
            index.change(&Vec::from_iter(known.keys().map(String::as_str)), &[])?;
        }

        let (mut report, mut rest, mut told) =
            (IndexReport { files: listed.len(), ..IndexReport::default() }, &due[..], Instant::now());
        while !rest.is_empty() {
            self.stop.check()?;
            let progress = format!("{} of {} files", due.len() - rest.len(), due.len());
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                self.observer.notice(&format!("only {progress} are indexed so far; the next search goes on"));
                break;
            } else if told.elapsed() > NOTICE_INTERVAL {
                self.observer.notice(&format!("indexing: {progress}"));
                told = Instant::now();
            }
            let (mut size, room) =
                (0, if self.model.is_some() { BATCH_BYTES_WITH_VECTORS } else { BATCH_BYTES });
            let fits = |(document, _): &&(&Listed, bool)| {
                size += document.bytes;
                size - document.bytes < room
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take(BATCH_FILES).take_while(fits).count());
            self.add(batch, index, documents, &mut report)?;
        }
        Ok(report)
    }

    /// The flag beside each file in `batch` is true if the index already has a version of it.
    fn add<D: Documents>(
        &mut self,
        batch: &[(&Listed, bool)],
        index: &mut Index,
        documents: &mut D,
        report: &mut IndexReport,
    ) -> Result<()> {
        let texts = documents.read(&Vec::from_iter(batch.iter().map(|(listed, _)| &*listed.name)))?;
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for ((Listed { name, stamp, .. }, is_indexed), text) in batch.iter().zip(&texts) {
            match text {
                Ok(text) => added.push(Document {
                    name,
                    stamp: *stamp,
                    text,
                    passages: passages(text, D::LAYOUT),
                    vectors: None,
                }),
                Err(cause) => {
                    report.unreadable.push(format!("{}: {cause}", documents.path_of(name).display()));
                    removed.extend(is_indexed.then_some(&**name));
                }
            }
        }
        let embedded = self.embed(&mut added, documents);
        self.or_words_alone(embedded.map(Some))?;
        if added.is_empty() && removed.is_empty() { Ok(()) } else { Ok(index.change(&removed, &added)?) }
    }

    /// A file that the server refuses gets no vectors, and does not keep the others from theirs.
    fn embed(&mut self, batch: &mut [Document<'_>], documents: &impl Documents) -> Result<()> {
        let Some((embedder, _)) = &self.model else { return Ok(()) };
        let texts = batch.iter().flat_map(|it| it.passages.iter().map(|range| &it.text[range.clone()]));
        let texts = Vec::from_iter(texts.map(|text| self.secrets.redact(text)));
        match (embedder.embed_passages(&texts, self.stop), batch) {
            (Ok(numbers), batch) => {
                let mut vectors = numbers.iter().map(|numbers| Vector::of(numbers));
                for document in batch {
                    document.vectors = Some(vectors.by_ref().take(document.passages.len()).collect());
                }
            }
            (Err(error), _) if !Embedder::is_refusal(&error) => return Err(error),
            (Err(error), [only]) => {
                let (path, cause) =
                    (documents.path_of(only.name), self.secrets.redact(&format!("{error:#}")));
                self.observer.notice(&format!("{} is indexed by words alone: {cause}", path.display()));
                only.vectors = Some(Vec::new());
            }
            (Err(_), batch) => batch.chunks_mut(1).try_for_each(|one| self.embed(one, documents))?,
        }
        Ok(())
    }
}

pub struct Query<'a> {
    pub text: &'a str,
    pub vector: Option<Vector>,
    pub is_withheld: &'a dyn Fn(&Path) -> bool,
}

impl Query<'_> {
    /// The best first.
    pub fn hits(&self, index: &Index, documents: &mut impl Documents) -> Result<Vec<Hit>> {
        let by_meaning =
            self.vector.as_ref().map(|vector| index.by_meaning(vector, CANDIDATES)).transpose()?;
        let mut scores = HashMap::<i64, f32>::new();
        for ranked in [index.by_words(self.text, CANDIDATES)?, by_meaning.unwrap_or_default()] {
            for (rank, id) in ranked.into_iter().enumerate() {
                *scores.entry(id).or_default() += 1.0 / (RANK_OFFSET + rank as f32);
            }
        }
        let mut ranked = Vec::from_iter(scores);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let places = ranked.into_iter().filter_map(|(id, _)| index.place(id).transpose());
        let mut places = places.collect::<Result<Vec<_>, _>>()?;
        places.retain(|place| !(self.is_withheld)(&documents.path_of(&place.file)));
        places.truncate(HITS);

        let names = Vec::from_iter(BTreeSet::from_iter(places.iter().map(|place| &*place.file)));
        let texts: HashMap<_, _> =
            names.iter().copied().zip(documents.read(&names).context("cannot read the passages")?).collect();
        let hit = |place: &Place| {
            let (text, line) = place.in_text(texts.get(&*place.file)?.as_ref().ok()?)?;
            Some(Hit {
                path: documents.path_of(&place.file).to_string_lossy().into(),
                line,
                text: text.trim_end().into(),
            })
        };
        Ok(places.iter().filter_map(hit).collect())
    }
}
