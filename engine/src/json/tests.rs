use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::encode::{MAX_DEPTH, encode};

#[derive(Serialize)]
enum Shape {
    Unit,
    Newtype(Option<char>),
    Tuple(u128, ()),
    Struct { z: Vec<Shape>, a: (bool, i8) },
    Map(BTreeMap<u128, &'static str>),
}

#[test]
fn every_shape_is_written_as_its_reader_expects() {
    let z = vec![
        Shape::Unit,
        Shape::Newtype(Some('€')),
        Shape::Tuple(u128::MAX, ()),
        Shape::Map([(1, "\"\\\u{8}\u{c}\n\r\t\u{1f}\u{7f}"), (u128::MAX, "")].into()),
    ];
    let shape = Shape::Struct { z, a: (true, -1) };
    assert_eq!(
        encode(&shape).unwrap(),
        serde_json::to_string(&shape).unwrap()
    );
}

#[test]
fn maps_are_sorted_at_every_depth() {
    let inner = HashMap::from([(2, '<'), (10, '\u{2028}'), (3, 'c')]);
    let outer = HashMap::from([("b", inner), ("a", HashMap::new()), ("B", HashMap::new())]);
    let sorted = r#"{"B":{},"a":{},"b":{"10":"\u2028","2":"\u003c","3":"c"}}"#;
    assert_eq!(encode(&outer).unwrap(), sorted);
}

#[test]
fn raw_json_loses_only_its_layout() {
    let raw: &RawValue = serde_json::from_str(r#"{ "b \" &\\" : [ 1.0 ], "a": 2 }"#).unwrap();
    assert_eq!(
        encode(&[raw]).unwrap(),
        r#"[{"b \" \u0026\\":[1.0],"a":2}]"#
    );
}

#[test]
fn what_could_not_be_read_back_is_refused() {
    assert!(encode(&f64::NAN).is_err() && encode(&f32::NEG_INFINITY).is_err());
    assert!(encode(&BTreeMap::from([((1, 2), 3)])).is_err());
    let nested = |depth| (0..depth).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    serde_json::from_str::<Value>(&encode(&nested(MAX_DEPTH)).unwrap()).unwrap();
    assert!(encode(&nested(MAX_DEPTH + 1)).is_err());
}
