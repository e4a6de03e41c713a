//! Headless Chromium. A start takes seconds, so a test does a whole tour with one.

use std::ops::Deref;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::dashboard::send;

/// Only turns a hang into a failure that shows the page.
const HANG_LIMIT: Duration = Duration::from_secs(90);

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage \
    --no-proxy-server --window-size=1280,900";

/// Runs the driver until its input closes, as it does even if the tests themselves are killed.
const WATCH: &str = r#""$0" --port=0 & exec >&-; read -r _; kill -KILL 0"#;

/// All of its processes are killed when it is dropped.
pub(crate) struct Browser {
    client: Client,
    port: u16,
    _driver: Driver,
}

/// The leader of a process group, which the browser joins.
struct Driver {
    child: Child,
    _profile: TempDir,
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Browser {
    pub(crate) async fn start() -> Self {
        let profile = TempDir::new().expect("create a temporary folder");
        let mut flags: Vec<_> = FLAGS.split_whitespace().map(str::to_owned).collect();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".to_owned());
        // Chromium does not start as root with its sandbox.
        flags.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let mut options = json!({ "args": flags });
        if let Ok(program) = std::env::var("BRAIDWAY_TEST_CHROMIUM") {
            options["binary"] = program.into();
        }

        let program = std::env::var("BRAIDWAY_TEST_CHROMEDRIVER");
        let mut command = Command::new("sh");
        command.args(["-c", WATCH, program.as_deref().unwrap_or("chromedriver")]);
        command.env("TMPDIR", profile.path()).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let child = command.process_group(0).spawn();
        let mut driver = Driver {
            child: child.expect("start a shell"),
            _profile: profile,
        };
        let mut lines = BufReader::new(driver.child.stdout.as_mut().expect("a pipe")).lines();
        let port: u16 = loop {
            let line = lines.next_line().await.expect("read");
            let line = line.expect("chromedriver did not start; scripts/test provides it");
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').parse().expect("a port");
            }
        };

        let wishes = [
            ("goog:chromeOptions".to_owned(), options),
            ("goog:loggingPrefs".to_owned(), json!({ "browser": "ALL" })),
        ];
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(wishes.into_iter().collect())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await
            .expect("start Chromium");
        Self {
            client,
            port,
            _driver: driver,
        }
    }

    pub(crate) async fn visit(&self, url: &str) {
        self.goto(url).await.expect("load the page");
    }

    /// The value of a JavaScript expression.
    pub(crate) async fn eval(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        let value = self.execute(&script, Vec::new()).await;
        value.unwrap_or_else(|error| panic!("{expression}: {error}"))
    }

    /// Waits until a JavaScript expression is true. WebDriver has no event for that, so this polls.
    pub(crate) async fn until(&self, expression: &str) {
        let (script, start) = (format!("return !!({expression})"), Instant::now());
        // It can fail while one page gives way to the next.
        while !matches!(self.execute(&script, vec![]).await, Ok(Value::Bool(true))) {
            if start.elapsed() > HANG_LIMIT {
                let page = self.eval("document.body.innerText").await;
                panic!("never true: {expression}\n{page}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits until the first element that `css` selects has `text` in it.
    pub(crate) async fn until_text(&self, css: &str, text: &str) {
        let (css, text) = (json!(css), json!(text));
        let has = format!("document.querySelector({css})?.textContent.includes({text})");
        self.until(&has).await;
    }

    pub(crate) async fn click(&self, css: &str) {
        let element = self.find(Locator::Css(css)).await.expect(css);
        element.click().await.expect(css);
    }

    /// What the console has got since the last call, violations of the content policy included.
    pub(crate) async fn console(&self) -> Vec<String> {
        let session = self.session_id().await.expect("ask").expect("a session");
        let path = format!("/session/{session}/se/log");
        let answer = send(self.port, "POST", &path, &[], r#"{"type":"browser"}"#).await;
        let log: Value = serde_json::from_str(answer.with_status(200)).expect("JSON");
        let entries = log["value"].as_array().expect("entries").iter();
        entries.map(|entry| entry["message"].to_string()).collect()
    }

    pub(crate) async fn assert_console_is_empty(&self) {
        assert_eq!(self.console().await, [""; 0]);
    }
}
