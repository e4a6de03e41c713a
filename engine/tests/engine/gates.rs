//! Version gates and their branches.

use std::future::{Ready, ready};

use braidway::JobError;
use braidway::replay::{Branch, Error, Failures, Gate, MemoryStore, Replay, Scope};
use futures_util::FutureExt;
use serde_json::json;

use crate::effects::{fails, gives, ids, never, scope};

fn answers(value: i32) -> impl FnOnce(Branch) -> Ready<Result<i32, JobError>> {
    move |_| ready(Ok(value))
}

fn begun_at(scope: &Scope, version: i32) -> Gate<'static> {
    scope.gate("tax", 1, 5).initial(move |_, _, _| version)
}

#[tokio::test]
async fn a_version_is_decided_once_and_never_changes() {
    let scope = scope();
    let first = scope.gate(" tax ", -1, 3).require().await.unwrap();
    assert_eq!((first.version, first.is_new), (3, true));

    let later = scope
        .gate("tax", 2, 9)
        .initial(|_, _, _| panic!("asked again"));
    let later = later.require().await.unwrap();
    assert_eq!(
        (later.version, later.is_new, later.recorded_at),
        (3, false, first.recorded_at)
    );

    for (min, max) in [(1, 2), (4, 5)] {
        let error = scope
            .gate("tax", min, max)
            .run(answers(0))
            .await
            .unwrap_err();
        assert_eq!(error.code(), Error::VERSION_CONFLICT);
        let facts = json!({"changeId": "tax", "minVersion": min, "maxVersion": max, "version": 3});
        assert_eq!(json!(error.metadata()), facts);
    }
    let chosen = scope.gate("fee", 1, 4).initial(|change, min, max| {
        assert_eq!((change, min, max), ("fee", 1, 4));
        2
    });
    assert_eq!(chosen.require().await.unwrap().version, 2);
    assert_eq!(ids(&scope).await, ["tax::version", "fee::version"]);
}

#[tokio::test]
async fn a_bad_gate_writes_nothing() {
    let scope = scope();
    for (gate, code) in [
        (scope.gate(" ", 1, 2), Error::VALIDATION),
        (scope.gate("a::b", 1, 2), Error::VALIDATION),
        (scope.gate("tax", 2, 1), Error::VALIDATION),
        (scope.gate("tax", 1, 2).upgraded_from(3), Error::VALIDATION),
        (begun_at(&scope, 6), Error::VERSION_CONFLICT),
        (
            scope.gate("tax", 1, 2).initial(|_, _, _| panic!()),
            Error::EXCEPTION,
        ),
    ] {
        assert_eq!(gate.require().await.unwrap_err().code(), code);
    }
    let branches = |min| scope.gate("tax", min, 3).branches();
    let (two, one) = (2, 1);
    for bad in [
        branches(0).fallback(answers(0)),
        branches(1).version(4, answers(0)),
        branches(2).range(1..=2, answers(0)),
        branches(1).range(two..=one, answers(0)),
        branches(1).when(" ", |_| true, answers(0)),
        branches(1)
            .version(1, answers(0))
            .when("v1", |_| true, answers(0)),
    ] {
        let error = bad.run().await.unwrap_err();
        assert_eq!(
            (error.code(), &error.metadata()["changeId"]),
            (Error::VALIDATION, &json!("tax"))
        );
    }
    assert_eq!(ids(&scope).await, [""; 0]);
}

#[tokio::test]
async fn the_loser_of_a_race_is_told_and_a_run_follows_the_winner() {
    // A rival records its version between our look and our write.
    let racing = |rival: i32| {
        let store = MemoryStore::new();
        let [ours, theirs] = [(); 2].map(|()| Replay::new(store.clone()).scope("order").unwrap());
        let gate = ours.gate("tax", 2, 5).initial(move |_, _, _| {
            begun_at(&theirs, rival)
                .require()
                .now_or_never()
                .unwrap()
                .unwrap();
            5
        });
        (ours, gate)
    };
    let (scope, gate) = racing(3);
    let lost = gate.require().await.unwrap_err();
    assert_eq!(
        (lost.code(), &lost.metadata()["minVersion"]),
        (Error::VERSION_CONFLICT, &json!(2))
    );
    assert_eq!(scope.gate("tax", 2, 5).require().await.unwrap().version, 3);

    let version = |branch: Branch| ready(Ok((branch.version, branch.is_new)));
    assert_eq!(racing(3).1.run(version).await.unwrap(), (3, false));
    assert_eq!(
        racing(1).1.run(version).await.unwrap_err().code(),
        Error::VERSION_CONFLICT
    );
}

