//! What a URL and its variables promise about a PostgreSQL connection is honoured or refused, and
//! the loss of an encrypted one is an outage.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use braidway::{DatabaseError, Engine, Pipeline, testing};
use braidway_testbed::run;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::peer;

/// Runs a cluster until its input closes. `ours.crt` has signed its certificate, which is for
/// `localhost`, and `theirs.crt` has not.
const SERVER: &str = r#"
    set -eu
    source ../scripts/postgres.sh
    postgres_start -c fsync=off
    data=$postgres_folder/data
    make() {
        postgres_run openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
            -subj "/CN=$1" -keyout "$data/$1.key" -out "$data/$1.crt" "${@:2}" 2>/dev/null
    }
    make ours
    make theirs
    make server -CA "$data/ours.crt" -CAkey "$data/ours.key" \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE
    chmod 600 "$data/server.key"
    echo 'ssl = on' >>"$data/postgresql.conf"
    sed -i '1i hostssl template1 all all reject' "$data/pg_hba.conf"
    postgres_run "$postgres_bin/pg_ctl" restart --pgdata "$data" --wait </dev/null >/dev/null 2>&1
    echo "$data"
    echo "$BRAIDWAY_TEST_POSTGRES"
    read -r || true
"#;

/// The `main` of the processes that the tests below start. By itself it does nothing.
#[test]
#[ignore = "other tests run it as a process"]
fn child_process() {
    let Some(url) = peer::settings::<String>() else {
        return;
    };
    run(async {
        let engine = match Engine::open(url).await {
            Ok(engine) => engine,
            Err(error) => return println!("outcome: {error}"),
        };
        let mut tx = engine.begin().await.unwrap();
        let ssl = tx.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
        let ssl: Vec<(bool,)> = ssl.fetch().await.unwrap();
        println!("outcome: {}", if ssl[0].0 { ENCRYPTED } else { PLAIN });
    });
}

const ENCRYPTED: &str = "the connection is encrypted";
const PLAIN: &str = "the connection is plain";
const UNTRUSTED: &str = "certificate";

/// Opens `url` in a process that has these variables, and `home` for its home folder.
async fn assert_outcome(url: &str, variables: &[(&str, &str)], home: &Path, expected: &str) {
    let mut child = peer::command("tls::child_process", url);
    child.env("HOME", home);
    let output = child.envs(variables.iter().copied()).output().await;
    let output = String::from_utf8(output.unwrap().stdout).unwrap();
    let outcome = output.split_once("outcome: ").unwrap().1;
    assert!(
        outcome.contains(expected) && !outcome.contains("secret"),
        "{url} with {variables:?}: {outcome}"
    );
}

struct Server {
    script: Child,
    data: PathBuf,
    url: String,
}

impl Server {
    async fn start() -> Self {
        let mut script = Command::new("bash");
        script.args(["-c", SERVER]);
        script.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = script.spawn().unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let mut line = async || lines.next_line().await.unwrap().expect("a server");
        let (data, url) = (line().await.into(), line().await);
        Self { script, data, url }
    }

    fn certificate(&self, name: &str) -> String {
        self.data.join(format!("{name}.crt")).display().to_string()
    }
}

/// Its parts share a server, which is slow to make.
#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_server_with_tls_is_verified_and_its_loss_is_an_outage() {
    run(async {
        let mut server = Server::start().await;
        the_server_is_verified_as_libpq_would_verify_it(&server).await;
        for resets in [false, true] {
            a_connection_that_breaks_is_an_outage(&server, resets).await;
        }
        assert!(server.script.wait().await.unwrap().success());
    });
}

/// Relays connections to `server`. Each change of `breaks` ends those that are open, with a reset or a
/// bare close, and the next one in its handshake.
async fn relay(
    listener: TcpListener,
    server: String,
    resets: bool,
    mut breaks: watch::Receiver<()>,
) {
    loop {
        let (mut client, _) = listener.accept().await.unwrap();
        client.set_nodelay(true).unwrap();
        if resets {
            client.set_zero_linger().unwrap();
        }
        if breaks.borrow_and_update().has_changed() {
            // The request for TLS is granted, and the client's hello is the last that is heard.
            if client.read_u64().await.is_ok() && client.write_all(b"S").await.is_ok() {
                drop(client.read_buf(&mut Vec::with_capacity(4096)).await);
            }
            continue;
        }
        let mut server = TcpStream::connect(&server).await.unwrap();
        server.set_nodelay(true).unwrap();
        let mut breaks = breaks.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = breaks.changed() => {}
                _ = copy_bidirectional(&mut client, &mut server) => {}
            }
        });
    }
}

