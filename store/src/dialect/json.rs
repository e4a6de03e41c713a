//! Reading SQLite's JSON columns, which may be damaged.
//!
//! SQLite stores anything in any column, and its JSON functions fail the whole statement on one
//! malformed value. So no statement passes them a stored column except through these.

/// A column if it is well-formed JSON or JSONB, and otherwise null.
macro_rules! sound {
    ($column:literal) => {
        concat!("iif(json_valid(", $column, ", 9), ", $column, ", NULL)")
    };
}

/// A column if it is an array, and otherwise an empty one.
macro_rules! as_array {
    ($column:literal) => {
        concat!(
            "iif(json_type(",
            $crate::dialect::sound!($column),
            ") = 'array', ",
            $column,
            ", jsonb_array())"
        )
    };
}

/// A `change` to a job's metadata. What is not an object stays as it is, and goes on failing its job.
macro_rules! amended {
    ($change:literal) => {
        concat!(
            "iif(json_type(",
            $crate::dialect::sound!("metadata"),
            ") = 'object', ",
            $change,
            ", metadata)"
        )
    };
}

pub(crate) use {amended, as_array, sound};
