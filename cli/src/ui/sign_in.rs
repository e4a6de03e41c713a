//! Signing in with the token, and out.

use askama::Template;
use axum::Router;
use axum::extract::{Form, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use serde::Deserialize;

use super::page::{Frame, render};
use super::state::Ui;
use super::token::cookie_name;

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
            set_cookie(
                &ui,
                token.cookie(),
                if secure { "; Secure" } else { "" },
                next,
            )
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
