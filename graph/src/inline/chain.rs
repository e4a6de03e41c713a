//! A fused chain behind one dynamic call, for an item or for many.

use std::{sync::Arc, time::Instant};

use super::alarm::Alarm;
use crate::{
    control::{Halt, NodeContext, Outputs},
    metrics::bump,
    port::Push,
    ring::Backlog,
    run::Downstream,
};

/// The most items in one call. Between two calls the graph can close, pause or abort the source.
pub(super) const STRIDE: usize = 256;

/// After a [`Halt`] the graph has failed, and the chain may only be dropped.
pub(super) trait Chain<T>: Send {
    fn push(&mut self, item: T) -> Result<(), Halt>;

    /// Pushes the first [`STRIDE`] of `items`.
    fn push_some(&mut self, items: &mut Backlog<'_, T>) -> Result<(), Halt>;

    /// Runs the timers that are due, and sets the alarm anew.
    fn tick(&mut self) -> Result<(), Halt>;

    fn finish(&mut self) -> Result<(), Halt>;
}

pub(super) struct Fused<T, D: Push<T>> {
    down: Downstream<T, D>,
    /// Without one, there is no worker, and the sender runs the timers.
    alarm: Option<Arc<Alarm>>,
    /// What the alarm has been set to since the last tick.
    announced: Option<Instant>,
}

impl<T, D: Push<T>> Fused<T, D> {
    pub(super) fn new(source: NodeContext, down: D, alarm: Option<Arc<Alarm>>) -> Self {
        Self {
            down: Downstream::new(source, down, Outputs::All),
            alarm,
            announced: None,
        }
    }

    /// For a chain without timers, this compiles to nothing.
    #[inline]
    fn check_timers(&mut self) -> Result<(), Halt> {
        let Some(deadline) = self.down.push.deadline()? else {
            return Ok(());
        };
        match &self.alarm {
            None => return self.run_timers(deadline),
            Some(alarm) if self.announced.is_none_or(|set| deadline < set) => {
                self.announced = Some(deadline);
                alarm.set(deadline);
            }
            Some(_) => {}
        }
        Ok(())
    }

    fn run_timers(&mut self, deadline: Instant) -> Result<(), Halt> {
        let now = Instant::now();
        if deadline <= now {
            self.down.tick(now)?;
        }
        Ok(())
    }
}

impl<T, D: Push<T>> Chain<T> for Fused<T, D> {
    fn push(&mut self, item: T) -> Result<(), Halt> {
        bump(&self.down.node.state().surplus, 1);
        self.down.push.push(item)?;
        self.check_timers()
    }

    fn push_some(&mut self, items: &mut Backlog<'_, T>) -> Result<(), Halt> {
        let before = items.len();
        let pushed = items.try_take(STRIDE, |item| self.down.push.push(item));
        bump(
            &self.down.node.state().surplus,
            (before - items.len()) as u64,
        );
        pushed?;
        self.check_timers()
    }

    fn tick(&mut self) -> Result<(), Halt> {
        if let Some(deadline) = self.down.push.deadline()? {
            self.run_timers(deadline)?;
        }
        self.announced = None;
        self.check_timers()
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.down.finish()
    }
}
