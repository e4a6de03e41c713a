//! What every part of a pipeline knows of the run that it works for.

use std::sync::Arc;

use braidway_store::{Access, Account, Process, RunId, Session, Store, Terms};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::stop::InFlight;
use crate::{Engine, Error};

pub(super) struct Context {
    pub(super) engine: Engine,
    /// The process in whose name work is claimed.
    pub(super) process: Process,
    pub(super) pipeline: Arc<str>,
    pub(super) run: RunId,
    pub(super) created_at: Timestamp,
    /// The pipeline as this process has declared it.
    pub(super) terms: Terms,
    pub(super) in_flight: InFlight,
    /// What its call has committed.
    pub(super) committed: Arc<Mutex<Account>>,
}

impl Context {
    pub(super) fn store(&self) -> &Store {
        self.engine.store()
    }

    pub(super) async fn session(&self, access: Access) -> Result<Session<'static>, Error> {
        Ok(self.store().session(access).await?)
    }

    /// The error that stops the run for this reason.
    pub(super) fn stopped(&self, reason: impl Into<String>) -> Error {
        Error::run(&self.pipeline, reason.into())
    }
}
