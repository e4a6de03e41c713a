//! `timestamptz` in its binary form.

use jiff::Timestamp;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef};
use sqlx::{Decode, Encode, Postgres, Type};

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// Its first time, in 4714 BC.
const EARLIEST: i64 = -211_813_488_000_000_000;

pub(crate) struct Time(pub(crate) Timestamp);

impl Type<Postgres> for Time {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1184))
    }
}

impl PgHasArrayType for Time {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1185))
    }
}

impl Encode<'_, Postgres> for Time {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let micros = self.0.as_microsecond() - EPOCH_MICROS;
        // The server refuses an earlier time, such as the one that `-infinity` is read as.
        let micros = if micros < EARLIEST { i64::MIN } else { micros };
        Encode::<Postgres>::encode(micros, buffer)
    }
}

/// The time in a cursor. Unlike any time that is stored, `infinity` is read with nanoseconds, so
/// here it can be given back.
pub(crate) struct CursorTime(pub(crate) Timestamp);

impl Type<Postgres> for CursorTime {
    fn type_info() -> PgTypeInfo {
        Time::type_info()
    }
}

impl Encode<'_, Postgres> for CursorTime {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        if self.0 == Timestamp::MAX {
            return Encode::<Postgres>::encode(i64::MAX, buffer);
        }
        Time(self.0).encode_by_ref(buffer)
    }
}

impl Decode<'_, Postgres> for Time {
    /// Times beyond jiff's range, `infinity` among them, become its nearest end.
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        let micros = <i64 as Decode<Postgres>>::decode(value)?.saturating_add(EPOCH_MICROS);
        let nearest = if micros < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        };
        Ok(Self(Timestamp::from_microsecond(micros).unwrap_or(nearest)))
    }
}
