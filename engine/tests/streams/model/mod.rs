//! Keyed stages give what a naive model does, whatever the chunks, splits, caches, engines and crashes.
//!
//! `BRAIDWAY_SEEDS=0..500` tries those seeds in place of the first few. A seed fixes the input and the
//! settings, while the order in which tasks run still varies.

mod case;
mod naive;
mod pipeline;

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use braidway::Engine;
use braidway::pipeline::{Report, Status};
use braidway_testbed::TestDatabase;
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::case::{Case, Crash, pick};
use crate::rig::Rig;
use crate::topic::Layout;

/// A case that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(30);

macro_rules! for_seeds {
    ($($name:ident: $is_endless:expr, $on_postgres:expr),+) => {$(
        mod $name {
            use braidway_testbed::TestDatabase;

            #[test]
            fn sqlite() {
                super::try_seeds(TestDatabase::sqlite, 0..10, $is_endless);
            }

            #[test]
            #[ignore = "needs PostgreSQL; run scripts/test"]
            fn postgres() {
                super::try_seeds(TestDatabase::postgres, $on_postgres, $is_endless);
            }
        }
    )+};
}

for_seeds!(
    a_bounded_input_in_any_order_gives_all_that_the_model_does: false, 10..15,
    an_endless_input_within_its_lateness_gives_what_the_watermark_has_passed: true, 15..20
);

fn try_seeds(database: impl AsyncFn() -> TestDatabase, default: Range<u64>, is_endless: bool) {
    let seeds = std::env::var("BRAIDWAY_SEEDS").map_or(default, |seeds| {
        let (first, end) = seeds.split_once("..").expect("a range, such as 0..500");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut failed = Vec::new();
    for seed in seeds {
        braidway_testbed::run(async {
            let (case, database) = (Case::new(seed, is_endless), database().await);
            let checked = AssertUnwindSafe(check(&case, &database)).catch_unwind();
            let checked = tokio::time::timeout(PATIENCE, checked).await;
            if !matches!(checked, Ok(Ok(()))) {
                let how = checked.map_or("hung", |_| "failed");
                eprintln!("seed {seed} has {how}: {case:?}");
                failed.push(seed);
            }
        });
    }
    assert!(failed.is_empty(), "the seeds {failed:?} have failed");
}

/// Makes one engine's calls, of which only the last is left alone.
async fn work(case: &Case, database: &TestDatabase, number: usize, is_endless: bool) -> Report {
    let engine = Engine::open(database.url()).await.unwrap();
    let mut random = Rng::with_seed(2 * case.seed + number as u64);
    let mut call = || {
        let chunk = pick(&mut random, [1, 2, 3, 7, 20, 2048]);
        let mut run = pipeline::declare(case, chunk, random.u64(..)).run(&engine);
        if random.bool() {
            run = run.state_cache(pick(&mut random, [0, 5000]));
        }
        if is_endless { run.until_idle() } else { run }
    };
    for &crash in &case.crashes[number] {
        match crash {
            Crash::AfterCommits(commits) => drop(call().crash_after_commit(commits).await.unwrap()),
            Crash::Dropped(mut left) => {
                let enough = CancellationToken::new();
                let run = call().on_progress(|progress| {
                    let account = progress.account;
                    assert_eq!(
                        account.read + account.added,
                        account.settled() + account.held
                    );
                    left = left.saturating_sub(1);
                    if left == 0 {
                        enough.cancel();
                    }
                });
                let ended = enough.run_until_cancelled(run.into_future()).await;
                ended.transpose().unwrap();
            }
        }
    }
    call().await.unwrap()
}

async fn check(case: &Case, database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let is_endless = (case.inputs.iter()).any(|it| it.layout == Layout::Endless);

    let engines = (0..case.crashes.len()).map(|number| work(case, database, number, is_endless));
    let mut reports = join_all(engines).await;
    if is_endless && case.crashes != [[]] {
        // A call that runs until idle leaves a split to the worker that has it, even one that is crashing.
        database.until("SELECT id FROM braidway_worker", &[]).await;
        let last = pipeline::declare(case, 7, case.seed).run(&rig.engine);
        reports = vec![last.until_idle().await.unwrap()];
    }

    let expected = naive::expect(case);
    assert_eq!(rig.rejects(&reports[0]).await, []);
    assert_eq!(rig.take().await, expected.lines);
    let read = case.inputs.iter().flat_map(|it| &it.splits).flatten();
    let read = read.count() as u64;
    for Report {
        account, status, ..
    } in reports
    {
        assert_eq!(status == Status::Stopped, is_endless, "{status:?}");
        assert_eq!(account.read + account.added, account.settled(), "{account}");
        assert_eq!((account.read, account.rejected, account.held), (read, 0, 0));
        assert_eq!(account.written as usize, expected.lines.len());
        assert_eq!(account.filtered as usize, expected.filtered);
        let absorbed = account.absorbed as usize;
        assert_eq!(absorbed, expected.absorbed.unwrap_or(absorbed));
    }
    assert_eq!(rig.count("braidway_shuffle").await, 0);
    if let Some(cells) = expected.cells {
        assert_eq!(rig.count("braidway_state").await, cells);
    }
}
