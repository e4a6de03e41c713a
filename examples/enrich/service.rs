//! An HTTP service on loopback that names a postcode's city, and its client.

use std::convert::Infallible;
use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use braidway::BoxError;
use braidway::pipeline::Outage;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, client, header, server};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

/// The service answers 429 to the requests beyond this many in a second.
const REQUESTS_PER_SECOND: u32 = 300;

#[derive(Clone)]
pub(crate) struct Cities(SocketAddr);

impl Cities {
    /// Starts the service, which lasts as long as the runtime.
    pub(crate) async fn start() -> Result<Self, BoxError> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let quota = Arc::new(Mutex::new(Quota::new()));
        let service =
            service_fn(move |request| ready(Ok::<_, Infallible>(answer(&request, &quota))));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let http = server::conn::http1::Builder::new();
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        Ok(Self(address))
    }

    /// `None` if there is no such postcode.
    pub(crate) async fn get(&self, postcode: u32) -> Result<Option<String>, BoxError> {
        let stream = TokioIo::new(TcpStream::connect(self.0).await?);
        let (mut sender, connection) = client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::get(format!("/{postcode}")).header(header::HOST, self.0.to_string());
        let response = sender.send_request(request.body(String::new())?).await?;
        match response.status() {
            StatusCode::OK => {
                let city = response.collect().await?.to_bytes();
                Ok(Some(String::from_utf8(city.into())?))
            }
            StatusCode::NOT_FOUND => Ok(None),
            status @ (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => {
                Err(Outage::new(format!("the service answered {status}")).into())
            }
            status => Err(format!("the service answered {status}").into()),
        }
    }
}

fn answer(request: &Request<Incoming>, quota: &Mutex<Quota>) -> Response<String> {
    let allowed = quota.lock().is_ok_and(|mut quota| quota.take());
    let (status, city) = match request.uri().path() {
        _ if !allowed => (StatusCode::TOO_MANY_REQUESTS, ""),
        "/1000" => (StatusCode::OK, "Brussels"),
        "/2000" => (StatusCode::OK, "Antwerp"),
        _ => (StatusCode::NOT_FOUND, ""),
    };
    let mut response = Response::new(city.to_owned());
    *response.status_mut() = status;
    response
}

struct Quota {
    since: Instant,
    used: u32,
}

impl Quota {
    fn new() -> Self {
        let since = Instant::now();
        Self { since, used: 0 }
    }

    fn take(&mut self) -> bool {
        if self.since.elapsed() >= Duration::from_secs(1) {
            *self = Self::new();
        }
        self.used += 1;
        self.used <= REQUESTS_PER_SECOND
    }
}
