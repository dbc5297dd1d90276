//! One collection's index, in SQLite: its full-text search ranks by BM25, and its transactions survive a kill.
//!
//! It holds terms, vectors and places, and no text. So it can always be made again, and what is shown is read afresh.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Result, TransactionBehavior, params};

use super::text::{normalised, terms};
use crate::base::digest;

/// An index of another version is made again.
const VERSION: u32 = 1;
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stamp INTEGER, has_vectors INTEGER) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, file TEXT, start INTEGER, end INTEGER, digest INTEGER);
    CREATE INDEX IF NOT EXISTS by_file ON passages (file);
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (terms, content='', contentless_delete=1, tokenize='porter unicode61');
    CREATE TABLE IF NOT EXISTS vectors (id INTEGER PRIMARY KEY, vector BLOB);
    CREATE TABLE IF NOT EXISTS model (name TEXT, sample BLOB);";
const MAX_TERMS: usize = 64;
/// A term in more passages than this, and in a tenth of all, says little and takes long to rank.
const COMMON_FROM: i64 = 2000;

pub struct Index(Connection);

/// A signed byte for each number, after the factor that gives the vector a length of 1.
#[derive(Clone)]
pub struct Vector(Vec<u8>);

pub struct Document<'a> {
    pub name: &'a str,
    /// `None` has it read again next time.
    pub stamp: Option<u64>,
    pub text: &'a str,
    pub passages: Vec<Range<usize>>,
    /// One for each passage.
    pub vectors: Option<Vec<Vector>>,
}

pub struct Indexed {
    pub stamp: Option<u64>,
    pub has_vectors: bool,
}

pub struct Place {
    pub file: String,
    range: Range<usize>,
    digest: u64,
}

impl Place {
    /// The passage and the number of its first line, if `text` still has it there.
    pub fn in_text<'a>(&self, text: &'a str) -> Option<(&'a str, usize)> {
        let passage = text.get(self.range.clone()).filter(|it| digest::number_of(it) == self.digest)?;
        Some((passage, crate::base::text::line_number(text.as_bytes(), self.range.start)))
    }
}

impl Vector {
    pub fn of(numbers: &[f32]) -> Self {
        let length = numbers.iter().map(|it| it * it).sum::<f32>().sqrt();
        let largest = numbers.iter().fold(f32::MIN_POSITIVE, |largest, it| largest.max(it.abs()));
        let steps = numbers.iter().map(|it| (it / largest * 127.0).round() as i8 as u8);
        Self((largest / 127.0 / length).to_le_bytes().into_iter().chain(steps).collect())
    }

    /// The cosine. `None` if they differ in size.
    fn similarity(&self, other: &[u8]) -> Option<f32> {
        let ((own_scale, own), (scale, other)) = (self.0.split_first_chunk()?, other.split_first_chunk()?);
        let product: i32 =
            own.iter().zip(other).map(|(a, b)| i32::from(*a as i8) * i32::from(*b as i8)).sum();
        (own.len() == other.len())
            .then(|| product as f32 * f32::from_le_bytes(*own_scale) * f32::from_le_bytes(*scale))
    }
}

