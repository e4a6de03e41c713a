//! Cut connections and outages, which lose nothing and repeat nothing.

use std::io;
use std::time::Duration;

use braidway::Pipeline;
use braidway::pipeline::Outage;
use braidway::storage::Location;
use braidway_testbed::{Fault, Moment, Target};

use crate::lake::{Lake, Number, gzip, insert, long, short};
use crate::meter::{Meter, Request};

crate::on_minio!(
    a_download_goes_on_from_where_it_was_cut,
    a_download_goes_on_from_where_it_fell_silent,
    an_outage_in_mid_run_is_waited_out,
    an_outage_at_any_request_repeats_no_record,
    an_outage_in_mid_listing_is_no_fault_of_the_text_so_far,
);

async fn a_download_goes_on_from_where_it_was_cut(lake: &Lake) {
    let ((proxy, objects), text) = (lake.proxied(), long(0..60));
    lake.bucket.put("a", &text);
    // The client gives up after two tries of its own.
    let marks = [",10#", ",20#", ",30#", ",40#", ",50#"];
    let traps = marks.map(|mark| proxy.trap(Moment::Answer(mark), Fault::Cut));
    let file = Location::new(lake.bucket.address("a")).storage(objects);
    let mut content = file.open(&file.find().unwrap()).unwrap();
    content.will_read(0..u64::MAX);

    assert!(io::read_to_string(content).unwrap() == text);
    let sprung = traps
        .into_iter()
        .filter_map(|mut trap| trap.try_recv().ok());
    assert!(sprung.count() > 2);
}

async fn a_download_goes_on_from_where_it_fell_silent(lake: &Lake) {
    let (proxy, objects) = lake.proxied();
    lake.bucket.put("a.csv.gz", gzip(&long(0..60)));
    let objects = objects.timeout(Duration::from_secs(1));
    // Silence is an outage only once the bucket has answered, which may take it over a second.
    let file = Location::new(lake.bucket.address("a.csv.gz")).storage(objects.clone());
    assert!((0..30).any(|_| file.find().is_ok()));
    let stalled = proxy.trap(Moment::Answer(",30#"), Fault::Stall);
    lake.load_from(lake.csv("a.csv.gz", objects)).await.unwrap();
    stalled.await.unwrap();
    lake.assert_holds(0..60).await;
}

async fn an_outage_in_mid_run_is_waited_out(lake: &Lake) {
    let (proxy, objects) = lake.proxied();
    lake.bucket.put("a.csv", short(0..3));
    // The reader's request fails with all of the client's tries, and the next one gets through.
    let meter = Meter::with(objects, move |requests| {
        match requests.len() {
            4 => proxy.outage(Target::All, Fault::Cut),
            5 => proxy.heal(),
            _ => {}
        }
        Ok(())
    });
    lake.load_from(lake.csv("*", meter.clone())).await.unwrap();
    lake.assert_holds(0..3).await;
    assert_eq!(meter.take().len(), 5);
}

/// The files are such that to take any failure for an answer would load a record twice.
async fn an_outage_at_any_request_repeats_no_record(lake: &Lake) {
    for failing in 1.. {
        let (from, folder) = (failing * 10, format!("{failing}/"));
        let put = |name: &str, bytes: &[u8]| lake.bucket.put(&(folder.clone() + name), bytes);
        put("a.csv", short(from..from + 2).as_bytes());
        put("b.csv", short(from + 3..from + 4).as_bytes());
        lake.load(&format!("{folder}*")).await.unwrap();
        put("a.csv.gz", &gzip(&short(from..from + 3)));
        put("c.csv", short(from + 3..from + 5).as_bytes());
        lake.bucket.delete(&format!("{folder}b.csv"));

        let meter = Meter::with(lake.objects(), move |requests| {
            match requests.len() as i64 == failing {
                true => Err(io::Error::other(Outage::new("the store is down"))),
                false => Ok(()),
            }
        });
        let source = lake.csv(&format!("{folder}*"), meter.clone());
        lake.load_from(source).await.unwrap();
        lake.assert_holds(from..from + 5).await;
        lake.database.sql("DELETE FROM numbers").await;
        if (meter.take().len() as i64) < failing {
            break;
        }
    }
}

async fn an_outage_in_mid_listing_is_no_fault_of_the_text_so_far(lake: &Lake) {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Dated {
        n: i64,
        day: Option<jiff::civil::Date>,
    }
    // The first request ends at row 256, between the date that raises a doubt and its proof.
    let line = |n| {
        let day = match n {
            200 => "01/02/2024",
            299 => "21/03/2024",
            _ => "",
        };
        format!("{n},{day},{}\n", "x".repeat(16 << 10))
    };
    lake.bucket.put(
        "a.csv",
        "n,day,note\n".to_owned() + &String::from_iter((0..300).map(line)),
    );
    let is_late = |it: &Request| matches!(it, Request::Read(_, range) if range.start >= 4 << 20);
    let meter = Meter::with(lake.objects(), move |requests| {
        match requests.iter().position(is_late) == Some(requests.len() - 1) {
            true => Err(io::Error::other(Outage::new("the store is down"))),
            false => Ok(()),
        }
    });
    let rows = Pipeline::read("numbers", lake.csv::<Dated>("*", meter.clone()));
    let numbers = rows.map("number", |row| Number { n: row.n });
    insert(numbers).run(&lake.engine).await.unwrap();
    lake.assert_holds(0..300).await;
    let requests = meter.take();
    assert!(
        requests
            .iter()
            .filter(|it| matches!(it, Request::List(..)))
            .count()
            > 1
    );
}
