//! Each mistake gets one clear error, which shows no secret.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use braidway::pipeline::Outage;
use braidway::source::Source;
use braidway::storage::Location;
use braidway_connectors::Objects;
use braidway_testbed::{Fault, Target};

use crate::lake::{Lake, Number, csv, short};

const SECRET: &str = "hunter2hunter2";

crate::on_minio!(
    a_wrong_address_or_setting_fails_the_call_with_its_cause,
    a_denied_object_is_refused_and_the_others_load,
    credentials_in_an_address_are_refused_and_not_repeated,
);

async fn assert_keeps_no_secret(lake: &Lake, shown: &str) {
    let mut all = vec![shown.to_owned()];
    for table in ["braidway_run", "braidway_split"] {
        all.extend(lake.database.sql(&format!("SELECT * FROM {table}")).await);
    }
    let [_, (_, key), (_, secret), _] = lake.bucket.settings();
    let all = all.concat();
    assert!(
        ![SECRET, key, secret].iter().any(|it| all.contains(it)),
        "{all}"
    );
}

async fn a_wrong_address_or_setting_fails_the_call_with_its_cause(lake: &Lake) {
    lake.bucket.put("a.csv", short(0..1));
    let (proxy, cut_off) = lake.proxied();
    proxy.outage(Target::All, Fault::Cut);
    let with = |name: &str, value: &str| lake.objects().settings([(name, value)]);
    let endpoint = lake.bucket.endpoint();
    let with_user = endpoint.replace("//", &format!("//me:{SECRET}@"));
    let here = lake.bucket.address("");
    let cases = [
        (
            "s3://no-such-bucket/",
            lake.objects(),
            "there is no such bucket",
        ),
        (
            &here,
            with("AWS_ACCESS_KEY_ID", SECRET),
            "check `AWS_ACCESS_KEY_ID`",
        ),
        (
            &here,
            with("aws_secret_access_key", SECRET),
            "check `AWS_SECRET_ACCESS_KEY`",
        ),
        (
            &here,
            with("AWS_SESSION_TOKEN", SECRET),
            "does not accept the credentials",
        ),
        (
            &here,
            with("AWS_SESSION_TOKEN", &format!("{SECRET}\n")),
            "has a line break",
        ),
        (&here, with("AWS_SKIP_SIGNATURE", "true"), "denies access"),
        (
            &here,
            with("AWS_SKIP_SIGNATURE", SECRET),
            "$AWS_SKIP_SIGNATURE",
        ),
        (
            &here,
            with("AWS_SECRET", SECRET),
            "`AWS_SECRET` is not a setting",
        ),
        (
            &here,
            with("AWS_ENDPOINT_URL", &with_user),
            "endpoint has credentials",
        ),
        (
            &here,
            with("AWS_ENDPOINT_URL", &endpoint[7..]),
            "endpoint is not a URL",
        ),
        (&here, cut_off, "check the endpoint and the network"),
        (
            "ftp://lake/",
            lake.objects(),
            "use `s3://`, `gs://` or `az://`",
        ),
        ("s3://la ke/", lake.objects(), "not the name of a bucket"),
    ];
    for (folder, objects, words) in cases {
        for name in ["a.csv", "*.csv"] {
            let source = csv(&format!("{folder}{name}")).storage(objects.clone());
            let shown = format!("{source:?} {objects:?}");
            let error = lake.load_from(source).await.unwrap_err().to_string();
            assert!(error.contains(&format!("{folder}{name}: ")), "{error}");
            assert!(error.contains(words) && !error.contains('\n'), "{error}");
            assert_keeps_no_secret(lake, &(error + &shown)).await;
        }
    }
    for (key, words) in [
        ("b.csv", "there is no such file"),
        ("b*.csv", "no file matches"),
        ("in/", "this is a directory"),
        ("in//a.csv", "a part that is empty"),
    ] {
        let error = lake.load(key).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(
        lake.database
            .sql("SELECT id FROM braidway_run")
            .await
            .is_empty()
    );
}

async fn a_denied_object_is_refused_and_the_others_load(lake: &Lake) {
    lake.bucket.put("closed.csv", short(0..1));
    lake.bucket.put("open.csv", short(1..2));
    lake.bucket.allow_anybody("open*");
    let anybody = lake.objects().settings([("AWS_SKIP_SIGNATURE", "true")]);
    let error = lake
        .load_from(lake.csv("*", anybody))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("closed.csv: the store denies access (403 AccessDenied)"),
        "{error}"
    );
    lake.assert_holds([1]).await;

    lake.load("*").await.unwrap();
    lake.assert_holds(0..2).await;
    assert_keeps_no_secret(lake, &error).await;
}

