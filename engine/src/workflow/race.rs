//! Waiting for the first of several signals, or for a timeout.

use std::fmt;
use std::time::Duration;

use braidway_store::NewWait;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::signal::check_name;
use super::wait::Json;
use crate::job::Attempt;
use crate::replay::Terms;
use crate::{Error, JobError};

/// A wait that the first of several signals ends, from [`Attempt::race`].
#[must_use = "a race begins when its `timeout` is awaited"]
pub struct Race<'a, T> {
    attempt: &'a Attempt,
    step: &'a str,
    names: Vec<&'a str>,
    checks: Vec<Check>,
    arms: Vec<Arm<'a, T>>,
}

/// [`Attempt::check_signal`], for the type of one signal.
type Check = fn(&Attempt, &str, &str) -> Result<(), JobError>;
type Arm<'a, T> = Box<dyn FnOnce(&str) -> Result<T, JobError> + Send + 'a>;

impl Attempt {
    /// Begins a race of signals and a timeout, as one step. The winner is recorded, so every attempt
    /// takes the same path. The other signals stay unreceived.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use braidway::{Job, JobError};
    /// # struct Order;
    /// async fn review(job: Job<Order>) -> Result<(), JobError> {
    ///     let race = job.race("review").signal("approval", |by: String| Ok(by));
    ///     let race = race.signal("withdrawal", |()| Err(JobError::cancel("withdrawn")));
    ///     match race.timeout(Duration::from_secs(3600)).await? {
    ///         Some(approver) => Ok(job.set_output(&approver?)?),
    ///         None => Err(JobError::discard("nobody answered")),
    ///     }
    /// }
    /// ```
    pub fn race<'a, T>(&'a self, step: &'a str) -> Race<'a, T> {
        Race {
            attempt: self,
            step,
            names: Vec::new(),
            checks: Vec::new(),
            arms: Vec::new(),
        }
    }
}

impl<'a, T> Race<'a, T> {
    /// Adds a signal, and what to make of its payload if it wins. Of several that have been sent,
    /// the oldest wins. A payload that is not a `P` parks the job, and stays unreceived.
    pub fn signal<P: DeserializeOwned>(
        mut self,
        name: &'a str,
        won: impl FnOnce(P) -> T + Send + 'a,
    ) -> Self {
        let (attempt, step) = (self.attempt, self.step);
        self.names.push(name);
        self.checks.push(Attempt::check_signal::<P>);
        let arm = move |json: &str| attempt.decode(step, "its signal", json).map(won);
        self.arms.push(Box::new(arm));
        self
    }

    /// Waits, using no worker. It gives `None` if there is none of the signals when `timeout` has
    /// passed since the job first came here.
    ///
    /// Return its error with `?`, since that is how the job is suspended.
    ///
    /// # Cancel safety
    ///
    /// A signal is taken in the transaction that records it, so dropping the future loses none.
    pub async fn timeout(self, timeout: Duration) -> Result<Option<T>, JobError> {
        let Self {
            attempt,
            step,
            names,
            checks,
            mut arms,
        } = self;
        let (names, checks, job) = (&names[..], &checks[..], attempt.row().id);
        for (index, name) in names.iter().enumerate() {
            if names[..index].contains(&check_name(name)?) {
                let problem = format!("has the signal {name:?} twice; keep one");
                return Err(Error::invalid(format!("the race {step:?}"), problem).into());
            }
        }
        let index_of = move |name: &str| {
            names.iter().position(|own| *own == name).ok_or_else(|| {
                let problem = format!(
                    "the signal {name:?} won, and is no longer in the race; restore it, and put \
                     the change behind a new version"
                );
                attempt.park(step, problem)
            })
        };
        let terms = Terms {
            wait: NewWait {
                step,
                kind: "race",
                signal: None,
                limit: timeout,
            },
            signals: names,
            lapse: Some(Vec::<(String, Json)>::new()),
        };
        let winners = attempt.wait(terms, move |session, standing| {
            Box::pin(async move {
                let Some(name) = session.workflows().first_signal(job, names).await? else {
                    return Ok(standing.expired.then(Vec::new));
                };
                let payload = session.workflows().take_signal(job, &name).await?;
                let payload = payload.expect("the job is locked, so its signal is still there");
                checks[index_of(&name)?](attempt, step, &payload)?;
                Ok(Some(vec![(name, RawValue::from_string(payload)?)]))
            })
        });
        let Some((name, payload)) = winners.await?.pop() else {
            return Ok(None);
        };
        arms.swap_remove(index_of(&name)?)(payload.get()).map(Some)
    }
}

impl<T> fmt::Debug for Race<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut race = f.debug_struct("Race");
        race.field("step", &self.step)
            .field("signals", &self.names)
            .finish_non_exhaustive()
    }
}
