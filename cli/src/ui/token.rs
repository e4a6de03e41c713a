//! The token, and signing in with it.

use std::fmt;

use askama::Template;
use axum::Router;
use axum::extract::{Form, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::Ui;
use super::page::{Frame, render};

/// A secret that lets its bearer in. It can be compared, and is never shown.
#[derive(Clone)]
pub(super) struct Token(String);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

impl From<String> for Token {
    /// Unchecked, since the argument parser would quote a value that it refused.
    fn from(secret: String) -> Self {
        Self(secret)
    }
}

impl Token {
    pub(super) const RULE: &str = "16 to 512 letters, digits and `-._~+/=`";

    /// Whether it keeps [`Self::RULE`], and so is fit for a header and a cookie as it is.
    pub(super) fn is_sound(&self) -> bool {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
        (16..=512).contains(&self.0.len()) && self.0.bytes().all(plain)
    }

    fn is(&self, guess: &str) -> bool {
        self.0.as_bytes().ct_eq(guess.as_bytes()).into()
    }

    /// Whether a request bears it, in its `Authorization` header or its cookie.
    pub(super) fn is_in(&self, headers: &HeaderMap, port: u16) -> bool {
        // Another program's cookie on this host need not be ASCII.
        let all = |name| {
            let values = headers.get_all(name).iter();
            values.map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let bearer = |line: &str| {
            let (scheme, guess) = line.split_once(' ').unwrap_or_default();
            scheme.eq_ignore_ascii_case("bearer") && self.is(guess.trim())
        };
        let ours = cookie_name(port);
        let cookie = |line: &str| {
            let mut cookies = line.split(';').filter_map(|c| c.trim().split_once('='));
            cookies.any(|(name, guess)| name == ours && self.is(guess))
        };
        all(header::AUTHORIZATION).any(|line| bearer(&line))
            || all(header::COOKIE).any(|line| cookie(&line))
    }
}

/// The ports of a host share their cookies, and two dashboards must not sign each other out.
fn cookie_name(port: u16) -> String {
    format!("braidway_{port}")
}

pub(super) fn routes() -> Router<Ui> {
    let home = async || Redirect::to("/");
    Router::new()
        .route("/sign-in", post(sign_in).get(home))
        .route("/sign-out", post(sign_out))
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    frame: Frame,
    next: &'a str,
    refused: bool,
}

/// The answer to a request without the token.
pub(super) fn ask(request: &Request) -> Response {
    let wanted = request.uri().path_and_query();
    let wanted = wanted.filter(|_| request.method().is_safe());
    form(wanted.map_or("/", |path| path.as_str()), false)
}

fn form(next: &str, refused: bool) -> Response {
    let page = render(SignInPage {
        frame: Frame::BLANK,
        next,
        refused,
    });
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, challenge, page).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignIn {
    token: String,
    next: String,
}

async fn sign_in(State(ui): State<Ui>, headers: HeaderMap, Form(given): Form<SignIn>) -> Response {
    let next = local(&given.next);
    match &ui.token {
        None => Redirect::to(next).into_response(),
        Some(token) if token.is(given.token.trim()) => {
            let origin = headers.get(header::ORIGIN);
            let secure = origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
            set_cookie(&ui, &token.0, if secure { "; Secure" } else { "" }, next)
        }
        Some(_) => form(next, true),
    }
}

async fn sign_out(State(ui): State<Ui>) -> Response {
    set_cookie(&ui, "", "; Max-Age=0", "/")
}

fn set_cookie(ui: &Ui, value: &str, more: &str, next: &str) -> Response {
    let name = cookie_name(ui.port);
    let cookie = format!("{name}={value}; Path=/; HttpOnly; SameSite=Strict{more}");
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

/// `path` if a browser would stay on this site with it. Browsers read `\` as `/`, and skip tabs.
fn local(path: &str) -> &str {
    let plain = path.bytes().all(|b| b.is_ascii_graphic() && b != b'\\');
    match plain && path.starts_with('/') && !path.starts_with("//") {
        true => path,
        false => "/",
    }
}