async fn credentials_in_an_address_are_refused_and_not_repeated(lake: &Lake) {
    for address in [
        format!("s3://me:{SECRET}@lake/a.csv"),
        format!("s3://me:{SECRET}/{SECRET}@lake/*.csv"),
        format!("s3://{SECRET}@lake"),
        format!("s3://lake/a.csv?s3_region=x&s3_secret_access_key={SECRET}"),
        format!("s3://lake/*.csv?X-Amz-Signature={SECRET}"),
        format!("s3://lake/a.csv?sv=1&sig={SECRET}"),
    ] {
        let source = csv::<Number>(&address).storage(lake.objects());
        let shown = format!("{source:?} {}", source.name());
        let error = lake.load_from(source).await.unwrap_err().to_string();
        assert!(error.contains("the address has credentials"), "{error}");
        assert_keeps_no_secret(lake, &(error + &shown)).await;
    }
}

#[test]
fn an_address_without_a_storage_names_the_crate() {
    for address in ["s3://lake/a.csv", "gs://lake/*.csv"] {
        let error = csv::<Number>(address).check().unwrap_err().to_string();
        assert!(
            error.starts_with(address) && error.contains("`braidway-connectors`"),
            "{error}"
        );
    }
}

/// The URL of a server that gives every request this status, and repeats the request as S3 may.
fn answering(status: &'static str, code: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let body = format!("<Error><Code>{code}</Code><Message>{request}</Message></Error>");
            write!(
                stream,
                "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    url
}

#[test]
fn each_clouds_answer_is_told_by_its_status_and_code_alone() {
    let answers = [
        (
            "503 Slow Down",
            "SlowDown",
            "busy or failing (503 SlowDown)",
        ),
        ("429 Too Many Requests", "", "busy or failing (429)"),
        ("301 Moved Permanently", "", "another region"),
        (
            "400 Bad Request",
            "ExpiredToken",
            "whether they have expired",
        ),
        (
            "403 Forbidden",
            "AuthenticationFailed",
            "does not accept the credentials",
        ),
        ("404 Not Found", "ContainerNotFound", "no such bucket"),
    ];
    for (status, code, words) in answers {
        let url = answering(status, code);
        let objects = Objects::new().settings([
            ("AWS_ENDPOINT_URL", &*url),
            ("AWS_ACCESS_KEY_ID", SECRET),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AZURE_STORAGE_ENDPOINT", &url),
            ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
            ("AZURE_STORAGE_SAS_TOKEN", &format!("sig={SECRET}")),
            ("GOOGLE_BASE_URL", &url),
            ("GOOGLE_BEARER_TOKEN", SECRET),
        ]);
        for scheme in ["s3", "gs", "az"] {
            let folder = Location::new(format!("{scheme}://lake/in")).storage(objects.clone());
            let error = folder.error(folder.list("").unwrap_err());
            assert_eq!(error.is::<Outage>(), words.starts_with("busy"), "{error}");
            let shown = format!("{error} {error:?}");
            assert!(shown.contains(words) && !shown.contains(SECRET), "{shown}");
        }
    }
}
