//! Finding the database, and keeping its password.

use braidway_testbed::{Pooler, TestDatabase, on_both_databases};

use crate::harness::{
    UNRULY, assert_has, assert_tame, bare, braidway, command, feed, finish, migrated, run,
};

on_both_databases!(
    an_unprepared_database_is_explained_and_left_alone,
    a_reader_may_read_and_is_told_why_it_may_not_write,
);

async fn an_unprepared_database_is_explained_and_left_alone(database: &TestDatabase) {
    let outcome = run(database, "jobs list").await;
    assert_has(outcome.failure(), &["`braidway migrate up`"]);
    assert_eq!(outcome.stdout, "");
    if !database.is_postgres() {
        for line in ["migrate status", "migrate down --yes", "migrate sql"] {
            assert_has(
                run(database, line).await.failure(),
                &["test.db does not exist"],
            );
        }
        assert_eq!(database.folder().read_dir().unwrap().count(), 0);
    }
    run(database, "migrate up --to river:8").await.success();
    let outcome = run(database, "queues list").await;
    assert_has(
        outcome.failure(),
        &["lacks Braidway migration 1", "`braidway migrate up`"],
    );
}

async fn a_reader_may_read_and_is_told_why_it_may_not_write(database: &TestDatabase) {
    migrated(database).await;
    run(database, "jobs insert mail {}").await.success();
    let url = match database.is_postgres() {
        true => format!("{}%20-crole%3Dpg_read_all_data", database.url()),
        false => format!("{}?mode=ro", database.url()),
    };
    for read in [
        "migrate status",
        "jobs list",
        "jobs get 1",
        "queues list",
        "runs list",
    ] {
        run(database, &format!("{read} --database-url {url}"))
            .await
            .success();
    }
    let write = run(database, &format!("jobs cancel 1 --database-url {url}")).await;
    assert_has(write.failure(), &["connect with the right to do this"]);
}

#[tokio::test]
async fn without_a_url_it_says_how_to_give_one() {
    let outcome = finish(&mut bare(&["jobs", "list"])).await;
    assert_has(outcome.failure(), &["--database-url", "DATABASE_URL"]);
}

#[tokio::test]
async fn a_malformed_or_misplaced_url_never_shows_its_password() {
    let good = "postgres://ann:hunter2@127.0.0.1/shop";
    let lines: [&[&str]; 15] = [
        &[
            "jobs",
            "list",
            "--database-url",
            "postgres://ann:hunter2@127.0.0.1:port/shop",
        ],
        &[
            "jobs",
            "list",
            "--database-url",
            "postgres://ann:hunter2/hunter2@127.0.0.1:port",
        ],
        &[
            "jobs",
            "list",
            "--database-url",
            "postgres://127.0.0.1?password=hunter2&port=x",
        ],
        &[
            "jobs",
            "list",
            "--database-url",
            "mysql://ann:hunter2@127.0.0.1/shop",
        ],
        &[
            "jobs",
            "list",
            "--database-url",
            "sqlite://ann:hunter2@nowhere/shop",
        ],
        &[
            "jobs",
            "list",
            "--database-url",
            "user=ann",
            "password=hunter2",
        ],
        &[
            "jobs",
            "list",
            "postgres://ann:hunter2 hunter2@127.0.0.1/shop",
        ],
        &[
            "jobs",
            "list",
            "postgres://127.0.0.1:1/shop?password=hunter2@hunter2",
        ],
        &["jobs", "list", "ann:hunter2@127.0.0.1"],
        &["jobs", "list", "--json=postgres://ann:hunter2@127.0.0.1"],
        &[
            "jobs",
            "list",
            "--state",
            "postgres://ann:hunter2,hunter2@127.0.0.1",
        ],
        &["jobs", "list", "user = ann password = hunter2"],
        &[
            "jobs",
            "insert",
            "mail",
            "{\"url\":\"postgres://ann:hunter2@127.0.0.1\r\"}",
        ],
        &["jobs", "get", good],
        &[good],
    ];
    for line in lines {
        let outcome = finish(&mut bare(line)).await;
        assert!(!outcome.failure().contains("hunter"), "{outcome:?}");
    }
    let help = finish(bare(&["jobs", "list", "--help"]).env("DATABASE_URL", good)).await;
    assert!(help.success().contains("DATABASE_URL") && !help.stdout.contains("hunter"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_refused_login_never_shows_its_password() {
    let database = TestDatabase::postgres().await;
    let (_, server) = database.url().split_once('@').unwrap();
    for url in [
        format!("postgres://nobody:hunter2@{server}"),
        format!("postgres://nobody@{server}&password=hunter2"),
    ] {
        let outcome = braidway(&database, &["jobs", "list", "--database-url", &url]).await;
        assert_has(outcome.failure(), &["cannot open PostgreSQL", "nobody"]);
        assert!(!outcome.stderr.contains("hunter"), "{outcome:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn commands_work_through_a_transaction_pooler() {
    let database = TestDatabase::postgres().await;
    let pooler = Pooler::start(&database, "server_round_robin = 1").await;
    let through = |line: &str| {
        let mut command = command(&database, &Vec::from_iter(line.split(' ')));
        command.env("DATABASE_URL", pooler.url());
        command
    };
    finish(&mut through("migrate up")).await.success();
    feed(&mut through("jobs insert mail"), "{}\n{}\n")
        .await
        .success();
    for line in [
        "jobs get 1",
        "jobs cancel 1",
        "queues list",
        "jobs delete 1 --yes",
    ] {
        finish(&mut through(line)).await.success();
    }
    assert_eq!(database.sql("SELECT id FROM river_job").await, ["2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_named_schema_is_made_by_migrating_and_by_nothing_else() {
    let database = TestDatabase::postgres().await;
    let schema = database.sql("SELECT current_schema()").await.remove(0) + "_Jobs";
    let within = async |line| run(&database, &format!("--schema {schema} {line}")).await;
    within("jobs insert mail {}").await.failure();
    let made = format!("SELECT count(*) FROM pg_namespace WHERE nspname = '{schema}'");
    assert_eq!(database.sql(&made).await, ["0"]);
    within("migrate up").await.success();
    within("jobs insert mail {}").await.success();
    let down = within("migrate down --to river:0 --yes").await;
    assert_has(&down.stderr, &["river_job 1"]);
}

#[tokio::test]
async fn a_complaint_shows_what_was_typed_as_text() {
    assert_tame(finish(&mut bare(&["jobs", "get", UNRULY])).await.failure());
    let broken = finish(&mut bare(&["jobs", "insert", "mail", "{\"a\":\"\r\"}"])).await;
    assert_has(broken.failure(), &[r#"{"a":"\r"}"#, "control character"]);
    assert_eq!(broken.code, Some(2));
}

#[tokio::test]
async fn json_of_several_lines_is_not_blamed_for_another_mistake() {
    let line = [
        "jobs",
        "insert",
        "mail",
        "{\r\n\t\"a\": 1\n}",
        "--delay",
        "5",
    ];
    assert_has(
        finish(&mut bare(&line)).await.failure(),
        &["a number and a unit"],
    );
}

#[tokio::test]
async fn completions_know_the_commands_and_need_no_database() {
    for shell in ["bash", "zsh", "fish"] {
        let outcome = finish(&mut bare(&["completions", shell])).await;
        assert_has(outcome.success(), &["retry-rejects", "unique-by-args"]);
    }
}
