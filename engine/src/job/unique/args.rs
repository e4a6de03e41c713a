//! The part of a job's arguments that its unique key covers. Values are copied, never re-encoded.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::write_string;

/// An object's members by name. Of repeated names the first counts.
type Members<'a> = BTreeMap<String, &'a str>;

/// An object that is being put together, with its members in the order of their arrival.
#[derive(Default)]
struct Selection<'a> {
    /// The whole of it, if it was chosen itself.
    json: Option<&'a str>,
    members: Vec<(&'a str, Selection<'a>)>,
}

/// The text to hash for these paths into `json`, or for all of it if there are none. It is `None`
/// unless `json` is an object.
pub(super) fn select(json: &str, paths: &[Vec<String>]) -> Option<String> {
    // Some languages write an empty map so.
    let all = members(if json == "[]" { "{}" } else { json })?;
    let mut selection = Selection::default();
    if paths.is_empty() {
        let whole = |json| Selection {
            json: Some(json),
            members: Vec::new(),
        };
        selection.members = all
            .iter()
            .map(|(name, &json)| (&**name, whole(json)))
            .collect();
    }
    for path in paths {
        let mut inner = path[1..].iter();
        let found = all
            .get(&path[0])
            .and_then(|&outer| inner.try_fold(outer, |json, name| members(json)?.remove(name)));
        if found.is_some() {
            let chosen = path
                .iter()
                .fold(&mut selection, |parent, name| parent.member(name));
            chosen.json = found;
        }
    }
    let mut text = String::new();
    if paths.is_empty() || !selection.members.is_empty() {
        selection.write(&mut text);
    }
    Some(text)
}

pub(super) fn has_member(json: &str, name: &str) -> bool {
    members(json).is_some_and(|members| members.contains_key(name))
}

impl<'a> Selection<'a> {
    fn member(&mut self, name: &'a str) -> &mut Self {
        let index = self.members.iter().position(|member| member.0 == name);
        let index = index.unwrap_or_else(|| {
            self.members.push((name, Self::default()));
            self.members.len() - 1
        });
        &mut self.members[index].1
    }

    fn write(&self, text: &mut String) {
        if let Some(json) = self.json {
            return text.push_str(json);
        }
        text.push('{');
        for (index, (name, value)) in self.members.iter().enumerate() {
            text.extend((index > 0).then_some(','));
            // Unlike any other string, a plain name keeps its `<`, `>` and `&`.
            let plain = |byte| matches!(byte, 0x20..=0x7f) && byte != b'"' && byte != b'\\';
            if name.bytes().all(plain) {
                text.extend(["\"", name, "\""]);
            } else {
                write_string(text, name);
            }
            text.push(':');
            value.write(text);
        }
        text.push('}');
    }
}

fn members(json: &str) -> Option<Members<'_>> {
    struct Object;

    impl<'de> Visitor<'de> for Object {
        type Value = Members<'de>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            let mut members = Members::new();
            while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
                members.entry(name).or_insert(value.get());
            }
            Ok(members)
        }
    }

    serde_json::Deserializer::from_str(json)
        .deserialize_map(Object)
        .ok()
}

/// The names that `T` asks its deserializer for, if it is a plain struct.
pub(in crate::job) fn declared_fields<T: DeserializeOwned>() -> Option<&'static [&'static str]> {
    struct Probe<'a>(&'a mut Option<&'static [&'static str]>);

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(Error::custom("a probe has no data"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Error> {
            *self.0 = Some(fields);
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields = None;
    T::deserialize(Probe(&mut fields)).err().and(fields)
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;
    use serde_json::Value;

    use super::*;

    #[test]
    fn fuzzed_paths_select_what_the_arguments_hold() {
        let valid = [
            r#"a.b {"a":{"b":[1,"x"],"c":2},"é":null}"#,
            r#"é" {"é\"":1.5,"z":{}}"#,
        ];
        fuzz::texts(&valid, |text| {
            let (path, json) = text.split_once(' ').unwrap_or(("a", text));
            let path = Vec::from_iter(path.split('.').map(str::to_owned));
            let selected = select(json, std::slice::from_ref(&path));
            let Ok(whole @ Value::Object(_)) = serde_json::from_str(json) else {
                return;
            };
            let selected = selected.unwrap();
            // Of repeated names the first counts here, and the last in a `Value`.
            if whole.to_string().matches(':').count() == json.matches(':').count() {
                let at = |json: &Value| {
                    path.iter()
                        .try_fold(json, |json, name| json.get(name))
                        .cloned()
                };
                assert_eq!(
                    at(&serde_json::from_str(&selected).unwrap_or_default()),
                    at(&whole)
                );
            }
        });
    }
}
