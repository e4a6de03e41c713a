//! Databases that release 300f470 left at work migrate, and finish exactly.
//!
//! `fixtures/format-1/README.md` says what they hold. What is expected comes from the input files.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use braidway::pipeline::{Complete, JsonLinesFile, RunId, RunState, Status};
use braidway::{
    Csv, Engine, Inbox, Job, JobArgs, JobError, JobId, Keyset, Pipeline, Table, serde_json,
};
use braidway_testbed::{TestDatabase, on_both_databases};
use flate2::read::GzDecoder;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

on_both_databases!(
    a_half_read_file_finishes_once_and_in_order,
    a_half_read_glob_finishes_once_and_in_order,
    a_half_read_keyset_finishes_once_and_in_order,
    chunks_on_an_edge_reach_an_upsert_in_order,
    chunks_on_an_edge_go_before_the_rest_of_their_file,
    a_half_written_file_loses_its_torn_end_and_finishes,
    an_aggregate_goes_on_from_its_states,
    an_inbox_drains_once_and_in_order,
    rejects_are_listed_and_can_be_retried,
    rejects_that_were_put_back_are_worked_once,
    a_paused_run_stays_paused_until_it_is_resumed,
    a_cancelled_run_stays_cancelled,
    a_workflow_takes_its_signal_and_repeats_no_step,
    finished_files_do_not_load_again,
    finished_files_do_not_load_again_under_other_names,
    finished_files_do_not_load_again_when_a_glob_covers_them,
    a_finished_glob_loads_only_its_new_files,
    a_finished_file_that_has_grown_loads_only_its_new_records,
    grown_files_of_a_finished_glob_load_only_their_new_records,
);

const CHUNK: usize = 8;
const HEADER: &str = "id,shop,cents\n";
const MONTHS: [&str; 3] = ["months/1.csv", "months/2.csv", "months/10.csv.gz"];
const NIGHTS: [&str; 2] = ["archive/nightly.csv", "nightly.csv"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sale {
    id: i64,
    shop: i64,
    cents: i64,
}

impl Sale {
    fn parse(line: &str) -> Option<Self> {
        let mut cells = line.split([',', '|']).map(|cell| cell.parse().ok());
        let (id, shop, cents) = (cells.next()??, cells.next()??, cells.next()??);
        Some(Self { id, shop, cents })
    }

    fn with_refund(self) -> [Self; 2] {
        let (id, cents) = (-self.id, -self.cents);
        [self, Self { id, cents, ..self }]
    }

    fn with_refund_of_every_third(self) -> impl Iterator<Item = Self> {
        let count = if self.id % 3 == 0 { 2 } else { 1 };
        self.with_refund().into_iter().take(count)
    }
}

/// The fixture, in a test's own database and folder.
struct Upgraded<'a> {
    database: &'a TestDatabase,
    folder: PathBuf,
    engine: Engine,
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
}

impl<'a> Upgraded<'a> {
    async fn restore(database: &'a TestDatabase) -> Self {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
        let folder = database.folder().canonicalize().unwrap().join("files");
        copy(&fixture.join("files"), &folder);
        let dump = match database.url().strip_prefix("sqlite://") {
            Some(file) => fs::write(file, "").map(|()| "sqlite.sql").unwrap(),
            None => "postgres.sql",
        };
        let dump = fs::read_to_string(fixture.join(dump)).unwrap();
        let dump = dump.replace("{folder}", folder.to_str().unwrap());
        if let Err(error) = database.try_sql(&dump).await {
            panic!("the dump does not load: {error}");
        }
        // On PostgreSQL, the killed process's lock file is not here, so its jobs wait out a lease.
        let builder = Engine::builder().lease(Duration::from_secs(3));
        let engine = builder.worker(fulfil).open(database.url());
        Self {
            database,
            folder,
            engine: engine.await.unwrap(),
        }
    }

    /// The records of these files that are sales, in order.
    fn sales_in(&self, files: &[&str]) -> Vec<Sale> {
        let mut text = String::new();
        for name in files {
            let mut file = fs::File::open(self.folder.join(name)).unwrap();
            match name.ends_with(".gz") {
                true => GzDecoder::new(file).read_to_string(&mut text).unwrap(),
                false => file.read_to_string(&mut text).unwrap(),
            };
        }
        text.lines().filter_map(Sale::parse).collect()
    }

