//! Steps outside jobs: what is recorded, what is replayed, and who waits for whom.

use std::future::{Ready, pending, ready};
use std::io;

use braidway::JobError;
use braidway::replay::{
    CancellationToken, Error, Failures, MemoryStore, Recorded, Replay, Scope, Step,
};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::Barrier;
use tokio::task::yield_now;

use crate::script::HOUR;

pub(crate) fn scope() -> Scope {
    Replay::new(MemoryStore::new()).scope("order").unwrap()
}

pub(crate) fn gives<T>(value: T) -> impl FnOnce() -> Ready<Result<T, JobError>> {
    || ready(Ok(value))
}

pub(crate) fn fails(error: impl Into<JobError>) -> impl FnOnce() -> Ready<Result<i32, JobError>> {
    || ready(Err(error.into()))
}

/// An effect that must not run. If it does, its step fails with `error.exception`.
pub(crate) fn never() -> Ready<Result<i32, JobError>> {
    panic!("it ran")
}

pub(crate) async fn ids(scope: &Scope) -> Vec<String> {
    let history = scope.history().await.unwrap();
    history.into_iter().map(|entry| entry.id).collect()
}

#[tokio::test]
async fn steps_are_matched_by_trimmed_id_within_their_scope() {
    let time = "2030-01-02T03:04:05.678Z".parse().unwrap();
    let replay = Replay::new(MemoryStore::new()).clock(move || time);
    let (one, two) = (replay.scope("one").unwrap(), replay.scope("two").unwrap());
    one.step("a", gives(1)).await.unwrap();
    one.step(" b ", gives(2)).await.unwrap();

    assert_eq!(one.step("b", never).await.unwrap(), 2);
    assert_eq!(one.step("a", never).await.unwrap(), 1);
    assert_eq!(two.step("a", gives(3)).await.unwrap(), 3);
    let first = one.history().await.unwrap().remove(0);
    assert!(matches!(&first.recorded, Recorded::Value(json) if json == "1"));
    assert_eq!(first.recorded_at, time);

    one.delete().await.unwrap();
    assert_eq!(one.step("a", gives(4)).await.unwrap(), 4);
    assert_eq!(two.step("a", never).await.unwrap(), 3);
    for bad in [" ", "a\0", &"x".repeat(1025)] {
        assert_eq!(
            one.step(bad, never).await.unwrap_err().code(),
            Error::VALIDATION
        );
        assert_eq!(replay.scope(bad).unwrap_err().code(), Error::VALIDATION);
    }
}

