//! A list that one side begins, the other continues.

use braidway::JobState;
use braidway::job::{Filter, Order};
use braidway_testbed::TestDatabase;
use riverqueue::{JobListCursor, JobListOrderBy, JobListParams, SortDirection};

use crate::side::Side;
use crate::task::Action;

in_both_directions!(cursors_carry_over);

#[derive(Clone, Copy, Debug)]
struct List {
    order: (Order, JobListOrderBy),
    descending: bool,
}

/// The ids of up to two cancelled jobs, and the cursor after them.
async fn page(side: &Side, list: List, after: Option<&str>) -> (Vec<i64>, Option<String>) {
    match side {
        Side::Braidway(engine, _) => {
            let mut filter = Filter::new()
                .states([JobState::Cancelled])
                .order(list.order.0);
            if list.descending {
                filter = filter.descending();
            }
            if let Some(cursor) = after {
                filter = filter.after(cursor.parse().unwrap());
            }
            let page = engine.jobs(filter.limit(2)).await.unwrap();
            let ids = page.jobs.iter().map(|job| job.id.0).collect();
            (ids, page.cursor.map(|cursor| cursor.to_string()))
        }
        Side::River(client, _) => {
            let params = JobListParams::default().states([riverqueue::JobState::Cancelled]);
            let mut params = params.order_by(list.order.1);
            if list.descending {
                params = params.direction(SortDirection::Descending);
            }
            if let Some(cursor) = after {
                params = params.after(JobListCursor::decode(cursor).unwrap());
            }
            let page = client.jobs().list(params.limit(2)).await.unwrap();
            let ids = page.jobs.iter().map(|job| job.id).collect();
            (ids, page.last_cursor.map(|cursor| cursor.encode()))
        }
    }
}

async fn cursors_carry_over(database: &TestDatabase, first: Side, second: Side) {
    for _ in 0..7 {
        let id = first.insert(Action::Succeed, "default").await;
        second.cancel(id).await;
    }
    // Times that tie across the end of a page, and differ only in their fractions.
    let shuffle = "
        UPDATE river_job SET scheduled_at = '2026-01-02 03:04:05.120';
        UPDATE river_job SET scheduled_at = '2026-01-02 03:04:05.000' WHERE id IN (3, 5, 6);
        UPDATE river_job SET finalized_at = '2026-01-02 03:04:06.007';
        UPDATE river_job SET finalized_at = '2026-01-02 03:04:06.500' WHERE id IN (1, 2, 4)";
    database.sql(shuffle).await;

    for (order, ascending) in [
        ((Order::Id, JobListOrderBy::Id), [1, 2, 3, 4, 5, 6, 7]),
        (
            (Order::ScheduledAt, JobListOrderBy::ScheduledAt),
            [3, 5, 6, 1, 2, 4, 7],
        ),
        (
            (Order::FinalizedAt, JobListOrderBy::FinalizedAt),
            [3, 5, 6, 7, 1, 2, 4],
        ),
        ((Order::Time, JobListOrderBy::Time), [3, 5, 6, 7, 1, 2, 4]),
    ] {
        for descending in [false, true] {
            let list = List { order, descending };
            let (mut listed, mut cursor) = (Vec::new(), None::<String>);
            // Both give the same page and the same text, so each is handed the other's cursor.
            loop {
                let found = page(&first, list, cursor.as_deref()).await;
                assert_eq!(
                    page(&second, list, cursor.as_deref()).await,
                    found,
                    "{list:?}"
                );
                listed.extend(found.0);
                cursor = found.1;
                if cursor.is_none() {
                    break;
                }
            }
            if descending {
                listed.reverse();
            }
            assert_eq!(listed, ascending, "{list:?}");
        }
    }
}
