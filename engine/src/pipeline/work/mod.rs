//! One call's work on one run.
//!
//! A worker has a task for each source and durable edge, two for each keyed stage, one for retries and
//! one for the run's end. They share nothing but the run's [status](monitor), and each waits for that to show
//! work for it. The rows decide: a task that acts on a status that has aged is only fenced.

mod call;
mod cores;
mod crash;
mod edge;
mod execution;
mod finish;
mod fitting;
mod keyed;
mod listing;
mod monitor;
mod opening;
mod retry;
mod run;
mod segment;
mod serve;
mod source;
mod supervise;
mod time;
mod worker;

pub(super) use self::call::Call;
pub(super) use self::crash::CrashCounter;
pub(super) use self::run::{Options, run};
pub(super) use self::serve::serve;
