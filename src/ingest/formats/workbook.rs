//! Opens a workbook, chooses its sheet, and hands that sheet's cells to [`sheet`](super::sheet). It runs in the
//! [`child`](super::child) process.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use calamine::{
    Data, DataRef, Dimensions, ExcelDateTime, ExcelDateTimeType, OdsError, Reader, SheetType, SheetVisible,
    Sheets, Xls, XlsError, Xlsb, Xlsx, XlsxError,
};
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use memchr::memmem;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::child::{SheetTask, Sink, Summary, damaged};
use super::sheet::{SheetWriter, Value};
use crate::error::{Error, Result, quoted};
use crate::limits;

const SHEETS_SHOWN: usize = 12;
const SCAN_BYTES: u64 = 256 * 1024;
const OPEN_DOCUMENT_CONTENT: &str = "content.xml";

type Archive<'a> = ZipArchive<BufReader<&'a File>>;

struct Workbook<'a> {
    file: &'a File,
    sheets: Sheets<BufReader<&'a File>>,
    /// Finding a sheet's merged cells means parsing it once more, which is spared where none has any.
    may_have_merges: bool,
}

pub fn convert(file: &File, task: &SheetTask, sink: &mut Sink) -> Result<()> {
    let mut workbook = Workbook::open(file)?;
    let name = workbook.choose(task.name.as_deref())?;
    sink.summary = Some(Summary { sheet: Some(name.clone()), ..Summary::default() });
    let mut writer = SheetWriter::new(task, workbook.merges(&name)?, sink);
    workbook.each_cell(&name, |position, value| match value {
        Some(value) => writer.cell(position, value).map(|()| true),
        None => Err(Error::input(format!(
            "row {}, column {}: the formula was never calculated, so the file has no value for it",
            position.0 + 1,
            position.1 + 1
        ))
        .guidance("Open the file in a spreadsheet program, and save it.")),
    })?;
    writer.finish()
}

impl<'a> Workbook<'a> {
    /// Goes by the content, since programs often give a workbook the wrong extension.
    fn open(mut file: &'a File) -> Result<Self> {
        let mut magic = Vec::new();
        file.take(4).read_to_end(&mut magic).map_err(damaged)?;
        let mut start = move || file.rewind().map(|()| BufReader::new(file)).map_err(damaged);
        let locked =
            || Error::input("the workbook is protected by a password").guidance("Save it without one.");
        let (sheets, may_have_merges) = match &magic[..] {
            b"PK\x03\x04" => {
                let mut archive = ZipArchive::new(start()?).map_err(damaged)?;
                let may_have_merges = scan(&mut archive)?;
                let sheets = if archive.index_for_name(OPEN_DOCUMENT_CONTENT).is_some() {
                    Sheets::Ods(Reader::new(start()?).map_err(|error| match error {
                        OdsError::Password => locked(),
                        error => damaged(error),
                    })?)
                } else if archive.index_for_name("xl/workbook.bin").is_some() {
                    Sheets::Xlsb(Xlsb::new(start()?).map_err(damaged)?)
                } else {
                    Sheets::Xlsx(Xlsx::new(start()?).map_err(damaged)?)
                };
                (sheets, may_have_merges)
            }
            b"\xd0\xcf\x11\xe0" => match Xls::new(start()?) {
                Ok(workbook) => (Sheets::Xls(workbook), true),
                Err(XlsError::Password) => return Err(locked()),
                // A locked .xlsx has the same wrapping as an .xls.
                Err(_) if matches!(Xlsx::new(start()?), Err(XlsxError::Password)) => return Err(locked()),
                Err(error) => return Err(damaged(error)),
            },
            [] => return Err(Error::input("the file is empty")),
            _ => {
                return Err(Error::input("the file is not an Excel or OpenDocument workbook").guidance(
                    "Some programs export CSV or HTML under such a name. Give --format csv, or open it and save it as .xlsx.",
                ));
            }
        };
        Ok(Self { file, sheets, may_have_merges })
    }

