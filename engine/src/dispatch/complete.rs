//! Completing a job before its worker returns.

use crate::job::Attempt;
use crate::{Error, JobRow, Operation};

impl Attempt {
    /// Completes the job now, with the metadata staged so far, and returns its row. With
    /// [`tx`](Operation::tx), the job is completed exactly if that transaction commits.
    ///
    /// Once committed, the completion stands even if the worker then fails. Call it last in the
    /// transaction, since it locks the job's row.
    ///
    /// Fails with [`Error::Superseded`] if the job has passed to another attempt. The transaction
    /// then cannot commit (on SQLite, provided that its foreign keys are on, as they are by default).
    ///
    /// ```
    /// # use braidway::{Job, JobError};
    /// # struct Refund { order: i64 }
    /// async fn refund(job: Job<Refund>) -> Result<(), JobError> {
    ///     let mut tx = job.engine().begin().await?;
    ///     tx.query("INSERT INTO refunds VALUES ($1)").bind(job.args.order).execute().await?;
    ///     job.complete().tx(&mut tx).await?;
    ///     Ok(tx.commit().await?)
    /// }
    /// ```
    pub fn complete(&self) -> Operation<'_, JobRow> {
        Operation::new(move |connection| {
            self.fenced(connection, move |session| {
                Box::pin(async move {
                    self.check_may_complete()?;
                    let settlement = self.begin_completion();
                    Ok(session
                        .attempts()
                        .settle_returning(&[settlement])
                        .await?
                        .pop())
                })
            })
        })
    }

    /// Refuses to complete a job that a step has parked, or a wait has suspended.
    fn check_may_complete(&self) -> Result<(), Error> {
        self.check_records(Ok(())).map_err(|error| {
            let problem = format!("cannot complete; return the error of its step or wait: {error}");
            Error::invalid(format!("job {}", self.row().id), problem)
        })
    }
}
