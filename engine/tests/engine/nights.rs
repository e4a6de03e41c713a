//! Random nights in a folder, checked against a model that knows only what each file holds.
//!
//! `BRAIDWAY_NIGHTS` sets the number of seeds.

use std::collections::{BTreeMap, BTreeSet};

use braidway::pipeline::Status;
use braidway::{Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::files::folder::Folder;
use crate::files::rows::gzip;

on_both_databases!(
    with_inserts_every_record_lands_once_or_its_file_is_refused,
    with_upserts_every_key_has_its_files_last_record,
);

/// No two records have one id, and no two files one key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sale {
    id: u64,
    shop: u64,
}

#[derive(Clone, Debug)]
struct Export {
    sales: Vec<Sale>,
    /// Chooses the order of the columns, the delimiter, the quoting and the line endings.
    style: u8,
}

#[derive(Debug)]
struct File {
    export: Export,
    first_shop: u64,
    is_packed: bool,
    /// Whether a call that did not crash has seen it under this name.
    is_seen: bool,
    /// Whether it has been exported again, and no call has loaded it since.
    is_corrected: bool,
    /// What it has been under this name.
    earlier: Vec<Export>,
}

impl Export {
    fn text(&self) -> String {
        let has = |bit: u8| self.style >> bit & 1 == 1;
        let row = |mut cells: [String; 2]| {
            cells.rotate_left(has(0).into());
            let cells = cells.map(|cell| if has(1) { format!("\"{cell}\"") } else { cell });
            cells.join(if has(2) { ";" } else { "," })
        };
        let rows = self
            .sales
            .iter()
            .map(|sale| [sale.id, sale.shop].map(|n| n.to_string()));
        let mut lines = vec![row(["id".into(), "shop".into()])];
        lines.extend(rows.map(row).chain(has(3).then(String::new)));
        lines.join(if has(4) { "\r\n" } else { "\n" })
    }
}

struct Nights<'a> {
    folder: &'a Folder<'a>,
    seed: u64,
    rng: Rng,
    upserts: bool,
    files: BTreeMap<String, File>,
    numbers: u64,
    /// The names that had a file at a crash since the last whole call.
    interrupted: BTreeSet<String>,
    story: Vec<String>,
}

