//! How many jobs ended lately, read from River's index on state and `finalized_at`.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Inspection, instant};
use crate::{Error, JobState};

/// The most jobs of each state that are counted. Each costs a read of its row, for its queue.
const JOBS: i64 = 100_000;
const ENDS: [JobState; 2] = [JobState::Completed, JobState::Discarded];

/// The jobs that ended in equal spans of time, the last of which is under way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Throughput {
    /// When the first bucket begins.
    pub start: Timestamp,
    /// How long each bucket lasts.
    pub bucket: Duration,
    /// The buckets, oldest first, of each queue in which a job ended.
    pub queues: BTreeMap<String, Vec<Bucket>>,
}

/// The jobs of one queue that ended in one span of time, and have not been deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bucket {
    /// Those that succeeded.
    pub completed: u64,
    /// Those that failed for good.
    pub discarded: u64,
}

impl Inspection<'_, '_> {
    /// Counts the jobs that ended in the latest `buckets` spans of `width` milliseconds. The width
    /// is halved until they hold no more than can be counted.
    pub async fn throughput(self, mut width: i64, buckets: u32) -> Result<Throughput, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut session = self.session.on_indexes().await?;
        let now = session.clock().await?.as_millisecond();
        // Buckets begin at multiples of their width, so that a chart does not shimmer.
        let start = |width| (now / width + 1 - i64::from(buckets)) * width;
        let text = |millis| instant(millis).to_string();
        let time_1 = dialect.time("$1");
        let time_2 = dialect.time("$2");
        let between = format!("finalized_at >= {time_1} AND finalized_at < {time_2}");
        let ended_at = dialect.millis("finalized_at");
        let latest = |columns: &str, state| {
            format!(
                "SELECT {columns} FROM {schema}.river_job WHERE state = '{state}' AND {between}
                 ORDER BY finalized_at DESC"
            )
        };

        for state in ENDS {
            let sql = format!(
                "SELECT {ended_at} FROM ({} LIMIT 1 OFFSET {JOBS}) AS job",
                latest("finalized_at", state)
            );
            let query = session.query(&sql).bind(text(start(width)));
            if let Some((excess,)) = query.bind(text(now + 1)).fetch::<(i64,)>().await?.pop() {
                while start(width) <= excess && width > 1 {
                    width /= 2;
                }
            }
        }

        let mut queues = BTreeMap::<String, Vec<Bucket>>::new();
        for state in ENDS {
            let sql = format!(
                "SELECT queue, ({ended_at} - $3) / $4, count(*) FROM ({} LIMIT {JOBS}) AS job
                 GROUP BY 1, 2",
                latest("queue, finalized_at", state)
            );
            let query = session.query(&sql).bind(text(start(width)));
            let query = query.bind(text(now + 1)).bind(start(width)).bind(width);
            for (queue, index, jobs) in query.fetch::<(_, Option<i64>, i64)>().await? {
                let empty = || vec![Bucket::default(); buckets as usize];
                let row = queues.entry(queue).or_insert_with(empty);
                match index.and_then(|index| row.get_mut(index as usize)) {
                    Some(bucket) if state == JobState::Completed => bucket.completed = jobs as u64,
                    Some(bucket) => bucket.discarded = jobs as u64,
                    None => {}
                }
            }
        }
        Ok(Throughput {
            start: instant(start(width)),
            bucket: Duration::from_millis(width as u64),
            queues,
        })
    }
}