#[tokio::test]
async fn the_first_run_gives_what_a_replay_would() {
    #[derive(Serialize, Deserialize)]
    struct Lossy(i32, #[serde(skip)] i32);
    #[derive(Debug, Serialize, Deserialize)]
    struct OneWay {
        #[serde(skip_serializing)]
        _needed: i32,
    }
    let scope = scope();
    assert_eq!(scope.step("lossy", gives(Lossy(1, 2))).await.unwrap().1, 0);
    assert_eq!(scope.step("null", gives(None::<i32>)).await.unwrap(), None);
    assert_eq!(scope.step("null", gives(Some(1))).await.unwrap(), None);

    let nan = scope.step("nan", gives(Some(f64::NAN))).await.unwrap_err();
    let one_way = scope.step("one way", gives(OneWay { _needed: 1 })).await;
    assert_eq!(
        [nan.code(), one_way.unwrap_err().code()],
        [Error::REPLAY; 2]
    );
    assert_eq!(ids(&scope).await, ["lossy", "null"]);
}

#[tokio::test]
async fn a_record_that_does_not_fit_is_refused_and_left_alone() {
    #[derive(Serialize, Deserialize)]
    struct Renamed(i32);
    let scope = scope();
    let tagged = |tag| Step::new("price").tag(tag);
    scope.step(tagged("cents"), gives(5)).await.unwrap();
    scope.step("name", gives("Ada".to_owned())).await.unwrap();
    scope.gate("tax", 1, 1).require().await.unwrap();

    for (step, words) in [
        (tagged("euros"), ["`price`", "`cents`", "`euros`"]),
        (Step::new("name"), ["`name`", "string", "i32"]),
        (
            Step::new("tax::version"),
            ["`tax::version`", "`version`", "`effect`"],
        ),
    ] {
        let error = scope.step(step, never).await.unwrap_err();
        assert_eq!(error.code(), Error::REPLAY);
        assert!(
            words.iter().all(|word| error.to_string().contains(word)),
            "{error}"
        );
    }
    assert_eq!(
        scope
            .step(tagged("cents"), gives(Renamed(9)))
            .await
            .unwrap()
            .0,
        5
    );
}

#[tokio::test]
async fn a_recorded_failure_keeps_its_plain_data() {
    let (scope, token) = (scope(), CancellationToken::new());
    token.cancel();
    let declined = Error::new("card.declined", "no funds")
        .permanent()
        .with("card", 7);
    let declined = declined
        .with_cause(&io::Error::other("402"))
        .with_token(token);
    let first = scope.step("charge", fails(declined)).await.unwrap_err();
    let again = scope.step("charge", never).await.unwrap_err();

    for error in [first, again] {
        assert_eq!(
            (error.code(), error.message()),
            ("card.declined", "no funds")
        );
        let metadata = serde_json::json!(error.metadata());
        assert_eq!(metadata, serde_json::json!({"card": 7, "stepId": "charge"}));
        let cause = error.cause().unwrap();
        assert_eq!(cause.type_name, std::any::type_name::<io::Error>());
        assert_eq!(cause.message, "402");
        assert!(error.is_permanent() && error.token().unwrap().is_cancelled());
    }
}

#[tokio::test]
async fn the_policy_says_which_failures_are_final() {
    let own = |code| Some(JobError::from(Error::new(code, "passed on").permanent()));
    // The error, or else a panic; its code; whether it is recorded by default, and under `All`.
    let cases = [
        (Some("timed out".into()), Error::FAILED, false, true),
        (
            Some(JobError::discard("no such card")),
            Error::FAILED,
            true,
            true,
        ),
        (None, Error::EXCEPTION, false, true),
        (
            Some(JobError::cancel("called off")),
            Error::CANCELED,
            false,
            false,
        ),
        (Some(JobError::snooze(HOUR)), Error::CANCELED, false, false),
        (own(Error::CANCELED), Error::CANCELED, false, false),
        (own(Error::VALIDATION), Error::VALIDATION, false, false),
        (
            own(Error::VERSION_CONFLICT),
            Error::VERSION_CONFLICT,
            false,
            false,
        ),
        (own(Error::REPLAY), Error::REPLAY, false, false),
        (own(Error::STORE), Error::STORE, false, false),
    ];
    for (error, code, by_default, under_all) in cases {
        for (step, recorded) in [
            (Step::new("a"), by_default),
            (Step::new("a").failures(Failures::All), under_all),
            (Step::new("a").failures(Failures::None), false),
        ] {
            let scope = scope();
            let effect = || error.clone().map_or_else(never, |error| ready(Err(error)));
            let first = scope.step(step.clone(), effect).await.unwrap_err();
            assert_eq!(first.code(), code);
            assert_eq!(first.message().contains("it ran"), error.is_none());
            let second = scope.step(step.clone(), gives(1)).await;
            assert_eq!(second.is_err(), recorded, "{first} in {step:?}");
        }
    }
}

#[tokio::test]
async fn cancellation_records_a_success_and_nothing_else() {
    for succeeds in [true, false] {
        let (plain, token) = (scope(), CancellationToken::new());
        let scope = plain.clone().with_token(token.clone());
        let step = Step::new("a").failures(Failures::All);
        let outcome = scope.step_with(step, async |effect| {
            token.cancel();
            effect.token.cancelled().await;
            succeeds.then_some(1).ok_or("interrupted")
        });
        if let Err(error) = outcome.await {
            assert_eq!(error.code(), Error::CANCELED);
            assert!(error.token().unwrap().is_cancelled());
        }
        assert_eq!(
            scope.step("b", never).await.unwrap_err().code(),
            Error::CANCELED
        );
        let resumed = plain.step("a", gives(2)).await.unwrap();
        assert_eq!(resumed, if succeeds { 1 } else { 2 });
    }
}

#[tokio::test]
async fn a_dropped_step_lets_the_next_caller_run() {
    let scope = scope();
    let mut stuck = Box::pin(scope.step("a", pending::<Result<i32, Error>>));
    let mut next = Box::pin(scope.step("a", gives(2)));
    assert!((&mut stuck).now_or_never().is_none());
    assert!((&mut next).now_or_never().is_none());
    drop(stuck);
    assert_eq!(next.await.unwrap(), 2);
}

#[tokio::test]
async fn callers_of_one_step_take_turns_and_other_steps_do_not_wait() {
    let (scope, both) = (scope(), Barrier::new(2));
    let slowly = async |result: Result<i32, &'static str>| {
        yield_now().await;
        result
    };
    let (failed, ran, replayed) = tokio::join!(
        biased;
        scope.step("a", || slowly(Err("busy"))),
        scope.step("a", || slowly(Ok(1))),
        scope.step("a", never),
    );
    assert_eq!(
        (failed.is_err(), ran.unwrap(), replayed.unwrap()),
        (true, 1, 1)
    );

    let meet = async || Ok::<_, Error>(both.wait().await.is_leader());
    let (b, c) = tokio::join!(scope.step("b", meet), scope.step("c", meet));
    assert_ne!(b.unwrap(), c.unwrap());

    let inner = || scope.step("between", || scope.step("self", never));
    assert_eq!(
        scope.step("self", inner).await.unwrap_err().code(),
        Error::VALIDATION
    );
}