    fn append(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        let file = fs::File::options().create(true).append(true).open(path);
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.folder.join(from), self.folder.join(to)).unwrap();
    }

    /// The pipeline `name` over a file or, if `input` has a `*`, a glob.
    fn read(&self, name: &str, input: &str) -> Pipeline<Sale> {
        let path = self.folder.join(input);
        let source = match input.contains('*') {
            true => Csv::<Sale>::glob(path.to_str().unwrap()),
            false => Csv::<Sale>::open(path),
        };
        Pipeline::read(name, source).chunk_size(CHUNK)
    }

    /// Loads `input` into the table of the pipeline's name.
    async fn load(&self, name: &str, input: &str) -> Status {
        let pipeline = self.read(name, input).write("store", Table::named(name));
        pipeline.run(&self.engine).await.unwrap().status
    }

    /// Runs a pipeline to its end, and checks the account of the whole run.
    async fn finish(&self, pipeline: Pipeline<Sale, Complete>, read: usize, written: usize) {
        let report = pipeline.run(&self.engine).await.unwrap();
        let account = report.account;
        assert_eq!(report.status, Status::Finished);
        assert_eq!(
            (account.read, account.written, account.held),
            (read as u64, written as u64, 0)
        );
    }

    /// The id and state of the pipeline's only run.
    async fn run_of(&self, name: &str) -> (RunId, RunState) {
        let runs: Vec<_> = self.engine.runs(Some(name)).try_collect().await.unwrap();
        assert_eq!(runs.len(), 1);
        (runs[0].id, runs[0].state.clone())
    }

    async fn assert_rows(&self, table: &str, expected: &[Sale]) {
        let sql = format!("SELECT id, shop, cents FROM {table} ORDER BY id");
        let rows = self.database.sql(&sql).await;
        let rows = Vec::from_iter(rows.iter().map(|row| Sale::parse(row).unwrap()));
        let mut expected = expected.to_vec();
        expected.sort();
        assert_eq!(rows, expected, "in table `{table}`");
    }

    async fn assert_journal(&self, name: &str, expected: &[Sale]) {
        let sql = format!("SELECT ids FROM journal WHERE pipeline = '{name}'");
        assert_eq!(self.database.sql(&sql).await, [ids(expected)]);
    }

    async fn assert_stored(&self, name: &str, expected: &[Sale]) {
        self.assert_journal(name, expected).await;
        self.assert_rows(name, expected).await;
    }

    async fn assert_upserted(&self, name: &str, expected: &[Sale]) {
        self.assert_journal(name, expected).await;
        let last = BTreeMap::from_iter(expected.iter().map(|sale| (sale.shop, *sale)));
        let last = Vec::from_iter(last.into_values());
        self.assert_rows(name, &last).await;
    }

    /// Each reject as its part, its line in faulty.csv and its content.
    async fn rejects(&self, run: RunId) -> Vec<(String, u64, String)> {
        let rejects = self.engine.rejects(run).map_ok(|reject| {
            assert_eq!(reject.file.as_deref(), Some("faulty.csv"));
            (reject.stage, reject.line, reject.content)
        });
        rejects.try_collect().await.unwrap()
    }

    /// Line `line` of faulty.csv, as a reject of `part`.
    fn reject_at(&self, part: &str, line: u64) -> (String, u64, String) {
        let text = fs::read_to_string(self.folder.join("faulty.csv")).unwrap();
        let content = text.lines().nth(line as usize - 1).unwrap();
        (part.to_owned(), line, content.to_owned())
    }

    /// Finishes a run over faulty.csv with every cause put right, save the word that is no number.
    async fn finish_mended(&self, name: &str) {
        let in_the_way = format!("DELETE FROM {name} WHERE shop IS NULL");
        self.database.sql(&in_the_way).await;
        let pipeline = self
            .read(name, "faulty.csv")
            .try_map("check", Ok::<Sale, &str>)
            .durable("edge")
            .flat_map("refund", Sale::with_refund)
            .write("store", Table::named(name));
        let sales = self.sales_in(&["faulty.csv"]);
        let rows = Vec::from_iter(sales.iter().flat_map(|sale| sale.with_refund()));
        self.finish(pipeline, sales.len() + 1, rows.len()).await;
        self.assert_rows(name, &rows).await;
        let (run, _) = self.run_of(name).await;
        assert_eq!(self.rejects(run).await, [self.reject_at(name, 4)]);
    }
}

