//! Writes small or large `.xlsx` files, from the XML of their sheets.

use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const RELATIONSHIP: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

pub fn zipped(parts: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        archive.start_file(name.as_ref(), SimpleFileOptions::default()).unwrap();
        archive.write_all(content.as_ref()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Each sheet is its name and what its `<worksheet>` holds. `strings` are the `<si>` elements of the shared strings. A
/// cell with `s="1"` is a date.
pub fn xlsx(sheets: &[(&str, &str)], strings: &str) -> Vec<u8> {
    let related = |id: usize, kind: &str, target: &str| {
        format!(r#"<Relationship Id="r{id}" Type="{RELATIONSHIP}/{kind}" Target="{target}"/>"#)
    };
    let (mut parts, mut names, mut links) = (Vec::new(), String::new(), String::new());
    for (id, (name, content)) in sheets.iter().enumerate() {
        names += &format!(r#"<sheet name="{name}" sheetId="{}" r:id="r{id}"/>"#, id + 1);
        links += &related(id, "worksheet", &format!("worksheets/{id}.xml"));
        parts.push((format!("xl/worksheets/{id}.xml"), format!("<worksheet>{content}</worksheet>")));
    }
    let styles = r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#;
    let root = related(0, "officeDocument", "xl/workbook.xml");
    let others = [
        ("_rels/.rels", format!("<Relationships>{root}</Relationships>")),
        (
            "xl/workbook.xml",
            format!(r#"<workbook xmlns:r="{RELATIONSHIP}"><sheets>{names}</sheets></workbook>"#),
        ),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>")),
        ("xl/sharedStrings.xml", format!("<sst>{strings}</sst>")),
        ("xl/styles.xml", styles.to_owned()),
    ];
    parts.extend(others.map(|(name, content)| (name.to_owned(), content)));
    zipped(&parts)
}
