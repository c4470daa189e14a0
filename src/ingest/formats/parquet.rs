//! Writes a Parquet file as the text that [`typed`](super::typed) reads. It runs in the [`child`](super::child) process.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::DateTimePrinter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{Compression, ConvertedType, LogicalType, Type};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::ColumnDescPtr;
use serde::Deserialize;

use super::child::{Sink, Summary, damaged};
use super::inferred::ValueType;
use super::numbers::simplest;
use super::sheet::clock;
use crate::error::{Error, Result, quoted};
use crate::json::{Number, write_string};
use crate::limits;

const BATCH_BYTES: i64 = 4 << 20;
const BATCH_ROWS: i64 = 2048;
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const NULL: &[u8] = b"null";

/// Appends the JSON of the value at an index.
type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;
/// The file's own columns, which are the leaves of its schema, in order.
type Leaves<'a> = std::slice::Iter<'a, ColumnDescPtr>;

pub fn convert(file: File, sink: &mut Sink) -> Result<()> {
    let metadata = describe(&file)?;
    let (schema, stored) = (metadata.schema().clone(), metadata.metadata().clone());
    let groups = stored.row_groups();
    let rows = groups.iter().fold(0i64, |rows, group| rows.saturating_add(group.num_rows().max(0)));
    // Each takes a byte of the text at least.
    Error::check_limit("the number of rows", rows as usize, limits::SOURCE_BYTES)?;
    let row_bytes = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    let batch_rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, BATCH_ROWS);
    sink.summary = Some(Summary { rows: Some(rows as u64), ..Summary::default() });

    let index = RangeIndex::of(&stored, rows).filter(|index| schema.index_of(&index.name).is_err());
    let names = schema.fields().iter().map(|field| match field.name().as_str() {
        // As the CSV reader calls the index that pandas leaves unnamed.
        "__index_level_0__" if schema.index_of("index").is_err() => "index",
        name => name,
    });
    let mut line = Vec::new();
    for name in index.iter().map(|index| index.name.as_str()).chain(names) {
        write_string(&mut line, name);
        line.push(b'\t');
    }
    end_line(&mut line, sink)?;
    let types =
        index.iter().map(|_| &DataType::Int64).chain(schema.fields().iter().map(|field| field.data_type()));
    for data_type in types {
        value_type(data_type).iter().for_each(|own| write_string(&mut line, own.name()));
        line.push(b'\t');
    }
    end_line(&mut line, sink)?;

    let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let mut number = 0;
    for batch in batches.with_batch_size(batch_rows as usize).build().map_err(damaged)? {
        let (batch, mut leaves) =
            (batch.map_err(damaged)?, stored.file_metadata().schema_descr().columns().iter());
        let mut columns = Vec::new();
        for (field, array) in schema.fields().iter().zip(batch.columns()) {
            let name = quoted(field.name());
            columns.push((
                encoder(array, &mut leaves).map_err(|error| error.within(format_args!("column {name}")))?,
                name,
            ));
        }
        for row in 0..batch.num_rows() {
            if let Some(RangeIndex { start, step, .. }) = index {
                Number::Integer(i128::from(start) + i128::from(step) * i128::from(number)).write(&mut line);
                line.push(b'\t');
            }
            number += 1;
            for (encode, name) in &columns {
                let start = line.len();
                encode(row, &mut line)
                    .map_err(|error| error.within(format_args!("row {number}, column {name}")))?;
                if line[start..] == *NULL {
                    line.truncate(start);
                }
                line.push(b'\t');
            }
            end_line(&mut line, sink)?;
        }
    }
    if number != rows {
        return Err(damaged(format_args!("it has {number} rows, and says that it has {rows}")));
    }
    Ok(())
}

fn value_type(data_type: &DataType) -> Option<ValueType> {
    match data_type {
        DataType::Boolean => Some(ValueType::Boolean),
        DataType::Date32 | DataType::Timestamp(..) => Some(ValueType::Date),
        _ if data_type.is_numeric() => Some(ValueType::Number),
        _ if data_type.is_nested() || data_type.is_null() => None,
        _ => Some(ValueType::Text),
    }
}

fn end_line(line: &mut Vec<u8>, sink: &mut Sink) -> Result<()> {
    line.pop();
    line.push(b'\n');
    sink.write(line).map(|()| line.clear())
}

