//! `braidway migrate`.

use std::num::NonZeroUsize;

use braidway::Database;
use braidway::migrate::{Dialect, Direction, Line, Loss, Migration, Migrator, Plan, Schema};
use serde_json::{Value, json};

use crate::confirm::Confirm;
use crate::connect::Connect;
use crate::escape;
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Apply the migrations that the database lacks, creating a missing SQLite file or schema
    Up(Extent),
    /// Revert the newest migration, or more. Stop every engine first
    Down {
        #[command(flatten)]
        extent: Extent,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// List the migrations, and whether each is applied
    Status,
    /// Print the statements that `up` or `down` would run
    Sql(Sql),
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Extent {
    /// Stop at this version, such as braidway:3 or river:8. Braidway's come after River's, so
    /// river:0 is an empty database
    #[arg(long, value_name = "LINE:VERSION", value_parser = version)]
    to: Option<Version>,
    /// Take at most this many steps
    #[arg(long, value_name = "NUMBER")]
    steps: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
pub(crate) struct Sql {
    /// Revert, and do not apply
    #[arg(long)]
    down: bool,
    /// Write for this kind of database, without connecting to one
    #[arg(long)]
    dialect: Option<DialectName>,
    /// The version to start from [default: river:0, or with --down the newest]
    #[arg(long, value_name = "LINE:VERSION", value_parser = version, requires = "dialect")]
    from: Option<Version>,
    #[command(flatten)]
    extent: Extent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DialectName {
    Postgres,
    Sqlite,
}

#[derive(Clone, Copy)]
struct Version(Line, i64);

fn version(text: &str) -> Result<Version, String> {
    let lines = [Line::River, Line::Braidway];
    let read = text.split_once(':').and_then(|(name, number)| {
        let line = lines.into_iter().find(|&line| label(line) == name)?;
        let number = number.parse().ok()?;
        (0..=line.newest())
            .contains(&number)
            .then_some(Version(line, number))
    });
    let [river, own] = lines.map(Line::newest);
    read.ok_or_else(|| format!("write river:0 to river:{river}, or braidway:0 to braidway:{own}"))
}

fn label(line: Line) -> String {
    line.to_string().to_lowercase()
}

impl Version {
    /// How many migrations a database at this version has.
    fn place(self) -> usize {
        let earlier = Migration::all().iter().take_while(|m| m.line() != self.0);
        earlier.count() + self.1 as usize
    }
}

impl Extent {
    fn limit(self, plan: Plan) -> Plan {
        let plan = self.to.map_or(plan, |Version(line, to)| plan.to(line, to));
        self.steps.map_or(plan, |steps| plan.steps(steps.get()))
    }
}

impl Command {
    pub(crate) async fn run(self, connect: &Connect, output: Output) -> Result<(), Failure> {
        match self {
            Self::Up(extent) => {
                let up = async |migrator: &Migrator| {
                    let applied = migrator.run(extent.limit(Plan::up())).await?;
                    let json = json!({ "applied": records(&applied) });
                    output.show(&json, || report("Applied", &applied, "apply"))
                };
                with(connect.new_or_existing()?, up).await
            }
            Self::Down { extent, confirm } => {
                let plan = extent.limit(Plan::down());
                let down = async |migrator: &_| down(migrator, plan, confirm, output).await;
                with(connect.existing()?, down).await
            }
            Self::Status => with(connect.existing()?, async |m| status(m, output).await).await,
            Self::Sql(sql) => {
                let script = sql.script(connect).await?;
                if script.is_empty() {
                    output::note("There is no migration to run.");
                }
                output.show(&json!({ "sql": script }), || &script)
            }
        }
    }
}

async fn with<T>(
    database: Database,
    command: impl AsyncFnOnce(&Migrator) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let migrator = Migrator::open(database).await?;
    let result = command(&migrator).await;
    migrator.close().await;
    result
}

fn record(migration: &Migration) -> Value {
    let line = label(migration.line());
    json!({ "line": line, "version": migration.version(), "name": migration.name() })
}

fn records(migrations: &[Migration]) -> Vec<Value> {
    migrations.iter().map(record).collect()
}

fn report(done: &str, steps: &[Migration], verb: &str) -> String {
    match steps {
        [] => format!("There is no migration to {verb}."),
        _ => steps
            .iter()
            .map(|step| format!("{done} {step}.\n"))
            .collect(),
    }
}

async fn status(migrator: &Migrator, output: Output) -> Result<(), Failure> {
    // This also refuses a database that a later release has migrated.
    let missing = migrator.dry_run(Plan::up()).await?;
    let (mut table, mut all) = (Table::new(["VERSION", "NAME", "STATE"]), Vec::new());
    for migration in Migration::all() {
        let applied = !missing.contains(migration);
        let version = format!("{}:{}", label(migration.line()), migration.version());
        let state = if applied { "applied" } else { "missing" };
        table.row([&version, migration.name(), state]);
        let mut record = record(migration);
        record["applied"] = applied.into();
        all.push(record);
    }
    let json = json!({ "up_to_date": missing.is_empty(), "migrations": all });
    output.show(&json, || match missing.len() as u64 {
        0 => format!("{table}\n\nThe database is up to date."),
        count => format!(
            "{table}\n\nThe database lacks {}; run `braidway migrate up`.",
            human::counted(count, "migration")
        ),
    })
}

async fn down(
    migrator: &Migrator,
    plan: Plan,
    confirm: Confirm,
    output: Output,
) -> Result<(), Failure> {
    let survey =
        async || Ok::<_, Failure>((migrator.dry_run(plan).await?, migrator.losses(plan).await?));
    let shown = survey().await?;
    let (steps, losses) = &shown;
    let mut reverted = Vec::new();
    if let Some(last) = steps.last() {
        confirm.ask(&consequences(steps, losses))?;
        if !confirm.yes && survey().await? != shown {
            return Err(Failure::new(
                "the database changed while you were asked, so nothing was reverted; \
                 stop every engine, and run this again",
            ));
        }
        // By its target, so that it goes no further if another migrator takes a step meanwhile.
        let plan = Plan::down().to(last.line(), last.version() - 1);
        reverted = migrator.run(plan).await?;
    }
    let json = json!({ "reverted": records(&reverted) });
    output.show(&json, || report("Reverted", &reverted, "revert"))
}

fn consequences(steps: &[Migration], losses: &[Loss]) -> String {
    let names = String::from_iter(steps.iter().map(|step| format!("{step}\n")));
    let text = format!(
        "This reverts {}, with any columns that they added:\n{}",
        human::counted(steps.len() as u64, "migration"),
        escape::indented(&names)
    );
    if losses.is_empty() {
        return text + "It removes no rows.";
    }
    let mut table = Table::new(["TABLE", ">ROWS"]);
    for loss in losses {
        table.row([loss.table, &human::count(loss.rows)]);
    }
    let rows = human::counted(losses.iter().map(|loss| loss.rows).sum(), "row");
    let table = escape::indented(&table.to_string());
    format!("{text}It removes {rows} for good:\n{table}")
}

impl Sql {
    async fn script(self, connect: &Connect) -> Result<String, Failure> {
        let plan = self
            .extent
            .limit(if self.down { Plan::down() } else { Plan::up() });
        let dialect = match (self.dialect, connect.schema()) {
            (None, _) if !connect.is_named() => {
                return Err(Failure::new(
                    "no database was named; give --dialect sqlite or --dialect postgres to do \
                     without one, or give --database-url",
                ));
            }
            (None, _) => return with(connect.existing()?, async |m| Ok(m.sql(plan).await?)).await,
            (Some(DialectName::Sqlite), None) => Dialect::Sqlite,
            (Some(DialectName::Sqlite), Some(_)) => {
                return Err(Failure::new("SQLite has no schemas; leave out --schema"));
            }
            (Some(DialectName::Postgres), name) => {
                let schema = Schema::new(name.unwrap_or("public"));
                Dialect::Postgres(schema.map_err(braidway::DatabaseError::from)?)
            }
        };
        let direction = plan.direction();
        Ok(Migration::script(
            &self.steps(direction),
            direction,
            &dialect,
        ))
    }

    /// The steps for a database at the version `from`.
    fn steps(&self, direction: Direction) -> Vec<Migration> {
        let all = Migration::all();
        let (from, to) = (
            self.from.map(Version::place),
            self.extent.to.map(Version::place),
        );
        let most = self.extent.steps.map(NonZeroUsize::get);
        let between = |low, high| all.get(low..high).unwrap_or_default().iter().copied();
        match direction {
            Direction::Up => between(from.unwrap_or(0), to.unwrap_or(all.len()))
                .take(most.unwrap_or(usize::MAX))
                .collect(),
            Direction::Down => between(to.unwrap_or(0), from.unwrap_or(all.len()))
                .rev()
                .take(most.unwrap_or(if to.is_some() { usize::MAX } else { 1 }))
                .collect(),
        }
    }
}
