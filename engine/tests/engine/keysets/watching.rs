//! Following a table as it grows.

use super::*;

on_both_databases!(
    a_watch_goes_on_with_a_finished_run_and_notices_a_row_behind_it,
    a_watch_by_a_key_that_is_no_counter_asks_for_the_change_feed,
);

on_postgres!(a_watch_waits_for_a_row_that_commits_late,);

on_sqlite!(a_comment_does_not_make_a_key_a_counter,);

async fn catch_up(load: &Load<'_>, source: &TestDatabase) {
    let run = copying(given(source.url()).watch()).run(&load.engine);
    assert_eq!(run.until_idle().await.unwrap().status, Status::Stopped);
}

async fn a_watch_goes_on_with_a_finished_run_and_notices_a_row_behind_it(database: &TestDatabase) {
    let (load, source) = (Load::new(database, 0).await, another(database).await);
    give(&source, 1, 25).await;
    assert_eq!(status(&load, given(source.url())).await, Status::Finished);
    give_more(&source, 26, 37).await;
    catch_up(&load, &source).await;
    load.assert_loaded(37).await;

    source.sql("INSERT INTO given VALUES (0, 38)").await;
    let rows = given(source.url()).watch();
    assert_fails(
        &load,
        rows,
        "has 38 rows up to the key 37, where 37 were read",
    )
    .await;
}

async fn a_watch_waits_for_a_row_that_commits_late(source: &TestDatabase) {
    let database = TestDatabase::sqlite().await;
    let load = Load::new(&database, 0).await;
    give(source, 1, 25).await;
    catch_up(&load, source).await;

    // It has drawn its key, and has yet to touch the table.
    let mut connection = PgConnection::connect(source.url()).await.unwrap();
    let mut late = connection.begin().await.unwrap();
    let draw = sqlx::raw_sql("SELECT nextval('given_id_seq')");
    draw.execute(&mut *late).await.unwrap();
    give_more(source, 27, 30).await;
    catch_up(&load, source).await;
    load.assert_loaded(25).await;

    let writing = async {
        let insert = sqlx::raw_sql("INSERT INTO given VALUES (lastval(), 26)");
        insert.execute(&mut *late).await.unwrap();
        late.commit().await.unwrap();
        database
            .until("SELECT count(*) FROM numbers", &["30"])
            .await;
        give_more(source, 31, 33).await;
        database
            .until("SELECT count(*) FROM numbers", &["33"])
            .await;
    };
    let run = copying(given(source.url()).watch()).run(&load.engine);
    run.stop_on(writing).await.unwrap();
    load.assert_loaded(33).await;
}

async fn a_watch_by_a_key_that_is_no_counter_asks_for_the_change_feed(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    give(database, 1, 3).await;
    let create = match database.is_postgres() {
        true => "CREATE TABLE loose (n bigint GENERATED ALWAYS AS IDENTITY (CACHE 5) PRIMARY KEY)",
        false => "CREATE TABLE loose (n INTEGER PRIMARY KEY)",
    };
    database.sql(create).await;
    let (url, sum) = (database.url(), "SELECT n, id + 0 AS id FROM given");
    for rows in [
        given(url).then_by("n"),
        given(url).then_by("n").then_by("id"),
        Keyset::open(url, "sum", sum, "id"),
        Keyset::table(url, "loose"),
    ] {
        assert_fails(&load, rows.watch(), "needs the database's change feed").await;
    }
    assert_fails(&load, Keyset::table(url, "numbers"), "no primary key").await;
    assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["0"]);

    if database.is_postgres() {
        let mend = "ALTER TABLE loose ALTER n SET CACHE 1; INSERT INTO loose DEFAULT VALUES";
        database.sql(mend).await;
        let run = copying(Keyset::table(url, "loose").watch()).run(&load.engine);
        run.until_idle().await.unwrap();
        load.assert_loaded(1).await;
    }
}

async fn a_comment_does_not_make_a_key_a_counter(database: &TestDatabase) {
    let (load, source) = (Load::new(database, 0).await, empty_file().await);
    let watched = |table| Keyset::table(source.url(), table).watch();
    let create = "CREATE TABLE loose (n INTEGER PRIMARY KEY /* not AUTOINCREMENT */)";
    source.sql(create).await;
    assert_fails(&load, watched("loose"), "change feed").await;

    let create = "CREATE TABLE counted (n INTEGER PRIMARY KEY AUTOINCREMENT);
                  INSERT INTO loose VALUES (1)";
    source.sql(create).await;
    assert_fails(&load, watched("loose"), "change feed").await;
    let run = copying(watched("counted")).run(&load.engine);
    assert_eq!(run.until_idle().await.unwrap().status, Status::Stopped);
}
