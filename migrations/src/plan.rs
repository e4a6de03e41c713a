//! Which way to migrate and how far, and so which migrations come next.

use crate::history::History;
use crate::{Direction, Line, MigrateError, Migration};

/// Which way to migrate, and how far.
///
/// The two lines form one sequence, [`Migration::all`], with Braidway's on top of River's.
///
/// | Plan | Effect |
/// | --- | --- |
/// | `Plan::up()` | Applies everything |
/// | `Plan::up().to(Line::River, 8)` | Makes River's tables alone |
/// | `Plan::down()` | Reverts the newest migration |
/// | `Plan::down().to(Line::Braidway, 0)` | Drops Braidway's tables, and keeps River's and the jobs |
/// | `Plan::down().to(Line::River, 0)` | Drops everything |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a plan does nothing until a migrator runs it"]
pub struct Plan {
    direction: Direction,
    target: Option<(Line, i64)>,
    steps: Option<usize>,
}

impl Plan {
    /// Applies the migrations that the database lacks: all of them, unless limited.
    pub fn up() -> Self {
        Self {
            direction: Direction::Up,
            target: None,
            steps: None,
        }
    }

    /// Reverts migrations: one, unless a target or a number of steps is given.
    ///
    /// Stop every engine first. A table that is dropped takes its rows with it: the jobs go with
    /// River's version 2 on PostgreSQL, and with its version 6 on SQLite.
    pub fn down() -> Self {
        Self {
            direction: Direction::Down,
            ..Self::up()
        }
    }

    /// Stops once `version` is the newest of `line`. Version 0 is the place before the line's first
    /// migration. A database that is there already, or beyond, is left alone.
    pub fn to(self, line: Line, version: i64) -> Self {
        let target = Some((line, version));
        Self { target, ..self }
    }

    /// Takes at most this many steps. Migrators that run at once count their own steps, so give
    /// those a target instead.
    pub fn steps(self, steps: usize) -> Self {
        let steps = Some(steps);
        Self { steps, ..self }
    }

    /// Which way it goes.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    fn limit(&self) -> usize {
        let one = self.direction == Direction::Down && self.target.is_none();
        self.steps.unwrap_or(if one { 1 } else { usize::MAX })
    }

    /// What is left of the plan after some of its steps.
    pub(crate) fn after(self, taken: usize) -> Self {
        self.steps(self.limit() - taken)
    }

    /// The steps, in order, for a database with this history.
    ///
    /// Unknown versions of River's line matter only to reverting it: upgrading one River client
    /// must not stop everything else that shares its database.
    pub(crate) fn steps_from(&self, history: &History) -> Result<Vec<Migration>, MigrateError> {
        let (below, above) = Migration::all().split_at(self.boundary()?);
        history.check_known(Line::Braidway)?;
        let mut steps: Vec<&Migration> = match self.direction {
            Direction::Up => below.iter().filter(|m| !history.has(m)).collect(),
            Direction::Down => above.iter().rev().filter(|m| history.has(m)).collect(),
        };
        steps.truncate(self.limit());
        if self.direction == Direction::Down && steps.iter().any(|m| m.line() == Line::River) {
            history.check_known(Line::River)?;
        }
        Ok(steps.into_iter().copied().collect())
    }

    /// How many of all the migrations stand once the target is reached.
    fn boundary(&self) -> Result<usize, MigrateError> {
        let all = Migration::all();
        match (self.target, self.direction) {
            (None, Direction::Up) => Ok(all.len()),
            (None, Direction::Down) => Ok(0),
            (Some((line, version)), _) if (0..=line.newest()).contains(&version) => {
                let earlier = all.iter().take_while(|m| m.line() != line).count();
                Ok(earlier + version as usize)
            }
            (Some((line, version)), _) => Err(MigrateError::UnknownTarget { line, version }),
        }
    }

    pub(crate) fn failed_at(self, migration: Migration) -> impl Fn(sqlx::Error) -> MigrateError {
        move |source| MigrateError::Apply {
            migration,
            direction: self.direction,
            source,
        }
    }
}