async fn a_connection_that_breaks_is_an_outage(server: &Server, resets: bool) {
    let options: sqlx::postgres::PgConnectOptions = server.url.parse().unwrap();
    let address = format!("{}:{}", options.get_host(), options.get_port());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relayed = listener.local_addr().unwrap().to_string();
    let (url, root) = (
        server.url.replace(&address, &relayed),
        server.certificate("ours"),
    );
    let (strike, breaks) = watch::channel(());
    let relaying = tokio::spawn(relay(listener, address, resets, breaks));
    let url = format!("{url}?sslmode=require&sslrootcert={root}");
    let engine = Engine::open(&url).await.unwrap();

    let struck = Arc::new(AtomicBool::new(false));
    let (once, breaking) = (struck.clone(), strike.clone());
    let numbers = Pipeline::read(&format!("resets: {resets}"), testing::source(vec![1, 2, 3]));
    let pipeline = numbers.write_with("break", async move |tx, _| {
        if !once.swap(true, SeqCst) {
            breaking.send_replace(());
            let error = loop {
                if let Err(error) = tx.query("SELECT 1").execute().await {
                    break error;
                }
            };
            return Err(error.into());
        }
        Ok(())
    });
    let report = pipeline.run(&engine).await.unwrap();

    assert!(struck.load(SeqCst));
    assert_eq!((report.account.written, report.account.rejected), (3, 0));
    engine.close().await;
    // A last connection of the engine's may take the first strike.
    let error = loop {
        strike.send_replace(());
        if let Err(error) = <sqlx::PgConnection as sqlx::Connection>::connect(&url).await {
            break error;
        }
    };
    assert!(DatabaseError::is_transient(&error), "{error}");
    relaying.abort();
}

async fn the_server_is_verified_as_libpq_would_verify_it(server: &Server) {
    let home = TempDir::new().unwrap();
    let (ours, theirs) = (server.certificate("ours"), server.certificate("theirs"));
    let check = async |query: &str, variables: &[(&str, &str)], expected: &str| {
        let query = query.replace("OURS", &ours).replace("THEIRS", &theirs);
        let url = format!("{}?{query}", server.url);
        assert_outcome(&url, variables, home.path(), expected).await;
    };

    let met = "channel_binding=prefer&target_session_attrs=any&gssencmode=disable";
    let named = "host=localhost&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=OURS";
    for (query, expected) in [
        ("", ENCRYPTED),
        (met, ENCRYPTED),
        (named, ENCRYPTED),
        ("sslmode=disable", PLAIN),
        ("dbname=template1", PLAIN),
        ("dbname=template1&sslmode=require", "pg_hba.conf"),
        ("sslmode=require", ENCRYPTED),
        ("sslmode=require&sslrootcert=OURS", ENCRYPTED),
        ("sslmode=require&sslrootcert=THEIRS", UNTRUSTED),
        ("ssl=true&sslrootcert=THEIRS", UNTRUSTED),
        ("sslmode=verify-ca&sslrootcert=OURS", ENCRYPTED),
        ("sslmode=verify-full&sslrootcert=OURS", UNTRUSTED),
        ("sslrootcert=system", UNTRUSTED),
    ] {
        check(query, &[], expected).await;
    }

    let (require, root) = (("PGSSLMODE", "require"), "PGSSLROOTCERT");
    check("", &[require, (root, &ours)], ENCRYPTED).await;
    check("", &[require, (root, &theirs)], UNTRUSTED).await;
    check("", &[("PGREQUIRESSL", "1"), (root, &theirs)], UNTRUSTED).await;
    check("", &[(root, "system")], UNTRUSTED).await;
    check("sslrootcert=OURS", &[require, (root, &theirs)], ENCRYPTED).await;
    let binding = [("PGCHANNELBINDING", "require")];
    check("channel_binding=disable", &binding, ENCRYPTED).await;

    let folder = home.path().join(".postgresql");
    std::fs::create_dir(&folder).unwrap();
    for (root, expected) in [(&theirs, UNTRUSTED), (&ours, ENCRYPTED)] {
        std::fs::copy(root, folder.join("root.crt")).unwrap();
        check("sslmode=require", &[], expected).await;
    }
    std::fs::write(folder.join("root.crl"), "").unwrap();
    check("sslmode=require", &[], "root.crl").await;
}

#[test]
fn a_promise_that_cannot_be_kept_is_refused_by_name_before_connecting() {
    run(async {
        let (server, home) = (std::net::TcpListener::bind("127.0.0.1:0"), TempDir::new());
        let (server, home) = (server.unwrap(), home.unwrap());
        let url = format!("postgres://app@{}/app", server.local_addr().unwrap());
        for (name, variable, value) in [
            ("channel_binding", Some("PGCHANNELBINDING"), "require"),
            ("gssencmode", Some("PGGSSENCMODE"), "require"),
            ("require_auth", Some("PGREQUIREAUTH"), "scram-sha-256"),
            ("requirepeer", Some("PGREQUIREPEER"), "postgres"),
            ("service", Some("PGSERVICE"), "shop"),
            (
                "ssl_min_protocol_version",
                Some("PGSSLMINPROTOCOLVERSION"),
                "TLSv1.3",
            ),
            ("sslcertmode", Some("PGSSLCERTMODE"), "require"),
            ("sslcrl", Some("PGSSLCRL"), "revoked.crl"),
            ("sslmode", Some("PGSSLMODE"), "verify_full"),
            ("sslmode", Some("PGSSLMODE"), "verify-ca"),
            ("sslmode", None, "require&sslrootcert=system"),
            ("sslMode", None, "require"),
            ("sslpassword", None, "secret"),
            (
                "target_session_attrs",
                Some("PGTARGETSESSIONATTRS"),
                "read-write",
            ),
        ] {
            assert_outcome(&format!("{url}?{name}={value}"), &[], home.path(), name).await;
            if let Some(variable) = variable {
                assert_outcome(&url, &[(variable, value)], home.path(), variable).await;
            }
        }
        server.set_nonblocking(true).unwrap();
        assert!(server.accept().is_err(), "somebody connected");
    });
}
