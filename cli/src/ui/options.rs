//! The dashboard's options, and the rule that only loopback goes without a token.

use std::net::SocketAddr;

use braidway::sqlx::postgres::PgConnectOptions;
use braidway::sqlx::sqlite::SqliteConnectOptions;

use super::token::Token;
use crate::connect::Connect;
use crate::failure::Failure;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Where to listen; port 0 takes a free one. Only loopback goes without a token
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7420")]
    pub(super) listen: SocketAddr,
    /// A secret that visitors must give. Prefer the variable, which other users cannot list
    #[arg(long, env = "BRAIDWAY_UI_TOKEN", hide_env_values = true)]
    #[arg(allow_hyphen_values = true)]
    pub(super) token: Option<Token>,
    /// A name to answer to beside localhost, as behind a proxy; may be repeated. Needs a token
    #[arg(long = "allow-host", value_name = "NAME", value_parser = host_name)]
    pub(super) hosts: Vec<String>,
    /// Hide the buttons, and refuse every change
    #[arg(long)]
    pub(super) read_only: bool,
}

impl Options {
    pub(super) fn check(&self) -> Result<(), Failure> {
        let problem = match &self.token {
            Some(token) if token.is_sound() => return Ok(()),
            Some(_) => format!("the token must be {}", Token::RULE),
            None if !self.listen.ip().is_loopback() => {
                format!("listening on {} needs a token", self.listen.ip())
            }
            None if !self.hosts.is_empty() => "--allow-host needs a token".to_owned(),
            None => return Ok(()),
        };
        Err(Failure::new(format!(
            "{problem}; set BRAIDWAY_UI_TOKEN, say to the output of `openssl rand -hex 16`"
        )))
    }
}

fn host_name(name: &str) -> Result<String, &'static str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match !name.is_empty() && name.bytes().all(plain) {
        true => Ok(name.to_ascii_lowercase()),
        false => Err("give a name alone, such as ops.example.com, with no scheme or port"),
    }
}

/// `shop.db`, or `shop on db.internal`: enough to tell two tabs apart, and no secret.
pub(super) fn database_name(connect: &Connect) -> Result<String, Failure> {
    let url = connect.url()?;
    let name = if url.starts_with("sqlite:") {
        let options = url.parse::<SqliteConnectOptions>().ok();
        options.and_then(|options| Some(options.get_filename().file_name()?.display().to_string()))
    } else {
        url.parse::<PgConnectOptions>().ok().map(|options| {
            let name = options.get_database().unwrap_or(options.get_username());
            let schema = connect.schema().map(|schema| format!(".{schema}"));
            let (schema, host) = (schema.unwrap_or_default(), options.get_host());
            format!("{name}{schema} on {host}")
        })
    };
    Ok(name.unwrap_or_default())
}
