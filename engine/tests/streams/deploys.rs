//! What becomes of state when the program changes, when it is damaged, and when it is dropped.

use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::pipeline::{Report, RunId};
use braidway::testing::{Collector, TestSource, source};
use braidway::{Engine, Error, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::reading::{pairs, settle};

on_both_databases!(
    a_deploy_that_state_does_not_fit_is_refused_until_it_is_undone_or_dropped,
    an_aggregation_is_neither_renamed_nor_retyped_unless_it_is_dropped,
    state_that_a_release_left_under_an_old_name_stops_nothing,
    a_new_field_with_a_default_goes_on,
    state_that_cannot_be_read_stops_the_run_and_is_kept,
    workers_go_on_afresh_when_state_is_dropped_under_them,
    an_item_whose_key_or_state_is_too_large_is_rejected_alone,
    a_cancel_keeps_the_state_and_a_delete_leaves_nothing,
);

const RUN: RunId = RunId(1);
const DROP_IT: &str = "`Engine::drop_state` or `braidway runs drop-state";

/// Numbers that keep coming, to one run.
struct Stream {
    engine: Engine,
    numbers: TestSource<u64>,
}

impl Stream {
    async fn new(database: &TestDatabase, numbers: &[u64]) -> Self {
        Self {
            engine: Engine::open(database.url()).await.unwrap(),
            numbers: source(numbers.to_vec()).endless(),
        }
    }

    fn read(&self) -> Pipeline<u64> {
        Pipeline::read("numbers", self.numbers.clone())
    }

    /// Counts each number, in windows of that many seconds.
    async fn count<K, A>(&self, name: &str, seconds: u64) -> Result<Report, Error>
    where
        K: From<bool> + Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
        A: Count,
    {
        let windows = Windows::tumbling(Duration::from_secs(seconds));
        let windows = windows.event_time(|n: &u64| Duration::from_secs(*n));
        let is_odd = |n: &u64| K::from(n % 2 == 1);
        let pipeline = (self.read()).window(name, windows, is_odd, |it: &mut A, _| it.add());
        settle(pipeline, &self.engine).await
    }

    async fn state<K: DeserializeOwned, V: DeserializeOwned>(&self, name: &str) -> Vec<(K, V)> {
        pairs(self.engine.state(RUN, name)).await
    }
}

trait Count: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn add(&mut self);
}

impl Count for u32 {
    fn add(&mut self) {
        *self += 1;
    }
}

impl Count for String {
    fn add(&mut self) {
        self.push('|');
    }
}