#[tokio::test]
async fn of_two_processes_that_run_an_effect_the_first_record_stands() {
    let store = MemoryStore::new();
    let process = || Replay::new(store.clone()).scope("order").unwrap();
    let overtaken = async || process().step("a", gives(1)).await.map(|_| 2);
    assert_eq!(process().step("a", overtaken).await.unwrap(), 1);
}

#[tokio::test]
async fn a_new_try_that_begins_with_an_unrecorded_step_makes_no_failure_stand() {
    let scope = scope();
    for works in [false, true] {
        let flaky = async || works.then_some(()).ok_or("busy");
        let notify = Step::new("notify").failures(Failures::None);
        assert_eq!(scope.step(notify, flaky).await.is_ok(), works);
        assert_eq!(scope.step("charge", flaky).await.is_ok(), works);
    }
}

#[tokio::test]
async fn a_failure_that_the_code_has_handled_stands() {
    let replay = Replay::new(MemoryStore::new());
    let order = async |works: bool| {
        let scope = replay.scope("order")?;
        let flaky = async || works.then_some(()).ok_or("busy");
        if scope.step("ship", flaky).await.is_err() {
            scope.step("refund", gives(())).await?;
            scope.step("release", flaky).await?;
        }
        Ok::<_, Error>(ids(&scope).await)
    };
    order(false).await.unwrap_err();
    assert_eq!(order(true).await.unwrap(), ["ship", "refund", "release"]);
}

#[tokio::test]
async fn a_failure_that_is_tried_again_or_has_steps_beside_it_does_not_stand() {
    for shape in ["plain", "nested", "joined", "both fail", "opted out"] {
        let scope = scope();
        let flaky = async |step: Step, works: bool| {
            scope
                .step(step, async || works.then_some(()).ok_or("busy"))
                .await
        };
        let order = async |works| {
            flaky("first".into(), true).await?;
            let a = || flaky("a".into(), works);
            let others = async |works| {
                flaky("b".into(), true).await?;
                yield_now().await;
                yield_now().await;
                flaky("c".into(), works).await
            };
            match shape {
                "plain" => a().await,
                "nested" => {
                    let inner = scope.step("a", async || works.then_some(()).ok_or("busy"));
                    scope.step("outer", || inner).await
                }
                "opted out" => {
                    let first = flaky(Step::new("a").failures(Failures::None), works).await;
                    others(true).await.and(first)
                }
                _ => {
                    let (a, others) = tokio::join!(biased; a(), others(works || shape == "joined"));
                    a.and(others)
                }
            }
        };
        order(false).await.unwrap_err();
        order(false).await.unwrap_err();
        assert!(order(true).await.is_ok(), "{shape}");
    }
}

#[tokio::test]
async fn a_failure_is_not_acted_on_if_another_process_has_succeeded() {
    let store = MemoryStore::new();
    let [one, other] = [(); 2].map(|()| Replay::new(store.clone()).scope("order").unwrap());
    one.step("ship", fails("busy")).await.unwrap_err();
    other.step("ship", gives(1)).await.unwrap();
    assert_eq!(
        one.step("refund", never).await.unwrap_err().code(),
        Error::STORE
    );
    assert_eq!(one.step("ship", never).await.unwrap(), 1);
}
