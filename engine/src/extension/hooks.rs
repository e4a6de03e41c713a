//! The points at which an extension can run.

use futures_util::FutureExt;

use super::{Extension, NextInsert, NextWork};
use crate::dispatch::WorkHooks;
use crate::job::insert_hooks::InsertHooks;
use crate::job::{Attempt, Inserted, NewJob};
use crate::periodic::StartHooks;
use crate::{BoxError, Engine, JobError};

/// A hook that is given each job about to be inserted, and returns it, changed or not.
///
/// The job's unique key has been computed by then. An error aborts the whole insert, which fails
/// with [`Error::Extension`](crate::Error::Extension) and that cause.
pub fn insert_begin<F, Fut>(hook: F) -> Extension
where
    F: Fn(NewJob) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<NewJob, BoxError>> + Send + 'static,
{
    let hook = Box::new(move |job| hook(job).boxed());
    Extension::new(|hooks: &mut InsertHooks| hooks.begin.push(hook))
}

/// Middleware around each batch of inserts, inside its transaction.
///
/// It may change the jobs, and returns one result for each job that it was given. An error, even
/// after [`NextInsert::run`], undoes the insert.
pub fn insert_middleware<F, Fut>(middleware: F) -> Extension
where
    F: Fn(Vec<NewJob>, NextInsert) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Vec<Inserted>, BoxError>> + Send + 'static,
{
    let middleware = Box::new(move |(jobs, next)| middleware(jobs, next).boxed());
    Extension::new(|hooks: &mut InsertHooks| hooks.middleware.push(middleware))
}

/// A hook that runs before each attempt's arguments are decoded.
///
/// If it returns an error, panics or takes over 30 s, the attempt ends with that, and neither the
/// worker nor the work-end hooks run.
pub fn work_begin<F, Fut>(hook: F) -> Extension
where
    F: Fn(Attempt) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), JobError>> + Send + 'static,
{
    let hook = Box::new(move |attempt| hook(attempt).boxed());
    Extension::new(|hooks: &mut WorkHooks| hooks.begin.push(hook))
}

/// A hook that is given the result of each worker, and may keep, replace or clear its error.
///
/// If it panics or takes over 30 s, that is logged, and the result stays as it was.
pub fn work_end<F, Fut>(hook: F) -> Extension
where
    F: Fn(Attempt, Result<(), JobError>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), JobError>> + Send + 'static,
{
    let hook = Box::new(move |(attempt, result)| hook(attempt, result).boxed());
    Extension::new(|hooks: &mut WorkHooks| hooks.end.push(hook))
}

/// Middleware around each attempt. What it returns is the attempt's result, and a panic fails it.
///
/// The job's timeout covers only the worker, so middleware that waits should watch
/// [`Attempt::cancelled`] and set a limit of its own.
pub fn work_middleware<F, Fut>(middleware: F) -> Extension
where
    F: Fn(Attempt, NextWork) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), JobError>> + Send + 'static,
{
    let middleware = Box::new(move |(attempt, next)| middleware(attempt, next).boxed());
    Extension::new(|hooks: &mut WorkHooks| hooks.middleware.push(middleware))
}

/// A hook that runs when this engine becomes the leader, before it inserts periodic jobs.
///
/// If it fails, panics or takes over 30 s, that is logged, and the periodic jobs start anyway.
pub fn periodic_start<F, Fut>(hook: F) -> Extension
where
    F: Fn(Engine) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let hook = Box::new(move |engine| hook(engine).boxed());
    Extension::new(|hooks: &mut StartHooks| hooks.0.push(hook))
}
