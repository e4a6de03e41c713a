//! What a load shows while it runs, and when it has ended.

use std::fmt::Write;
use std::time::Duration;

use braidway::Engine;
use braidway::pipeline::{Account, Cause, Progress, Report, RunId, Status};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::flags::in_flags;
use crate::escape::{abridged, visible};
use crate::failure::Failure;
use crate::human;
use crate::output::{Output, Table};
use crate::runs::{account_record, cause_record};

/// The causes of rejects that are shown.
const CAUSES: usize = 5;

/// A line on standard error, if that is a terminal. It goes when this is dropped.
pub(super) struct Bar(ProgressBar);

impl Bar {
    pub(super) fn new(doing: &'static str) -> Self {
        let bar = ProgressBar::new_spinner().with_message(doing);
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub(super) fn show(&self, progress: &Progress) {
        if self.0.is_hidden() {
            return;
        }
        if let Some(fraction) = progress.fraction {
            if self.0.length().is_none() {
                let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}");
                self.0.set_style(style.expect("the template is valid"));
                self.0.set_length(1000);
            }
            self.0.set_position((fraction * 1000.0) as u64);
        }
        let Account {
            written, rejected, ..
        } = progress.account;
        let [written, rejected] = [written, rejected].map(human::count);
        let left = progress.time_left.map(human::time_left);
        self.0.set_message(format!(
            "{written} written, {rejected} rejected, {}{}",
            human::rate(progress.rate),
            left.map_or_else(String::new, |left| format!(", {left} left"))
        ));
    }
}

/// What one command has done, over all the calls that it made.
#[derive(Default)]
pub(super) struct Summary {
    pub(super) is_created: bool,
    pub(super) run: Option<RunId>,
    pub(super) account: Account,
    /// None if the load has failed.
    pub(super) status: Option<Status>,
    pub(super) written: u64,
    pub(super) rejected: u64,
    skipped: usize,
}

impl Summary {
    pub(super) fn add(&mut self, report: &Report) {
        self.run = report.run.or(self.run);
        self.account = report.account;
        self.written += report.written;
        self.rejected += report.rejected;
        self.skipped = report.skipped.len();
    }

    /// `remedy` says how to read an input that has finished.
    pub(super) async fn show(
        &self,
        engine: &Engine,
        table: &str,
        remedy: &str,
        output: Output,
    ) -> Result<(), Failure> {
        let mut causes = match self.run.filter(|_| self.account.rejected > 0) {
            Some(run) => engine.reject_causes(run).await?,
            None => Vec::new(),
        };
        causes.truncate(CAUSES);
        let json = json!({
            "run": self.run.map(|run| run.0),
            "table": table,
            "created": self.is_created,
            "status": match self.status {
                Some(Status::Finished) => "finished",
                Some(Status::AlreadyFinished) => "already_finished",
                Some(Status::Stopped) => "stopped",
                Some(Status::Cancelled) => "cancelled",
                None => "failed",
            },
            "written": self.status.map(|_| self.written),
            "rejected": self.status.map(|_| self.rejected),
            "skipped_files": self.skipped,
            "account": account_record(self.account),
            "causes": Value::from_iter(causes.iter().map(cause_record)),
        });
        output.show(&json, || self.text(&visible(table), remedy, &causes))
    }

    fn text(&self, table: &str, remedy: &str, causes: &[Cause]) -> String {
        let new = if self.is_created {
            "the new table "
        } else {
            ""
        };
        let mut text = match (self.status, self.written + self.rejected) {
            (None, _) => String::new(),
            (Some(Status::AlreadyFinished), 0) => {
                format!("This input has already been loaded into {table}.{remedy}\n")
            }
            _ => {
                let rejected = match self.rejected {
                    0 => String::new(),
                    rejected => format!(", and rejected {}", human::count(rejected)),
                };
                let rows = human::counted(self.written, "row");
                format!("Loaded {rows} into {new}{table}{rejected}.\n")
            }
        };
        if self.skipped > 0 {
            let files = human::counted(self.skipped as u64, "file");
            let _ = writeln!(text, "Left out {files} that other runs had loaded.");
        }
        let Some(run) = self.run else { return text };
        let _ = writeln!(text, "Run {run}: {}", self.account);
        if !causes.is_empty() {
            let mut table = Table::new([">REJECTS", "CAUSE"]);
            for cause in causes {
                table.row([
                    human::count(cause.rejects),
                    abridged(&in_flags(&cause.fault), 160),
                ]);
            }
            let _ = writeln!(
                text,
                "\n{table}\n\n`braidway runs rejects {run}` lists them."
            );
        }
        text
    }
}
