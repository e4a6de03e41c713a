//! The cells of one column as a statement's parameter.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo};
use sqlx::{Arguments, Encode, Postgres, Type};

use super::copy::Binary;
use crate::table::cell::Cell;
use crate::table::values::Row;

/// An array for each field. It has the type that comes with the field if every cell has a
/// [binary form](super::copy) in that, and is otherwise of text.
pub(super) fn bind(
    rows: &[Row<'_>],
    fields: impl Iterator<Item = (usize, Binary)>,
) -> sqlx::Result<PgArguments> {
    let mut arguments = PgArguments::default();
    for (field, element) in fields {
        let array = Array::new(rows, field, element)
            .or_else(|| Array::new(rows, field, Binary::Text))
            .ok_or_else(|| sqlx::Error::Encode("a value has over 2 GiB".into()))?;
        arguments.add(array).map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

/// An array in the server's binary format.
struct Array {
    oid: Oid,
    bytes: Vec<u8>,
}

impl Array {
    fn new(rows: &[Row<'_>], field: usize, element: Binary) -> Option<Self> {
        let (element_oid, oid) = oids(element);
        let mut bytes = Vec::with_capacity(20 + 12 * rows.len());
        // One dimension, no flags, the type, the length and the first index.
        for word in [1, 0, element_oid, u32::try_from(rows.len()).ok()?, 1] {
            bytes.extend_from_slice(&word.to_be_bytes());
        }
        for row in rows {
            let cell = row.clone().nth(field).filter(|cell| !cell.is_absent());
            element.write(cell.unwrap_or(Cell::Null), &mut bytes)?;
        }
        let oid = Oid(oid);
        Some(Self { oid, bytes })
    }
}

/// The numbers of a type and of its array, which are fixed in PostgreSQL's `pg_type.dat`.
fn oids(element: Binary) -> (u32, u32) {
    match element {
        Binary::Bool => (16, 1000),
        Binary::Bytea => (17, 1001),
        Binary::Int8 => (20, 1016),
        Binary::Int2 => (21, 1005),
        Binary::Int4 => (23, 1007),
        Binary::Text => (25, 1009),
        Binary::Float4 => (700, 1021),
        Binary::Float8 => (701, 1022),
        Binary::Date => (1082, 1182),
        Binary::Time => (1083, 1183),
        Binary::Timestamp => (1114, 1115),
        Binary::TimestampTz => (1184, 1185),
        Binary::Numeric => (1700, 1231),
        Binary::Uuid => (2950, 2951),
        Binary::Jsonb => (3802, 3807),
    }
}

impl Type<Postgres> for Array {
    fn type_info() -> PgTypeInfo {
        <Vec<String> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Array {
    fn encode_by_ref(&self, out: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        out.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(self.oid))
    }

    fn size_hint(&self) -> usize {
        self.bytes.len()
    }
}
