//! Either migrator takes over from the other, at any version.

use braidway::migrate::{Line, Migration, Migrator, Plan};
use braidway_testbed::{TestDatabase, on_both_databases};
use riverqueue::migrate::Direction;

use crate::peer::River;

on_both_databases!(
    both_make_the_same_tables_at_every_version,
    we_adopt_and_remove_what_river_made_at_any_version,
    river_adopts_and_removes_what_we_made_at_any_version,
);

/// Columns, indexes and the names of constraints, without the schema's name.
async fn shape(database: &TestDatabase) -> Vec<String> {
    const POSTGRES: &str = "
        SELECT replace(line, current_schema(), '') FROM (
            SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default,
                rank() OVER (PARTITION BY table_name ORDER BY ordinal_position))
            FROM information_schema.columns WHERE table_schema = current_schema()
            UNION ALL
            SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()
            UNION ALL
            SELECT concat_ws(' ', conrelid::regclass, conname, contype) FROM pg_constraint
            WHERE connamespace = current_schema()::regnamespace
            UNION ALL
            SELECT concat_ws(' ', relname, relpersistence) FROM pg_class
            WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
            UNION ALL
            SELECT proname FROM pg_proc WHERE pronamespace = current_schema()::regnamespace
            UNION ALL
            SELECT array_agg(enumlabel ORDER BY enumsortorder)::text FROM pg_enum
            WHERE enumtypid = to_regtype('river_job_state') HAVING count(*) > 0
        ) AS shape (line) ORDER BY 1";
    const SQLITE: &str = "
        SELECT concat_ws(' ', t.name, cid, c.name, lower(c.type), `notnull`, dflt_value, pk)
        FROM sqlite_schema AS t, pragma_table_info(t.name) AS c WHERE t.name NOT GLOB 'sqlite_*'
        UNION ALL
        SELECT concat_ws(' ', t.name, i.name, `unique`, partial, seqno, c.name)
        FROM sqlite_schema AS t, pragma_index_list(t.name) AS i, pragma_index_info(i.name) AS c
        WHERE origin = 'c'
        UNION ALL
        SELECT name || ' autoincrement' FROM sqlite_schema WHERE sql LIKE '%autoincrement%'
        ORDER BY 1";
    let query = if database.is_postgres() {
        POSTGRES
    } else {
        SQLITE
    };
    database.sql(query).await
}

async fn both_make_the_same_tables_at_every_version(database: &TestDatabase) {
    let other = match database.is_postgres() {
        true => TestDatabase::postgres().await,
        false => TestDatabase::sqlite().await,
    };
    let ours = Migrator::open(database.url()).await.unwrap();
    let river = River::connect(&other).await;

    let up = (1..=8).map(|version| (Plan::up(), Direction::Up, version));
    let down = (1..8)
        .rev()
        .map(|version| (Plan::down(), Direction::Down, version));
    let mut differences = Vec::new();
    for (plan, direction, version) in up.chain(down) {
        ours.run(plan.to(Line::River, version)).await.unwrap();
        river.migrate(direction, version).await;
        let (ours, theirs) = (shape(database).await, shape(&other).await);
        assert!(!theirs.is_empty());
        for (who, these, those) in [("we", &ours, &theirs), ("River", &theirs, &ours)] {
            let only = these.iter().filter(|line| !those.contains(line));
            differences.extend(only.map(|line| format!("{direction:?} {version}, {who}: {line}")));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

async fn we_adopt_and_remove_what_river_made_at_any_version(database: &TestDatabase) {
    let ours = Migrator::open(database.url()).await.unwrap();
    for version in 1..=8 {
        let river = River::connect(database).await;
        river.migrate(Direction::Up, version).await;
        let applied = ours.run(Plan::up()).await.unwrap();
        assert_eq!(applied, Migration::all()[version as usize..]);
        ours.validate().await.unwrap();
        assert_eq!(river.unapplied().await, [0; 0]);

        ours.run(Plan::down().to(Line::River, 0)).await.unwrap();
        assert_eq!(shape(database).await, [""; 0], "from {version}");
    }
}

async fn river_adopts_and_removes_what_we_made_at_any_version(database: &TestDatabase) {
    let ours = Migrator::open(database.url()).await.unwrap();
    for version in 1..=8 {
        let river = River::connect(database).await;
        ours.run(Plan::up().to(Line::River, version)).await.unwrap();
        assert_eq!(river.unapplied().await, Vec::from_iter(version + 1..=8));
        river.migrate(Direction::Up, 8).await;
        assert_eq!(ours.applied().await.unwrap(), Migration::all()[..8]);

        river.migrate(Direction::Down, -1).await;
        assert_eq!(shape(database).await, [""; 0], "from {version}");
    }
}
