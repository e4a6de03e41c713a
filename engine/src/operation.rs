//! Calls that run by themselves, or as part of the caller's transaction.

use std::fmt;

use braidway_store::{Access, Session};
use futures_util::future::BoxFuture;

use crate::{Connection, Engine, Error};

/// A call on jobs or queues, which happens when it is awaited. It takes effect whole or not at all.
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

type Run<'a, T> =
    Box<dyn FnOnce(Option<Connection<'a>>) -> BoxFuture<'a, Result<T, Error>> + Send + 'a>;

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
    /// Runs `work` in a savepoint of the caller's transaction, or else in a transaction of its own,
    /// and undoes it if it fails. Its future may borrow whatever outlives the call.
    pub(crate) async fn atomically<'a, T>(
        &self,
        connection: Option<Connection<'a>>,
        access: Access,
        work: impl for<'s> FnOnce(&'s mut Session<'a>) -> BoxFuture<'s, Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut session = self.store().atomic(connection, access).await?;
        let value = work(&mut session).await?;
        session.commit().await?;
        Ok(value)
    }
}
