//! Tells additions from breaks, for a reviewer. `buf breaking` remains the gate.
//!
//! Each side is flattened into a map from what identifies an element on the wire (a field's number, a
//! method's name) to how it is declared. A new key is an addition. A changed declaration is a break, and
//! so is a lost key, unless both its number and its name are now reserved.

use std::collections::BTreeMap;

use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MethodDescriptor};

#[derive(Default)]
pub struct Changes {
    breaking: Vec<String>,
    additive: Vec<String>,
    retired: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Named(String),
    Numbered { parent: String, number: i64 },
}

struct Element {
    name: String,
    /// The full name of the service, message or enum that holds it.
    parent: Option<String>,
    declaration: String,
}

pub fn between(before_pool: &DescriptorPool, after_pool: &DescriptorPool) -> Changes {
    let (before, after) = (elements(before_pool), elements(after_pool));
    let mut changes = Changes::default();
    for (key, old) in &before {
        match after.get(key) {
            Some(new) if new.declaration == old.declaration => {}
            Some(new) => changes.breaking.push(format!("{} is now `{}`", old.describe(), new.declaration)),
            None if !old.has_parent_in(&after) => {}
            None if is_reserved(after_pool, key, &old.name) => changes.retired.push(old.describe()),
            None if matches!(key, Key::Named(_)) => {
                changes.breaking.push(format!("{} is gone", old.describe()))
            }
            None => changes
                .breaking
                .push(format!("{} is gone, and not reserved by number and name", old.describe())),
        }
    }
    for (key, new) in
        after.iter().filter(|(key, new)| !before.contains_key(key) && new.has_parent_in(&before))
    {
        if is_reserved(before_pool, key, "") {
            changes.breaking.push(format!("{} takes a reserved number", new.describe()));
        } else {
            changes.additive.push(new.describe());
        }
    }
    changes
}

impl Changes {
    pub fn report(&self, reference: &str) -> String {
        let (breaking, additive, retired) = (self.breaking.len(), self.additive.len(), self.retired.len());
        let mut text =
            format!("Since {reference}: {breaking} breaking, {additive} added, {retired} retired.\n");
        let sections = [
            ("Breaking", &self.breaking),
            ("Added", &self.additive),
            ("Removed and reserved", &self.retired),
        ];
        for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            text += &format!("\n{title}:\n");
            text.extend(lines.iter().map(|line| format!("- {line}\n")));
        }
        text
    }
}

impl Element {
    fn describe(&self) -> String {
        match &self.parent {
            Some(parent) => format!("{parent}: `{}`", self.declaration),
            None => format!("`{}`", self.declaration),
        }
    }

    /// The members of something wholly new or wholly gone are not worth a line each.
    fn has_parent_in(&self, side: &BTreeMap<Key, Element>) -> bool {
        self.parent.as_ref().is_none_or(|parent| side.contains_key(&Key::Named(parent.clone())))
    }
}

/// Whether the key's number is reserved, and the name too unless it is empty.
fn is_reserved(pool: &DescriptorPool, key: &Key, name: &str) -> bool {
    let Key::Numbered { parent, number } = key else { return false };
    if let Some(message) = pool.get_message_by_name(parent) {
        return message.reserved_ranges().any(|range| range.contains(&(*number as u32)))
            && (name.is_empty() || message.reserved_names().any(|reserved| reserved == name));
    }
    pool.get_enum_by_name(parent).is_some_and(|enumeration| {
        enumeration.reserved_ranges().any(|range| range.contains(&(*number as i32)))
            && (name.is_empty() || enumeration.reserved_names().any(|reserved| reserved == name))
    })
}

fn elements(pool: &DescriptorPool) -> BTreeMap<Key, Element> {
    let mut found = BTreeMap::new();
    let mut add = |parent: Option<&str>, name: &str, number: Option<i64>, declaration: String| {
        let key = match (parent, number) {
            (Some(parent), Some(number)) => Key::Numbered { parent: parent.into(), number },
            (Some(parent), None) => Key::Named(format!("{parent}.{name}")),
            (None, _) => Key::Named(name.into()),
        };
        found.insert(key, Element { name: name.into(), parent: parent.map(Into::into), declaration });
    };
    for file in pool.files().filter(|file| file.package_name() != "google.protobuf") {
        for service in file.services() {
            let name = service.full_name();
            add(None, name, None, format!("service {name}"));
            for method in service.methods() {
                add(Some(name), method.name(), None, method_declaration(&method));
            }
        }
        for message in file.messages() {
            let name = message.full_name();
            add(None, name, None, format!("message {name}"));
            for field in message.fields() {
                add(Some(name), field.name(), Some(field.number().into()), field_declaration(&field));
            }
        }
        for enumeration in file.enums() {
            let name = enumeration.full_name();
            add(None, name, None, format!("enum {name}"));
            for value in enumeration.values() {
                let declaration = format!("{} = {}", value.name(), value.number());
                add(Some(name), value.name(), Some(value.number().into()), declaration);
            }
        }
    }
    found
}

fn field_declaration(field: &FieldDescriptor) -> String {
    let label = match (field.is_list(), field.field_descriptor_proto().proto3_optional()) {
        (true, _) => "repeated ",
        (_, true) => "optional ",
        _ => "",
    };
    let kind = match field.kind() {
        Kind::Message(message) => message.name().to_owned(),
        Kind::Enum(enumeration) => enumeration.name().to_owned(),
        scalar => format!("{scalar:?}"),
    };
    format!("{label}{kind} {} = {}", field.name(), field.number())
}

fn method_declaration(method: &MethodDescriptor) -> String {
    let stream = |streaming| if streaming { "stream " } else { "" };
    let (sent, received) = (stream(method.is_client_streaming()), stream(method.is_server_streaming()));
    let (request, response) = (method.input(), method.output());
    let level = (method.method_descriptor_proto().options.as_ref())
        .map_or(String::new(), |options| format!(" [{}]", options.idempotency_level().as_str_name()));
    format!("rpc {}({sent}{}) returns ({received}{}){level}", method.name(), request.name(), response.name())
}
