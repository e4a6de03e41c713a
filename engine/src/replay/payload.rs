//! A step's outcome as JSON: `{"tag": .., "value": ..}` or `{"failure": ..}`. That of a wait
//! also has its kind, as `"wait"`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::{Cause, Error, Metadata, Step};
use crate::json::encode;
use crate::round_trip::{self, Json};

#[derive(Default, Serialize, Deserialize)]
struct Payload<'a> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wait: Option<String>,
    #[serde(borrow, default, deserialize_with = "present")]
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
}

/// Keeps a null as a value.
fn present<'de, D: Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

#[derive(Serialize, Deserialize)]
struct Failure {
    code: String,
    message: String,
    metadata: Metadata,
    cause: Option<Cause>,
    token_cancelled: Option<bool>,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let error = Self::recorded(
            failure.code,
            failure.message,
            failure.metadata,
            failure.cause,
        );
        let Some(cancelled) = failure.token_cancelled else {
            return error;
        };
        let token = CancellationToken::new();
        if cancelled {
            token.cancel();
        }
        error.with_token(token)
    }
}

/// What a step came to: its value, or the failure that is final.
pub(crate) type Outcome<T> = Result<T, Error>;

pub(super) fn write<T: Serialize>(
    outcome: &Outcome<T>,
    step: &Step,
) -> serde_json::Result<Vec<u8>> {
    let mut payload = Payload {
        wait: step.wait.map(str::to_owned),
        ..Payload::default()
    };
    let json;
    match outcome {
        Ok(value) => {
            // Unlike `to_string`, this refuses a NaN instead of making it null.
            json = encode(value)?;
            payload.value = Some(serde_json::from_str(&json)?);
            payload.tag.clone_from(&step.tag);
        }
        Err(error) => {
            payload.failure = Some(Failure {
                code: error.code().to_owned(),
                message: error.message().to_owned(),
                metadata: error.metadata().clone(),
                cause: error.cause().cloned(),
                token_cancelled: error.token().map(CancellationToken::is_cancelled),
            });
        }
    }
    serde_json::to_vec(&payload)
}

/// A payload whose value is still JSON.
pub(super) struct Opened<'a> {
    tag: Option<String>,
    wait: Option<String>,
    pub(super) outcome: Outcome<&'a str>,
}

pub(super) fn open(bytes: &[u8]) -> Option<Opened<'_>> {
    let payload: Payload<'_> = serde_json::from_slice(bytes).ok()?;
    let value = payload.value.map(|json| Ok(json.get()));
    let outcome = value.or(payload.failure.map(|failure| Err(failure.into())))?;
    Some(Opened {
        tag: payload.tag,
        wait: payload.wait,
        outcome,
    })
}

/// The failure that a payload holds, if it holds one.
pub(super) fn failure(bytes: &[u8]) -> Option<Error> {
    open(bytes)?.outcome.err()
}

/// Fails, with the remedy, if the payload that was written for `value` reads back as another.
pub(super) fn check<T: Serialize + DeserializeOwned>(
    value: &T,
    bytes: &[u8],
) -> Result<(), String> {
    match open(bytes).map(|opened| opened.outcome) {
        Some(Ok(json)) => round_trip::check::<T, Json>(value, json.as_bytes(), &mut Vec::new()),
        _ => Ok(()),
    }
}

pub(super) fn read<T: DeserializeOwned>(bytes: &[u8], step: &Step) -> Result<Outcome<T>, Error> {
    let damaged = || Error::misfit("its record is not the outcome of a step".to_owned());
    let Opened { tag, wait, outcome } = open(bytes).ok_or_else(damaged)?;
    if wait.as_deref() != step.wait {
        let [stored, asked] = [wait.as_deref(), step.wait].map(|wait| wait.unwrap_or("effect"));
        let problem = format!(
            "it is recorded as kind `{stored}`, and the code asks for kind `{asked}`; \
             steps and waits share their names, so give each its own"
        );
        return Err(Error::new(Error::REPLAY, problem).parking());
    }
    if let (Some(stored), Some(tag)) = (&tag, &step.tag)
        && stored != tag
    {
        let problem = format!("its record is tagged `{stored}`, and the code asks for `{tag}`");
        return Err(Error::misfit(problem));
    }
    let unfit = |error| {
        let wanted = std::any::type_name::<T>();
        Error::misfit(format!("its record does not fit `{wanted}`: {error}"))
    };
    match outcome {
        Ok(json) => serde_json::from_str(json).map(Ok).map_err(unfit),
        Err(failure) => Ok(Err(failure)),
    }
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn fuzzed_records_round_trip_or_park() {
        let step = Step::from("price");
        let outcomes = [
            Ok(json!({"cents": [990, null]})),
            Err(Error::new("declined", "no funds")),
        ];
        let valid = outcomes.map(|outcome| write(&outcome, &step).unwrap());
        fuzz::bytes(&valid, |bytes| match read::<Value>(bytes, &step) {
            Ok(outcome) => {
                let written = write(&outcome, &step).unwrap();
                let again = read::<Value>(&written, &step).unwrap();
                assert_eq!(write(&again, &step).unwrap(), written);
            }
            Err(error) => {
                assert!(error.code() == Error::REPLAY && !valid.contains(&bytes.to_vec()))
            }
        });
    }
}
