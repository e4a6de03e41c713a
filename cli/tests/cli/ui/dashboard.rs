//! A running `braidway ui`, and plain HTTP requests to it.

use braidway_testbed::TestDatabase;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioIo;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::harness::{Outcome, command, signal};

/// It is killed if it is dropped.
pub(crate) struct Dashboard {
    child: Child,
    pub(crate) port: u16,
    /// The line in which it gave its address.
    pub(crate) greeting: String,
}

impl Dashboard {
    /// Starts one on a free port, for a database that has been migrated.
    pub(crate) async fn start(database: &TestDatabase, options: &[&str]) -> Self {
        Self::spawn(Self::command(database).args(options)).await
    }

    pub(crate) fn command(database: &TestDatabase) -> Command {
        let mut command = command(database, &["ui", "--listen", "127.0.0.1:0"]);
        command.env_remove("BRAIDWAY_UI_TOKEN");
        command
    }

    pub(crate) async fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().expect("start braidway");
        let mut greeting = String::new();
        let mut stdout = BufReader::new(child.stdout.as_mut().expect("a pipe"));
        stdout.read_line(&mut greeting).await.expect("read");
        let Some((_, port)) = greeting.trim().rsplit_once(':') else {
            panic!("it did not start: {:?}", child.wait_with_output().await);
        };
        let port = port.parse().expect("a port");
        Self {
            child,
            port,
            greeting,
        }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        send(self.port, "GET", path, &[], "").await
    }

    /// Submits a form, which is already encoded.
    pub(crate) async fn post(&self, path: &str, form: &str) -> Answer {
        send(self.port, "POST", path, &[], form).await
    }

    /// Asks it to stop, and waits for the end.
    pub(crate) async fn stop(self, how: Signal) -> Outcome {
        signal(&self.child, how);
        self.child.wait_with_output().await.expect("wait").into()
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Answer {
    /// A header's value, or nothing.
    pub(crate) fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name);
        value.map_or("", |value| value.to_str().expect("ASCII"))
    }

    /// Where the page's link to the next one leads.
    pub(crate) fn next_page(&self) -> Option<String> {
        let link = self
            .body
            .split("<a ")
            .find(|link| link.contains(r#"rel="next""#))?;
        let address = link.split_once(r#"href=""#)?.1.split('"').next()?;
        Some(address.replace("&amp;", "&"))
    }

    /// The body of an answer that must have this status.
    #[track_caller]
    pub(crate) fn with_status(&self, status: u16) -> &str {
        assert_eq!(self.status, status, "{}", self.body);
        &self.body
    }
}

/// One request to a port of loopback. `headers` replace the usual ones.
pub(crate) async fn send(
    port: u16,
    method: &str,
    path: &str,
    headers: &[(&'static str, &str)],
    body: &str,
) -> Answer {
    let mut request = Request::builder()
        .method(method)
        .uri(path)
        .header("host", format!("127.0.0.1:{port}"))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(Full::new(Bytes::from(body.to_owned())))
        .expect("a request");
    for &(name, value) in headers {
        let value = value.parse().expect("a header");
        request.headers_mut().insert(name, value);
    }
    let stream = TcpStream::connect(("127.0.0.1", port)).await;
    let shaken = hyper::client::conn::http1::handshake(TokioIo::new(stream.expect("connect")));
    let (mut sender, connection) = shaken.await.expect("handshake");
    tokio::spawn(connection);
    let response = sender.send_request(request).await.expect("an answer");
    let (head, body) = response.into_parts();
    let body = body.collect().await.expect("a body").to_bytes();
    Answer {
        status: head.status.as_u16(),
        headers: head.headers,
        body: String::from_utf8(body.into()).expect("UTF-8"),
    }
}
