//! What a failed request means.
//!
//! A server's answer may repeat the request with its keys, and a URL may hold a token. So of the
//! client's message, only the status, the error's code and the host are kept. It has no other way to
//! tell them.

use std::error::Error as StdError;
use std::iter::successors;
use std::time::Duration;

use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind};
use url::Url;

use super::settings::Settings;

/// Where a client asks for credentials when it has been given none.
const METADATA_HOSTS: [&str; 2] = ["169.254.169.254", "metadata.google.internal"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// There is no such object, or no such bucket if it does not say.
    NotFound { is_sure: bool },
    /// The store has not answered.
    Unreachable(String),
    /// It has said that it cannot serve now.
    Busy(String),
    /// Another try would end alike.
    Refused(String),
}

impl Failure {
    pub(super) fn silence(limit: Duration) -> Self {
        Self::Unreachable(format!("the store has been silent for {limit:?}"))
    }

    pub(super) fn no_bucket() -> Self {
        Self::Refused("there is no such bucket; check its name, and the endpoint".to_owned())
    }

    pub(super) fn of(error: &Error, settings: &Settings) -> Self {
        let text = error.to_string();
        let after = |start: &str| Some(text.split_once(start)?.1);
        let url = after("Error performing ").and_then(|rest| rest.split(' ').find_map(request_url));
        let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
        if METADATA_HOSTS.contains(&host) {
            return Self::Unreachable(
                "no credentials were given, and this machine's cloud has none to give; set \
                 `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or their like for another cloud"
                    .to_owned(),
            );
        }
        let causes = || successors(Some(error as &dyn StdError), |&cause| cause.source());
        let http = causes().find_map(|cause| cause.downcast_ref::<HttpError>());
        let cause = causes().last().map(ToString::to_string).unwrap_or_default();
        let cause = settings.conceal(cause.split('<').next().unwrap_or_default());
        if http.is_some_and(|http| http.kind() != HttpErrorKind::InvalidRequest) {
            let origin = url.map(|url| url.origin().ascii_serialization());
            let store = origin.as_deref().unwrap_or("the store");
            return Self::Unreachable(format!("{store} cannot be reached ({cause})"));
        }
        let status = match error {
            Error::NotFound { .. } => Some(404),
            Error::Unauthenticated { .. } => Some(401),
            Error::PermissionDenied { .. } => Some(403),
            _ if text.contains("redirect without LOCATION") => Some(301),
            _ => after("status code: ").and_then(|rest| rest.get(..3)?.parse().ok()),
        };
        let code = after("<Code>").and_then(|rest| Some(rest.split_once('<')?.0));
        let code = code.filter(|code| code.len() < 64 && code.chars().all(char::is_alphabetic));
        match (status, code) {
            (None, None) => Self::Refused(format!("the store has failed: {cause}")),
            // A copy can fail after its answer has begun.
            (status, code) => Self::answered(status.unwrap_or(200), code.unwrap_or_default()),
        }
    }

    fn answered(status: u16, code: &str) -> Self {
        let answer = format!("{status} {code}");
        let answer = answer.trim_end();
        let (cause, remedy) = match (status, code) {
            (_, "NoSuchBucket" | "ContainerNotFound") => return Self::no_bucket(),
            (404, _) => {
                let is_sure = !code.is_empty();
                return Self::NotFound { is_sure };
            }
            (408 | 429 | 500 | 502..=599, _)
            | (_, "RequestTimeout" | "InternalError" | "SlowDown" | "ServiceUnavailable")
            | (_, "OperationAborted" | "IncompleteBody") => {
                return Self::Busy(format!("the store is busy or failing ({answer})"));
            }
            (_, "InvalidAccessKeyId") => {
                ("does not know the access key", "check `AWS_ACCESS_KEY_ID`")
            }
            (_, "SignatureDoesNotMatch") => (
                "does not accept the secret key",
                "check `AWS_SECRET_ACCESS_KEY`",
            ),
            (_, "RequestTimeTooSkewed") => ("has another time", "set this machine's clock"),
            (401, _)
            | (_, "ExpiredToken" | "InvalidToken" | "InvalidTokenId" | "AuthenticationFailed") => (
                "does not accept the credentials",
                "check them, and whether they have expired",
            ),
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed") => {
                ("has the bucket in another region", "set `AWS_REGION`")
            }
            (_, "InvalidObjectState" | "BlobArchived") => ("has archived the object", "restore it"),
            (403, _) => (
                "denies access",
                "check the credentials, and what they are allowed to do",
            ),
            _ => ("refuses the request", "check the address and the endpoint"),
        };
        Self::Refused(format!("the store {cause} ({answer}); {remedy}"))
    }
}

fn request_url(word: &str) -> Option<Url> {
    Url::parse(word).ok().filter(Url::has_host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_at_a_metadata_host_asks_for_credentials() {
        let source = "Error performing PUT http://169.254.169.254/latest/api/token in 3s".into();
        let error = Error::Generic {
            store: "S3",
            source,
        };
        let failure = Failure::of(&error, &Settings::default());
        assert!(matches!(failure, Failure::Unreachable(it) if it.starts_with("no credentials")));
    }
}
