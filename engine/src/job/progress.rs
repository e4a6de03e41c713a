//! Which resumable steps are to run, and how the job's metadata records those that have.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::{Error, JobError, JobRow};

const STEP: &str = "river:resumable_step";
const CURSORS: &str = "river:resumable_cursor";

const MAX_NAME: usize = 1024;

/// How far a job has come, as its metadata records it.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    /// The last finished step, unless it has a cursor.
    pub(super) step: Option<String>,
    /// `None` if there has never been one.
    pub(super) cursors: Option<Map<String, Value>>,
}

impl Progress {
    pub(super) fn of(job: &JobRow) -> Self {
        let metadata: Value = serde_json::from_str(&job.metadata).unwrap_or_default();
        let step = metadata[STEP].as_str().filter(|step| !step.is_empty());
        Self {
            step: step.map(str::to_owned),
            cursors: metadata[CURSORS].as_object().cloned(),
        }
    }

    pub(super) fn cursor(&self, step: &str) -> Option<&Value> {
        self.cursors.as_ref()?.get(step)
    }

    pub(super) fn set_cursor(&mut self, step: &str, cursor: Value) {
        self.cursors
            .get_or_insert_default()
            .insert(step.to_owned(), cursor);
    }

    pub(super) fn into_keys(self) -> Map<String, Value> {
        let step = self.step.map(|step| (STEP.to_owned(), step.into()));
        let cursors = self.cursors.map(|cursors| {
            let cursors = Some(cursors).filter(|cursors| !cursors.is_empty());
            (CURSORS.to_owned(), cursors.into())
        });
        step.into_iter().chain(cursors).collect()
    }

    /// Its keys, each with a null.
    pub(super) fn erasure(&self) -> Map<String, Value> {
        let keys = self.clone().into_keys().into_iter();
        keys.map(|(key, _)| (key, Value::Null)).collect()
    }
}

/// The steps of one attempt.
pub(super) struct Steps {
    pub(super) progress: Progress,
    /// Steps are skipped until this one is met.
    skipping_to: Option<String>,
    seen: HashSet<String>,
    running: Option<Running>,
    failure: Option<JobError>,
    /// The step of a checkpoint that is newer than `progress`, and may or may not have committed.
    pub(super) checkpointed: Option<String>,
    /// Whether storing the progress has taken too long, so that later steps do not wait for that.
    pub(super) is_slow: bool,
}

struct Running {
    name: String,
    has_cursor: bool,
}

impl Steps {
    pub(super) fn new(job: &JobRow) -> Self {
        let progress = Progress::of(job);
        Self {
            skipping_to: progress.step.clone(),
            progress,
            seen: HashSet::new(),
            running: None,
            failure: None,
            checkpointed: None,
            is_slow: false,
        }
    }

    /// Whether the step is to run.
    pub(super) fn enter(&mut self, name: &str, has_cursor: bool) -> Result<bool, JobError> {
        let problem = if !(1..=MAX_NAME).contains(&name.len()) || name.contains('\0') {
            Some("needs a name of 1 to 1,024 bytes, without a NUL")
        } else if self.running.is_some() {
            Some("began before the step ahead of it had ended; run steps one after another")
        } else if !self.seen.insert(name.to_owned()) {
            Some("occurs twice; give each step a name of its own")
        } else {
            None
        };
        if let Some(problem) = problem {
            self.failure
                .get_or_insert(Error::invalid(format!("the step {name:?}"), problem).into());
        }
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if self.skipping_to.is_some() {
            let met = self.skipping_to.take_if(|step| step == name).is_some();
            if !met || self.progress.cursor(name).is_none() {
                return Ok(false);
            }
        }
        let name = name.to_owned();
        self.running = Some(Running { name, has_cursor });
        Ok(true)
    }

    pub(super) fn leave(
        &mut self,
        name: &str,
        result: Result<(), JobError>,
    ) -> Result<(), JobError> {
        self.running = None;
        if let Some(failure) = result.err().or(self.failure.take()) {
            return Err(self.fail(failure));
        }
        self.progress.step = Some(name.to_owned());
        if let Some(cursors) = &mut self.progress.cursors {
            cursors.remove(name);
        }
        self.checkpointed = None;
        Ok(())
    }

    /// Keeps every later step from running.
    pub(super) fn fail(&mut self, failure: JobError) -> JobError {
        self.failure.insert(failure).clone()
    }

    /// The name of the step under way, if it is the one with this cursor, or has none for `None`.
    pub(super) fn current(&self, cursor_of: Option<&str>) -> Result<String, Error> {
        let running = self.running.as_ref();
        let running = running.filter(|step| step.has_cursor.then_some(&*step.name) == cursor_of);
        running.map(|step| step.name.clone()).ok_or_else(|| match cursor_of {
            Some(name) => Error::invalid(format!("the cursor of step {name:?}"), "outlived its step"),
            None => Error::invalid(
                "a checkpoint",
                "belongs inside `resumable_step`; a step with a cursor checkpoints through that",
            ),
        })
    }

    pub(super) fn check_success(&self) -> Result<(), JobError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let with_cursor = self.progress.cursors.iter().flat_map(Map::keys);
        let unfinished = (self.skipping_to.iter())
            .chain(self.running.iter().map(|step| &step.name))
            .chain(with_cursor)
            .next();
        unfinished.map_or(Ok(()), |name| {
            let problem =
                "keep a job's steps, their names and their order the same in every attempt";
            Err(format!("the worker returned without finishing step {name:?}; {problem}").into())
        })
    }
}
