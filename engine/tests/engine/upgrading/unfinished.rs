//! Work that the release had begun.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use braidway::pipeline::{Complete, JsonLinesFile, RunId, RunState, Status};
use braidway::{Inbox, JobId, Keyset, Pipeline, Table, serde_json};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;

use super::{CHUNK, Sale, Upgraded};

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
);

impl Sale {
    fn with_refund(self) -> [Self; 2] {
        let (id, cents) = (-self.id, -self.cents);
        [self, Self { id, cents, ..self }]
    }

    fn with_refund_of_every_third(self) -> impl Iterator<Item = Self> {
        let count = if self.id % 3 == 0 { 2 } else { 1 };
        self.with_refund().into_iter().take(count)
    }
}

impl Upgraded<'_> {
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
