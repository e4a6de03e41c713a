//! Files that change between calls.

use braidway::pipeline::{Report, RunId, Status};
use braidway::{Error, Pipeline, Table};
use braidway_testbed::TestDatabase;

use crate::support::{Item, Site, assert_has, on_both, on_sqlite};

on_both!(
    a_loaded_file_does_not_load_again_whatever_is_done_to_it,
    a_half_read_file_that_has_gone_is_reported_once_and_goes_on_if_it_returns,
    a_file_that_was_all_rejected_is_read_anew,
    a_row_group_that_is_all_rejected_does_not_condemn_its_file,
    a_file_is_not_read_anew_once_one_of_its_rejects_is_retried,
);
on_sqlite!(
    a_new_content_under_an_old_name_loads_only_if_it_repeats_no_row,
    a_corrected_file_loads_again_into_an_upsert,
    a_half_read_file_stays_corrected_when_a_later_one_is_refused,
    any_change_loads_all_again_into_a_table_that_is_replaced,
    files_with_equal_footers_are_told_apart,
    the_same_files_under_another_pattern_do_not_load_twice,
    a_half_read_file_goes_on_if_only_its_unread_row_groups_have_changed,
    a_single_file_with_other_rows_is_a_new_run,
    a_skipped_file_is_told_from_others_after_its_run_has_been_deleted,
    a_watched_file_waits_until_it_is_whole,
);

fn upto(end: i64) -> Vec<i64> {
    Vec::from_iter(0..end)
}