#[tokio::test]
async fn the_two_way_gate_upgrades_from_its_first_upgraded_version() {
    let (upgraded, legacy) = (1, 0);
    for (gate, expected) in [
        (scope().gate("tax", 1, 3), upgraded),
        (scope().gate("tax", 1, 3).initial(|_, _, _| 2), legacy),
        (begun_at(&scope(), 2).upgraded_from(2), upgraded),
        (begun_at(&scope(), 1).upgraded_from(2), legacy),
    ] {
        assert_eq!(
            gate.either(answers(upgraded), answers(legacy))
                .await
                .unwrap(),
            expected
        );
    }
}

#[tokio::test]
async fn the_first_matching_branch_runs_and_else_the_fallback() {
    for (version, expected) in [(1, 10), (2, 20), (3, 20), (4, 30), (5, 0)] {
        let branches = (begun_at(&scope(), version).branches())
            .fallback(answers(0))
            .version(1, answers(10))
            .range(1..=3, answers(20))
            .when("even", |decision| decision.version % 2 == 0, answers(30));
        assert_eq!(branches.run().await.unwrap(), expected);
    }
    let scope = scope();
    let branches = || begun_at(&scope, 2).failures(Failures::All).branches();
    let unmatched = branches().version(1, answers(1)).run().await.unwrap_err();
    assert_eq!(unmatched.code(), Error::VERSION_CONFLICT);
    assert_eq!(branches().version(2, answers(2)).run().await.unwrap(), 2);
}

#[tokio::test]
async fn a_panic_in_a_predicate_or_a_branch_is_transient() {
    let scope = scope();
    let branches = || begun_at(&scope, 2).branches();
    for broken in [
        branches().when("odd", |_| panic!("it ran"), answers(1)),
        branches().fallback(|_| never()),
    ] {
        let error = broken.run().await.unwrap_err();
        assert_eq!(
            (error.code(), error.message()),
            (Error::EXCEPTION, "panicked: it ran")
        );
    }
    assert_eq!(branches().fallback(answers(3)).run().await.unwrap(), 3);
}

#[tokio::test]
async fn an_interrupted_branch_is_resumed_at_its_first_unrecorded_step() {
    let scope = scope();
    let branches = || scope.gate("tax", 1, 2).branches().version(1, answers(-1));
    let first = branches().when(
        "fresh",
        |decision| decision.is_new,
        async |branch| {
            assert_eq!(ids(&scope).await, ["tax::version", "tax::branch"]);
            assert_eq!(branch.effect_id(" a "), "tax::v2::a");
            assert_eq!(
                branch.step(" ", never).await.unwrap_err().code(),
                Error::VALIDATION
            );
            branch.step("a", gives(1)).await?;
            Ok(branch.step("b", fails("busy")).await?)
        },
    );
    let error = first.run().await.unwrap_err();
    let facts = json!({
        "changeId": "tax", "minVersion": 1, "maxVersion": 2, "version": 2, "stepId": "tax::v2::b",
    });
    assert_eq!(json!(error.metadata()), facts);

    let lost = branches().fallback(answers(-2)).run().await.unwrap_err();
    assert_eq!(lost.code(), Error::REPLAY);
    assert!(lost.message().contains("`fresh`"), "{lost}");

    let second = branches().when(
        "fresh",
        |decision| decision.is_new,
        async |branch| Ok(branch.step("a", never).await? + branch.step("b", gives(2)).await?),
    );
    assert_eq!(second.fallback(answers(-2)).run().await.unwrap(), 3);
    assert_eq!(branches().fallback(|_| never()).run().await.unwrap(), 3);
    assert_eq!(
        ids(&scope).await[2..],
        ["tax::v2::a", "tax::v2::b", "tax::v2"]
    );
}

#[tokio::test]
async fn a_gate_passes_its_policy_to_its_steps_and_tags_its_value() {
    let scope = scope();
    let gate = |tag| scope.gate("tax", 1, 1).failures(Failures::All).tag(tag);
    let run =
        gate("cents").run(async |branch| Ok(branch.step("a", fails("busy")).await.unwrap_or(7)));
    assert_eq!(run.await.unwrap(), 7);
    assert_eq!(ids(&scope).await, ["tax::version", "tax::v1::a", "tax::v1"]);
    assert_eq!(
        gate("euros").run(answers(0)).await.unwrap_err().code(),
        Error::REPLAY
    );
}
