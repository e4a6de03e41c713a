//! Files that are read in several ranges, or that are too long to be held in memory.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use braidway::pipeline::{Calls, Complete, Status};
use braidway::{Engine, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use tokio::sync::Barrier;

use super::folder::{Folder, assert_says, insert};
use super::rows::{gzip, write_old};
use crate::numbers::Number;

on_both_databases!(
    ranges_keep_quoted_newlines_line_numbers_and_order_through_crashes,
    two_engines_read_one_file_at_once,
    ranges_load_before_the_end_of_their_file_has_been_seen,
    a_half_read_file_goes_on_when_it_is_compressed_or_mended,
    unread_ranges_that_a_change_has_left_alone_load_with_their_keys,
    a_file_may_grow_under_its_readers,
    a_file_that_changes_under_its_readers_is_never_mixed,
);

on_sqlite!(a_batch_ends_at_about_half_a_mebibyte);

/// With records of 8 KiB, these are four ranges.
const COUNT: i64 = 800;

/// Record `n` takes three lines, of which the second looks like a record.
fn records(numbers: impl IntoIterator<Item = i64>) -> String {
    let (mut text, filler) = (String::new(), "x".repeat(8 << 10));
    for n in numbers {
        write!(text, "{n},\"{filler}\"\"\r\n0,a\n\"\r\n").unwrap();
    }
    text
}

fn file(numbers: impl IntoIterator<Item = i64>) -> String {
    format!("Title\nn,note\n{}", records(numbers))
}

async fn ranges_keep_quoted_newlines_line_numbers_and_order_through_crashes(
    database: &TestDatabase,
) {
    let folder = Folder::new(database).await;
    folder.write("a", file(1..=COUNT));
    let (seen, keys) = (
        braidway::testing::Collector::new(),
        Arc::new(Mutex::new(HashSet::new())),
    );
    let pipeline = |chunk| {
        let keys = keys.clone();
        let check = move |number: Number, key: braidway::pipeline::IdempotencyKey| {
            keys.lock().unwrap().insert((number.n, key.to_string()));
            async move {
                Some(number)
                    .filter(|number| number.n % 50 != 0)
                    .ok_or("round")
            }
        };
        let numbers = folder.read("a").chunk_size(chunk);
        let checked = numbers.try_map_async_with_key("check", Calls::new(8).retries(0), check);
        checked.write("seen", seen.clone())
    };
    for chunk in [50, 33, 60] {
        let call = pipeline(chunk).run(folder.engine()).crash_after_commit(4);
        assert_eq!(call.await.unwrap().status, Status::Stopped);
    }
    let report = pipeline(64).run(folder.engine()).await.unwrap();

    let (rejected, written): (Vec<_>, Vec<_>) = (1..=COUNT).partition(|n| n % 50 == 0);
    assert_eq!(
        Vec::from_iter(seen.items().iter().map(|number| number.n)),
        written
    );
    let lines = folder
        .load
        .rejects(&report)
        .await
        .into_iter()
        .map(|reject| reject.line as i64);
    assert_eq!(
        Vec::from_iter(lines),
        Vec::from_iter(rejected.iter().map(|n| 3 * n))
    );
    let keys = keys.lock().unwrap();
    let distinct: HashSet<_> = keys.iter().map(|(_, key)| key).collect();
    assert_eq!([keys.len(), distinct.len()], [COUNT as usize; 2]);
}

async fn two_engines_read_one_file_at_once(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", file(1..=4 * COUNT));
    let other = Engine::open(database.url()).await.unwrap();
    // No edge passes items between them, so each gets here only with a range that it has read.
    let both = Arc::new(Barrier::new(2));
    let load = async |engine| {
        let (both, met) = (both.clone(), Arc::new(tokio::sync::OnceCell::new()));
        let meet = move |number: Number| {
            let (both, met) = (both.clone(), met.clone());
            async move {
                met.get_or_init(|| both.wait()).await;
                number
            }
        };
        insert(folder.read("a").map_async("meet", Calls::new(8), meet))
            .run(engine)
            .await
    };

    let loads = async { tokio::try_join!(load(folder.engine()), load(&other)) };
    tokio::time::timeout(Duration::from_secs(60), loads)
        .await
        .unwrap()
        .unwrap();

    folder.assert_holds(1..=4 * COUNT).await;
}

async fn ranges_load_before_the_end_of_their_file_has_been_seen(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", file(1..=COUNT) + "0,\"open\n");
    let cause = format!("a quote on line {} is never closed", 3 * COUNT + 3);

    for _ in 0..2 {
        assert_says(folder.load("a").await, &[&cause]);
        folder.assert_holds(1..=COUNT).await;
    }
    folder.write("a", file(1..=COUNT + 1));
    folder.load("a").await.unwrap();
    folder.assert_holds(1..=COUNT + 1).await;
}

