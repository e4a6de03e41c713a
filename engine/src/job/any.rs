//! A job whose type has been forgotten.

use std::borrow::Cow;

use serde::Serialize;

use super::options::option_setters;
use super::unique::declared_fields;
use super::{InsertOptions, JobArgs};
use crate::{json, round_trip};

/// A job of any kind with options of its own, so that one batch can mix them.
///
/// ```
/// # use braidway::{Engine, JobArgs, job::AnyJob};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Charge { order: i64 }
/// # impl JobArgs for Charge { const KIND: &'static str = "charge"; }
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct SendReceipt { order: i64 }
/// # impl JobArgs for SendReceipt { const KIND: &'static str = "send_receipt"; }
/// # async fn example(engine: Engine) -> Result<(), braidway::Error> {
/// let charge = AnyJob::new(Charge { order: 7 });
/// let receipt = AnyJob::new(SendReceipt { order: 7 }).queue("mail");
/// engine.insert_many([charge, receipt]).tags(["checkout"]).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct AnyJob {
    pub(super) kind: Cow<'static, str>,
    /// JSON, or why there is none.
    pub(super) args: Result<String, String>,
    pub(super) options: InsertOptions,
    /// The options of its type.
    pub(super) defaults: InsertOptions,
    /// The names of its type's fields, if that is a struct.
    pub(super) fields: fn() -> Option<&'static [&'static str]>,
}

impl AnyJob {
    /// Encodes a typed job. If that fails, or its worker would read other arguments than these, so
    /// does its insert.
    pub fn new<A: JobArgs>(args: A) -> Self {
        Self::of(&args)
    }

    pub(crate) fn of<A: JobArgs>(args: &A) -> Self {
        Self {
            kind: A::KIND.into(),
            args: round_trip::to_json(args),
            options: InsertOptions::new(),
            defaults: args.insert_options(),
            fields: declared_fields::<A>,
        }
    }

    /// A job of a kind for which this program has no type, or whose worker reads another type.
    pub fn raw(kind: impl Into<Cow<'static, str>>, args: impl Serialize) -> Self {
        Self {
            kind: kind.into(),
            args: json::write(&args),
            options: InsertOptions::new(),
            defaults: InsertOptions::new(),
            fields: || None,
        }
    }

    /// The job's kind.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Sets every option that `options` sets.
    pub fn options(mut self, options: InsertOptions) -> Self {
        self.options = options.or(&self.options);
        self
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut InsertOptions {
        &mut self.options
    }
}

impl<A: JobArgs> From<A> for AnyJob {
    fn from(args: A) -> Self {
        Self::new(args)
    }
}
