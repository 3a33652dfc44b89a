//! A Parquet file whose columns are the fields of a struct. It holds one row group in memory.

use std::{
    io::{self, Write},
    marker::PhantomData,
    slice::IterMut,
    sync::Arc,
};

use ktrail_trace::Name;
use parquet::{
    basic::{Compression, Encoding, ZstdLevel},
    data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type},
    errors::{ParquetError, Result},
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};

/// A row group is written once its values take about this much memory.
const GROUP_BYTES: usize = 16 << 20;

/// A value that fills one column, or a struct that fills several.
pub trait Cells {
    fn declare(name: &'static str, columns: &mut Vec<Column>);
    /// Fills the next columns, in the order that they were declared.
    fn put(&self, columns: &mut IterMut<Column>);
}

/// Defines structs whose fields are columns. A field that is such a struct gives all of its own.
macro_rules! rows {
    ($($(#[$doc:meta])* struct $row:ident { $($field:ident: $type:ty,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $row { $(pub $field: $type),+ }

        impl Cells for $row {
            fn declare(_: &'static str, columns: &mut Vec<Column>) {
                $(<$type>::declare(stringify!($field), columns);)+
            }

            fn put(&self, columns: &mut std::slice::IterMut<Column>) {
                $(self.$field.put(columns);)+
            }
        }
    )+};
}
pub(super) use rows;

/// Only one of the four kinds of value is in use.
#[derive(Default)]
pub struct Column {
    schema: String,
    numbers: Vec<i64>,
    fractions: Vec<f64>,
    flags: Vec<bool>,
    texts: Vec<ByteArray>,
    text_bytes: usize,
    definitions: Vec<i16>,
    /// Empty unless it holds lists.
    repetitions: Vec<i16>,
}

pub trait Scalar {
    /// The physical type and the logical one, in Parquet's schema language.
    const TYPE: (&str, &str);
    fn push(&self, column: &mut Column);
}

/// Microseconds since 1970. Spark reads no finer unit.
#[derive(Clone, Copy)]
pub struct Timestamp(pub i64);

/// A value that may need all 64 bits, such as an address.
#[derive(Clone, Copy)]
pub struct Word(pub u64);

macro_rules! scalars {
    ($($type:ty, $physical:literal $logical:literal, |$value:ident, $column:ident| $push:expr;)+) => {$(
        impl Scalar for $type {
            const TYPE: (&str, &str) = ($physical, $logical);

            fn push(&self, $column: &mut Column) {
                let $value = self;
                $push
            }
        }
    )+};
}

scalars! {
    i64, "INT64" "", |value, column| column.numbers.push(*value);
    u64, "INT64" "", |value, column| column.numbers.push(0i64.saturating_add_unsigned(*value));
    Word, "INT64" "(INTEGER(64, false))", |word, column| column.numbers.push(word.0.cast_signed());
    Timestamp, "INT64" "(TIMESTAMP(MICROS, true))", |time, column| column.numbers.push(time.0);
    f64, "DOUBLE" "", |value, column| column.fractions.push(*value);
    bool, "BOOLEAN" "", |value, column| column.flags.push(*value);
    &'static str, "BINARY" "(STRING)", |text, column| column.push_text(text);
    std::borrow::Cow<'static, str>, "BINARY" "(STRING)", |text, column| column.push_text(text);
    Name, "BINARY" "(STRING)", |name, column| column.push_text(&name.unicode());
}

impl<T: Scalar> Cells for T {
    fn declare(name: &'static str, columns: &mut Vec<Column>) {
        Option::<T>::declare(name, columns);
    }

    fn put(&self, columns: &mut IterMut<Column>) {
        if let Some(column) = columns.next() {
            column.definitions.push(1);
            self.push(column);
        }
    }
}

impl<T: Scalar> Cells for Option<T> {
    fn declare(name: &'static str, columns: &mut Vec<Column>) {
        let (physical, logical) = T::TYPE;
        let schema = format!("OPTIONAL {physical} {name} {logical};");
        columns.push(Column { schema, ..Column::default() });
    }

    fn put(&self, columns: &mut IterMut<Column>) {
        match self {
            Some(value) => value.put(columns),
            None => columns.take(1).for_each(|column| column.definitions.push(0)),
        }
    }
}

impl<T: Scalar> Cells for Vec<T> {
    fn declare(name: &'static str, columns: &mut Vec<Column>) {
        let (physical, logical) = T::TYPE;
        let list = format!("REPEATED GROUP list {{ REQUIRED {physical} element {logical}; }}");
        let schema = format!("REQUIRED GROUP {name} (LIST) {{ {list} }}");
        columns.push(Column { schema, ..Column::default() });
    }

    fn put(&self, columns: &mut IterMut<Column>) {
        let Some(column) = columns.next() else { return };
        // An empty list has one level and no value.
        for index in 0..self.len().max(1) {
            column.definitions.push((!self.is_empty()).into());
            column.repetitions.push((index > 0).into());
        }
        self.iter().for_each(|value| value.push(column));
    }
}

impl Column {
    /// Most texts repeat the one before, and then share its memory.
    fn push_text(&mut self, text: &str) {
        let same = self.texts.last().filter(|last| last.data() == text.as_bytes()).cloned();
        self.texts.push(same.unwrap_or_else(|| {
            self.text_bytes += text.len() + size_of::<ByteArray>();
            text.into()
        }));
    }

    fn bytes(&self) -> usize {
        let levels = size_of_val(&*self.definitions) + size_of_val(&*self.repetitions);
        levels + size_of_val(&*self.numbers) + size_of_val(&*self.texts) + self.text_bytes
    }

    fn write(&mut self, mut chunk: SerializedColumnWriter) -> Result<()> {
        use parquet::column::writer::ColumnWriter::{
            BoolColumnWriter, ByteArrayColumnWriter, DoubleColumnWriter,
        };
        let levels = Some(&*self.definitions);
        let repeats = Some(&*self.repetitions).filter(|levels| !levels.is_empty());
        match chunk.untyped() {
            BoolColumnWriter(_) => {
                chunk.typed::<BoolType>().write_batch(&self.flags, levels, repeats)
            }
            ByteArrayColumnWriter(_) => {
                chunk.typed::<ByteArrayType>().write_batch(&self.texts, levels, repeats)
            }
            DoubleColumnWriter(_) => {
                chunk.typed::<DoubleType>().write_batch(&self.fractions, levels, repeats)
            }
            _ => chunk.typed::<Int64Type>().write_batch(&self.numbers, levels, repeats),
        }?;
        *self = Self::default();
        chunk.close()
    }
}

pub struct Table<W: Write, Row> {
    file: SerializedFileWriter<W>,
    columns: Vec<Column>,
    row: PhantomData<Row>,
}

impl<W: Write + Send, Row: Cells> Table<W, Row> {
    pub fn new(output: W) -> io::Result<Self> {
        let mut columns = Vec::new();
        Row::declare("", &mut columns);
        let fields: String = columns.iter().map(|column| &*column.schema).collect();
        let schema = parse_message_type(&format!("message ktrail {{ {fields} }}"))?;
        let mut properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        for rising in ["time", "ts_ns"] {
            properties = properties
                .set_column_dictionary_enabled(rising.into(), false)
                .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
        }
        let file = SerializedFileWriter::new(output, schema.into(), Arc::new(properties.build()))?;
        Ok(Self { file, columns, row: PhantomData })
    }

    pub fn add(&mut self, row: &Row) -> io::Result<()> {
        row.put(&mut self.columns.iter_mut());
        if self.columns.iter().map(Column::bytes).sum::<usize>() >= GROUP_BYTES {
            self.write_group().map_err(plain)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_group().and_then(|()| self.file.close()).map(drop).map_err(plain)
    }

    fn write_group(&mut self) -> Result<()> {
        if self.columns.iter().all(|column| column.definitions.is_empty()) {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for column in &mut self.columns {
            group.next_column()?.map_or(Ok(()), |chunk| column.write(chunk))?;
        }
        group.close().map(drop)
    }
}

/// The output's own error, without the library's prefix.
fn plain(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        other => other.into(),
    }
}
