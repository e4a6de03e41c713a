//! `braidway jobs insert`.

use std::io::{self, IsTerminal};

use braidway::job::{AnyJob, Inserted};
use braidway::{Engine, Error, Transaction};
use serde::Serialize;
use serde_json::value::RawValue;

use super::json::{Given, Job};
use super::lines::{Record, Spool, refusal};
use super::options::Options;
use crate::escape;
use crate::failure::{Failure, refusal_code};
use crate::human;
use crate::output::{self, Output};

/// The duplicates among JSON Lines that are named. The rest are counted.
const NAMED_DUPLICATES: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Insert {
    /// The name that selects the job's worker
    kind: String,
    /// The job's arguments. Without them, standard input has those of one job on each line, and
    /// all its jobs are inserted or none
    #[arg(value_name = "ARGS_JSON", value_parser = Given::argument)]
    args: Option<Given>,
    #[command(flatten)]
    options: Options,
}

#[derive(Default, Serialize)]
struct Tally {
    inserted: u64,
    duplicates: u64,
    #[serde(skip)]
    notes: Vec<String>,
}

impl Insert {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        match &self.args {
            Some(args) => self.one(engine, args, output).await,
            None if io::stdin().is_terminal() => Err(Failure::new(
                "the job has no arguments; give them as JSON, such as '{}', or pipe in JSON Lines",
            )),
            None => self.lines(engine, output).await,
        }
    }

    fn job(&self, args: &RawValue) -> AnyJob {
        AnyJob::raw(self.kind.clone(), args)
    }

    async fn one(&self, engine: &Engine, args: &Given, output: Output) -> Result<(), Failure> {
        #[derive(Serialize)]
        struct Json<'a> {
            job: Job<'a>,
            duplicate: bool,
        }
        self.options.check_fields(&args.value)?;
        let insert = engine.insert(self.job(&args.text));
        let row = insert.options(self.options.for_library()).await?;
        let (job, duplicate) = (Job::from(&row.job), row.duplicate);
        let (id, state, queue) = (row.id, row.state, escape::visible(&row.queue));
        output.show(&Json { job, duplicate }, || match duplicate {
            true => format!("Inserted nothing: this is a duplicate of job {id}, which is {state}."),
            false => format!("Inserted job {id}, which is {state} in queue {queue}."),
        })
    }

    async fn lines(&self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let mut spool = Spool::fill(io::stdin(), &self.options)?;
        let (mut tx, mut tally) = (engine.begin().await?, Tally::default());
        loop {
            let batch = spool.batch()?;
            if batch.is_empty() {
                break;
            }
            self.batch(engine, &mut tx, &batch, &mut tally).await?;
        }
        tx.commit().await?;
        tally.notes.iter().for_each(output::note);
        output.show(&tally, || {
            let jobs = human::counted(tally.inserted, "job");
            match (tally.inserted, tally.duplicates) {
                (0, 0) => "Inserted nothing: standard input has no jobs.".to_owned(),
                (_, 0) => format!("Inserted {jobs}."),
                (_, count) => {
                    let duplicates = human::counted(count, "duplicate");
                    format!("Inserted {jobs}, and kept out {duplicates}.")
                }
            }
        })
    }

    /// A batch that is refused is halved. That finds a bad record, and parts two with one unique
    /// key, which the library takes only one after the other.
    async fn batch(
        &self,
        engine: &Engine,
        tx: &mut Transaction,
        batch: &[Record],
        tally: &mut Tally,
    ) -> Result<(), Failure> {
        let mut parts = vec![batch];
        while let Some(records) = parts.pop() {
            let insert = engine.insert_many(records.iter().map(|record| self.job(&record.args)));
            match insert
                .options(self.options.for_library())
                .tx(&mut *tx)
                .await
            {
                Ok(rows) => records.iter().zip(&rows).for_each(|pair| tally.add(pair)),
                Err(error) if !self.may_be_of_a_record(&error) => return Err(error.into()),
                Err(error) if records.len() == 1 => return Err(refusal(records[0].line, error)),
                Err(_) => {
                    let (first, second) = records.split_at(records.len() / 2);
                    parts.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    /// Whether other records might have been accepted, with the same options and database.
    fn may_be_of_a_record(&self, error: &Error) -> bool {
        if let Error::Invalid { what, .. } = error {
            return what.contains(&format!("`{}` job", self.kind)) || what.starts_with("the batch");
        }
        // PostgreSQL's class of errors in data.
        refusal_code(error).is_some_and(|code| code.starts_with("22"))
    }
}

impl Tally {
    fn add(&mut self, (record, row): (&Record, &Inserted)) {
        self.inserted += u64::from(!row.duplicate);
        self.duplicates += u64::from(row.duplicate);
        if row.duplicate && self.notes.len() < NAMED_DUPLICATES {
            let (line, id) = (record.line, row.id);
            self.notes
                .push(format!("Line {line} is a duplicate of job {id}."));
        }
    }
}