/// Reads the footer. The Arrow types that a writer may have noted there are many ways to hold the same values, so they
/// are passed over, except that a duration is a bare number without its own.
fn describe(file: &File) -> Result<ArrowReaderMetadata> {
    let mut magic = [0; 4];
    match (file.read_at(&mut magic, 0).map_err(damaged)?, &magic) {
        (_, b"PAR1") => {}
        (0, _) => return Err(Error::input("the file is empty")),
        (_, b"PARE") => {
            return Err(Error::input("the file is encrypted").guidance("Write it without encryption."));
        }
        _ => return Err(Error::input("the file is not Parquet").guidance("Name its format with --format.")),
    }
    let plain = ArrowReaderMetadata::load(file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
        .map_err(damaged)?;
    let (stored, about) = (plain.metadata(), plain.metadata().file_metadata());
    Error::check_limit("the number of columns", plain.schema().fields().len(), limits::COLUMNS)?;
    let mut codecs =
        stored.row_groups().iter().flat_map(|group| group.columns()).map(|column| column.compression());
    if codecs.any(|codec| matches!(codec, Compression::BROTLI(_) | Compression::LZO)) {
        return Err(Error::input("the file is compressed with Brotli or LZO, which are not read")
            .guidance("Write it with snappy, zstd, gzip or lz4."));
    }
    let noted = parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata()).ok();
    let is_period = |field: &&FieldRef| {
        field.metadata().get("ARROW:extension:name").is_some_and(|name| name == "pandas.period")
    };
    if let Some(field) = noted.iter().flat_map(|noted| noted.fields()).find(is_period) {
        let message = format!("column {}: pandas stores its periods as bare counts", quoted(field.name()));
        return Err(Error::input(message)
            .guidance("Write the column as text, or as dates with `.dt.to_timestamp()`."));
    }
    let mut leaves = about.schema_descr().columns().iter();
    let fields = plain.schema().fields().iter().enumerate().map(|(column, field)| {
        let field = with_wide_times(field, &mut leaves);
        let noted = noted.as_ref().and_then(|noted| noted.fields().get(column));
        noted.filter(|noted| matches!(noted.data_type(), DataType::Duration(_))).map_or(field, Arc::clone)
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(Vec::from_iter(fields))));
    ArrowReaderMetadata::try_new(stored.clone(), options).map_err(damaged)
}

/// Spark's times are instants of 96 bits. Read as nanoseconds, one after the year 2262 would wrap around.
fn with_wide_times(field: &FieldRef, leaves: &mut Leaves<'_>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(with_wide_times(item, leaves)),
        DataType::Map(entry, is_sorted) => DataType::Map(with_wide_times(entry, leaves), *is_sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| with_wide_times(field, leaves)).collect())
        }
        _ if leaves.next().is_some_and(|leaf| leaf.physical_type() == Type::INT96) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        other => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// An index of evenly spaced numbers, such as ids, which pandas notes in the footer in place of writing its column.
#[derive(Deserialize)]
struct RangeIndex {
    name: String,
    start: i64,
    stop: i64,
    step: i64,
}

impl RangeIndex {
    /// Only one that has a name, and still fits the rows.
    fn of(stored: &ParquetMetaData, rows: i64) -> Option<Self> {
        let pandas = stored.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == "pandas")?;
        let notes: serde_json::Value = serde_json::from_str(pandas.value.as_ref()?).ok()?;
        let index = Self::deserialize(&notes["index_columns"][0]).ok()?;
        (index.stop.abs_diff(index.start).div_ceil(index.step.unsigned_abs().max(1)) == rows as u64)
            .then_some(index)
    }
}

