//! A type that does not read back what it writes is refused before anything is stored.

use std::collections::{HashMap, HashSet};

use braidway::job::StepCursor;
use braidway::serde_json::Value;
use braidway::testing::{self, Collector};
use braidway::{Engine, Inbox, Job, JobArgs, JobState, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::effects::{gives, scope};
use crate::inserting::assert_invalid;
use crate::job_steps::history;
use crate::script::{Script, errors, metadata, open, play};

on_both_databases!(
    a_value_that_changes_as_it_is_read_back_parks_the_job,
    arguments_that_would_change_are_refused_and_others_inserted,
    a_cursor_that_would_change_is_refused,
);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Price {
    #[serde(deserialize_with = "dollars")]
    cents: i64,
}

fn dollars<'de, D: Deserializer<'de>>(field: D) -> Result<i64, D::Error> {
    Ok(100 * i64::deserialize(field)?)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Answer {
    #[serde(deserialize_with = "letter")]
    yes: bool,
}

fn letter<'de, D: Deserializer<'de>>(field: D) -> Result<bool, D::Error> {
    Ok(String::deserialize(field)? == "Y")
}

/// What comes off an edge for each of the numbers below 100, or the error.
async fn cross<T>(make: fn(i64) -> T) -> Result<Vec<T>, String>
where
    T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let (engine, output) = (testing::engine().await.unwrap(), Collector::new());
    let items = Pipeline::read("items", testing::source(Vec::from_iter(0..100))).map("make", make);
    let ended = items
        .durable("edge")
        .write("out", output.clone())
        .run(&engine)
        .await;
    assert_eq!(ended.is_err(), output.items().is_empty());
    ended
        .map(|_| output.items())
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn an_edge_refuses_a_type_that_would_change() {
    // Only the last item shows it.
    let error = cross(|n| Price { cents: n / 99 }).await.unwrap_err();
    assert!(error.contains("Price` reads back another value"), "{error}");

    let error = cross(|_| Some(None::<u8>)).await.unwrap_err();
    assert!(error.contains("`Some(None)`"), "{error}");

    let error = cross(|_| Answer { yes: true }).await.unwrap_err();
    assert!(
        error.contains("Answer` cannot read what it writes"),
        "{error}"
    );
    assert!(
        error.contains("map it to a type that only derives both"),
        "{error}"
    );
}

#[tokio::test]
async fn an_edge_passes_maps_and_sets_in_any_order() {
    let make = |n| {
        let set = HashSet::<i64>::from_iter(0..n);
        HashMap::<_, _>::from_iter((0..9).map(|key| (key.to_string(), set.clone())))
    };
    assert_eq!(
        cross(make).await.unwrap(),
        Vec::from_iter((0..100).map(make))
    );
}

#[tokio::test]
async fn an_edge_passes_a_null_that_is_left_out_the_next_time() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        extra: Option<Value>,
    }
    let make = |_| Sparse {
        extra: Some(Value::Null),
    };
    assert_eq!(cross(make).await.unwrap().len(), 100);
}

#[tokio::test]
async fn an_inbox_and_an_aggregation_refuse_it_too() {
    let engine = testing::engine().await.unwrap();
    let inbox = Inbox::new(&engine, "prices");
    let sent = inbox.send(&Price { cents: 1200 }).await;

    let add = |sum: &mut Price, cents: &i64| sum.cents += cents;
    let totals = Pipeline::read("totals", testing::source(vec![1200])).aggregate("sum", |_| 0, add);
    let folded = totals.run(&engine).await;

    for error in [sent.unwrap_err(), folded.unwrap_err()] {
        assert!(
            error
                .to_string()
                .contains("Price` reads back another value"),
            "{error}"
        );
    }
}

async fn a_value_that_changes_as_it_is_read_back_parks_the_job(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        job.step("price", gives(Price { cents: 500 }))
            .await
            .map(drop)
    };
    let engine = open(database, Engine::builder(), order).await;
    let row = play(&engine, "").await;
    assert_eq!(row.state, JobState::Pending);
    assert!(
        errors(&row)[0].contains("reads back another value"),
        "{row:?}"
    );
    assert_eq!(history(&engine, row.id).await, [""; 0]);
}

#[derive(Serialize, Deserialize)]
struct Carrying<T>(T);

impl<T: Serialize + DeserializeOwned + Send + 'static> JobArgs for Carrying<T> {
    const KIND: &'static str = "carrying";
}

async fn arguments_that_would_change_are_refused_and_others_inserted(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let price = engine.insert(Carrying(Price { cents: 1200 })).await;
    assert_invalid(price, "reads back another value");
    let answer = engine.insert(Carrying(Answer { yes: true })).await;
    assert_invalid(answer, "cannot read what it writes");
    let nested = engine.insert(Carrying([Some(None::<u8>)])).await;
    assert_invalid(nested, "`Some(None)`");
    assert_eq!(database.sql("SELECT id FROM river_job").await, [""; 0]);

    let harmless = (
        HashSet::<u128>::from_iter((0..50).map(|n| u128::MAX - n)),
        [0.1_f32, -0.0, 1e30],
        serde_json::json!({"a": [1.0, 1e19, 1e-9, null], "<": "\u{2028}"}),
        serde_json::value::RawValue::from_string("{ \"b\": 1.0, \"a\": 2 }".into()).unwrap(),
        (Some(Value::Null), None::<Option<u8>>, Some(Some(1))),
        jiff::Timestamp::now(),
    );
    engine.insert(Carrying(harmless)).await.unwrap();
}

async fn a_cursor_that_would_change_is_refused(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let step = async |_: Price, cursor: StepCursor<Price>| {
            let price = Price { cents: 1200 };
            assert!(cursor.checkpoint(&price).await.is_err());
            Ok(cursor.set(&price)?)
        };
        job.resumable_step_with_cursor("prices", step).await
    };
    let engine = open(database, Engine::builder(), work).await;
    let row = play(&engine, "").await;
    assert!(
        errors(&row)[0].contains("Price` reads back another value"),
        "{row:?}"
    );
    assert_eq!(metadata(&row), serde_json::json!({}));
}

#[tokio::test]
async fn some_none_is_refused_unless_its_type_keeps_it() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Patch {
        #[serde(default, deserialize_with = "present")]
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<Option<u8>>,
    }
    fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<u8>>, D::Error> {
        Option::deserialize(field).map(Some)
    }
    let scope = scope();
    let lost = scope.step("lost", gives(Some(None::<u8>))).await;
    assert!(lost.unwrap_err().message().contains("use an enum"));
    let unit = scope.step("unit", gives(Some(()))).await;
    assert!(unit.unwrap_err().message().contains("use an enum"));
    let listed = scope.step("listed", gives(Some([None::<u8>]))).await;
    assert_eq!(listed.unwrap(), Some([None]));
    for name in [None, Some(None), Some(Some(1))] {
        let kept = scope.step(format!("{name:?}"), gives(Patch { name })).await;
        assert_eq!(kept.unwrap(), Patch { name });
    }
}
