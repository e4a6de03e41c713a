//! A type that does not read back what it writes is refused before anything is stored.

use std::collections::{HashMap, HashSet};

use braidway::serde_json::Value;
use braidway::testing::{self, Collector};
use braidway::{Inbox, Pipeline};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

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
