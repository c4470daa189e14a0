//! Two derives read each field's attribute: prost's for the wire, ours for the export. They must agree.

use std::collections::BTreeSet;

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};
use prost_types::method_options::IdempotencyLevel;
use telha_contracts::describe::{self, Body, Declaration};
use telha_contracts::{Audience, Reason, Retry, method, methods};

use crate::pool;

/// Sets every field. Zeros show whether presence agrees; extremes, whether width and sign do.
fn filled(descriptor: &MessageDescriptor, zeros: bool) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let value = sample(&field, zeros);
        message.set_field(&field, if field.is_list() { Value::List(vec![value; 2]) } else { value });
    }
    message
}

fn sample(field: &FieldDescriptor, zeros: bool) -> Value {
    let number = field.number();
    match field.kind() {
        Kind::Message(inner) => Value::Message(filled(&inner, zeros)),
        kind if zeros => Value::default_value(&kind),
        Kind::Enum(inner) => Value::EnumNumber(inner.values().last().unwrap().number()),
        Kind::Bool => Value::Bool(true),
        Kind::Bytes => Value::Bytes(vec![0xff, number as u8].into()),
        Kind::String => Value::String(field.name().into()),
        Kind::Double => Value::F64(f64::from(number) + 0.1),
        Kind::Float => Value::F32(number as f32 + 0.1),
        Kind::Int32 => Value::I32(i32::MIN + number as i32),
        Kind::Int64 => Value::I64(i64::MIN + i64::from(number)),
        Kind::Uint32 => Value::U32(u32::MAX - number),
        Kind::Uint64 => Value::U64(u64::MAX - u64::from(number)),
        other => panic!("no sample of {other:?}"),
    }
}

#[test]
fn every_message_round_trips_through_its_descriptor() {
    let pool = pool();
    let mut waiting: Vec<&Declaration> =
        methods().flat_map(|method| [(method.request)(), (method.response)()]).collect();
    let mut checked = BTreeSet::new();
    while let Some(declaration) = waiting.pop() {
        let Body::Message { fields, reencode } = declaration.body else { continue };
        let name = format!("telha.v1.{}", declaration.name);
        for zeros in [false, true] {
            let encoded = filled(&pool.get_message_by_name(&name).unwrap(), zeros).encode_to_vec();
            assert_eq!(reencode(&encoded).unwrap(), encoded, "{name}");
        }
        checked.insert(name);
        waiting.extend(fields.iter().filter_map(|field| match field.kind {
            describe::Kind::Declared(inner) => Some(inner()),
            describe::Kind::Scalar(_) => None,
        }));
    }
    let exported = pool.all_messages().filter(|message| message.package_name() == "telha.v1");
    assert_eq!(checked, exported.map(|message| message.full_name().to_owned()).collect());
}

#[test]
fn every_exported_method_has_a_rule_and_the_matching_idempotency_level() {
    for service in pool().services() {
        for exported in service.methods() {
            let rule = method(&format!("/{}/{}", service.full_name(), exported.name())).unwrap();
            let options = exported.method_descriptor_proto().options.clone().unwrap_or_default();
            let expected = match rule.retry {
                Retry::Read => IdempotencyLevel::NoSideEffects,
                Retry::Idempotent => IdempotencyLevel::Idempotent,
                Retry::WithKey | Retry::Never => IdempotencyLevel::IdempotencyUnknown,
            };
            assert_eq!(options.idempotency_level(), expected, "{}", rule.path);
            if rule.retry == Retry::WithKey {
                assert!(exported.input().get_field_by_name("idempotency_key").is_some(), "{}", rule.path);
            }
        }
    }
}

#[test]
fn the_table_serves_both_gates() {
    let create_index = method("/telha.v1.SchemaService/CreateIndex").unwrap();
    assert_eq!(create_index.audiences, [Audience::Admin]);
    assert_eq!(create_index.service_audiences, [Audience::Admin, Audience::App, Audience::Read]);
    let public: Vec<&str> = methods().filter(|method| method.is_public()).map(|method| method.name).collect();
    assert_eq!(public, ["GetAuthScheme"]);
    assert!(method("/telha.v1.SchemaService/Nothing").is_none());
}

#[test]
fn reasons_are_exported_with_their_statuses() {
    let pool = pool();
    let exported = pool.get_enum_by_name("telha.v1.ErrorReason").unwrap();
    assert_eq!(exported.values().len(), Reason::ALL.len() + 1);
    for &reason in Reason::ALL {
        let value = exported.get_value(reason as i32).unwrap();
        let slug = value.name().strip_prefix("ERROR_REASON_").unwrap().to_lowercase();
        assert_eq!(Reason::from_slug(&slug), Some(reason));
    }
    let options = exported.get_value_by_name("ERROR_REASON_STATE_CONFLICT").unwrap().options();
    let option = |name| options.get_extension(&pool.get_extension_by_name(name).unwrap()).into_owned();
    assert_eq!(option("telha.v1.grpc_status"), Value::String("FAILED_PRECONDITION".into()));
    assert_eq!(option("telha.v1.http_status"), Value::U32(409));
    assert_eq!(option("telha.v1.exit_code"), Value::U32(5));
}
