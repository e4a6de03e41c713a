//! The values that a statement takes on either database.

use jiff::Timestamp;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::{Database, Encode, Type};

// With one feature off, both names stand for the remaining database, so that each bound below is
// written once.
#[cfg(feature = "postgres")]
pub(crate) type Postgres = sqlx::Postgres;

#[cfg(not(feature = "postgres"))]
pub(crate) type Postgres = sqlx::Sqlite;

#[cfg(feature = "sqlite")]
pub(crate) type Sqlite = sqlx::Sqlite;

#[cfg(not(feature = "sqlite"))]
pub(crate) type Sqlite = sqlx::Postgres;

/// A value that can be bound on every enabled database: `i16`, `i32`, `i64`, `f64`, `bool`, text,
/// bytes, a [`Timestamp`], or an `Option` of one. `As` is inferred.
///
/// On SQLite a timestamp is RFC 3339 text, as it is in a row that a pipeline has loaded.
pub trait Parameter<As = ()> {
    #[doc(hidden)]
    fn encodable(self) -> impl Encodable;
}

/// What sqlx can bind as it is.
pub trait Encodable:
    for<'q> Encode<'q, Postgres> + Type<Postgres> + for<'q> Encode<'q, Sqlite> + Type<Sqlite>
{
}

impl<T> Encodable for T where
    T: for<'q> Encode<'q, Postgres> + Type<Postgres> + for<'q> Encode<'q, Sqlite> + Type<Sqlite>
{
}

impl<T: Encodable> Parameter for T {
    fn encodable(self) -> impl Encodable {
        self
    }
}

impl Parameter<Timestamp> for Timestamp {
    fn encodable(self) -> impl Encodable {
        Instant(self)
    }
}

impl Parameter<Timestamp> for Option<Timestamp> {
    fn encodable(self) -> impl Encodable {
        self.map(Instant)
    }
}

struct Instant(Timestamp);

macro_rules! encode {
    ($type:ty as $database:ty, $info:expr, |$value:ident| $encodable:expr) => {
        impl Type<$database> for $type {
            fn type_info() -> <$database as Database>::TypeInfo {
                $info
            }
        }

        impl Encode<'_, $database> for $type {
            fn encode_by_ref(
                &self,
                buffer: &mut <$database as Database>::ArgumentBuffer,
            ) -> Result<IsNull, BoxDynError> {
                let $value = self.0;
                Encode::<$database>::encode($encodable, buffer)
            }
        }
    };
}

#[cfg(feature = "postgres")]
mod postgres {
    use super::*;
    use crate::connection::postgres::Time;

    encode!(Instant as sqlx::Postgres, Time::type_info(), |time| Time(
        time
    ));
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use super::*;

    encode!(
        Instant as sqlx::Sqlite,
        <str as Type<Sqlite>>::type_info(),
        |time| time.to_string()
    );
}