impl Index {
    pub fn open(file: &Path) -> Result<Self> {
        let connection = Connection::open(file)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            VERSION => {}
            0 => connection.execute_batch(&format!(
                "BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {VERSION}; COMMIT"
            ))?,
            _ => return Err(rusqlite::Error::InvalidQuery),
        }
        Ok(Self(connection))
    }

    /// Whether a new index would help, as it would not on a full disk.
    pub fn is_damage(error: &rusqlite::Error) -> bool {
        error.sqlite_error_code().is_none_or(|code| {
            matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
        })
    }

    pub fn files(&self) -> Result<HashMap<String, Indexed>> {
        let mut query = self.0.prepare("SELECT name, stamp, has_vectors FROM files")?;
        let rows = query.query_map([], |row| {
            let stamp = row.get::<_, Option<i64>>(1)?.map(i64::cast_unsigned);
            Ok((row.get(0)?, Indexed { stamp, has_vectors: row.get(2)? }))
        });
        rows?.collect()
    }

    /// Drops the vectors of any other model, and says whether there were some. A server can have another model
    /// under the same name, so `sample` is what it makes of a fixed text.
    pub fn use_model(&mut self, name: &str, sample: &Vector) -> Result<bool> {
        let stored =
            self.0.query_row("SELECT name, sample FROM model", [], |row| Ok((row.get(0)?, row.get(1)?)));
        let stored: Option<(String, Vec<u8>)> = stored.optional()?;
        if stored.as_ref().is_some_and(|(its, old)| its == name && sample.similarity(old) > Some(0.99)) {
            return Ok(false);
        }
        let change = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        change.execute_batch("DELETE FROM vectors; DELETE FROM model; UPDATE files SET has_vectors = 0")?;
        change.execute("INSERT INTO model VALUES (?, ?)", params![name, sample.0])?;
        change.commit().map(|()| stored.is_some())
    }

    /// All of it happens, or nothing.
    pub fn change(&mut self, removed: &[&str], added: &[Document<'_>]) -> Result<()> {
        let change = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut find = change.prepare("DELETE FROM passages WHERE file = ? RETURNING id")?;
        let mut statements = [
            "DELETE FROM words WHERE rowid = ?",
            "DELETE FROM vectors WHERE id = ?",
            "DELETE FROM files WHERE name = ?",
            "INSERT INTO files VALUES (?, ?, ?)",
            "INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)",
            "INSERT INTO words (rowid, terms) VALUES (?, ?)",
            "INSERT INTO vectors VALUES (?, ?)",
        ]
        .map(|sql| change.prepare(sql));
        let [
            Ok(remove_words),
            Ok(remove_vector),
            Ok(remove_file),
            Ok(add_file),
            Ok(add_passage),
            Ok(add_words),
            Ok(add_vector),
        ] = &mut statements
        else {
            return Err(rusqlite::Error::InvalidQuery);
        };
        for name in removed.iter().copied().chain(added.iter().map(|document| document.name)) {
            for id in find.query_map([name], |row| row.get(0))?.collect::<Result<Vec<i64>>>()? {
                remove_words.execute([id]).and_then(|_| remove_vector.execute([id]))?;
            }
            remove_file.execute([name])?;
        }
        for Document { name, stamp, text, passages, vectors } in added {
            add_file.execute(params![name, stamp.map(u64::cast_signed), vectors.is_some()])?;
            for (number, range) in passages.iter().enumerate() {
                let passage = &text[range.clone()];
                let digest = digest::number_of(passage).cast_signed();
                let id = add_passage.insert(params![name, range.start as i64, range.end as i64, digest])?;
                add_words.execute(params![id, terms(&normalised(passage)).join(" ")])?;
                if let Some(vector) = vectors.as_ref().and_then(|all| all.get(number)) {
                    add_vector.execute(params![id, vector.0])?;
                }
            }
        }
        drop((find, statements));
        change.commit()
    }

    /// The ids of the best passages that have any of the query's terms, the best first.
    pub fn by_words(&self, query: &str, count: usize) -> Result<Vec<i64>> {
        let lower = normalised(query).to_lowercase();
        // A term is only letters and digits, so in quotes it is no operator.
        let quoted =
            BTreeSet::from_iter(terms(&lower).into_iter().take(MAX_TERMS).map(|term| format!("\"{term}\"")));
        let all: i64 = self.0.query_row("SELECT coalesce(max(id), 0) FROM passages", [], |row| row.get(0))?;
        let (common, mut rare, mut present) = (COMMON_FROM.max(all / 10), Vec::new(), Vec::new());
        let mut counting =
            self.0.prepare("SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)")?;
        for term in &quoted {
            let count: i64 = counting.query_row(params![term, common], |row| row.get(0))?;
            present.extend((count > 0).then_some(&**term));
            rare.extend((1..common).contains(&count).then_some(&**term));
        }
        if present.is_empty() {
            return Ok(Vec::new());
        }
        let wanted = if rare.is_empty() { present } else { rare }.join(" OR ");
        let mut ranking =
            self.0.prepare("SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words) LIMIT ?")?;
        ranking.query_map(params![wanted, count as i64], |row| row.get(0))?.collect()
    }

    pub fn by_meaning(&self, query: &Vector, count: usize) -> Result<Vec<i64>> {
        let mut all = self.0.prepare("SELECT id, vector FROM vectors")?;
        let scored =
            all.query_map([], |row| Ok((query.similarity(row.get_ref(1)?.as_blob()?), row.get(0)?)))?;
        let mut scored = Vec::from_iter(
            scored.collect::<Result<Vec<_>>>()?.into_iter().filter_map(|(it, id)| Some((it?, id))),
        );
        scored.sort_unstable_by(|a: &(f32, i64), b| b.0.total_cmp(&a.0));
        Ok(scored.into_iter().take(count).map(|(_, id)| id).collect())
    }

    /// `None` if another process has just removed it.
    pub fn place(&self, id: i64) -> Result<Option<Place>> {
        let place = |row: &rusqlite::Row<'_>| {
            let range = row.get::<_, u32>(1)? as usize..row.get::<_, u32>(2)? as usize;
            Ok(Place { file: row.get(0)?, range, digest: row.get::<_, i64>(3)?.cast_unsigned() })
        };
        self.0.query_row("SELECT file, start, end, digest FROM passages WHERE id = ?", [id], place).optional()
    }
}
