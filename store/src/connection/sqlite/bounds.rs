//! The handler that bounds a read.

use std::time::{Duration, Instant};

use super::conn::Conn;

/// How many of a statement's instructions run between two looks at the clock.
const STEPS: i32 = 10_000;

impl Conn<'_> {
    pub(crate) async fn set_timer(&mut self, limit: Duration) -> sqlx::Result<()> {
        let start = Instant::now();
        let mut handle = self.raw().lock_handle().await?;
        handle.set_progress_handler(STEPS, move || start.elapsed() < limit);
        Ok(())
    }

    pub(crate) async fn clear_timer(&mut self) -> sqlx::Result<()> {
        self.raw().lock_handle().await?.remove_progress_handler();
        Ok(())
    }

    /// SQLite has no such settings, and the statements leave its planner no choice.
    pub(crate) async fn on_indexes(&mut self) -> sqlx::Result<Conn<'_>> {
        Ok(Conn::Borrowed(self.raw()))
    }
}
