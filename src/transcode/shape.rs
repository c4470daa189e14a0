//! How a message's fields look in JSON. Keys are in camel case, a `_json` field is inlined under the rest of
//! its name, a time is RFC 3339 with its `_before_epoch` twin folded in, and an enum is a lower-case word.

use telha_contracts::describe::{self, Body, Declaration, Field, Proto};

/// Shapes are made once, at the start, and last as long as the program.
#[derive(Clone, Debug)]
pub struct Shape {
    pub name: &'static str,
    pub doc: &'static str,
    pub members: Vec<Member>,
    /// Those of `members`.
    pub(super) keys: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub key: &'static str,
    pub doc: &'static str,
    pub number: u32,
    pub kind: Kind,
    pub is_list: bool,
    /// Its absence differs from its default.
    pub is_optional: bool,
    pub is_required: bool,
    /// The key beside which a required member may be left out.
    pub excused_by: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Text,
    Flag,
    Count {
        max: u64,
    },
    Double,
    /// `before_epoch` is the number of the field that holds it when it is before 1970.
    Time {
        before_epoch: Option<u32>,
    },
    Span,
    Json,
    /// An object of names and their numbers.
    Vectors,
    Choice(Vec<(String, i32)>),
    Message(Shape),
}

/// On the wire these may be empty, but leaving one out of JSON is a slip. An update with no properties
/// would remove them all.
const REQUIRED: &[(&str, &[&str])] = &[
    ("RecordInput", &["labels"]),
    ("RelationshipInput", &["type", "targetId"]),
    ("RelationshipStandalone", &["type", "fromId", "toId"]),
    ("UpdateRecordRequest", &["id", "properties"]),
    ("DeleteRecordRequest", &["id"]),
    ("Expectation", &["id"]),
    ("GetHistoryRequest", &["id"]),
    ("CreateAccessKeyRequest", &["name", "audience"]),
    ("IngestRequest", &["sourceName", "format"]),
];

impl Shape {
    pub fn of<M: Proto>() -> Self {
        Self::declared(M::declaration())
    }

    /// Only the members whose keys pass the test.
    #[must_use]
    pub fn keeping(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let members = self.members.iter().filter(|member| is_kept(member.key));
        Self::new(self.name, self.doc, members.cloned().collect())
    }

    pub fn member(&self, key: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.key == key)
    }

    fn declared(declaration: &Declaration) -> Self {
        let fields = match declaration.body {
            Body::Message { fields, .. } => fields,
            Body::Enum(_) | Body::Imported(_) => &[],
        };
        let members = fields.iter().filter(|field| !field.name.ends_with("_before_epoch"));
        let members = members.filter_map(|field| member(declaration.name, field, fields));
        Self::new(declaration.name, declaration.doc, members.collect())
    }

    fn new(name: &'static str, doc: &'static str, members: Vec<Member>) -> Self {
        Self { name, doc, keys: members.iter().map(|member| member.key).collect(), members }
    }
}

/// Raw bytes have no JSON form: they travel as a request's whole body.
fn member(message: &str, field: &Field, siblings: &[Field]) -> Option<Member> {
    let kind = match field.kind {
        describe::Kind::Scalar("string") => Kind::Text,
        describe::Kind::Scalar("bool") => Kind::Flag,
        describe::Kind::Scalar("double") => Kind::Double,
        describe::Kind::Scalar("uint32") => Kind::Count { max: u32::MAX.into() },
        describe::Kind::Scalar("uint64") if field.name.rsplit('_').next() == Some("time") => {
            let twin =
                siblings.iter().find(|twin| twin.name.strip_suffix("_before_epoch") == Some(field.name));
            Kind::Time { before_epoch: twin.map(|twin| twin.number) }
        }
        describe::Kind::Scalar("uint64") => Kind::Count { max: u64::MAX },
        describe::Kind::Scalar("bytes") if field.name.ends_with("_json") => Kind::Json,
        describe::Kind::Scalar("bytes") => return None,
        describe::Kind::Scalar(other) => unreachable!("{message}.{}: {other} has no JSON form", field.name),
        describe::Kind::Declared(declaration) => declared_kind(declaration()),
    };
    let key = &*key_of(field.name).leak();
    Some(Member {
        key,
        doc: field.doc,
        number: field.number,
        is_list: field.label == "repeated" && !matches!(kind, Kind::Vectors),
        kind,
        is_optional: field.label == "optional",
        is_required: REQUIRED.iter().any(|(name, keys)| *name == message && keys.contains(&key)),
        excused_by: ((message, key) == ("UpdateRecordRequest", "properties")).then_some("increments"),
    })
}

fn declared_kind(declaration: &Declaration) -> Kind {
    match declaration.body {
        Body::Enum(values) => {
            let named = values.iter().filter(|value| value.number != 0);
            Kind::Choice(named.map(|value| (value.name.to_ascii_lowercase(), value.number)).collect())
        }
        _ if declaration.name == "Interval" => Kind::Span,
        _ if declaration.name == "NamedVector" => Kind::Vectors,
        _ => Kind::Message(Shape::declared(declaration)),
    }
}

pub(super) fn key_of(field_name: &str) -> String {
    let name = field_name.trim_end_matches("_json").replace("source_record_time", "source_time");
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |mut key, word| {
        let mut letters = word.chars();
        key.extend(letters.next().map(|initial| initial.to_ascii_uppercase()));
        key + letters.as_str()
    })
}
