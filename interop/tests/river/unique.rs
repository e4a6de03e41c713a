//! A unique job of one side keeps out the other's duplicate.

use std::collections::BTreeMap;
use std::time::Duration;

use braidway::job::Unique;
use braidway_testbed::TestDatabase;
use riverqueue::{InsertOpts, UniqueOpts};
use serde::{Deserialize, Serialize};

use crate::side::{Side, agreed};
use crate::task::AWKWARD;

in_both_directions!(
    keys_collide,
    chosen_fields_collide,
    a_key_is_free_outside_its_states
);

/// The fields are out of alphabetical order, at both levels.
#[derive(Clone, Debug, Deserialize, Serialize, riverqueue::JobArgs)]
#[river(kind = "invoice")]
struct Invoice {
    note: String,
    account: Account,
    amounts: Vec<f64>,
    rate: f32,
    labels: BTreeMap<String, Option<bool>>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Account {
    region: String,
    id: u64,
}

/// Unique by `note` and `account.id`.
#[derive(Clone, Debug, Deserialize, Serialize, riverqueue::JobArgs)]
#[river(kind = "reminder", unique(by_args("note", "account.id")))]
struct Reminder {
    note: String,
    account: Account,
}

impl braidway::JobArgs for Invoice {
    const KIND: &'static str = "invoice";
}

impl braidway::JobArgs for Reminder {
    const KIND: &'static str = "reminder";
}

fn invoice() -> Invoice {
    let (region, id) = ("north".to_owned(), u64::MAX);
    Invoice {
        note: AWKWARD.to_owned(),
        account: Account { region, id },
        amounts: vec![1.0, -0.0, 0.1, 1e21, 1e20, 1e-7, 123456.789],
        rate: 0.1,
        labels: BTreeMap::from([(AWKWARD.to_owned(), None), ("a".to_owned(), Some(true))]),
    }
}

/// Inserts under whichever options are this side's. Returns the job's id, and whether it was there.
async fn insert<A>(side: &Side, args: A, (ours, theirs): (Unique, UniqueOpts)) -> (i64, bool)
where
    A: braidway::JobArgs + riverqueue::JobArgs,
{
    const DUE: &str = "2100-01-02T05:21:09.5Z";
    match side {
        Side::Braidway(engine, _) => {
            let insert = engine.insert(args).scheduled_at(DUE.parse().unwrap());
            let job = insert.unique(ours).await.unwrap();
            (job.id.0, job.duplicate)
        }
        Side::River(client, _) => {
            let options = InsertOpts::default().with_scheduled_at(DUE.parse().unwrap());
            let job = client
                .insert(args)
                .opts(options.with_unique(theirs))
                .await
                .unwrap();
            (job.id(), job.unique_skipped_as_duplicate)
        }
    }
}

fn by_args() -> (Unique, UniqueOpts) {
    (
        Unique::new().by_args(),
        UniqueOpts::new().with_by_args(true),
    )
}

async fn keys_collide(_: &TestDatabase, first: Side, second: Side) {
    // It does not divide the time from the year 1 to 1970.
    let period = Duration::from_secs(7 * 3600 + 11);
    for choice in 1..16 {
        let [args, timed, queue, kindless] = [1, 2, 4, 8].map(|bit| choice & bit != 0);
        if kindless && !(args || timed || queue) {
            continue;
        }
        let mut ours = Unique::new();
        let mut theirs = UniqueOpts::new();
        if args {
            (ours, theirs) = (ours.by_args(), theirs.with_by_args(true));
        }
        if timed {
            (ours, theirs) = (ours.by_period(period), theirs.with_by_period(period));
        }
        if queue {
            (ours, theirs) = (ours.by_queue(), theirs.with_by_queue(true));
        }
        if kindless {
            (ours, theirs) = (ours.exclude_kind(), theirs.with_exclude_kind(true));
        }
        let unique = (ours, theirs);
        let (id, duplicate) = insert(&first, invoice(), unique.clone()).await;
        assert!(!duplicate, "{unique:?}");
        assert_eq!(
            insert(&second, invoice(), unique.clone()).await,
            (id, true),
            "{unique:?}"
        );
        agreed(&first, &second, id).await;
    }
}

async fn chosen_fields_collide(_: &TestDatabase, first: Side, second: Side) {
    let unique = (
        Unique::new().by_field("note").by_field("account.id"),
        by_args().1,
    );
    let reminder = |region: &str, id| Reminder {
        note: AWKWARD.to_owned(),
        account: Account {
            region: region.to_owned(),
            id,
        },
    };
    let (id, _) = insert(&first, reminder("north", 1), unique.clone()).await;
    assert_eq!(
        insert(&second, reminder("south", 1), unique.clone()).await,
        (id, true)
    );
    assert!(!insert(&second, reminder("north", 2), unique).await.1);
}

async fn a_key_is_free_outside_its_states(_: &TestDatabase, first: Side, second: Side) {
    let (cancelled, _) = insert(&first, invoice(), by_args()).await;
    second.cancel(cancelled).await;

    let (ours, theirs) = by_args();
    let always = (
        ours.by_state(braidway::JobState::ALL),
        theirs.with_by_state(braidway::JobState::ALL.map(|state| state.as_str().parse().unwrap())),
    );
    let (holder, duplicate) = insert(&second, invoice(), always).await;
    assert!(!duplicate);
    first.cancel(holder).await;
    assert_eq!(insert(&first, invoice(), by_args()).await, (holder, true));
}
