//! An engine, and a table that takes any output as a line of text.

use std::fmt::Debug;
use std::time::Duration;

use braidway::graph::window::{DurableWindows, Window, Windows};
use braidway::pipeline::{Complete, Reject, Report};
use braidway::{Engine, Pipeline, Table};
use braidway_testbed::TestDatabase;
use futures_util::TryStreamExt;
use serde::Serialize;

/// A key, and a time in seconds.
pub(crate) type Event = (char, u64);

#[derive(Serialize)]
pub(crate) struct Line {
    line: String,
}

pub(crate) struct Rig<'a> {
    pub(crate) database: &'a TestDatabase,
    pub(crate) engine: Engine,
}

impl<'a> Rig<'a> {
    pub(crate) async fn new(database: &'a TestDatabase) -> Self {
        let engine = Engine::open(database.url()).await.unwrap();
        database.sql("CREATE TABLE lines (line text)").await;
        Self { database, engine }
    }

    /// What has been written since the last call, sorted.
    pub(crate) async fn take(&self) -> Vec<String> {
        let mut lines = self.database.sql("DELETE FROM lines RETURNING line").await;
        lines.sort();
        lines
    }

    /// Takes the lines once there are this many.
    pub(crate) async fn wait_for(&self, lines: usize) -> Vec<String> {
        let sql = format!("SELECT count(*) FROM lines HAVING count(*) < {lines}");
        self.database.until(&sql, &[]).await;
        self.take().await
    }

    pub(crate) async fn count(&self, rows: &str) -> usize {
        let sql = format!("SELECT count(*) FROM {rows}");
        self.database.sql(&sql).await[0].parse().unwrap()
    }

    /// In the order of their lines.
    pub(crate) async fn rejects(&self, report: &Report) -> Vec<Reject> {
        let rejects = self.engine.rejects(report.run.unwrap());
        let mut rejects: Vec<_> = rejects.try_collect().await.unwrap();
        rejects.sort_by_key(|reject| reject.line);
        rejects
    }
}

pub(crate) fn lines<T: Debug + Send + 'static>(items: Pipeline<T>) -> Pipeline<Line> {
    items.map("to line", |item| Line {
        line: format!("{item:?}"),
    })
}

pub(crate) fn store<T: Debug + Send + 'static>(items: Pipeline<T>) -> Pipeline<Line, Complete> {
    lines(items).write("store", Table::named("lines"))
}

pub(crate) fn time(event: &Event) -> Duration {
    Duration::from_secs(event.1)
}

pub(crate) fn minutes() -> impl DurableWindows<Event, u32> {
    Windows::tumbling(Duration::from_mins(1)).event_time(time)
}

/// The key, the first second and the value of each.
pub(crate) fn flatten(windows: Pipeline<Window<char, u32>>) -> Pipeline<(char, u64, u32)> {
    windows.map("flatten", |it| (it.key, it.start.as_secs(), it.value))
}

pub(crate) fn per_minute(events: Pipeline<Event>) -> Pipeline<(char, u64, u32)> {
    flatten(events.window("count", minutes(), |it| it.0, |n, _| *n += 1))
}