async fn a_loaded_file_does_not_load_again_whatever_is_done_to_it(database: &TestDatabase) {
    let script =
        r#"ids("m.parquet", range(3)); ids("next", range(3, 5)); ids("empty.parquet", [])"#;
    let site = Site::new(database, script).await;
    site.load().await.unwrap();
    site.copy("m.parquet", "m.parquet");
    assert_eq!(site.load().await.unwrap().status, Status::AlreadyFinished);
    site.rename("m.parquet", "z.parquet");
    site.copy("next", "m.parquet");
    site.load().await.unwrap();
    site.rename("z.parquet", "swap");
    site.rename("m.parquet", "z.parquet");
    site.rename("swap", "m.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, upto(5));

    // Two files side by side are two files, even if the first has been touched.
    site.copy("z.parquet", "a.parquet");
    site.copy("z.parquet", "z.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, [0, 1, 2, 3, 3, 4, 4]);
}

async fn a_new_content_under_an_old_name_loads_only_if_it_repeats_no_row(database: &TestDatabase) {
    let script = r#"
ids("a.parquet", range(3000), row_group_size=700); ids("other", range(3000, 3010)); ids("b", [3010])
duck("grown", "SELECT 'old ' || range AS \"Note\", range::INT AS id, 1 AS more FROM range(2900, 3020) ORDER BY 2 DESC")"#;
    let site = Site::new(database, script).await;
    site.load().await.unwrap();
    site.copy("other", "a.parquet");
    site.load().await.unwrap();
    site.copy("grown", "a.parquet");
    site.copy("b", "b.parquet");
    for _ in 0..2 {
        assert_has(
            site.load().await.unwrap_err(),
            &["a.parquet: the file has changed, and row 11 ", "`upsert`"],
        );
    }
    assert_eq!(site.ids().await, upto(3011));
}

async fn a_half_read_file_stays_corrected_when_a_later_one_is_refused(database: &TestDatabase) {
    let script = r#"ids("a.parquet", range(30)); ids("new", range(31))"#;
    let site = Site::new(database, script).await;
    database.sql("CREATE UNIQUE INDEX key ON items (id)").await;
    site.load_some().await;
    site.copy("new", "a.parquet");
    std::fs::write(site.path("b.parquet"), "PAR1 and no more").unwrap();
    let upsert = || site.load_into("*.parquet", Table::named("items").upsert(["id"]));
    assert_has(upsert().await.unwrap_err(), &["b.parquet"]);

    std::fs::remove_file(site.path("b.parquet")).unwrap();
    upsert().await.unwrap();
    assert_eq!(site.ids().await, Vec::from_iter(0..31));
}

async fn a_corrected_file_loads_again_into_an_upsert(database: &TestDatabase) {
    let script =
        r#"ids("old", range(2)); write("new", {"id": [0, 1], "note": ["old 0", "new 1"]})"#;
    let site = Site::new(database, script).await;
    database.sql("CREATE UNIQUE INDEX key ON items (id)").await;
    for (version, note, read) in [
        ("old", "old 1", 2),
        ("new", "new 1", 4),
        ("new", "new 1", 4),
        ("old", "old 1", 6),
    ] {
        site.copy(version, "a.parquet");
        let report = site
            .load_into("*.parquet", Table::named("items").upsert(["id"]))
            .await;
        assert_eq!(report.unwrap().account.read, read);
        assert_eq!(
            database.sql("SELECT note FROM items ORDER BY id").await,
            ["old 0", note]
        );
    }
}

async fn any_change_loads_all_again_into_a_table_that_is_replaced(database: &TestDatabase) {
    let script = r#"ids("a.parquet", range(2)); ids("b.parquet", [2]); ids("grown", [2, 3])"#;
    let site = Site::new(database, script).await;
    let load = async || {
        let report = site
            .load_into("*.parquet", Table::named("items").replace())
            .await;
        (report.unwrap().status, site.ids().await)
    };
    assert_eq!(load().await, (Status::Finished, upto(3)));
    site.copy("a.parquet", "a.parquet");
    assert_eq!(load().await, (Status::AlreadyFinished, upto(3)));
    site.copy("grown", "b.parquet");
    assert_eq!(load().await, (Status::Finished, upto(4)));
    site.rename("a.parquet", "gone");
    assert_eq!(load().await, (Status::Finished, vec![2, 3]));
}

const ALIKE: &str = r#"
def alike(name, numbers):
    write(name, {"id": list(numbers), "note": ["x"] * len(numbers)}, compression="none", use_dictionary=False,
          write_statistics=False, row_group_size=20)
    data = open(name, "rb").read()
    return data[-8 - struct.unpack("<I", data[-8:-4])[0]:]
"#;

async fn files_with_equal_footers_are_told_apart(database: &TestDatabase) {
    let script = format!(
        "{ALIKE}assert alike('a.parquet', [0, 1]) == alike('b', [2, 3]) == alike('c', [4, 5])"
    );
    let site = Site::new(database, &script).await;
    site.load().await.unwrap();
    site.rename("b", "a.parquet");
    site.load().await.unwrap();
    site.rename("a.parquet", "gone");
    site.rename("c", "c.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, upto(6));
}

async fn a_half_read_file_goes_on_if_only_its_unread_row_groups_have_changed(
    database: &TestDatabase,
) {
    let script = format!(
        "{ALIKE}alike('a.parquet', [*range(39), -1]); alike('early', [-1, *range(1, 40)]); alike('late', range(40))"
    );
    let site = Site::new(database, &script).await;
    site.load_some().await;
    site.copy("early", "a.parquet");
    assert_has(
        site.load().await.unwrap_err(),
        &["row 2 is a record that was loaded"],
    );
    assert_eq!(site.ids().await, upto(10));
    site.copy("late", "a.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, upto(40));
}

async fn the_same_files_under_another_pattern_do_not_load_twice(database: &TestDatabase) {
    let script = r#"ids("a.parquet", range(30)); ids("b.parquet", [30]); ids("c", [31])"#;
    let site = Site::new(database, script).await;
    let load = async |pattern| site.load_into(pattern, Table::named("items")).await;
    site.load_some().await;
    assert_has(
        load("a*").await.unwrap_err(),
        &["a.parquet: run ", "has not finished"],
    );
    let first = load("?.par*").await.unwrap().run;
    assert_eq!(site.ids().await, upto(31));
    site.rename("c", "c.pq");
    for _ in 0..2 {
        let report = load("[bc].p*").await.unwrap();
        let skipped = Vec::from_iter(
            report
                .skipped
                .iter()
                .map(|it| (&*it.file.name, Some(it.loaded_by))),
        );
        assert_eq!(skipped, [("b.parquet", first)]);
    }
    assert_eq!(site.ids().await, upto(32));
}

async fn a_half_read_file_that_has_gone_is_reported_once_and_goes_on_if_it_returns(
    database: &TestDatabase,
) {
    let script = r#"ids("a.parquet", range(50), row_group_size=20); ids("b.parquet", [50]); ids("c.parquet", [-1])"#;
    let site = Site::new(database, script).await;
    site.load_some().await;
    site.rename("a.parquet", "away");
    site.rename("c.parquet", "unread");
    let error = site.load().await.unwrap_err().to_string();
    assert_has(
        &error,
        &["a.parquet: the file was removed", "from row 11 on"],
    );
    assert!(!error.contains("c.parquet"), "{error}");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, [upto(10), vec![50]].concat());
    site.rename("away", "back.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, upto(51));
}

async fn a_file_that_was_all_rejected_is_read_anew(database: &TestDatabase) {
    let script = r#"ids("a.parquet", range(3), row_group_size=2)"#;
    let site = Site::new(database, script).await;
    let load = async |is_fixed: bool| {
        let check = move |item: Item| is_fixed.then_some(item).ok_or("not yet");
        let pipeline =
            Pipeline::read("items", site.glob::<Item>("*.parquet")).try_map("check", check);
        pipeline
            .write("store", Table::named("items"))
            .run(&site.engine)
            .await
    };
    for _ in 0..2 {
        assert_has(
            load(false).await.unwrap_err(),
            &["a.parquet: all its 3 records were rejected"],
        );
    }
    let account = load(true).await.unwrap().account;
    assert_eq!(
        (account.read, account.rejected, site.ids().await),
        (3, 0, upto(3))
    );
}

/// Loads the rows from this id on, and rejects the others.
async fn load_from(site: &Site<'_>, first: i64) -> Result<Report, Error> {
    let check = move |item: Item| (item.id >= first).then_some(item).ok_or("not yet");
    let pipeline = Pipeline::read("items", site.glob::<Item>("*.parquet")).try_map("check", check);
    let pipeline = pipeline.write("store", Table::named("items"));
    pipeline.run(&site.engine).await
}

async fn a_row_group_that_is_all_rejected_does_not_condemn_its_file(database: &TestDatabase) {
    let site = Site::new(database, r#"ids("a.parquet", range(9), row_group_size=2)"#).await;
    for _ in 0..2 {
        assert_eq!(load_from(&site, 2).await.unwrap().account.rejected, 2);
    }
    assert_eq!(site.ids().await, Vec::from_iter(2..9));
}

async fn a_file_is_not_read_anew_once_one_of_its_rejects_is_retried(database: &TestDatabase) {
    let site = Site::new(database, r#"ids("a.parquet", range(3), row_group_size=2)"#).await;
    load_from(&site, 3).await.unwrap_err();
    let run = database
        .sql("SELECT CAST(id AS text) FROM braidway_run")
        .await;
    let run = RunId(run[0].parse().unwrap());
    site.engine.retry_rejects(run).await.unwrap();
    load_from(&site, 0).await.unwrap();
    assert_eq!(site.ids().await, upto(3));
}

async fn a_single_file_with_other_rows_is_a_new_run(database: &TestDatabase) {
    let site = Site::new(database, r#"ids("one", [0]); ids("two", [1])"#).await;
    let load = async |version| {
        site.copy(version, "a.parquet");
        let pipeline = Pipeline::read("items", site.open::<Item>("a.parquet"));
        pipeline
            .write("store", Table::named("items"))
            .run(&site.engine)
            .await
            .unwrap()
            .run
    };
    let first = load("one").await;
    assert_eq!(load("one").await, first);
    assert_ne!(load("two").await, first);
    load("one").await;
    assert_eq!(site.ids().await, upto(2));
}

async fn a_skipped_file_is_told_from_others_after_its_run_has_been_deleted(
    database: &TestDatabase,
) {
    let script =
        format!("{ALIKE}alike('a.parquet', [0]); alike('b.parquet', [1]); alike('other', [2])");
    let site = Site::new(database, &script).await;
    let first = site.load_into("a*", Table::named("items")).await.unwrap();
    site.load().await.unwrap();
    site.engine.delete_run(first.run.unwrap()).await.unwrap();
    site.copy("a.parquet", "a.parquet");
    assert_eq!(site.load().await.unwrap().skipped.len(), 1);
    site.copy("other", "a.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, upto(3));
}

async fn a_watched_file_waits_until_it_is_whole(database: &TestDatabase) {
    let script = r#"ids("whole", [1]); ids("b.parquet", [0]); open("a.parquet", "wb").write(open("whole", "rb").read()[:50])"#;
    let site = Site::new(database, script).await;
    let pipeline = || {
        Pipeline::read("items", site.glob::<Item>("*.parquet").watch())
            .write("store", Table::named("items"))
    };
    pipeline().run(&site.engine).until_idle().await.unwrap();
    assert_eq!(site.ids().await, [0]);
    let finish = async {
        site.copy("whole", "a.parquet");
        database
            .until("SELECT CAST(count(*) AS text) FROM items", &["2"])
            .await;
    };
    pipeline().run(&site.engine).stop_on(finish).await.unwrap();
    assert_eq!(site.ids().await, upto(2));

    std::fs::write(site.path("c.parquet"), "PAR1").unwrap();
    let abandoned = std::fs::File::open(site.path("c.parquet")).unwrap();
    abandoned.set_modified(std::time::UNIX_EPOCH).unwrap();
    let error = pipeline().run(&site.engine).until_idle().await.unwrap_err();
    assert_has(error, &["c.parquet: the file ends before its footer"]);
}