fn encoder<'a>(array: &'a dyn Array, leaves: &mut Leaves<'_>) -> Result<Encoder<'a>> {
    let encode: Encoder<'a> = match array.data_type() {
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let item = encoder(lists.values(), leaves)?;
            Box::new(move |row, out| joined(*b"[]", span(lists.value_offsets(), row), out, &item))
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let (key, value) = (encoder(maps.keys(), leaves)?, encoder(maps.values(), leaves)?);
            let entry = move |entry: usize, out: &mut Vec<u8>| {
                let start = out.len();
                key(entry, out)?;
                if out[start] != b'"' {
                    let name = out.split_off(start);
                    write_string(out, &String::from_utf8_lossy(&name));
                }
                out.push(b':');
                value(entry, out)
            };
            Box::new(move |row, out| joined(*b"{}", span(maps.value_offsets(), row), out, &entry))
        }
        DataType::Struct(fields) => {
            let members = array.as_struct().columns().iter().map(|member| encoder(member, leaves));
            let members = members.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                joined(*b"{}", 0..members.len(), out, |member, out| {
                    write_string(out, fields[member].name());
                    out.push(b':');
                    members[member](row, out)
                })
            })
        }
        _ => scalar(array, leaves.next().ok_or_else(|| damaged("its schema lacks a column"))?)?,
    };
    Ok(match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Box::new(move |row, out| {
            if nulls.is_valid(row) {
                return encode(row, out);
            }
            out.extend_from_slice(NULL);
            Ok(())
        }),
        None => encode,
    })
}

fn span(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn joined(
    [open, close]: [u8; 2],
    parts: std::ops::Range<usize>,
    out: &mut Vec<u8>,
    encode: impl Fn(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for part in parts.clone() {
        out.extend((part > parts.start).then_some(b','));
        encode(part, out)?;
        Error::check_limit("the size in bytes of the row", out.len(), limits::ROW_BYTES)?;
    }
    out.push(close);
    Ok(())
}

fn scalar<'a>(array: &'a dyn Array, leaf: &ColumnDescPtr) -> Result<Encoder<'a>> {
    use TimeUnit::*;
    Ok(match array.data_type() {
        DataType::Null => always(|_, out| out.extend_from_slice(NULL)),
        DataType::Boolean => {
            let flags = array.as_boolean();
            always(|row, out| out.extend_from_slice(if flags.value(row) { b"true" } else { b"false" }))
        }
        DataType::Int8 => integers::<Int8Type>(array),
        DataType::Int16 => integers::<Int16Type>(array),
        DataType::Int32 => integers::<Int32Type>(array),
        DataType::Int64 => integers::<Int64Type>(array),
        DataType::UInt8 => integers::<UInt8Type>(array),
        DataType::UInt16 => integers::<UInt16Type>(array),
        DataType::UInt32 => integers::<UInt32Type>(array),
        DataType::UInt64 => integers::<UInt64Type>(array),
        DataType::Float16 => each::<Float16Type>(array, |half, out| write_single(half.into(), out)),
        DataType::Float32 => each::<Float32Type>(array, write_single),
        DataType::Float64 => each::<Float64Type>(array, write_double),
        &DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(array, move |units, out| write_decimal(&units, scale, out))
        }
        &DataType::Decimal256(_, scale) => {
            each::<Decimal256Type>(array, move |units, out| write_decimal(&units, scale, out))
        }
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            always(|row, out| write_string(out, texts.value(row)))
        }
        DataType::Binary if leaf.converted_type() == ConvertedType::ENUM => {
            let names = array.as_binary::<i32>();
            always(|row, out| write_string(out, &String::from_utf8_lossy(names.value(row))))
        }
        DataType::Binary => {
            let bytes = array.as_binary::<i32>();
            always(|row, out| write_string(out, &STANDARD.encode(bytes.value(row))))
        }
        DataType::FixedSizeBinary(_) => {
            let (bytes, is_uuid) =
                (array.as_fixed_size_binary(), leaf.logical_type_ref() == Some(&LogicalType::Uuid));
            always(move |row, out| match uuid::Uuid::from_slice(bytes.value(row)) {
                Ok(uuid) if is_uuid => write_string(out, &uuid.to_string()),
                _ => write_string(out, &STANDARD.encode(bytes.value(row))),
            })
        }
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().values();
            Box::new(|row, out| match days[row] {
                days if days.unsigned_abs() >= i32::MAX.unsigned_abs() => write_infinity(days > 0, out),
                days => write_moment(SignedDuration::from_hours(i64::from(days) * 24), None, out),
            })
        }
        DataType::Timestamp(Second, zone) => times::<TimestampSecondType>(array, Second, zone.is_some()),
        DataType::Timestamp(Millisecond, zone) => {
            times::<TimestampMillisecondType>(array, Millisecond, zone.is_some())
        }
        DataType::Timestamp(Microsecond, zone) => {
            times::<TimestampMicrosecondType>(array, Microsecond, zone.is_some())
        }
        DataType::Timestamp(Nanosecond, zone) => {
            times::<TimestampNanosecondType>(array, Nanosecond, zone.is_some())
        }
        DataType::Time32(Millisecond) => clocks::<Time32MillisecondType>(array, Millisecond),
        DataType::Time64(Microsecond) => clocks::<Time64MicrosecondType>(array, Microsecond),
        DataType::Time64(Nanosecond) => clocks::<Time64NanosecondType>(array, Nanosecond),
        DataType::Duration(Second) => clocks::<DurationSecondType>(array, Second),
        DataType::Duration(Millisecond) => clocks::<DurationMillisecondType>(array, Millisecond),
        DataType::Duration(Microsecond) => clocks::<DurationMicrosecondType>(array, Microsecond),
        DataType::Duration(Nanosecond) => clocks::<DurationNanosecondType>(array, Nanosecond),
        // The library drops the months of an interval.
        other => {
            return Err(
                Error::input(format!("the type {other} is not read")).guidance("Write the column as text.")
            );
        }
    })
}

