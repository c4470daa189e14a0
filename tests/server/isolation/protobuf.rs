//! Any message of the contract, from JSON and to it, by its declaration.

use prost::encoding::{self, WireType, decode_key, decode_varint};
use serde_json::{Value, json};
use telha::contracts::describe::{Body, Declaration, Field, Kind};

pub fn fields(declaration: &Declaration) -> &'static [Field] {
    if let Body::Message { fields, .. } = declaration.body { fields } else { &[] }
}

/// As REST spells it.
pub fn key(field: &Field) -> String {
    let mut words = field.name.trim_end_matches("_json").split('_');
    let first = words.next().unwrap().to_owned();
    words.fold(first, |key, word| key + &word[..1].to_uppercase() + &word[1..])
}

pub fn encode(declaration: &Declaration, object: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    for field in fields(declaration) {
        let values = match &object[key(field)] {
            Value::Null => Vec::new(),
            Value::Array(list) if field.label == "repeated" => list.clone(),
            Value::Object(vectors) if field.name == "vectors" => {
                vectors.iter().map(|(name, values)| json!({"name": name, "values": values})).collect()
            }
            one => vec![one.clone()],
        };
        values.iter().for_each(|value| encode_one(field, value, &mut out));
    }
    out
}

fn encode_one(field: &Field, value: &Value, out: &mut Vec<u8>) {
    let number = field.number;
    match (&field.kind, value) {
        (Kind::Declared(inner), _) => match inner().body {
            Body::Enum(choices) => {
                let chosen = choices.iter().find(|choice| choice.name.to_lowercase() == *value).unwrap();
                encoding::int32::encode(number, &chosen.number, out);
            }
            _ => encoding::bytes::encode(number, &encode(inner(), value), out),
        },
        (_, Value::String(text)) => encoding::string::encode(number, text, out),
        (_, Value::Bool(flag)) => encoding::bool::encode(number, flag, out),
        (Kind::Scalar("bytes"), _) => encoding::string::encode(number, &value.to_string(), out),
        (Kind::Scalar("float"), _) => encoding::float::encode(number, &(value.as_f64().unwrap() as f32), out),
        _ => encoding::uint64::encode(number, &value.as_u64().unwrap(), out),
    }
}

/// Only its texts, its JSON and its messages.
pub fn decode(declaration: &Declaration, mut bytes: &[u8]) -> Value {
    let mut object = json!({});
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).unwrap();
        let field = fields(declaration).iter().find(|field| field.number == number);
        let Some(field) = field.filter(|_| wire_type == WireType::LengthDelimited) else {
            encoding::skip_field(wire_type, number, &mut bytes, Default::default()).unwrap();
            continue;
        };
        let length = decode_varint(&mut bytes).unwrap() as usize;
        let content = bytes.split_off(..length).unwrap();
        let value = match field.kind {
            Kind::Declared(inner) => decode(inner(), content),
            Kind::Scalar("string") => str::from_utf8(content).unwrap().into(),
            Kind::Scalar(_) => serde_json::from_slice(content).unwrap_or_default(),
        };
        match (&mut object[key(field)], field.label) {
            (Value::Array(list), "repeated") => list.push(value),
            (place, "repeated") => *place = json!([value]),
            (place, _) => *place = value,
        }
    }
    object
}
