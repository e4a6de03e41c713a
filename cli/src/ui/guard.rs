//! What every request passes before it reaches a page.
//!
//! Without a token, whoever can reach the port is trusted, so the danger is a page from elsewhere
//! in the operator's browser. It could send requests here, which the cross-site check refuses, or
//! point its own name at this address and read the answers, which the host check refuses.

use std::net::IpAddr;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::page::{Frame, Problem, Reply};
use super::server::PATIENCE;
use super::state::Ui;

const MAX_BODY_BYTES: usize = 16 * 1024;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, our own forms would send `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// Stands before everything, the stylesheet and the sign-in too.
pub(super) async fn screen(State(ui): State<Ui>, request: Request, next: Next) -> Response {
    let reply = async {
        let host = check_host(&ui, request.headers())?;
        check_site(host, &request)?;
        Reply::Ok(next.run(read_body(request).await?).await)
    };
    let mut response = Problem::dress(reply.await.into_response(), || Frame::BLANK);
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

/// Stands before the pages that read or change the database.
pub(super) async fn admit(State(ui): State<Ui>, request: Request, next: Next) -> Response {
    let token = ui.token.as_ref();
    if token.is_some_and(|token| !token.is_in(request.headers(), ui.port)) {
        return super::sign_in::ask(&request);
    }
    let response = if ui.read_only && !request.method().is_safe() {
        let detail = "This dashboard was started with --read-only, and changes nothing.";
        Problem::new(StatusCode::FORBIDDEN, "Read-only", detail).into_response()
    } else {
        next.run(request).await
    };
    Problem::dress(response, || ui.frame(""))
}

/// Any port is accepted, since a tunnel or a container changes it.
fn check_host<'a>(ui: &Ui, headers: &'a HeaderMap) -> Result<&'a str, Problem> {
    let is_ours = |host: &&str| {
        let Ok(authority) = host.parse::<Authority>() else {
            return false;
        };
        let name = authority.host().to_ascii_lowercase();
        let known = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || ui.token.is_some(),
            Err(_) => name == "localhost" || ui.hosts.contains(&name),
        };
        known && !host.contains('@')
    };
    let host = headers.get(header::HOST).and_then(|h| h.to_str().ok());
    host.filter(is_ours).ok_or_else(|| {
        let detail = "The dashboard does not answer to this name. If it should, start it with \
                      --allow-host and a token.";
        Problem::new(StatusCode::FORBIDDEN, "Unknown host", detail)
    })
}

/// A request with neither header is not from a page in a browser.
fn check_site(host: &str, request: &Request) -> Result<(), Problem> {
    let headers = request.headers();
    let mut sites = headers.get_all("sec-fetch-site").iter();
    let mut origins = headers.get_all(header::ORIGIN).iter();
    // `same-site` is refused: it covers the other ports of this host.
    if sites.all(|site| site == "same-origin" || site == "none")
        && origins.all(|origin| origin.to_str().is_ok_and(|origin| is_at(origin, host)))
    {
        return Ok(());
    }
    let detail = "The dashboard answers only to its own pages. Nothing was read or changed.";
    let title = "This request came from another site";
    let problem = Problem::new(StatusCode::FORBIDDEN, title, detail);
    Err(problem.may_continue(request.method().is_safe()))
}

fn is_at(origin: &str, host: &str) -> bool {
    let schemes = [("http://", ":80"), ("https://", ":443")];
    schemes.into_iter().any(|(scheme, port)| {
        let host = host.strip_suffix(port).unwrap_or(host);
        (origin.strip_prefix(scheme)).is_some_and(|rest| rest.eq_ignore_ascii_case(host))
    })
}

/// Reads the whole body now, so that a slow client never holds a turn at the database.
async fn read_body(request: Request) -> Result<Request, Problem> {
    let (head, body) = request.into_parts();
    let (status, detail) =
        match tokio::time::timeout(PATIENCE, to_bytes(body, MAX_BODY_BYTES)).await {
            Ok(Ok(bytes)) => return Ok(Request::from_parts(head, Body::from(bytes))),
            Ok(Err(_)) => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "Its body broke off, or is over the limit of 16 KiB.",
            ),
            Err(_) => (StatusCode::REQUEST_TIMEOUT, "Its body came too slowly."),
        };
    Err(Problem::new(status, "The request was not read", detail))
}