    /// The sheet of that name or number, or else the only one with data. Hidden sheets count only if no other has any.
    fn choose(&mut self, wanted: Option<&str>) -> Result<String> {
        let mut all = self.sheets.sheets_metadata().to_vec();
        all.retain(|sheet| sheet.typ == SheetType::WorkSheet);
        if let Some(wanted) = wanted {
            let folded = |name: &str| name.trim().to_lowercase();
            let sheet = (all.iter().find(|sheet| sheet.name == wanted))
                .or_else(|| all.iter().find(|sheet| folded(&sheet.name) == folded(wanted)))
                .or_else(|| all.get(wanted.parse::<usize>().ok()?.checked_sub(1)?));
            return sheet.map(|sheet| sheet.name.clone()).ok_or_else(|| {
                let names = Vec::from_iter(all.iter().map(|sheet| sheet.name.clone()));
                Error::input(format!("--sheet names {}, which is no sheet", quoted(wanted)))
                    .guidance(format!("The sheets are {}.", listed(&names)))
            });
        }
        for is_visible in [true, false] {
            let mut filled = Vec::new();
            for sheet in all.iter().filter(|sheet| (sheet.visible == SheetVisible::Visible) == is_visible) {
                let mut has_data = all.len() == 1;
                if !has_data {
                    self.each_cell(&sheet.name, |_, _| {
                        has_data = true;
                        Ok(false)
                    })?;
                }
                filled.extend(has_data.then(|| sheet.name.clone()));
            }
            match &filled[..] {
                [] => {}
                [only] => return Ok(only.clone()),
                several => {
                    let message = format!("{} sheets have data: {}", several.len(), listed(several));
                    return Err(Error::input(message).guidance(
                        "Choose one with --sheet. To load several, give each its own --name and --label.",
                    ));
                }
            }
        }
        Err(Error::input("no sheet has any data"))
    }

    fn merges(&mut self, name: &str) -> Result<Vec<Dimensions>> {
        match &mut self.sheets {
            Sheets::Xlsx(_) | Sheets::Ods(_) if !self.may_have_merges => Ok(Vec::new()),
            Sheets::Xlsx(workbook) => workbook.merge_cells_by_sheet_name(name).map_err(damaged),
            Sheets::Xlsb(workbook) => workbook.merge_cells_by_sheet_name(name).map_err(damaged),
            Sheets::Xls(workbook) => workbook.merge_cells_by_sheet_name(name).map_err(damaged),
            Sheets::Ods(_) => open_document_merges(self.file, name).map_err(damaged),
        }
    }

    /// Visits the cells that are not blank, row by row, while `visit` gives true. A formula that was never calculated
    /// has no value.
    fn each_cell(
        &mut self,
        name: &str,
        mut visit: impl FnMut((u32, u32), Option<Value<'_>>) -> Result<bool>,
    ) -> Result<()> {
        let mut visit = |position, data: &DataRef<'_>, has_formula: bool| match data {
            DataRef::Empty if has_formula => visit(position, None),
            DataRef::Error(error) => visit(position, Some(Value::Text(&error.to_string()))),
            _ => value(data).map_or(Ok(true), |value| visit(position, Some(value))),
        };
        if let Sheets::Xlsx(workbook) = &mut self.sheets {
            let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
            while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)?
                && visit(cell.pos, &cell.value, cell.formula.is_some())?
            {}
            return Ok(());
        }
        // The library has the other kinds only as a whole.
        let range = self.sheets.worksheet_range(name).map_err(damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        for (row, column, data) in range.used_cells() {
            if !visit((top + row as u32, left + column as u32), &borrowed(data), false)? {
                break;
            }
        }
        Ok(())
    }
}

fn listed(names: &[String]) -> String {
    let mut shown = Vec::from_iter(names.iter().take(SHEETS_SHOWN).map(|name| quoted(name)));
    shown.extend((names.len() > SHEETS_SHOWN).then(|| "…".into()));
    shown.join(", ")
}

/// Unpacks every part, which the library would do with no limit, and without reading as far as the checksum. Tells
/// whether any part speaks of merged cells.
fn scan(archive: &mut Archive<'_>) -> Result<bool> {
    let check = |size_bytes: usize| {
        Error::check_limit("the unpacked size in bytes of the workbook", size_bytes, limits::WORKBOOK_BYTES)
    };
    check(archive.decompressed_size().map_or(0, |size| size.try_into().unwrap_or(usize::MAX)))?;
    let words = ["mergeCell", "-spanned="].map(memmem::Finder::new);
    let (mut size_bytes, mut has_merges, mut piece) = (0, false, Vec::new());
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(damaged)?;
        while let length @ 1.. = part.by_ref().take(SCAN_BYTES).read_to_end(&mut piece).map_err(damaged)? {
            size_bytes += length;
            check(size_bytes)?;
            has_merges = has_merges || words.iter().any(|word| word.find(&piece).is_some());
            // A word may be cut in two.
            piece.drain(..piece.len().saturating_sub(16));
        }
    }
    Ok(has_merges)
}

