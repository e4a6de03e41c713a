//! The topics and payloads of notifications.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::JobId;

/// The age past which senders on SQLite delete notifications, since there may never be a leader.
pub const MAX_NOTIFICATION_AGE: Duration = Duration::from_hours(1);
const INSERT: &str = "river_insert";
const CONTROL: &str = "river_control";
const LEADERSHIP: &str = "river_leadership";

/// A hint to every engine on the database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notification {
    /// A queue has new jobs.
    Insert {
        /// The queue.
        queue: String,
    },
    /// A job has been asked to cancel.
    Cancel {
        /// The job.
        job: JobId,
        /// Its queue.
        queue: String,
    },
    /// A queue was paused.
    Pause {
        /// The queue, or `*` for all.
        queue: String,
    },
    /// A queue was resumed.
    Resume {
        /// The queue, or `*` for all.
        queue: String,
    },
    /// A queue's metadata was replaced.
    MetadataChanged {
        /// The queue.
        queue: String,
        /// Its new metadata. PostgreSQL refuses a payload of 8,000 bytes or more.
        metadata: Map<String, Value>,
    },
    /// The leader has stepped down.
    Resigned {
        /// Its engine's id.
        leader_id: String,
    },
    /// Whoever leads is asked to step down.
    RequestResign,
}

impl Notification {
    /// An [`Insert`](Self::Insert) for each of `queues`, once.
    pub(crate) fn inserts<'a>(queues: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let mut distinct = BTreeSet::new();
        distinct.extend(queues);
        let announce = |queue: &str| Self::Insert {
            queue: queue.to_owned(),
        };
        distinct.into_iter().map(announce).collect()
    }

    /// Every topic.
    #[cfg(any(feature = "postgres", test))]
    pub(crate) const TOPICS: [&str; 3] = [INSERT, CONTROL, LEADERSHIP];

    /// The topic that it is sent on.
    pub(crate) fn topic(&self) -> &'static str {
        match self {
            Self::Insert { .. } => INSERT,
            Self::Cancel { .. }
            | Self::Pause { .. }
            | Self::Resume { .. }
            | Self::MetadataChanged { .. } => CONTROL,
            Self::Resigned { .. } | Self::RequestResign => LEADERSHIP,
        }
    }

    /// The JSON text that is sent.
    pub fn payload(&self) -> String {
        let payload = match self {
            Self::Insert { queue } => json!({ "queue": queue }),
            Self::Cancel { job, queue } => {
                json!({ "action": "cancel", "job_id": job.0, "queue": queue })
            }
            Self::Pause { queue } => json!({ "action": "pause", "queue": queue }),
            Self::Resume { queue } => json!({ "action": "resume", "queue": queue }),
            Self::MetadataChanged { queue, metadata } => {
                json!({ "action": "metadata_changed", "metadata": metadata, "queue": queue })
            }
            Self::Resigned { leader_id } => json!({ "action": "resigned", "leader_id": leader_id }),
            Self::RequestResign => json!({ "action": "request_resign", "leader_id": "" }),
        };
        payload.to_string()
    }

    /// Reads what another client sent. Unknown topics and actions, and malformed payloads, are
    /// `None`; extra members are ignored.
    pub fn parse(topic: &str, payload: &str) -> Option<Self> {
        let payload: Value = serde_json::from_str(payload).ok()?;
        let text = |member: &str| payload[member].as_str().map(str::to_owned);
        let queue = text("queue");
        Some(match (topic, payload["action"].as_str()) {
            (INSERT, _) => Self::Insert { queue: queue? },
            (CONTROL, Some("cancel")) => Self::Cancel {
                job: JobId(payload["job_id"].as_i64()?),
                queue: queue.unwrap_or_default(),
            },
            (CONTROL, Some("pause")) => Self::Pause { queue: queue? },
            (CONTROL, Some("resume")) => Self::Resume { queue: queue? },
            (CONTROL, Some("metadata_changed")) => Self::MetadataChanged {
                queue: queue?,
                metadata: payload["metadata"].as_object().cloned().unwrap_or_default(),
            },
            (LEADERSHIP, Some("resigned")) => Self::Resigned {
                leader_id: text("leader_id")?,
            },
            (LEADERSHIP, Some("request_resign")) => Self::RequestResign,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs ../shared/data; run scripts/test"]
    fn shared_data_notifications_are_rivers() {
        let file = "../../shared/data/river/protocol_values.json";
        let values: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let topics = ["insert", "control", "leadership"].map(|name| &values["topics"][name]);
        assert_eq!(json!(topics), json!(Notification::TOPICS));

        let cases = values["notifications"].as_array().unwrap();
        assert_eq!(cases.len(), 7);
        for case in cases {
            let (topic, payload) = (case["topic"].as_str().unwrap(), case["payload"].to_string());
            let read = Notification::parse(topic, &payload).expect(&payload);
            let written: Value = serde_json::from_str(&read.payload()).unwrap();
            assert_eq!((read.topic(), &written), (topic, &case["payload"]));
        }
    }

    #[test]
    fn what_is_not_understood_is_ignored() {
        let extra = Notification::parse(INSERT, r#"{ "new": 1, "queue": "a" }"#);
        assert_eq!(extra, Some(Notification::Insert { queue: "a".into() }));
        for payload in ["", "[]", r#"{"action":"drain"}"#, r#"{"action":"cancel"}"#] {
            assert_eq!(Notification::parse(CONTROL, payload), None, "{payload}");
        }
    }
}
