//! The tests that every [`Store`] must pass.

use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::{Record, RecordKind, Store};
use crate::BoxError;

const RACERS: i32 = 16;

/// Tests a store, in scopes of its own that it deletes afterwards. It needs a tokio runtime.
///
/// `open` is called several times, and each store that it gives must have the same records. For a
/// durable store, connect anew each time.
///
/// ```
/// use braidway::replay::{MemoryStore, conformance};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), braidway::BoxError> {
/// let store = MemoryStore::new();
/// conformance::check(async || store.clone()).await
/// # }
/// ```
///
/// # Panics
///
/// If the store breaks a rule. The message names it.
pub async fn check<S: Store>(open: impl AsyncFn() -> S) -> Result<(), BoxError> {
    let stores = [Arc::new(open().await), Arc::new(open().await)];
    let scope = |name| format!("conformance-{}-{name}", Timestamp::now().as_nanosecond());
    records_come_back_whole(&*stores[0], &*stores[1], &scope("whole")).await?;
    only_set_replaces(&*stores[0], &scope("replace")).await?;
    names_compare_by_byte(&*stores[0], &scope("names")).await?;
    one_racer_wins(&stores, &scope("race")).await?;

    let scope = scope("kept");
    stores[0].try_add(&scope, "key", &record(1)).await?;
    drop(stores);
    let store = open().await;
    let found = store.get(&scope, "key").await?;
    assert_eq!(found, Some(record(1)), "a record outlives its writer");
    store.delete(&scope).await
}

fn record(version: i32) -> Record {
    Record {
        kind: RecordKind::Effect,
        version,
        payload: version.to_be_bytes().into(),
        recorded_at: Timestamp::constant(1_800_000_000, 123_000_000),
    }
}

async fn records_come_back_whole(
    writer: &dyn Store,
    reader: &dyn Store,
    scope: &str,
) -> Result<(), BoxError> {
    for (kind, version, bytes) in [
        (RecordKind::Version, i32::MIN, 0),
        (RecordKind::Branch, -1, 256),
        (RecordKind::Effect, i32::MAX, 256 * 1024),
    ] {
        let key = kind.as_str();
        let payload = (0..=u8::MAX).cycle().take(bytes).collect();
        let written = Record {
            kind,
            payload,
            ..record(version)
        };
        assert_eq!(
            reader.get(scope, key).await?,
            None,
            "a new key has no record"
        );
        assert!(
            writer.try_add(scope, key, &written).await?,
            "a new key is added"
        );
        let same = reader.get(scope, key).await? == Some(written);
        assert!(
            same,
            "a record of {bytes} bytes comes back as it was written"
        );
    }
    writer.delete(scope).await
}

async fn only_set_replaces(store: &dyn Store, scope: &str) -> Result<(), BoxError> {
    store.set(scope, "z", &record(1)).await?;
    store.try_add(scope, "a", &record(2)).await?;
    for key in ["z", "a"] {
        let added = store.try_add(scope, key, &record(3)).await?;
        assert!(!added, "`try_add` refuses a key that has a record");
    }
    store.set(scope, "z", &record(4)).await?;
    assert_eq!(
        store.list(scope).await?,
        [("z".to_owned(), record(4)), ("a".to_owned(), record(2))],
        "only `set` replaces, and `list` keeps the order of the first writes"
    );
    store.delete(scope).await?;
    assert_eq!(store.list(scope).await?, [], "a deleted scope is empty");
    let added = store.try_add(scope, "z", &record(5)).await?;
    assert!(added, "a deleted key can be added again");
    store.delete(scope).await
}

async fn names_compare_by_byte(store: &dyn Store, prefix: &str) -> Result<(), BoxError> {
    let long = "k".repeat(1000);
    let names = [
        "a", "A", "a ", "a%", "a_", "a::a", "a/a", "é", "e\u{301}", "'\"\\", &long,
    ];
    let scopes = names.map(|name| format!("{prefix}{name}"));
    for (version, (name, scope)) in (0..).zip(names.iter().zip(&scopes)) {
        let added = store.try_add(prefix, name, &record(version)).await?;
        assert!(added, "the key {name:?} differs from all others");
        let added = store.try_add(scope, "a", &record(version)).await?;
        assert!(added, "the scope {scope:?} differs from all others");
    }
    let keys = store.list(prefix).await?.into_iter().map(|(key, _)| key);
    assert_eq!(
        Vec::from_iter(keys),
        names,
        "keys come back as they were written"
    );
    store.delete(prefix).await?;
    for (version, scope) in (0..).zip(&scopes) {
        let expected = [("a".to_owned(), record(version))];
        assert_eq!(
            store.list(scope).await?,
            expected,
            "deleting a scope touches no other"
        );
        store.delete(scope).await?;
    }
    Ok(())
}

async fn one_racer_wins<S: Store>(stores: &[Arc<S>; 2], scope: &str) -> Result<(), BoxError> {
    for key in ["first", "second", "third"] {
        let racers = (0..RACERS)
            .zip(stores.iter().cycle())
            .map(|(racer, store)| {
                let (store, scope) = (store.clone(), scope.to_owned());
                tokio::spawn(async move { store.try_add(&scope, key, &record(racer)).await })
            });
        let mut winners = Vec::new();
        for (racer, added) in (0..).zip(join_all(racers).await) {
            winners.extend(added??.then(|| record(racer)));
        }
        let stored = Vec::from_iter(stores[0].get(scope, key).await?);
        assert_eq!(winners.len(), 1, "exactly one racing `try_add` wins");
        assert_eq!(winners, stored, "the winner's record stands");
    }
    stores[0].delete(scope).await
}
