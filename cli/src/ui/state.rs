//! What the handlers share.

use std::ops::Deref;
use std::sync::Arc;

use braidway::Engine;
use braidway::inspect::{Finding, ProcessInfo, QueueStats, Throughput};

use super::limits::Reading;
use super::page::Frame;
use super::rates::Rates;
use super::token::Token;

/// The state of every handler. Clones share it.
#[derive(Clone)]
pub(super) struct Ui(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) engine: Engine,
    pub(super) readings: Readings,
    /// The database's name, for people.
    pub(super) database: String,
    pub(super) read_only: bool,
    pub(super) token: Option<Token>,
    /// The names that it answers to beside `localhost`, in lower case.
    pub(super) hosts: Vec<String>,
    pub(super) port: u16,
    pub(super) rates: Rates,
}

#[derive(Default)]
pub(super) struct Readings {
    pub(super) findings: Reading<Vec<Finding>>,
    pub(super) queues: Reading<Vec<QueueStats>>,
    pub(super) throughput: Reading<Throughput>,
    pub(super) processes: Reading<Vec<ProcessInfo>>,
}

impl Deref for Ui {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Ui {
    /// The frame of a page under the navigation's entry for the path `section`.
    pub(super) fn frame(&self, section: &'static str) -> Frame {
        Frame {
            section,
            read_only: self.read_only,
            database: Some(self.database.clone()),
            signed_in: self.token.is_some(),
        }
    }
}