impl Nights<'_> {
    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    fn sales(&mut self, first_shop: u64, count: usize) -> Vec<Sale> {
        let sale = |_| Sale {
            id: self.number(),
            shop: first_shop + self.rng.u64(..4),
        };
        (0..count).map(sale).collect()
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.seed)
    }

    fn put(&mut self, name: String, file: File) {
        let text = file.export.text();
        let bytes = if file.is_packed {
            gzip(text)
        } else {
            text.into()
        };
        self.folder.write(&self.path(&name), bytes);
        self.files.insert(name, file);
    }

    /// There are few names, so that they change hands.
    fn free_name(&mut self) -> Option<String> {
        Some(format!("{}.csv", self.rng.u8(5..15))).filter(|name| !self.files.contains_key(name))
    }

    fn add(&mut self, name: String) {
        let (first_shop, count) = (4 * self.number(), self.rng.usize(..7));
        let export = Export {
            sales: self.sales(first_shop, count),
            style: self.rng.u8(..),
        };
        self.story.push(format!("add {name}: {export:?}"));
        let file = File {
            export,
            first_shop,
            is_packed: self.rng.u8(..4) == 0,
            is_seen: false,
            is_corrected: false,
            earlier: Vec::new(),
        };
        self.put(name, file);
    }

    fn change_something(&mut self) {
        let (name, free) = (
            self.rng.choice(self.files.keys()).cloned(),
            self.free_name(),
        );
        let (Some(mut name), 3..) = (name, self.rng.u8(..10)) else {
            return free.into_iter().for_each(|name| self.add(name));
        };
        let (mut file, before) = (self.files.remove(&name).unwrap(), name.clone());
        match (self.rng.u8(..10), free) {
            (0..3, _) => {
                let count = self.rng.usize(1..4);
                file.export.sales.extend(self.sales(file.first_shop, count));
            }
            // Under another name, a corrected copy would be a new file.
            (3..6, Some(free)) if !file.is_corrected => {
                self.folder.rename(&self.path(&name), &self.path(&free));
                (name, file.is_seen, file.earlier) = (free, false, Vec::new());
                file.is_packed |= self.rng.bool();
            }
            (6..9, _) if file.is_seen && !file.export.sales.is_empty() => {
                let earlier = self
                    .rng
                    .choice(&file.earlier)
                    .filter(|_| self.upserts)
                    .cloned();
                file.earlier.push(file.export.clone());
                let index = self.rng.usize(..file.export.sales.len());
                file.export.sales[index].id = self.number();
                if self.rng.bool() {
                    file.export.style = self.rng.u8(..);
                }
                (file.export, file.is_corrected) = (earlier.unwrap_or(file.export), true);
            }
            _ => {
                self.story.push(format!("remove {name}"));
                return self.folder.remove(&self.path(&name));
            }
        }
        self.story
            .push(format!("{before} becomes {name}: {:?}", file.export));
        self.put(name, file);
        if !self.files.contains_key(&before) && self.rng.bool() {
            self.add(before);
        }
    }

    async fn call(&mut self, crash: Option<u64>) -> Result<Status, String> {
        let table = Table::named("sales");
        let table = if self.upserts {
            table.upsert(["shop"])
        } else {
            table
        };
        let sales =
            Pipeline::<Sale>::read(&self.seed.to_string(), self.folder.csv(&self.path("*")));
        let call = sales
            .chunk_size(2)
            .write("store", table)
            .run(self.folder.engine());
        let outcome = match crash {
            Some(commits) => call.crash_after_commit(commits).await,
            None => call.await,
        };
        let outcome = outcome
            .map(|report| report.status)
            .map_err(|error| error.to_string());
        self.story
            .push(format!("call, crashing after {crash:?}: {outcome:?}"));
        outcome
    }

    #[track_caller]
    fn check(&self, holds: bool, what: impl std::fmt::Display) {
        assert!(
            holds,
            "seed {}: {what}, after\n{}",
            self.seed,
            self.story.join("\n")
        );
    }

    async fn stored(&self) -> BTreeSet<u64> {
        let rows = self.folder.load.database.sql("SELECT id FROM sales").await;
        let ids = BTreeSet::from_iter(rows.iter().map(|id| id.parse().unwrap()));
        self.check(ids.len() == rows.len(), "a record has landed twice");
        ids
    }

    /// Plays one night, and gives the number of files that were refused.
    async fn night(&mut self) -> usize {
        for _ in 0..self.rng.usize(1..5) {
            self.change_something();
        }
        if self.files.is_empty() {
            return 0;
        } else if self.rng.u8(..3) == 0 {
            let commits = self.rng.u64(1..4);
            let _ = self.call(Some(commits)).await;
            self.interrupted.extend(self.files.keys().cloned());
            self.stored().await;
            return 0;
        }
        let error = self.call(None).await.err().unwrap_or_default();
        let says = |name: &str, cause| error.contains(&format!("/{name}: the file {cause}"));
        let lost = self
            .interrupted
            .iter()
            .filter(|name| says(name, "was removed"))
            .count();
        let is_refused = |(name, _): &(&String, &File)| says(name, "has changed other than");
        let refused = Vec::from_iter(
            self.files
                .iter()
                .filter(is_refused)
                .map(|(name, _)| name.clone()),
        );
        let explained = lost + refused.len();
        self.check(
            error.matches(".csv: ").count() == explained,
            "a refusal has no cause",
        );
        self.check(error.is_empty() == (explained == 0), "the call has failed");
        self.interrupted.clear();

        let stored = self.stored().await;
        for (name, file) in &self.files {
            let last =
                BTreeMap::from_iter(file.export.sales.iter().map(|sale| (sale.shop, sale.id)));
            let is_due = |sale: &&Sale| !self.upserts || last[&sale.shop] == sale.id;
            let has_landed = file
                .export
                .sales
                .iter()
                .filter(is_due)
                .all(|sale| stored.contains(&sale.id));
            match refused.contains(name) {
                true => self.check(
                    file.is_corrected && !self.upserts,
                    format!("{name} is refused"),
                ),
                false => self.check(has_landed, format!("{name} has not landed")),
            }
        }
        for (name, file) in &mut self.files {
            (file.is_seen, file.is_corrected) = (true, refused.contains(name));
        }
        if error.is_empty() {
            let again = self.call(None).await;
            self.check(
                again == Ok(Status::AlreadyFinished),
                "a second call finds work",
            );
        }
        // The remedy: only its new records, in a file of another name.
        if let Some(name) = self.rng.choice(&refused) {
            let mut file = self.files.remove(name).unwrap();
            self.folder.remove(&self.path(name));
            file.export.sales.retain(|sale| !stored.contains(&sale.id));
            (file.is_seen, file.is_corrected) = (false, false);
            let remedy = format!("new-{}.csv", self.number());
            self.story
                .push(format!("mend {name} as {remedy}: {:?}", file.export));
            self.put(remedy, file);
        }
        refused.len()
    }
}

/// Plays the nights of every seed, and gives the number of refusals.
async fn play(database: &TestDatabase, upserts: bool) -> usize {
    let folder = Folder::new(database).await;
    let key = if upserts { "PRIMARY KEY" } else { "" };
    database
        .sql(&format!(
            "CREATE TABLE sales (id bigint, shop bigint {key})"
        ))
        .await;
    let seeds = std::env::var("BRAIDWAY_NIGHTS").map_or(4, |seeds| seeds.parse().unwrap());
    let mut refusals = 0;
    for seed in 0..seeds {
        database.sql("DELETE FROM sales").await;
        let mut nights = Nights {
            folder: &folder,
            seed,
            rng: Rng::with_seed(seed),
            upserts,
            files: BTreeMap::new(),
            numbers: 0,
            interrupted: BTreeSet::new(),
            story: Vec::new(),
        };
        for _ in 0..25 {
            refusals += nights.night().await;
        }
        assert!(nights.stored().await.len() > 10);
    }
    refusals
}

async fn with_inserts_every_record_lands_once_or_its_file_is_refused(database: &TestDatabase) {
    assert!(play(database, false).await > 0);
}

async fn with_upserts_every_key_has_its_files_last_record(database: &TestDatabase) {
    assert_eq!(play(database, true).await, 0);
}
