//! A bucket in the throwaway MinIO server.
//!
//! It has a small client of its own, which shares no code with the one under test.

use std::io::{Read, Write};
use std::net::TcpStream;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

const REGION: &str = "us-east-1";

/// An empty bucket that belongs to one test. Its methods block, and panic if they fail.
#[derive(Debug)]
pub struct TestBucket {
    name: String,
    endpoint: String,
    key: String,
    secret: String,
}

impl TestBucket {
    /// Makes one in the server that `scripts/test` has started.
    pub fn create() -> Self {
        let variable = |name: &str| {
            let name = format!("BRAIDWAY_TEST_S3_{name}");
            std::env::var(&name).unwrap_or_else(|_| panic!("{name} is not set; run scripts/test"))
        };
        let bucket = Self {
            name: format!("test-{:016x}", fastrand::u64(..)),
            endpoint: variable("ENDPOINT"),
            key: variable("KEY"),
            secret: variable("SECRET"),
        };
        bucket.request("PUT", "", &[], b"");
        bucket
    }

    /// The `s3://` address of a key, or of a pattern.
    pub fn address(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    /// The server's URL, which a [`Proxy`](crate::Proxy) can stand in front of.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The endpoint and the keys, as settings of a client or as a child process's environment.
    ///
    /// Give them to every client. Without them, it would ask a cloud's metadata address.
    pub fn settings(&self) -> [(&'static str, &str); 4] {
        [
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ACCESS_KEY_ID", &self.key),
            ("AWS_SECRET_ACCESS_KEY", &self.secret),
            ("AWS_REGION", REGION),
        ]
    }

    /// Makes or replaces an object.
    pub fn put(&self, key: &str, bytes: impl AsRef<[u8]>) {
        self.request("PUT", key, &[], bytes.as_ref());
    }

    /// An object's content.
    pub fn get(&self, key: &str) -> Vec<u8> {
        self.request("GET", key, &[], b"")
    }

    /// Removes an object.
    pub fn delete(&self, key: &str) {
        self.request("DELETE", key, &[], b"");
    }

    /// The keys of its objects, of which there may be 1,000, in order. They are escaped as in XML.
    pub fn keys(&self) -> Vec<String> {
        self.listed(("list-type", "2"))
    }

    /// The keys of the multipart uploads that have been begun and not ended.
    pub fn unfinished_uploads(&self) -> Vec<String> {
        self.listed(("uploads", ""))
    }

    /// Lets a client that signs nothing list the bucket, and read only the keys that match a pattern.
    pub fn allow_anybody(&self, keys: &str) {
        let allow = |action: &str, resource: &str| {
            let resource = format!("arn:aws:s3:::{}{resource}", self.name);
            format!(
                r#"{{"Effect":"Allow","Principal":"*","Action":"{action}","Resource":"{resource}"}}"#
            )
        };
        let list = allow("s3:ListBucket", "");
        let get = allow("s3:GetObject", &format!("/{keys}"));
        let policy = format!(r#"{{"Version":"2012-10-17","Statement":[{list},{get}]}}"#);
        self.request("PUT", "", &[("policy", "")], policy.as_bytes());
    }

    fn listed(&self, query: (&str, &str)) -> Vec<String> {
        let listing = String::from_utf8(self.request("GET", "", &[query], b"")).expect("XML");
        assert!(!listing.contains("<IsTruncated>true"), "too many keys");
        let keys = listing.split("<Key>").skip(1);
        let keys = keys.map(|rest| rest.split_once("</Key>").expect("XML").0);
        keys.map(str::to_owned).collect()
    }

    fn request(&self, method: &str, key: &str, query: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
        let host = self.endpoint.trim_start_matches("http://");
        let path = format!("/{}/{}", self.name, escape(key));
        let query = Vec::from_iter(query.iter().map(|(name, value)| format!("{name}={value}")));
        let (query, length) = (query.join("&"), body.len());
        let headers = self.signed_headers(host, &format!("{method}\n{path}\n{query}"));
        // HTTP/1.0 has no chunks, and ends its answer by closing.
        let head =
            format!("{method} {path}?{query} HTTP/1.0\r\n{headers}content-length:{length}\r\n\r\n");
        let mut stream = TcpStream::connect(host).expect("connect to MinIO");
        let sent = stream.write_all(&[head.as_bytes(), body].concat());
        let mut answer = Vec::new();
        sent.and_then(|()| stream.read_to_end(&mut answer))
            .expect("talk to MinIO");
        let shown = || String::from_utf8_lossy(&answer);
        assert!(answer.starts_with(b"HTTP/1.0 2"), "{path}: {}", shown());
        let end = answer.windows(4).position(|it| it == b"\r\n\r\n");
        answer.split_off(end.expect("an HTTP answer") + 4)
    }

    /// Signs a request's method, path and query with AWS's Signature Version 4.
    fn signed_headers(&self, host: &str, request: &str) -> String {
        const NAMES: &str = "host;x-amz-content-sha256;x-amz-date";
        const PAYLOAD: &str = "UNSIGNED-PAYLOAD";
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let scope = format!("{}/{REGION}/s3/aws4_request", &time[..8]);
        let headers = format!("host:{host}\nx-amz-content-sha256:{PAYLOAD}\nx-amz-date:{time}\n");
        let request = Sha256::digest(format!("{request}\n{headers}\n{NAMES}\n{PAYLOAD}"));
        let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex(&request));
        let sign = |key: Vec<u8>, text: &str| {
            let mac = Hmac::<Sha256>::new_from_slice(&key).expect("a key of any length");
            mac.chain_update(text).finalize().into_bytes().to_vec()
        };
        let secret = format!("AWS4{}", self.secret).into_bytes();
        let signature = hex(&scope.split('/').chain([&*text]).fold(secret, sign));
        format!(
            "{}authorization:AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={NAMES}, \
             Signature={signature}\r\n",
            headers.replace('\n', "\r\n"),
            self.key,
        )
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn escape(key: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    key.bytes().map(escape).collect()
}
