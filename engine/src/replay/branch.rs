//! What the code behind a gate is given.

use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, Decision, Effect, Error, Failures, Metadata, Scope, Step};
use crate::JobError;

/// One version of one change. It has the fields of its [`Decision`], and steps of its own.
///
/// Code between its steps runs again after a failure, so clocks, randomness and I/O belong in steps.
#[derive(Clone, Debug)]
pub struct Branch {
    pub(super) scope: Scope,
    pub(super) decision: Decision,
    pub(super) failures: Failures,
}

impl Deref for Branch {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        &self.decision
    }
}

impl Branch {
    /// The id that a step has in this branch: `{change}::v{version}::{step}`.
    pub fn effect_id(&self, step: &str) -> String {
        format!("{}::v{}::{}", self.change, self.version, step.trim())
    }

    /// `changeId`, `version`, `minVersion`, `maxVersion`, `isNew` and `recordedAt`, with the
    /// [fields](Context::fields) of the scope's context.
    pub fn metadata(&self) -> Metadata {
        let mut metadata = self
            .scope
            .context()
            .map(Context::fields)
            .unwrap_or_default();
        let facts = self.decision.facts().chain([
            ("isNew", self.is_new.into()),
            ("recordedAt", self.recorded_at.to_string().into()),
        ]);
        metadata.extend(facts.map(|(name, value)| (name.to_owned(), value)));
        metadata
    }

    /// [`Scope::step`], under its [id in this branch](Self::effect_id).
    pub async fn step<T, E, Fut>(
        &self,
        step: impl Into<Step>,
        effect: impl FnOnce() -> Fut + Send,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Send,
        E: Into<JobError>,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        self.step_with(step, |_| effect()).await
    }

    /// [`Scope::step_with`], under its [id in this branch](Self::effect_id).
    pub async fn step_with<T, E, Fut>(
        &self,
        step: impl Into<Step>,
        effect: impl FnOnce(Effect) -> Fut + Send,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Send,
        E: Into<JobError>,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        let mut step = step.into();
        // A blank id stays blank, and is refused.
        if !step.id.is_empty() {
            step.id = self.effect_id(&step.id);
        }
        step.failures.get_or_insert(self.failures);
        step.decision = Some(self.decision.clone());
        self.scope.step_with(step, effect).await
    }
}