fn ids(sales: &[Sale]) -> String {
    sales.iter().map(|sale| format!("{} ", sale.id)).collect()
}

/// Writes to the table, and adds each id to the pipeline's row in `journal`.
fn store(pipeline: Pipeline<Sale>, name: &'static str, table: Table) -> Pipeline<Sale, Complete> {
    let stored = pipeline.write("store", table);
    stored.write_with("journal", async move |tx, sales| {
        let append = tx.query("UPDATE journal SET ids = ids || $1 WHERE pipeline = $2");
        append.bind(ids(sales)).bind(name).execute().await?;
        Ok(())
    })
}

/// The stage at which the fixture's runs were halted.
fn pass(pipeline: Pipeline<Sale>) -> Pipeline<Sale> {
    pipeline.map("pass", |sale| sale)
}

fn insert(pipeline: Pipeline<Sale>, name: &'static str) -> Pipeline<Sale, Complete> {
    store(pass(pipeline), name, Table::named(name))
}

fn upsert(pipeline: Pipeline<Sale>, name: &'static str) -> Pipeline<Sale, Complete> {
    let after = pipeline.durable("edge").map("after", |sale| sale);
    store(after, name, Table::named(name).upsert(["shop"]))
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
}

impl JobArgs for Order {
    const KIND: &'static str = "order";
}

async fn fulfil(job: Job<Order>) -> Result<(), JobError> {
    let reserve = job.transactional_step("reserve", async |mut tx| {
        let reserve = tx.query("INSERT INTO effects VALUES ('reserved')");
        reserve.execute().await?;
        Ok("another shelf".to_owned())
    });
    let shelf: String = reserve.await?;
    let year = Duration::from_secs(365 * 24 * 60 * 60);
    let approver = job.wait_for_signal::<String>("approval", year).await?;
    let shipped = format!("shipped from {shelf} for {}", approver.unwrap_or_default());
    job.transactional_step("ship", async |mut tx| {
        let ship = tx.query("INSERT INTO effects VALUES ($1)");
        ship.bind(shipped).execute().await?;
        Ok(())
    })
    .await
}

async fn a_half_read_file_finishes_once_and_in_order(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let sales = old.sales_in(&["sales.csv"]);
    let pipeline = insert(old.read("file", "sales.csv"), "file");
    old.finish(pipeline, sales.len(), sales.len()).await;
    old.assert_stored("file", &sales).await;
}

async fn a_half_read_glob_finishes_once_and_in_order(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    // The release ordered names as text, so it had read `10` before it began `2`.
    let sales = old.sales_in(&[
        "days/1.csv",
        "days/10.csv",
        "days/2.csv.gz",
        "days/3.csv",
        "days/9.csv",
    ]);
    let pipeline = insert(old.read("days", "days/*"), "days");
    old.finish(pipeline, sales.len(), sales.len()).await;
    old.assert_stored("days", &sales).await;
}

async fn a_half_read_keyset_finishes_once_and_in_order(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let sales = old.sales_in(&["sales.csv"]);
    let sql = "SELECT id, shop, cents FROM sales";
    let query = Keyset::<(i64, i64, i64)>::new(&old.engine, "sales", sql, "id");
    let rows = Pipeline::read("keyset", query)
        .chunk_size(CHUNK)
        .map("sale", |(id, shop, cents)| Sale { id, shop, cents });
    let pipeline = insert(rows, "keyset");
    old.finish(pipeline, sales.len(), sales.len()).await;
    old.assert_stored("keyset", &sales).await;
}

