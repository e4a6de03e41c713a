//! Reading another database without changing it, and knowing it again.

use super::*;

on_sqlite!(a_file_is_left_as_it_was_and_known_after_a_move,);

on_postgres!(a_role_that_only_reads_is_known_after_a_new_password_and_host,);

on_both_databases!(
    the_same_name_over_another_database_is_another_run,
    the_engines_database_is_the_same_by_its_url,
    a_finished_run_of_format_1_is_that_of_the_first_database_to_come,
    parameters_are_bound_and_must_not_change,
);

async fn a_file_is_left_as_it_was_and_known_after_a_move(database: &TestDatabase) {
    let (load, source) = (Load::new(database, 0).await, empty_file().await);
    give(&source, 1, 25).await;
    let [file, moved, missing] = ["test.db", "moved", "missing"].map(|it| source.folder().join(it));
    let mut permissions = file.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(&file, permissions).unwrap();
    let before = std::fs::read(&file).unwrap();

    assert_eq!(status(&load, given(source.url())).await, Status::Finished);
    let options = SqliteConnectOptions::new().filename(&file);
    let pool = SqlitePool::connect_lazy_with(options.journal_mode(SqliteJournalMode::Wal));
    assert_eq!(status(&load, given(pool)).await, Status::AlreadyFinished);
    assert_fails(&load, given(&*missing), "cannot open the SQLite file").await;
    assert!(std::fs::read(&file).unwrap() == before);
    assert_eq!(source.folder().read_dir().unwrap().count(), 1);

    let id = file.canonicalize().unwrap().display().to_string();
    std::fs::rename(&file, &moved).unwrap();
    let same = given(&*moved).database_id(id);
    assert_eq!(status(&load, same).await, Status::AlreadyFinished);
    load.assert_loaded(25).await;
}

async fn a_role_that_only_reads_is_known_after_a_new_password_and_host(source: &TestDatabase) {
    let (database, role) = (TestDatabase::sqlite().await, source.role("").await);
    let (load, name) = (Load::new(&database, 0).await, &role.name);
    give(source, 1, 25).await;
    let schema = source.sql("SELECT current_schema()").await.remove(0);
    let grant = format!(
        "GRANT USAGE ON SCHEMA {schema} TO {name}; GRANT SELECT ON given TO {name};
         ALTER ROLE {name} SET default_transaction_read_only = on"
    );
    source.sql(&grant).await;
    let crashed = copying(given(&role.url)).run(&load.engine);
    let run = crashed.crash_after_commit(1).await.unwrap().run;

    let change = format!("ALTER ROLE {name} PASSWORD 'secret_2'");
    source.sql(&change).await;
    let error = assert_fails(&load, given(&role.url), "password").await;
    assert!(!error.contains("secret_"), "{error}");
    let url = role.url.replace(&role.password, "secret_2");
    let proxy = Proxy::start(&url);
    let pool = PgPool::connect(proxy.url()).await.unwrap();
    let report = copying(given(pool)).run(&load.engine).await.unwrap();
    assert_eq!((report.run, report.status), (run, Status::Finished));
    assert_eq!(status(&load, given(&url)).await, Status::AlreadyFinished);
    load.assert_loaded(25).await;

    let tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()";
    assert_eq!(source.sql(tables).await, ["given"]);
    for table in ["braidway_run", "braidway_split"] {
        let stored = database.sql(&format!("SELECT * FROM {table}")).await;
        assert!(!stored.concat().contains("secret_"), "{stored:?}");
    }

    // As after a restore, the address now leads to tables that cannot be told to be the same.
    source
        .sql(&format!("ALTER SCHEMA {schema} RENAME TO {name}"))
        .await;
    let at = |url: &str| url.replace(&format!("%3D{schema}"), "%3D$user");
    let (before, after) = (given(at(&url)).database_id("before"), given(at(&url)));
    let run = async |rows: Keyset<Number>| {
        let pipeline = Pipeline::read("other", rows.serde()).write("out", Collector::new());
        pipeline.run(&load.engine).await
    };
    run(before).await.unwrap();
    let error = run(after).await.unwrap_err().to_string();
    assert!(error.contains("`database_id(\"before\")`"), "{error}");
}

async fn the_same_name_over_another_database_is_another_run(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let (first, second) = (another(database).await, another(database).await);
    give(&first, 1, 25).await;
    give(&second, 26, 40).await;
    let crashed = copying(given(first.url())).run(&load.engine);
    crashed.crash_after_commit(1).await.unwrap();
    for expected in [Status::Finished, Status::AlreadyFinished] {
        assert_eq!(status(&load, given(second.url())).await, expected);
        assert_eq!(status(&load, given(first.url())).await, expected);
    }
    load.assert_loaded(40).await;
}

async fn the_engines_database_is_the_same_by_its_url(database: &TestDatabase) {
    let (load, sql) = (seed(database).await, "SELECT n FROM old");
    let own = Keyset::new(&load.engine, "old", sql, "n");
    assert_eq!(status(&load, own).await, Status::Finished);
    database.sql("DROP TABLE old").await;
    let by_url = Keyset::open(database.url(), "old", sql, "n");
    assert_eq!(status(&load, by_url).await, Status::AlreadyFinished);
    load.assert_loaded(50).await;
}

async fn a_finished_run_of_format_1_is_that_of_the_first_database_to_come(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let (first, second) = (another(database).await, another(database).await);
    give(&first, 1, 25).await;
    give(&second, 26, 40).await;
    let rows =
        |source: &TestDatabase| Keyset::open(source.url(), "old", "SELECT n FROM given", "n");
    status(&load, rows(&first)).await;
    let forget = r#"UPDATE braidway_split SET fingerprint = substr(fingerprint, 1, 38);
                    UPDATE braidway_run SET key = 'input:the query "old"'"#;
    database.sql(forget).await;

    let edited = Keyset::open(first.url(), "old", "SELECT * FROM given", "n");
    assert_fails(&load, edited, "has changed its statement").await;
    assert_eq!(status(&load, rows(&first)).await, Status::AlreadyFinished);
    assert_eq!(status(&load, rows(&second)).await, Status::Finished);
    load.assert_loaded(40).await;
}

async fn parameters_are_bound_and_must_not_change(database: &TestDatabase) {
    let load = seed(database).await;
    let rows = |most: i64| {
        let sql = "SELECT n, n % 3 AS part, code FROM old WHERE n <= $2 AND code <> $1";
        let rows = Keyset::new(&load.engine, "some", sql, "part").then_by("code");
        rows.bind("it's 31").bind(most).page_rows(4).split_rows(9)
    };
    assert_eq!(status(&load, rows(31)).await, Status::Finished);
    assert_fails(&load, rows(40), "its parameters").await;
    load.assert_loaded(30).await;
}
