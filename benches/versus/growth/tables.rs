//! One table as Parquet and as a workbook, from the first byte sent until the records are visible.

use std::collections::HashMap;
use std::fmt::Write;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, RecordBatch, StringArray};
use calamine::{Reader, Xlsx};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::files::ingest_file;
use crate::data::{Data, Shape};
use crate::measure::ROUNDS;
use crate::report::{Figure, bound};
use crate::{Bench, Result, process};

#[path = "../../../tests/support/workbooks.rs"]
mod workbooks;

const SHEET: &str = "People";
const SHEET_ROWS: u64 = 200_000;
/// Excel's number for 1 January 1970.
const UNIX_EPOCH_DAY: i32 = 25_569;

/// With snappy and dictionaries, as pandas, DuckDB and Spark write it.
pub async fn parquet(bench: &Bench) -> Result<Vec<Figure>> {
    let table = Table::new(bench.history.data.records)?;
    let file = table.parquet()?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds
            .push([table.load(bench, "parquet", &file).await?, table.load(bench, "csv", &table.csv).await?]);
    }
    let ([parquet, csv], rows) = (medians(rounds), table.rows.len());
    let what = format!("Time of {rows} rows as Parquet ({parquet:.2} s) over that as CSV ({csv:.2} s)");
    Ok(vec![bound(what, parquet / csv, 1.0, "×")])
}

/// Against calamine reading the sheet in this process, and storing nothing.
pub async fn excel(bench: &Bench) -> Result<Vec<Figure>> {
    let table = Table::new(bench.history.data.records.min(SHEET_ROWS))?;
    let (file, rows) = (table.xlsx()?, table.rows.len());
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let height = Xlsx::new(Cursor::new(&file))?.worksheet_range(SHEET)?.height();
        let library = started.elapsed().as_secs_f64();
        if height != rows + 1 {
            return Err(format!("calamine read {height} rows").into());
        }
        rounds.push([
            table.load(bench, "excel", &file).await?,
            table.load(bench, "csv", &table.csv).await?,
            library,
        ]);
    }
    let [excel, csv, library] = medians(rounds);
    let whole =
        format!("Time of a sheet of {rows} rows ({excel:.2} s) over calamine's to read it ({library:.2} s)");
    let extra = format!("The same, less the time of those rows as CSV ({csv:.2} s)");
    Ok(vec![bound(whole, excel / library, 2.0, "×"), bound(extra, (excel - csv) / library, 2.0, "×")])
}

fn medians<const N: usize>(mut rounds: Vec<[f64; N]>) -> [f64; N] {
    std::array::from_fn(|figure| {
        rounds.sort_by(|left, right| left[figure].total_cmp(&right[figure]));
        rounds[rounds.len() / 2][figure]
    })
}

struct Table {
    csv: Vec<u8>,
    names: csv::StringRecord,
    rows: Vec<csv::StringRecord>,
}

impl Table {
    fn new(records: u64) -> Result<Self> {
        let (data, mut csv) = (Data { shape: Shape::Plain, records }, Vec::from(Data::CSV_HEADER));
        (0..records).for_each(|row| data.write_csv(&mut csv, row));
        let mut reader = csv::Reader::from_reader(&csv[..]);
        let (names, rows) = (reader.headers()?.clone(), reader.records().collect::<csv::Result<_>>()?);
        Ok(Self { csv, names, rows })
    }

    /// The seconds that it takes, on an empty server.
    async fn load(&self, bench: &Bench, format: &str, file: &[u8]) -> Result<f64> {
        let server = bench.empty_server().await?;
        let (client, pieces) =
            (server.connect(crate::TENANT).await?, Vec::from_iter(file.chunks(1 << 19).map(Vec::from)));
        process::settle(&[server.pid()]).await;
        let (time, stats) = ingest_file(&client, format, pieces.into_iter()).await?;
        if stats["added"] != self.rows.len() {
            return Err(format!("not every row was added: {stats}").into());
        }
        Ok(time.as_secs_f64())
    }

    fn parquet(&self) -> Result<Vec<u8>> {
        let column = |(at, name): (usize, &str)| {
            let cells = self.rows.iter().map(|row| &row[at]);
            let array: ArrayRef = match name {
                "age" | "salary" => {
                    Arc::new(Int64Array::from_iter(cells.map(|cell| cell.parse::<i64>().ok())))
                }
                "rating" => Arc::new(Float64Array::from_iter(cells.map(|cell| cell.parse::<f64>().ok()))),
                "active" => Arc::new(BooleanArray::from_iter(cells.map(|cell| cell.parse::<bool>().ok()))),
                "hired" => Arc::new(Date32Array::from_iter(cells.map(|cell| unix_day(cell).ok()))),
                _ => Arc::new(StringArray::from_iter_values(cells)),
            };
            (name.to_owned(), array)
        };
        let batch = RecordBatch::try_from_iter(self.names.iter().enumerate().map(column))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties))?;
        writer.write(&batch)?;
        Ok(writer.into_inner()?)
    }

    /// With shared strings, as Excel writes it.
    fn xlsx(&self) -> Result<Vec<u8>> {
        let (mut sheet, mut strings, mut places) =
            (String::from("<sheetData>"), String::new(), HashMap::new());
        for (number, row) in (1..).zip([&self.names].into_iter().chain(&self.rows)) {
            write!(sheet, r#"<row r="{number}">"#)?;
            for ((letter, name), cell) in ('A'..).zip(&self.names).zip(row) {
                let (kind, value) = match if number == 1 { "" } else { name } {
                    "age" | "salary" | "rating" => ("", cell.to_owned()),
                    "active" => (r#" t="b""#, u8::from(cell == "true").to_string()),
                    "hired" => (r#" s="1""#, (unix_day(cell)? + UNIX_EPOCH_DAY).to_string()),
                    _ => {
                        let next = places.len();
                        let place = *places.entry(cell).or_insert(next);
                        if place == next {
                            write!(strings, "<si><t>{cell}</t></si>")?;
                        }
                        (r#" t="s""#, place.to_string())
                    }
                };
                write!(sheet, r#"<c r="{letter}{number}"{kind}><v>{value}</v></c>"#)?;
            }
            sheet += "</row>";
        }
        Ok(workbooks::xlsx(&[(SHEET, &(sheet + "</sheetData>"))], &strings))
    }
}

fn unix_day(date: &str) -> Result<i32> {
    Ok((date.parse::<jiff::civil::Date>()? - jiff::civil::date(1970, 1, 1)).get_days())
}