/// For values that cannot be refused.
fn always<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Encoder<'a> {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut Vec<u8>) + 'a,
) -> Encoder<'a> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    always(move |row, out| write(values[row], out))
}

fn integers<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array) -> Encoder<'_> {
    each::<T>(array, |whole, out| Number::Integer(whole.into()).write(out))
}

fn clocks<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array, unit: TimeUnit) -> Encoder<'_> {
    each::<T>(array, move |count, out| write_string(out, &clock(elapsed(count.into(), unit))))
}

fn times<T: ArrowPrimitiveType<Native = i64>>(
    array: &dyn Array,
    unit: TimeUnit,
    is_utc: bool,
) -> Encoder<'_> {
    let counts: &[i64] = array.as_primitive::<T>().values();
    Box::new(move |row, out| match counts[row] {
        count if count.unsigned_abs() >= i64::MAX.unsigned_abs() => write_infinity(count > 0, out),
        count => write_moment(elapsed(count, unit), Some(if is_utc { b"Z" } else { b"" }), out),
    })
}

fn elapsed(count: i64, unit: TimeUnit) -> SignedDuration {
    match unit {
        TimeUnit::Second => SignedDuration::from_secs(count),
        TimeUnit::Millisecond => SignedDuration::from_millis(count),
        TimeUnit::Microsecond => SignedDuration::from_micros(count),
        TimeUnit::Nanosecond => SignedDuration::from_nanos(count),
    }
}

/// With no `zone`, only the date.
fn write_moment(since_epoch: SignedDuration, zone: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
    let moment = EPOCH.checked_add(since_epoch).ok().filter(|moment| moment.year() > 0);
    let moment = moment.ok_or_else(|| Error::input("the date is outside the years 1 to 9999"))?;
    out.push(b'"');
    match zone {
        Some(_) => DateTimePrinter::new().print_datetime(&moment, &mut *out),
        None => DateTimePrinter::new().print_date(&moment.date(), &mut *out),
    }
    .map_err(Error::internal)?;
    out.extend_from_slice(zone.unwrap_or_default());
    out.push(b'"');
    Ok(())
}

/// DuckDB stores it as the largest number.
fn write_infinity(is_future: bool, out: &mut Vec<u8>) -> Result<()> {
    write_string(out, if is_future { "infinity" } else { "-infinity" });
    Ok(())
}

/// Its own shortest decimal: 0.1 is not to become 0.10000000149011612.
fn write_single(single: f32, out: &mut Vec<u8>) {
    write_double(single.to_string().parse().unwrap_or(f64::NAN), out);
}

fn write_double(double: f64, out: &mut Vec<u8>) {
    match Number::from_f64(double) {
        Some(number) => simplest(number).write(out),
        None => out.extend_from_slice(NULL),
    }
}

/// One with more digits than a number keeps is a string.
fn write_decimal(units: &dyn ToString, scale: i8, out: &mut Vec<u8>) {
    let (units, scale) = (units.to_string(), scale.max(0) as usize);
    let (sign, digits) = units.split_at(usize::from(units.starts_with('-')));
    let padded = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    let fraction = fraction.trim_end_matches('0');
    let text = [sign, whole, if fraction.is_empty() { "" } else { "." }, fraction].concat();
    match Number::parse(text.as_bytes()) {
        Ok(number) => number.write(out),
        Err(_) => write_string(out, &text),
    }
}