async fn a_half_read_file_goes_on_when_it_is_compressed_or_mended(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let crash = async |commits| {
        let call = crate::numbers::store(folder.read("*").chunk_size(50)).run(folder.engine());
        call.crash_after_commit(commits).await.unwrap().account.read
    };
    folder.write("a", file((1..=500).chain(-300..0)));
    assert!(crash(2).await < 256);
    folder.compress("a", "b");
    assert!((256..500).contains(&crash(5).await));

    folder.write("b", file(1..=COUNT));
    crate::numbers::store(folder.read("*"))
        .run(folder.engine())
        .await
        .unwrap();

    folder.load.assert_loaded(COUNT).await;
}

async fn unread_ranges_that_a_change_has_left_alone_load_with_their_keys(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let keys = Arc::new(Mutex::new(HashSet::new()));
    let pipeline = || {
        let keys = keys.clone();
        let note = move |number: Number, key: braidway::pipeline::IdempotencyKey| {
            keys.lock().unwrap().insert((number.n, key.to_string()));
            async move { Ok::<_, String>(number) }
        };
        let numbers = folder.read("a").chunk_size(50);
        crate::numbers::store(numbers.try_map_async_with_key("note", Calls::new(8), note))
    };
    folder.write("a", file((1..2 * COUNT).chain([0])));
    let crashed = pipeline().run(folder.engine()).crash_after_commit(7).await;
    assert!(crashed.unwrap().account.read < COUNT as u64);

    folder.write("a", file(1..=2 * COUNT));
    pipeline().run(folder.engine()).await.unwrap();

    folder.load.assert_loaded(2 * COUNT).await;
    let keys = keys.lock().unwrap();
    assert_eq!(
        keys.iter().filter(|(n, _)| *n > 0).count() as i64,
        2 * COUNT
    );
}

/// A load that calls `change` when it meets its first record.
fn changing(
    folder: &Folder<'_>,
    name: &str,
    change: impl Fn() + Send + Sync + 'static,
) -> Pipeline<Number, Complete> {
    let once = Arc::new(Once::new());
    let change = Arc::new(change);
    let numbers = folder
        .read(name)
        .chunk_size(8)
        .map("change", move |number| {
            once.call_once(&*change);
            number
        });
    crate::numbers::store(numbers)
}

async fn a_file_that_changes_under_its_readers_is_never_mixed(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let plain: fn(String) -> Vec<u8> = Vec::from;
    for (name, encode, first) in [("plain", plain, 1000), ("packed", gzip, 5000)] {
        let old = first..first + 4 * COUNT;
        folder.write(name, encode(file(old.clone())));
        // Both contents have their records at the same offsets.
        let (path, other) = (
            folder.path(name),
            encode(file(old.clone().map(|n| 9999 - n % 1000))),
        );
        let change = move || write_old(&path, &other);

        assert_says(
            changing(&folder, name, change).run(folder.engine()).await,
            &["changed"],
        );

        let mixed = "SELECT count(*) FROM numbers WHERE n >= 9000";
        assert_eq!(database.sql(mixed).await, ["0"]);
    }
}

async fn a_file_may_grow_under_its_readers(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let plain: fn(String) -> Vec<u8> = Vec::from;
    for (name, encode, last) in [("plain", plain, COUNT), ("packed", gzip, 2 * COUNT)] {
        folder.write(name, encode(file(last - COUNT + 1..last)));
        let (path, more) = (folder.path(name), encode(records([last])));
        let grow = move || {
            let file = std::fs::File::options().append(true).open(&path);
            std::io::Write::write_all(&mut file.unwrap(), &more).unwrap();
        };

        changing(&folder, name, grow)
            .run(folder.engine())
            .await
            .unwrap();
        changing(&folder, name, || ())
            .run(folder.engine())
            .await
            .unwrap();

        folder.load.assert_loaded(last).await;
    }
}

async fn a_batch_ends_at_about_half_a_mebibyte(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", file(1..=200));
    let report = insert(folder.read("a"))
        .run(folder.engine())
        .crash_after_commit(1)
        .await;

    assert_eq!(report.unwrap().account.read, 64);
}
