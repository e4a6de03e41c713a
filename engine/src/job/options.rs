//! Where and when a job runs, and the defaults behind each choice.

use braidway_store::Due;

use super::{Unique, limits};

/// Where and when a job runs.
///
/// Each option comes from the first of these that sets it: the [`AnyJob`](super::AnyJob), the
/// [`Insert`](super::Insert), the [job's type](super::JobArgs::insert_options) and the
/// [engine](crate::Builder::insert_defaults). Tags, metadata and uniqueness are taken whole, and
/// never merged. The values are checked when the job is inserted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct InsertOptions {
    pub(super) queue: Option<String>,
    pub(super) priority: Option<u8>,
    pub(super) max_attempts: Option<u16>,
    pub(super) due: Option<Due>,
    pub(super) pending: Option<bool>,
    pub(super) tags: Option<Vec<String>>,
    /// JSON, or why there is none.
    pub(super) metadata: Option<Result<String, String>>,
    pub(super) unique: Option<Unique>,
}

/// Writes a setter for each option, in a type that has `options_mut`.
macro_rules! option_setters {
    () => {
        /// Sets the queue, [`DEFAULT_QUEUE`](crate::DEFAULT_QUEUE) by default. Its name is up to 64
        /// bytes of `a-z` and `0-9`, joined by single `_`, `-` or `|`.
        pub fn queue(mut self, name: impl Into<String>) -> Self {
            self.options_mut().queue = Some(name.into());
            self
        }

        /// Sets the priority, from 1 (the default, claimed first) to 4.
        pub fn priority(mut self, priority: u8) -> Self {
            self.options_mut().priority = Some(priority);
            self
        }

        /// Sets how often the job is tried, from 1 to 32,767 times. The default is 25.
        pub fn max_attempts(mut self, attempts: u16) -> Self {
            self.options_mut().max_attempts = Some(attempts);
            self
        }

        /// Keeps the job from running until `time`, by the database's clock. This replaces a delay.
        pub fn scheduled_at(mut self, time: jiff::Timestamp) -> Self {
            self.options_mut().due = Some(braidway_store::Due::At(time));
            self
        }

        /// Delays the job for up to 292 years from its insert, by the database's clock. This
        /// replaces a scheduled time.
        pub fn delay(mut self, delay: std::time::Duration) -> Self {
            self.options_mut().due = Some(braidway_store::Due::After(delay));
            self
        }

        /// Sets whether the job is stored as pending, so that it does not run until it is retried.
        pub fn pending(mut self, pending: bool) -> Self {
            self.options_mut().pending = Some(pending);
            self
        }

        /// Sets labels to find the job by. Each is 3 to 255 ASCII letters, digits, `_` and `-`, with
        /// no `-` first or last.
        pub fn tags(mut self, tags: impl IntoIterator<Item: Into<String>>) -> Self {
            self.options_mut().tags = Some(tags.into_iter().map(Into::into).collect());
            self
        }

        /// Sets facts about the job, which must serialise as a JSON object.
        pub fn metadata(mut self, metadata: impl serde::Serialize) -> Self {
            self.options_mut().metadata = Some($crate::json::write(&metadata));
            self
        }

        /// Sets what makes the job a duplicate of another. By default nothing does.
        pub fn unique(mut self, unique: $crate::job::Unique) -> Self {
            self.options_mut().unique = Some(unique);
            self
        }
    };
}

pub(super) use option_setters;

impl InsertOptions {
    /// Options that set nothing.
    pub fn new() -> Self {
        Self::default()
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut Self {
        self
    }

    /// Takes from `defaults` what is not set here.
    pub(super) fn or(self, defaults: &Self) -> Self {
        Self {
            queue: self.queue.or_else(|| defaults.queue.clone()),
            priority: self.priority.or(defaults.priority),
            max_attempts: self.max_attempts.or(defaults.max_attempts),
            due: self.due.or(defaults.due),
            pending: self.pending.or(defaults.pending),
            tags: self.tags.or_else(|| defaults.tags.clone()),
            metadata: self.metadata.or_else(|| defaults.metadata.clone()),
            unique: self.unique.or_else(|| defaults.unique.clone()),
        }
    }

    /// Checks the options that are set.
    pub(super) fn check(&self) -> Result<(), crate::Error> {
        self.queue.as_deref().map_or(Ok(()), limits::queue)?;
        self.priority.map_or(Ok(()), limits::priority)?;
        self.max_attempts.map_or(Ok(()), limits::max_attempts)?;
        self.due.map_or(Ok(()), limits::due)?;
        self.tags
            .iter()
            .flatten()
            .try_for_each(|tag| limits::tag(tag))?;
        self.metadata.as_ref().map_or(Ok(()), limits::metadata)?;
        self.unique.as_ref().map_or(Ok(()), Unique::check)
    }
}
