//! `braidway doctor`: what is wrong with a database, and what to do about it. It only reads.

use std::time::Duration;

use braidway::inspect::{self, Severity};
use braidway::migrate::{Line, MigrateError, Migrator};
use braidway::{DatabaseError, Error};
use serde::{Serialize, Serializer};

use crate::connect::Connect;
use crate::failure::Failure;
use crate::human;
use crate::output::{Output, Table};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long a due job may wait, an attempt run or a snapshot stay open [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = human::read_duration)]
    patience: Option<Duration>,
}

/// One of the library's findings, or that of the schema, which needs no engine.
#[derive(Serialize)]
struct Finding {
    check: String,
    #[serde(serialize_with = "word")]
    severity: Severity,
    seen: String,
    remedy: Option<String>,
}

fn word<S: Serializer>(severity: &Severity, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(severity)
}

impl From<inspect::Finding> for Finding {
    fn from(finding: inspect::Finding) -> Self {
        Self {
            check: finding.check.to_string(),
            severity: finding.severity,
            seen: finding.seen,
            remedy: finding.remedy,
        }
    }
}

pub(crate) async fn run(
    options: Options,
    connect: &Connect,
    output: Output,
) -> Result<(), Failure> {
    let migrator = Migrator::open(connect.existing()?).await?;
    let schema = schema(&migrator).await;
    migrator.close().await;

    let mut findings = vec![schema?];
    if findings[0].severity == Severity::Ok {
        let patience = options.patience.unwrap_or(inspect::PATIENCE);
        let rest = connect.with(async |engine| Ok(engine.diagnose_with(patience).await?));
        findings.extend(rest.await?.into_iter().map(Finding::from));
    }

    let is_problem = |finding: &&Finding| finding.severity == Severity::Problem;
    let problems = findings.iter().filter(is_problem).count() as u64;
    let json = serde_json::json!({ "healthy": problems == 0, "findings": findings });
    output.show(&json, || table(&findings))?;
    match problems {
        0 => Ok(()),
        _ => Err(Failure::new(format!(
            "found {}",
            human::counted(problems, "problem")
        ))),
    }
}

async fn schema(migrator: &Migrator) -> Result<Finding, Error> {
    let applied = migrator.applied().await?;
    let version = |line: Line| {
        let versions = applied.iter().filter(|migration| migration.line() == line);
        let newest = versions.map(|migration| migration.version()).max();
        format!("{line} {} of {}", newest.unwrap_or(0), line.newest())
    };
    let versions = format!("{}, {}", version(Line::River), version(Line::Braidway));
    let (seen, remedy) = match migrator.validate().await {
        Ok(()) => (format!("up to date: {versions}"), None),
        Err(Error::Database(DatabaseError::Migrate(cause))) => match *cause {
            MigrateError::Missing { .. } if applied.is_empty() => (
                "there are no tables".to_owned(),
                Some("run `braidway migrate up`, or check the URL and --schema"),
            ),
            MigrateError::Missing { first } => (
                format!("behind: {versions}; the first that it lacks is {first}"),
                Some("run `braidway migrate up`; `braidway migrate sql` shows what that does"),
            ),
            MigrateError::Newer { line, found, known } => (
                format!("newer than this command: {line} {found}, where it knows {known}"),
                Some("install the release of `braidway` that the application uses"),
            ),
            other => return Err(DatabaseError::from(other).into()),
        },
        Err(other) => return Err(other),
    };
    Ok(Finding {
        check: "schema".to_owned(),
        severity: remedy.map_or(Severity::Ok, |_| Severity::Problem),
        seen,
        remedy: remedy.map(str::to_owned),
    })
}

fn table(findings: &[Finding]) -> Table {
    let mut table = Table::without_headings();
    for finding in findings {
        table.row([&finding.severity.to_string(), &finding.check, &finding.seen]);
        if let Some(remedy) = &finding.remedy {
            table.row(["", "", &format!("to do: {remedy}")]);
        }
    }
    table
}
