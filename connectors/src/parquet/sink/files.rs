//! The sink that users declare.

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use braidway::pipeline::{Items, PartFiles, PartItems, Sink, SinkContext, Slice};
use braidway::source::Column;
use braidway::storage::{Location, Storage};
use braidway::{BoxError, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{Columns, Format};
use super::retype::retype;
use super::shape::Field;
use super::trace::fields_of;

/// A folder of Parquet files, compressed with zstd, that hold each item once.
///
/// Each commit makes one file, which appears whole. Read them as `FOLDER/*.parquet`. [`PartFiles`] says
/// how large they are, and how they are named and staged.
///
/// ```no_run
/// use braidway::source::{Column, ColumnType};
/// use braidway::{BoxError, Csv, Engine, Pipeline, jiff::civil::Date};
/// use braidway_connectors::ParquetFiles;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
///     placed: Date,
///     total: String,
///     note: Option<String>,
/// }
///
/// # async fn export(engine: Engine) -> Result<(), BoxError> {
/// let total = Column::new("total", ColumnType::Decimal).with_decimals(2);
/// Pipeline::read("export", Csv::<Order>::open("orders.csv"))
///     .write("lake", ParquetFiles::create("lake/orders").column(total))
///     .run(&engine)
///     .await?;
/// # Ok(())
/// # }
/// ```
///
/// # The schema
///
/// It comes from the item's type or from the columns that you give, and never from the values, so all
/// files have the same. Every column may be null, and is where an item leaves it out.
///
/// | A field of this type | Is |
/// | --- | --- |
/// | `bool`, an integer or a float | The same. `i128` and `u128` are decimals of 38 digits |
/// | `String`, `char`, or an enum without data | A string |
/// | `Vec<u8>`, or other bytes | Binary |
/// | A date of jiff or chrono | A date |
/// | Their times, and dates with times | A time, or a timestamp without a zone, in nanoseconds |
/// | jiff's `Timestamp`, chrono's `DateTime` | A timestamp in UTC, in nanoseconds. jiff's `Zoned` is a string, which keeps its zone |
/// | rust_decimal's `Decimal` | A decimal of 38 digits, 18 of them after the point |
/// | `Uuid` | A UUID |
/// | `Option`, or a newtype | What it holds |
/// | A sequence or an array, a map, a struct | A list, a map, a struct |
/// | Any other, such as a tuple, an enum with data, or a struct within itself | JSON |
///
/// A [`Column`] gives its own type. A decimal has as many digits after the point as
/// [`with_decimals`](Column::with_decimals) says, or else 18. A time counts microseconds, or nanoseconds
/// if it has more than six decimals. Text spells a value of any type.
///
/// # Rejects
///
/// Nothing is rounded. An item is rejected alone, with its field named, if a decimal has too many
/// digits, a time is finer than its column or beyond the years 1678 to 2261 that nanoseconds can count, a
/// value is not of the type that you gave its column, or a map has a key without a column. A struct
/// whose fields do not fit the schema stops the run.
pub struct ParquetFiles<T> {
    folder: Location,
    fields: Result<Vec<Field>, String>,
    /// Whether those are from the item's type.
    is_traced: bool,
    parts: PartFiles<Format>,
    item: PhantomData<fn(T)>,
}

impl<T> ParquetFiles<T> {
    /// Writes structs to this folder, with a column for each field. Only `Deserialize` shows the type
    /// of a field that has no value, so the schema is learnt from that.
    ///
    /// The folder is made if it is missing. An address, such as `s3://lake/orders`, needs a
    /// [`storage`](Self::storage).
    pub fn create(folder: impl Into<PathBuf>) -> Self
    where
        T: DeserializeOwned,
    {
        let fields = fields_of::<T>().ok_or_else(|| {
            let name = std::any::type_name::<T>();
            format!("`{name}` does not list its fields; name them with `with_columns`")
        });
        Self::new(Location::new(folder), fields, true)
    }

    /// Writes these columns, for items whose type does not show them: a
    /// [`Row`](braidway::source::Row), a map, or a struct that flattens a field or is only `Serialize`.
    /// A field goes into the column that has exactly its name.
    pub fn with_columns(
        folder: impl Into<PathBuf>,
        columns: impl IntoIterator<Item = Column>,
    ) -> Self {
        let fields = columns.into_iter().map(|column| Field::given(&column));
        Self::new(Location::new(folder), fields.collect(), false)
    }

    /// Gives the field of this name another type. A field within a field is named as a reject names it,
    /// as in `charges.price`. For a list or a map, the type is that of its values, unless it is text,
    /// JSON or bytes.
    ///
    /// A name that no field has stops the run. After [`with_columns`](Self::with_columns), it adds a
    /// column at the end.
    #[must_use]
    pub fn column(self, column: Column) -> Self {
        let fields = self.fields.and_then(|mut fields| {
            let given = Field::given(&column)?;
            match (
                retype(&mut fields, &given.name, &given.shape),
                self.is_traced,
            ) {
                (true, _) => {}
                (false, false) => fields.push(given),
                (false, true) => {
                    let names = Vec::from_iter(fields.iter().map(|it| &it.name));
                    return Err(format!(
                        "column {:?} is no field of the items, which have {names:?}; correct its \
                         name, or name all columns with `with_columns`",
                        given.name
                    ));
                }
            }
            Ok(fields)
        });
        Self::new(self.folder, fields, self.is_traced)
    }

    /// Gives the storage that an address is in.
    #[must_use]
    pub fn storage(self, storage: impl Storage) -> Self {
        Self::new(self.folder.storage(storage), self.fields, self.is_traced)
    }

    fn new(folder: Location, fields: Result<Vec<Field>, String>, is_traced: bool) -> Self {
        Self {
            parts: PartFiles::new(folder.clone(), Format::new(fields.clone())),
            folder,
            fields,
            is_traced,
            item: PhantomData,
        }
    }
}

impl<T: Serialize + 'static> Sink<T> for ParquetFiles<T> {
    type Prepared = PartItems<Columns>;

    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<Self::Prepared, BoxError> {
        self.parts.prepare(context, items)
    }

    async fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, Self::Prepared>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        Sink::<T>::stage(&self.parts, context, slices).await
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Self::Prepared>],
    ) -> Result<(), BoxError> {
        Sink::<T>::write(&self.parts, context, tx, slices).await
    }

    async fn publish(&self, context: &SinkContext, token: &[u8]) -> Result<(), BoxError> {
        Sink::<T>::publish(&self.parts, context, token).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        Sink::<T>::finish(&self.parts, context, tx).await
    }
}

impl<T> Clone for ParquetFiles<T> {
    fn clone(&self) -> Self {
        Self::new(self.folder.clone(), self.fields.clone(), self.is_traced)
    }
}

impl<T> fmt::Debug for ParquetFiles<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut files = f.debug_struct("ParquetFiles");
        files.field("folder", &self.folder).finish_non_exhaustive()
    }
}
