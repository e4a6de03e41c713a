//! Limits on an async stage that hold across processes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use braidway::pipeline::{Calls, SharedCalls};
use braidway::{Csv, Engine, Limit, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;

use crate::limiting::victim;
use crate::numbers::{Load, Number};

on_both_databases!(
    stages_share_a_concurrency_whole_and_for_each_key,
    stages_share_a_rate_and_waiting_is_no_timeout,
    permits_are_used_for_many_calls,
    a_killed_process_gives_back_its_permits,
);

const ORDERS: &str = "BRAIDWAY_TEST_LIMITED_STAGE";
const SECOND: Duration = Duration::from_secs(1);

/// Runs a pipeline on an engine of its own, and returns how many items it wrote.
async fn run<F: Future<Output = ()> + Send + 'static>(
    (url, file): (&str, &Path),
    name: &str,
    calls: SharedCalls<Number>,
    call: impl Fn(i64) -> F + Send + Sync + 'static,
) -> u64 {
    let engine = Engine::open(url).await.unwrap();
    let report = Pipeline::read(name, Csv::<Number>::open(file))
        .map_async("call", calls, move |number: Number| call(number.n))
        .write_with("drop", async |_, _| Ok(()))
        .run(&engine);
    report.await.unwrap().account.written
}

async fn stages_share_a_concurrency_whole_and_for_each_key(database: &TestDatabase) {
    let load = Load::new(database, 300).await;
    let calls = SharedCalls::new("service", 16)
        .limit(Limit::new().concurrency(5))
        .limit_per_key(|number: &Number| number.n % 3, Limit::new().concurrency(2));
    // For each key, and for all: how many calls are under way, and the most that ever were.
    let counts = Arc::new(Mutex::new(HashMap::<Option<i64>, (i32, i32)>::new()));
    let shared = counts.clone();
    let count = move |n: i64, change: i32| {
        let mut counts = shared.lock();
        for key in [None, Some(n % 3)] {
            let (now, most) = counts.entry(key).or_default();
            *now += change;
            *most = (*most).max(*now);
        }
    };
    let call = move |n| {
        let count = count.clone();
        async move {
            count(n, 1);
            tokio::time::sleep(Duration::from_millis(5)).await;
            count(n, -1);
        }
    };
    let place = (database.url(), &*load.file);
    let run = |name| run(place, name, calls.clone(), call.clone());
    assert_eq!(tokio::join!(run("one"), run("two")), (300, 300));
    let most = [None, Some(0), Some(1), Some(2)].map(|key| counts.lock()[&key].1);
    assert_eq!(most, [5, 2, 2, 2]);
}

async fn stages_share_a_rate_and_waiting_is_no_timeout(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    let limit = Limit::new().rate(100, SECOND);
    let calls = || SharedCalls::new("service", Calls::new(16).timeout(SECOND / 10));
    for calls in [calls().limit(limit), calls().limit_per_key(|_| "\0", limit)] {
        let (place, began) = ((database.url(), &*load.file), Instant::now());
        let names = ["one", "two"].map(|name| format!("{name}{}", fastrand::u32(..)));
        let run = |name| run(place, name, calls.clone(), async |_| ());
        assert_eq!(tokio::join!(run(&names[0]), run(&names[1])), (100, 100));
        assert!(began.elapsed() > 2 * SECOND);
    }
}

async fn permits_are_used_for_many_calls(database: &TestDatabase) {
    let load = Load::new(database, 10_000).await;
    let count = "UPDATE exchanges SET n = n + 1";
    let trigger = "CREATE TRIGGER tally AFTER UPDATE ON braidway_limit FOR EACH ROW";
    let watch = match database.is_postgres() {
        true => format!(
            "CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN {count}; RETURN NULL; END $$; {trigger} EXECUTE FUNCTION tally()"
        ),
        false => format!("{trigger} BEGIN {count}; END"),
    };
    let watch = format!("CREATE TABLE exchanges AS SELECT 1 AS n; {watch}");
    database.sql(&watch).await;
    let limit = Limit::new().concurrency(8).rate(1_000_000, SECOND);
    let calls = SharedCalls::new("service", 16).limit(limit);
    let written = run((database.url(), &load.file), "one", calls, async |_| ()).await;
    assert_eq!(written, 10_000);
    let exchanges: u32 = database.sql("SELECT n FROM exchanges").await[0]
        .parse()
        .unwrap();
    assert!((2..1000).contains(&exchanges), "{exchanges}");
}

fn two_at_once() -> SharedCalls<Number> {
    SharedCalls::new("service", 16).limit(Limit::new().concurrency(2))
}

/// Given orders, this is the process that is killed.
#[test]
fn limits_without_a_name_are_refused() {
    braidway_testbed::run(async {
        if let Ok(orders) = std::env::var(ORDERS) {
            let (url, file): (String, String) = serde_json::from_str(&orders).unwrap();
            let hang = |_| std::future::pending();
            run((&url, file.as_ref()), "victim", two_at_once(), hang).await;
        }
        let database = TestDatabase::sqlite().await;
        let load = Load::new(&database, 1).await;
        let calls = SharedCalls::from(4).limit(Limit::new().concurrency(2));
        let run = Pipeline::read("numbers", Csv::<Number>::open(&load.file))
            .map_async("call", calls, async |_| ())
            .write_with("drop", async |_, _| Ok(()))
            .run(&load.engine);
        let error = run.await.unwrap_err().to_string();
        assert!(error.contains("SharedCalls::new"), "{error}");
    });
}

async fn a_killed_process_gives_back_its_permits(database: &TestDatabase) {
    let load = Load::new(database, 50).await;
    let orders = serde_json::to_string(&(database.url(), &load.file)).unwrap();
    let test = "limiting_calls::limits_without_a_name_are_refused";
    let mut victim = victim(test, ORDERS, &orders);
    let taken = "SELECT taken FROM braidway_permit ORDER BY taken";
    database.until(taken, &["2"]).await;

    let place = (database.url(), &*load.file);
    let kill = async {
        database.until(taken, &["0", "2"]).await;
        victim.kill().await.unwrap();
    };
    let (written, ()) = tokio::join!(run(place, "heir", two_at_once(), async |_| ()), kill);
    assert_eq!(written, 50);
}
