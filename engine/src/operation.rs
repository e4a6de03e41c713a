//! Calls that run by themselves, or as part of the caller's transaction.

use std::fmt;

use braidway_store::{Access, Notification, Session};
use futures_util::future::BoxFuture;

use crate::{Connection, Engine, Error};

/// A call on jobs, queues or an inbox, which happens when it is awaited. It takes effect whole or
/// not at all.
///
/// # Cancel safety
///
/// If the future is dropped, the call may or may not have taken effect. Roll back a transaction
/// that it had joined.
#[must_use = "nothing happens until this is awaited"]
pub struct Operation<'a, T> {
    connection: Option<Connection<'a>>,
    run: Run<'a, T>,
}

type Work<'a, T> = BoxFuture<'a, Result<T, Error>>;
type Run<'a, T> = Box<dyn FnOnce(Option<Connection<'a>>) -> Work<'a, T> + Send + 'a>;

impl<'a, T> Operation<'a, T> {
    /// `run` is given the caller's transaction, if any, to pass to [`Engine::atomically`].
    pub(crate) fn new<F>(run: impl FnOnce(Option<Connection<'a>>) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<T, Error>> + Send + 'a,
    {
        Self {
            connection: None,
            run: Box::new(|connection| Box::pin(run(connection))),
        }
    }

    /// Joins the caller's transaction: the call sees its changes, and takes effect only if it
    /// commits. If the call fails, the transaction is as it was before, and stays usable.
    pub fn tx(mut self, transaction: impl Into<Connection<'a>>) -> Self {
        self.connection = Some(transaction.into());
        self
    }
}

impl<'a, T> IntoFuture for Operation<'a, T> {
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        (self.run)(self.connection)
    }
}

impl<T> fmt::Debug for Operation<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}

impl Engine {
    /// Runs `work` in a transaction, which commits if it returns `Ok` and is rolled back otherwise.
    ///
    /// ```
    /// # use braidway::{Engine, Error, JobId};
    /// # async fn refund(engine: &Engine, shipment: JobId) -> Result<(), Error> {
    /// engine
    ///     .transaction(async |mut tx| {
    ///         tx.query("UPDATE orders SET refunded = true WHERE id = 7").execute().await?;
    ///         engine.cancel_job(shipment).tx(&mut tx).await
    ///     })
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the transaction may or may not have committed.
    pub async fn transaction<T, E: From<Error>>(
        &self,
        work: impl AsyncFnOnce(Connection<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = self.begin().await?;
        let value = work(Connection::from(&mut transaction)).await?;
        transaction.commit().await.map_err(Error::from)?;
        Ok(value)
    }

    /// Runs `work` in a savepoint of the caller's transaction. If it fails, what it did is undone,
    /// and the transaction stays usable.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, roll the transaction back.
    pub async fn savepoint<'a, T, E: From<Error>>(
        &self,
        transaction: impl Into<Connection<'a>>,
        work: impl AsyncFnOnce(Connection<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let savepoint = self.store().atomic(Some(transaction.into()), Access::Write);
        let mut savepoint = savepoint.await.map_err(Error::from)?;
        let value = work(savepoint.connection()).await?;
        savepoint.commit().await.map_err(Error::from)?;
        Ok(value)
    }

    /// An operation that only reads. If its `input` was refused, it never reaches the database.
    pub(crate) fn read<'a, I: Send + 'a, T: Send + 'a>(
        &'a self,
        input: Result<I, Error>,
        work: impl for<'s> FnOnce(&'s mut Session<'a>, I) -> Work<'s, T> + Send + 'a,
    ) -> Operation<'a, T> {
        Operation::new(move |connection| async move {
            let input = input?;
            self.atomically(connection, Access::Read, |session| work(session, input))
                .await
        })
    }

    /// An operation that writes, and sends the notification that `work` gives in the same
    /// transaction. If that is its own, this engine hears the news as soon as it has committed.
    pub(crate) fn change<'a, I: Send + 'a, T: Send + 'a>(
        &'a self,
        input: Result<I, Error>,
        work: impl for<'s> FnOnce(&'s mut Session<'a>, I) -> Work<'s, (T, Option<Notification>)>
        + Send
        + 'a,
    ) -> Operation<'a, T> {
        Operation::new(move |connection| async move {
            let (input, commits) = (input?, connection.is_none());
            let changed = self.atomically(connection, Access::Write, |session| {
                Box::pin(async move {
                    let (value, news) = work(session, input).await?;
                    session.notify(news.as_slice()).await?;
                    Ok((value, news))
                })
            });
            let (value, news) = changed.await?;
            if let Some(news) = news.filter(|_| commits) {
                self.hear(&news);
            }
            Ok(value)
        })
    }

    /// Runs `work` in a savepoint of the caller's transaction, or else in a transaction of its own,
    /// and undoes it if it fails. Its future may borrow whatever outlives the call.
    pub(crate) async fn atomically<'a, T>(
        &self,
        connection: Option<Connection<'a>>,
        access: Access,
        work: impl for<'s> FnOnce(&'s mut Session<'a>) -> Work<'s, T>,
    ) -> Result<T, Error> {
        let mut session = self.store().atomic(connection, access).await?;
        let value = work(&mut session).await?;
        session.commit().await?;
        Ok(value)
    }
}