#[track_caller]
fn assert_fails(outcome: Result<Report, Error>, parts: &[&str]) {
    let error = outcome.unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

async fn a_deploy_that_state_does_not_fit_is_refused_until_it_is_undone_or_dropped(
    database: &TestDatabase,
) {
    let stream = Stream::new(database, &[1, 2, 3]).await;
    let mut stage = "count";
    stream.count::<u8, u32>(stage, 60).await.unwrap();
    stream.numbers.push(4);
    let deploy = async |change| match change {
        0 => stream.count::<u8, u32>("tally", 60).await,
        1 => stream.count::<u8, u32>("count", 30).await,
        2 => stream.count::<u8, String>("count", 60).await,
        _ => stream.count::<bool, u32>("count", 60).await,
    };
    let problems = [
        "no longer declared; restore its name",
        "does not fit tumbling windows of 30s in event time; change it back",
        "no longer fits its type (",
        "no longer fits its type (a key: ",
    ];
    for (change, problem) in problems.into_iter().enumerate() {
        assert_fails(deploy(change).await, &["`count`", problem, DROP_IT]);
        assert_eq!(stream.state(stage).await, [(0, 1), (1, 2)]);
    }
    stream.count::<u8, u32>(stage, 60).await.unwrap();
    assert_eq!(stream.state(stage).await, [(0, 2), (1, 2)]);

    for change in 0..4 {
        stream.engine.drop_state(RUN, stage).await.unwrap();
        let parts = stream.engine.run_info(RUN).await.unwrap().parts;
        assert_eq!(parts[1].watermark, None);
        stream.numbers.push(5);
        let account = deploy(change).await.unwrap().account;
        assert_eq!((account.absorbed, account.held), (account.read, 0));
        stage = if change == 0 { "tally" } else { "count" };
        let state: Vec<(serde_json::Value, serde_json::Value)> = stream.state(stage).await;
        let expected = ["[[1,1]]", "[[1,1]]", r#"[[1,"|"]]"#, "[[true,1]]"][change];
        assert_eq!(serde_json::to_string(&state).unwrap(), expected);
    }
}

async fn aggregate<A: Count>(stream: &Stream, name: &str) -> Result<Report, Error> {
    let pipeline = (stream.read()).aggregate(name, |n| n % 2, |it: &mut A, _| it.add());
    pipeline.run(&stream.engine).until_idle().await
}

async fn an_aggregation_is_neither_renamed_nor_retyped_unless_it_is_dropped(
    database: &TestDatabase,
) {
    let stream = Stream::new(database, &[1, 2, 3]).await;
    aggregate::<u32>(&stream, "count").await.unwrap();
    stream.numbers.push(4);

    let renamed = aggregate::<u32>(&stream, "tally").await;
    assert_fails(renamed, &["`count` was an aggregation", DROP_IT]);
    let retyped = aggregate::<String>(&stream, "count").await;
    assert_fails(retyped, &["`count` no longer fits its type", DROP_IT]);
    assert_eq!(stream.state("count").await, [(0, 1), (1, 2)]);

    stream.engine.drop_state(RUN, "count").await.unwrap();
    aggregate::<String>(&stream, "tally").await.unwrap();
    assert_eq!(stream.state("tally").await, [(0, "|".to_owned())]);
}

async fn state_that_a_release_left_under_an_old_name_stops_nothing(database: &TestDatabase) {
    let stream = Stream::new(database, &[1]).await;
    aggregate::<u32>(&stream, "count").await.unwrap();
    // As the migration leaves a finished run whose aggregation was renamed, and then got no items.
    let old = r#"UPDATE braidway_run SET shape = '[{"name":"numbers","kind":"source","fed_by":null},
        {"name":"tally","kind":"sink","fed_by":0}]'"#;
    database.sql(old).await;
    assert_eq!(stream.state::<u8, u32>("tally").await, []);
    assert_eq!(stream.state("count").await, [(1, 1)]);

    stream.numbers.push(2);
    aggregate::<u32>(&stream, "tally").await.unwrap();

    assert_eq!(stream.state("tally").await, [(0, 1)]);
    assert_eq!(stream.state("count").await, [(1, 1)]);
}

async fn a_new_field_with_a_default_goes_on(database: &TestDatabase) {
    #[derive(Default, Serialize, Deserialize)]
    struct Old {
        all: u32,
    }
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct New {
        #[serde(default)]
        lately: u32,
        all: u32,
    }
    impl Count for Old {
        fn add(&mut self) {
            self.all += 1;
        }
    }
    impl Count for New {
        fn add(&mut self) {
            (self.all, self.lately) = (self.all + 1, self.lately + 1);
        }
    }
    let stream = Stream::new(database, &[1, 3]).await;
    stream.count::<u8, Old>("count", 60).await.unwrap();
    stream.numbers.push(5);

    stream.count::<u8, New>("count", 60).await.unwrap();

    assert_eq!(
        stream.state("count").await,
        [(1, New { lately: 1, all: 3 })]
    );
}

async fn state_that_cannot_be_read_stops_the_run_and_is_kept(database: &TestDatabase) {
    async fn sum<S>(stream: &Stream, name: &str) -> Result<Report, Error>
    where
        S: Default + Copy + Into<u64> + TryFrom<u64> + Serialize + DeserializeOwned + 'static,
    {
        let add = |sum: &mut S, n: u64| {
            *sum = S::try_from((*sum).into() + n / 1000).unwrap_or_default();
            None::<()>
        };
        let pipeline = stream.read().scan(name, |n: &u64| n % 1000, add);
        settle(pipeline, &stream.engine).await
    }
    // Only key 100 has a large sum, and it is at neither end of its group.
    let numbers = Vec::from_iter((0..200).chain([300_100]));
    let stream = Stream::new(database, &numbers).await;
    sum::<u16>(&stream, "sum").await.unwrap();
    stream.numbers.push(1100);
    let state = || stream.engine.state(RUN, "sum").key(&100);

    let unfit = ["key 100 of `sum` no longer fits its type", DROP_IT];
    assert_fails(sum::<u8>(&stream, "sum").await, &unfit);
    assert_eq!(pairs(state()).await, [(100, 300)]);

    // 300 takes three bytes, and the checksum eight.
    let damage = "UPDATE braidway_state SET value = cell WHERE length(value) = 11";
    database.sql(damage).await;
    let damaged = ["key 100 of `sum` is damaged", "from a backup", DROP_IT];
    assert_fails(sum::<u16>(&stream, "sum").await, &damaged);
    let cells = database.sql("SELECT count(*) FROM braidway_state").await;
    assert_eq!(cells, ["200"]);

    // The item that met it still waits, and outlasts the state.
    stream.engine.drop_state(RUN, "sum").await.unwrap();
    let parts = stream.engine.run_info(RUN).await.unwrap().parts;
    assert_eq!(parts[1].backlog.items, 1);
    assert_fails(sum::<u16>(&stream, "total").await, &["1 items wait for it"]);
    let account = sum::<u16>(&stream, "sum").await.unwrap().account;
    assert_eq!((account.absorbed, account.held), (202, 0));
    assert_eq!(stream.state("sum").await, [(100, 1)]);
}

async fn workers_go_on_afresh_when_state_is_dropped_under_them(database: &TestDatabase) {
    let stream = Stream::new(database, &[1, 2]).await;
    let add = |sum: &mut u64, n| {
        *sum += n;
        Some(*sum)
    };
    let sums = stream.read().scan("sum", |_: &u64| (), add);
    let pipeline = sums.aggregate("sums", |_| (), |all: &mut Vec<u64>, sum| all.push(*sum));
    let steps = async {
        let written =
            async |items| (database.until("SELECT written FROM braidway_run", &[items])).await;
        written("2").await;
        stream.engine.drop_state(RUN, "sum").await.unwrap();
        stream.numbers.push(10);
        written("3").await;
        assert_eq!(stream.state("sums").await, [((), vec![1, 3, 10])]);
        stream.engine.drop_state(RUN, "sums").await.unwrap();
        stream.numbers.push(20);
        written("4").await;
    };

    pipeline.run(&stream.engine).stop_on(steps).await.unwrap();

    assert_eq!(stream.state("sums").await, [((), vec![30])]);
}

async fn an_item_whose_key_or_state_is_too_large_is_rejected_alone(database: &TestDatabase) {
    let stream = Stream::new(database, &[1, 2, 3, 4, 5, 6]).await;
    let key = |long: u64| move |n: &u64| "k".repeat(if *n == long { 2000 } else { 1 });
    let grow = |text: &mut String, n: u64, large: u64| match n == large {
        true => *text += &"x".repeat(16 << 20),
        false => *text += &n.to_string(),
    };
    let out = Collector::new();
    let scan = move |text: &mut String, n| {
        grow(text, n, 3);
        Some(n)
    };
    let pipeline = (stream.read().scan("scan", key(2), scan))
        .write("out", out.clone())
        .aggregate("fold", key(4), move |text, n| grow(text, *n, 5));

    pipeline.run(&stream.engine).until_idle().await.unwrap();

    let rejects = stream.engine.rejects(RUN);
    let rejects = rejects.map_ok(|it| format!("{} {}: {}", it.stage, it.line, it.reason));
    assert_eq!(
        rejects.try_collect::<Vec<_>>().await.unwrap(),
        [
            "scan 2: its key is over 1024 bytes; use a hash of it",
            "scan 3: it takes its key's state past 16777216 bytes",
            "fold 4: its key is over 1024 bytes; use a hash of it",
            "fold 5: it takes its key's state past 16777216 bytes",
        ]
    );
    assert_eq!(out.items(), [1, 6]);
    for (stage, text) in [("scan", "1456"), ("fold", "16")] {
        let expected = [("k".to_owned(), text.to_owned())];
        assert_eq!(stream.state(stage).await, expected);
    }
}

async fn a_cancel_keeps_the_state_and_a_delete_leaves_nothing(database: &TestDatabase) {
    let stream = Stream::new(database, &[1, 2]).await;
    stream.count::<u8, u32>("count", 60).await.unwrap();
    let waiting = "INSERT INTO braidway_shuffle (stage, key_group, items, payload)
        SELECT stage, 0, 1, value FROM braidway_state";
    let tables = ["stage", "key_group", "state", "clock", "shuffle"];
    let counts = tables.map(|table| format!("(SELECT count(*) FROM braidway_{table})"));
    let counts = format!("SELECT {}", counts.join(", "));

    database.sql(waiting).await;
    stream.engine.cancel_run(RUN).await.unwrap();
    assert_eq!(database.sql(&counts).await, ["1|16|2|1|0"]);
    assert_eq!(stream.state("count").await, [(0, 1), (1, 1)]);

    database.sql(waiting).await;
    stream.engine.delete_run(RUN).await.unwrap();
    assert_eq!(database.sql(&counts).await, ["0|0|0|0|0"]);
}
