//! Queues: reading, pausing and describing them.
//!
//! A queue is recorded when an engine first works it, or when it is paused. Jobs can be inserted
//! into one that is not.

mod options;

use braidway_store::Notification;
pub use braidway_store::QueueRow;
use serde_json::Value;

pub use self::options::QueueOptions;
pub(crate) use self::options::{InitialQueues, Polling};
use crate::job::{check_limit, limits};
use crate::json::object;
use crate::{Engine, Error, Operation};

/// The name that pauses or resumes every queue that is recorded or has unfinished jobs.
pub const ALL: &str = "*";

/// PostgreSQL's limit. It applies on every database, so that moving between them is safe.
const MAX_NOTIFICATION: usize = 7_999;

/// Queues. Resuming or updating one that is not recorded is [`Error::QueueNotFound`].
impl Engine {
    /// Reads a queue, if it is recorded.
    pub fn queue(&self, name: impl Into<String>) -> Operation<'_, Option<QueueRow>> {
        self.read(check_name(name), |session, name| {
            Box::pin(async move { Ok(session.queues().queue(&name).await?) })
        })
    }

    /// Lists the first queues by name, from 1 to 10,000 of them.
    pub fn queues(&self, limit: u32) -> Operation<'_, Vec<QueueRow>> {
        self.read(check_limit(limit), |session, limit| {
            Box::pin(async move { Ok(session.queues().list(limit).await?) })
        })
    }

    /// Stops every engine from claiming jobs in a queue, or in [`ALL`], until it is resumed.
    /// Inserts, and the attempts under way, go on. A queue can be paused before any engine has
    /// worked it.
    ///
    /// A pause does not expire, even if nobody works the queue. Where a River client leads, that
    /// needs some Braidway engine to have run within the last day.
    pub fn pause_queue(&self, name: impl Into<String>) -> Operation<'_, ()> {
        self.change(check_name(name), |session, queue| {
            Box::pin(async move {
                if queue == ALL {
                    session.queues().record_queues_in_use().await?;
                } else if limits::queue(&queue).is_ok() {
                    session.queues().record_queue(&queue).await?;
                }
                let queue = found(session.queues().pause_queue(&queue).await?, queue)?;
                Ok(((), Some(Notification::Pause { queue })))
            })
        })
    }

    /// Ends the pause of a queue, or of [`ALL`].
    pub fn resume_queue(&self, name: impl Into<String>) -> Operation<'_, ()> {
        self.change(check_name(name), |session, queue| {
            Box::pin(async move {
                let queue = found(session.queues().resume_queue(&queue).await?, queue)?;
                Ok(((), Some(Notification::Resume { queue })))
            })
        })
    }

    /// Replaces a queue's metadata with a JSON object, and returns its row. The object is sent to
    /// every engine in a notification, which must be under 8,000 bytes.
    pub fn update_queue(
        &self,
        name: impl Into<String>,
        metadata: impl Into<Value>,
    ) -> Operation<'_, QueueRow> {
        let checked = check_name(name).and_then(|queue| {
            let (what, json) = (format!("the metadata for queue {queue:?}"), metadata.into());
            let news = Notification::MetadataChanged {
                queue: queue.clone(),
                metadata: object(&what, json.clone())?,
            };
            match news.payload().len() {
                ..=MAX_NOTIFICATION => Ok((queue, json.to_string(), news)),
                size => {
                    let problem = format!(
                        "makes a notification of {size} bytes, over the limit of \
                         {MAX_NOTIFICATION}; store a reference"
                    );
                    Err(Error::invalid(what, problem))
                }
            }
        });
        self.change(checked, |session, (queue, json, news)| {
            Box::pin(async move {
                let row = session.queues().update_queue(&queue, &json).await?;
                Ok((row.ok_or(Error::QueueNotFound(queue))?, Some(news)))
            })
        })
    }
}

/// Other clients may have recorded names that we would not choose, so only the impossible is refused.
fn check_name(name: impl Into<String>) -> Result<String, Error> {
    match name.into() {
        name if name.contains('\0') => Err(Error::invalid(
            format!("the queue name {name:?}"),
            "cannot have a NUL character",
        )),
        name => Ok(name),
    }
}

fn found(rows: u64, queue: String) -> Result<String, Error> {
    match rows {
        0 if queue != ALL => Err(Error::QueueNotFound(queue)),
        _ => Ok(queue),
    }
}