async fn chunks_on_an_edge_reach_an_upsert_in_order(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let sales = old.sales_in(&["sales.csv"]);
    let pipeline = upsert(old.read("latest", "sales.csv"), "latest");
    old.finish(pipeline, sales.len(), sales.len()).await;
    old.assert_upserted("latest", &sales).await;
}

async fn chunks_on_an_edge_go_before_the_rest_of_their_file(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let (sales, expand) = (
        old.sales_in(&["sales.csv"]),
        Sale::with_refund_of_every_third,
    );
    let items = Vec::from_iter(sales.iter().copied().flat_map(expand));
    let expanded = pass(old.read("expanded", "sales.csv")).flat_map("refund", expand);
    let pipeline = upsert(expanded, "expanded");
    old.finish(pipeline, sales.len(), items.len()).await;
    old.assert_upserted("expanded", &items).await;
}

async fn a_half_written_file_loses_its_torn_end_and_finishes(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    old.append("export.jsonl", r#"{"id":25,"sh"#);
    let (sales, path) = (
        old.sales_in(&["sales.csv"]),
        old.folder.join("export.jsonl"),
    );
    let export = JsonLinesFile::create(&path);
    let pipeline = pass(old.read("export", "sales.csv")).write("store", export);
    old.finish(pipeline, sales.len(), sales.len()).await;
    let line = |sale| serde_json::to_string(sale).unwrap() + "\n";
    let expected = String::from_iter(sales.iter().map(line));
    assert_eq!(fs::read_to_string(path).unwrap(), expected);
}

async fn an_aggregate_goes_on_from_its_states(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let sales = old.sales_in(&["sales.csv"]);
    let add = |(cents, ids): &mut (i64, Vec<i64>), sale: &Sale| {
        *cents += sale.cents;
        ids.push(sale.id);
    };
    let pipeline = pass(old.read("totals", "sales.csv"));
    let pipeline = pipeline.aggregate("by shop", |sale| sale.shop, add);
    old.finish(pipeline, sales.len(), sales.len()).await;

    let mut expected = BTreeMap::new();
    for sale in &sales {
        add(expected.entry(sale.shop).or_default(), sale);
    }
    let (run, _) = old.run_of("totals").await;
    let states = old.engine.aggregate(run, "by shop").try_collect().await;
    let states: BTreeMap<i64, (i64, Vec<i64>)> = states.unwrap();
    assert_eq!(states, expected);
}

async fn an_inbox_drains_once_and_in_order(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let sales = old.sales_in(&["sales.csv"]);
    let inbox = Inbox::new(&old.engine, "inbox");
    inbox.send_many(&sales[44..]).await.unwrap();
    let last = format!("SELECT 1 FROM inbox WHERE id = {}", sales[59].id);
    let pipeline = insert(Pipeline::receive(&inbox).chunk_size(CHUNK), "inbox");
    let drained = database.until(&last, &["1"]);
    pipeline.run(&old.engine).stop_on(drained).await.unwrap();
    old.assert_stored("inbox", &sales).await;

    // A send that must fit into an inbox of one shows that nothing was left in it.
    let inbox = inbox.capacity(1).wait_for_room(Duration::ZERO);
    inbox.send(&sales[0]).await.unwrap();
}

async fn rejects_are_listed_and_can_be_retried(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let (run, state) = old.run_of("rejects").await;
    assert_eq!(state, RunState::Finished);
    let after_edge = |line| {
        let (part, line, content) = old.reject_at("store", line);
        let item = serde_json::to_string(&Sale::parse(&content).unwrap());
        (part, line, item.unwrap())
    };
    let expected = [
        old.reject_at("rejects", 4),
        old.reject_at("check", 6),
        after_edge(8),
        old.reject_at("rejects", 13),
        old.reject_at("check", 19),
        after_edge(21),
    ];
    assert_eq!(old.rejects(run).await, expected);
    assert_eq!(old.engine.retry_rejects(run).await.unwrap(), 6);
    old.finish_mended("rejects").await;
}

async fn rejects_that_were_put_back_are_worked_once(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    old.finish_mended("retried").await;
}

async fn a_paused_run_stays_paused_until_it_is_resumed(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let (run, state) = old.run_of("paused").await;
    assert_eq!(state, RunState::Paused);
    old.engine.resume_run(run).await.unwrap();
    let sales = old.sales_in(&["sales.csv"]);
    let pipeline = insert(old.read("paused", "sales.csv"), "paused");
    old.finish(pipeline, sales.len(), sales.len()).await;
    old.assert_stored("paused", &sales).await;
}

async fn a_cancelled_run_stays_cancelled(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let pipeline = insert(old.read("cancelled", "sales.csv"), "cancelled");
    let report = pipeline.run(&old.engine).await.unwrap();
    assert_eq!(report.status, Status::Cancelled);
    let sales = old.sales_in(&["sales.csv"]);
    old.assert_stored("cancelled", &sales[..CHUNK]).await;
}

async fn a_workflow_takes_its_signal_and_repeats_no_step(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let signal = old.engine.signal(JobId(1), "approval", "Ada");
    signal.await.unwrap();
    let running = old.engine.start().await.unwrap();
    let state = "SELECT state FROM river_job WHERE id = 1";
    database.until(state, &["completed"]).await;
    running.stop().await.unwrap();
    assert_eq!(
        database.sql("SELECT what FROM effects ORDER BY what").await,
        ["reserved", "shipped from shelf 7 for Ada"]
    );
}

async fn finished_files_do_not_load_again(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    for (name, input, files) in [
        ("once", "once.csv", &["once.csv"][..]),
        ("nightly", "nightly.csv", &NIGHTS),
        ("months", "months/*", &MONTHS),
        ("overlap", "months/*", &MONTHS),
        ("overlap", "months/2.csv", &MONTHS),
    ] {
        let status = old.load(name, input).await;
        assert_eq!(status, Status::AlreadyFinished, "`{name}` over {input}");
        old.assert_rows(name, &old.sales_in(files)).await;
    }
}

async fn finished_files_do_not_load_again_under_other_names(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let [once, nights, months] = [&["once.csv"][..], &NIGHTS, &MONTHS].map(|it| old.sales_in(it));
    old.rename("once.csv", "renamed.csv");
    old.load("once", "renamed.csv").await;
    old.assert_rows("once", &once).await;

    old.load("nightly", "archive/nightly.csv").await;
    old.assert_rows("nightly", &nights).await;

    old.rename("months/1.csv", "january.csv");
    old.load("months", "january.csv").await;
    old.rename("months", "year");
    old.load("months", "year/*").await;
    old.assert_rows("months", &months).await;
}

async fn finished_files_do_not_load_again_when_a_glob_covers_them(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    old.append("once more.csv", &format!("{HEADER}901,1,5\n"));
    old.load("once", "once*.csv").await;
    let sales = old.sales_in(&["once.csv", "once more.csv"]);
    old.assert_rows("once", &sales).await;

    old.load("nightly", "**/nightly.csv").await;
    old.assert_rows("nightly", &old.sales_in(&NIGHTS)).await;
}

async fn a_finished_glob_loads_only_its_new_files(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    old.append("months/3.csv", &format!("{HEADER}901,1,5\n"));
    old.load("months", "months/*").await;
    let sales = [old.sales_in(&MONTHS), old.sales_in(&["months/3.csv"])].concat();
    old.assert_rows("months", &sales).await;
}

async fn a_finished_file_that_has_grown_loads_only_its_new_records(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    for (name, input, files) in [
        ("once", "once.csv", &["once.csv"][..]),
        ("nightly", "nightly.csv", &NIGHTS),
    ] {
        old.append(input, "901,1,5\n902,2,6\n");
        assert_eq!(old.load(name, input).await, Status::Finished);
        old.assert_rows(name, &old.sales_in(files)).await;
    }
}

async fn grown_files_of_a_finished_glob_load_only_their_new_records(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    // The release kept a position in the last file that it read, and only a hash of each other.
    for (file, record) in [("months/2.csv", "901,1,5\n"), ("months/1.csv", "902,2,6\n")] {
        old.append(file, record);
        assert_eq!(old.load("months", "months/*").await, Status::Finished);
        old.assert_rows("months", &old.sales_in(&MONTHS)).await;
    }
}
