//! What a caller declares before any work is admitted.

use std::fmt;

use tokio_util::sync::CancellationToken;

use crate::{Error, Reason, options::MAX_BYTES};

/// The description of one operation. Submission checks it.
#[derive(Clone)]
pub struct Request {
    pub(crate) label: &'static str,
    pub(crate) work_bytes: u64,
    pub(crate) evidence_bytes: u64,
    pub(crate) id: Option<String>,
    pub(crate) token: Option<CancellationToken>,
}

impl Request {
    /// Declares what the work holds while it runs, and what its record holds until it is
    /// acknowledged: each from 1 to 2^40 bytes. Neither is measured.
    ///
    /// `label` is a fixed name that is not secret, such as `store.claim`: up to 64 bytes of
    /// dot-separated parts, each `[a-z][a-z0-9_-]*`.
    pub fn new(label: &'static str, work_bytes: u64, evidence_bytes: u64) -> Self {
        Self {
            label,
            work_bytes,
            evidence_bytes,
            id: None,
            token: None,
        }
    }

    /// Adds an opaque ID: up to 256 bytes, with no ASCII control character.
    #[must_use]
    pub fn id(self, id: impl Into<String>) -> Self {
        Self {
            id: Some(id.into()),
            ..self
        }
    }

    /// Lets `token` end the wait for admission, and later cancel the call.
    #[must_use]
    pub fn cancelled_by(self, token: CancellationToken) -> Self {
        Self {
            token: Some(token),
            ..self
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let is_id = |id: &str| id.len() <= 256 && !id.bytes().any(|byte| byte.is_ascii_control());
        let detail = if self.label.len() > 64 || !self.label.split('.').all(is_label_part) {
            "the label must be up to 64 bytes of dot-separated parts, each `[a-z][a-z0-9_-]*`"
        } else if !(1..=MAX_BYTES).contains(&self.work_bytes) {
            "work bytes must be from 1 to 2^40"
        } else if !(1..=MAX_BYTES).contains(&self.evidence_bytes) {
            "evidence bytes must be from 1 to 2^40"
        } else if !self.id.as_deref().is_none_or(is_id) {
            "the ID must be up to 256 bytes, with no control character"
        } else {
            return Ok(());
        };
        Err(Error::explained(Reason::InvalidRequest, detail))
    }
}

fn is_label_part(part: &str) -> bool {
    let mut bytes = part.bytes();
    bytes.next().is_some_and(|first| first.is_ascii_lowercase())
        && bytes.all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("label", &self.label)
            .field("work_bytes", &self.work_bytes)
            .field("evidence_bytes", &self.evidence_bytes)
            .finish_non_exhaustive()
    }
}