/// The library does not report these.
fn open_document_merges(file: &File, name: &str) -> Result<Vec<Dimensions>, Box<dyn std::error::Error>> {
    let mut archive = ZipArchive::new(BufReader::new(file))?;
    let mut xml = quick_xml::Reader::from_reader(BufReader::new(archive.by_name(OPEN_DOCUMENT_CONTENT)?));
    xml.config_mut().expand_empty_elements = true;
    let count = |element: &BytesStart<'_>, key: &str| {
        let count = element.try_get_attribute(key).ok().flatten().and_then(|count| count.value.parse().ok());
        count.unwrap_or(1u32).max(1)
    };
    let (mut merges, mut buffer, mut is_wanted) = (Vec::new(), Vec::new(), false);
    let (mut row, mut next_row, mut column) = (0u32, 0u32, 0u32);
    loop {
        buffer.clear();
        let element = match xml.read_event_into(&mut buffer)? {
            Event::Start(element) => element,
            Event::Eof => return Ok(merges),
            _ => continue,
        };
        match element.name().as_ref() {
            "table:table" if is_wanted => return Ok(merges),
            "table:table" => {
                let own = element.try_get_attribute("table:name")?.map(|own| own.value).unwrap_or_default();
                is_wanted = quick_xml::escape::unescape(&own)? == name;
            }
            "table:table-row" if is_wanted => {
                (row, column) = (next_row, 0);
                next_row = row.saturating_add(count(&element, "table:number-rows-repeated"));
            }
            "table:table-cell" | "table:covered-table-cell" if is_wanted => {
                let last = |first: u32, key: &str| first.saturating_add(count(&element, key) - 1);
                let end =
                    (last(row, "table:number-rows-spanned"), last(column, "table:number-columns-spanned"));
                merges.extend((end != (row, column)).then(|| Dimensions::new((row, column), end)));
                column = column.saturating_add(count(&element, "table:number-columns-repeated"));
            }
            _ => {}
        }
    }
}

fn borrowed(data: &Data) -> DataRef<'_> {
    match data {
        Data::Int(whole) => DataRef::Int(*whole),
        Data::Float(number) => DataRef::Float(*number),
        Data::String(text) => DataRef::SharedString(text),
        Data::Bool(flag) => DataRef::Bool(*flag),
        Data::DateTime(time) => DataRef::DateTime(*time),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::Empty => DataRef::Empty,
    }
}

fn value<'a>(data: &'a DataRef<'_>) -> Option<Value<'a>> {
    let value = match data {
        DataRef::Int(whole) => Value::Number(*whole as f64),
        DataRef::Float(number) => Value::Number(*number),
        DataRef::String(text) => Value::Text(text),
        DataRef::SharedString(text) => Value::Text(text),
        DataRef::Bool(flag) => Value::Flag(*flag),
        DataRef::DateTime(time) => serial_time(time).unwrap_or(Value::Number(time.as_f64())),
        // Parsing would drop an offset.
        DataRef::DateTimeIso(text) if text.parse::<jiff::Timestamp>().is_ok() => Value::Text(text),
        DataRef::DateTimeIso(text) => text.parse().map_or(Value::Text(text), Value::Moment),
        DataRef::DurationIso(text) => text.parse().map_or(Value::Text(text), Value::Clock),
        DataRef::Error(_) | DataRef::Empty => return None,
    };
    (!matches!(value, Value::Text(text) if text.trim().is_empty())).then_some(value)
}

/// A count of days, which is exact to about a millisecond. `None` if it is outside the years 1 to 9999.
fn serial_time(time: &ExcelDateTime) -> Option<Value<'static>> {
    let days = time.as_f64();
    let elapsed = SignedDuration::from_millis((days * 86_400_000.0).round() as i64);
    if time.is_duration() || (0.0..1.0).contains(&days) {
        return Some(Value::Clock(elapsed));
    }
    let epoch = match days {
        _ if *time == ExcelDateTime::new(days, ExcelDateTimeType::DateTime, true) => civil::date(1904, 1, 1),
        // Excel counts a 29 February 1900, which never was.
        1.0..60.0 => civil::date(1899, 12, 31),
        _ => civil::date(1899, 12, 30),
    };
    DateTime::from(epoch).checked_add(elapsed).ok().filter(|moment| moment.year() > 0).map(Value::Moment)
}
