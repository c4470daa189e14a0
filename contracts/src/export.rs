//! Prints the contract as `.proto` text, laid out as `buf format` would, and compiles that same text
//! in memory for reflection. What a server describes is therefore exactly what is exported.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use heck::ToShoutySnakeCase;
use protox::file::{File, FileResolver};
use protox::prost_reflect::DescriptorPool;

use crate::describe::{Body, Declaration, Kind};
use crate::v1::SERVICES;
use crate::{Method, Reason, Retry, Service};

const PREAMBLE: &str = "\
// Exported from the Rust crate telha-contracts by `cargo run --bin proto-export`. Do not edit.

syntax = \"proto3\";

package telha.v1;
";

const REASONS_PREAMBLE: &str = "
import \"google/protobuf/descriptor.proto\";

extend google.protobuf.EnumValueOptions {
  // The gRPC status that comes with the reason.
  string grpc_status = 51001;
  // The HTTP status that stands for the reason.
  uint32 http_status = 51002;
  // What the command line exits with.
  uint32 exit_code = 51003;
}

// Why a call failed. Every error carries the trailer `telha-reason`, which holds one of these names in
// lower case without its prefix: `not_found`. Decide by it, never by the message. A newer server may
// send a reason that is not listed; fall back on the status then.
enum ErrorReason {
  // Never sent.
  ERROR_REASON_UNSPECIFIED = 0;
";

/// An exported file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProtoFile {
    /// Relative to the root of the export.
    pub path: String,
    pub text: String,
}

pub fn proto_files() -> Vec<ProtoFile> {
    vec![
        ProtoFile { path: "telha/v1/errors.proto".into(), text: reasons_text() },
        ProtoFile { path: "telha/v1/telha.proto".into(), text: services_text(SERVICES) },
    ]
}

/// The encoded `FileDescriptorSet` of the contract and what it imports, comments included.
pub fn file_descriptor_set() -> &'static [u8] {
    static ENCODED: LazyLock<Vec<u8>> = LazyLock::new(|| {
        compile(proto_files()).expect("the contract is valid protobuf").encode_file_descriptor_set()
    });
    &ENCODED
}

/// Compiles `.proto` text, which may import the well-known types.
pub fn compile(files: Vec<ProtoFile>) -> Result<protox::Compiler, protox::Error> {
    let paths: Vec<String> = files.iter().map(|file| file.path.clone()).collect();
    let mut compiler = protox::Compiler::with_file_resolver(Sources(files));
    compiler.include_imports(true).include_source_info(true).open_files(paths)?;
    Ok(compiler)
}

struct Sources(Vec<ProtoFile>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(file) = self.0.iter().find(|file| file.path == name) {
            return File::from_source(name, &file.text);
        }
        // The well-known types come ready-made, which spares each server start from parsing them.
        DescriptorPool::global()
            .get_file_by_name(name)
            .map(|file| File::from_file_descriptor_proto(file.file_descriptor_proto().clone()))
            .ok_or_else(|| protox::Error::file_not_found(name))
    }
}

/// One file holding the services and every type that they reach.
pub fn services_text(services: &[&Service]) -> String {
    let mut declarations = Vec::new();
    for method in services.iter().flat_map(|service| service.methods) {
        collect((method.request)(), &mut declarations);
        collect((method.response)(), &mut declarations);
    }
    let imports: BTreeSet<String> = declarations
        .iter()
        .filter_map(|declaration| match declaration.body {
            Body::Imported(path) => Some(format!("import \"{path}\";\n")),
            _ => None,
        })
        .collect();
    let mut blocks = vec![PREAMBLE.to_owned()];
    if !imports.is_empty() {
        blocks.push(imports.into_iter().collect());
    }
    blocks.extend(services.iter().map(|service| service_text(service)));
    blocks.extend(declarations.into_iter().filter_map(declaration_text));
    blocks.join("\n")
}

fn collect(declaration: &'static Declaration, found: &mut Vec<&'static Declaration>) {
    // By address, so that two types with one name both get printed, and fail to compile.
    if found.iter().any(|known| std::ptr::eq(*known, declaration)) {
        return;
    }
    found.push(declaration);
    if let Body::Message { fields, .. } = declaration.body {
        for field in fields {
            if let Kind::Declared(inner) = field.kind {
                collect(inner(), found);
            }
        }
    }
}

fn service_text(service: &Service) -> String {
    let methods: Vec<String> = service.methods.iter().map(|method| method_text(method)).collect();
    format!("{}service {} {{\n{}}}\n", comment("", service.doc), service.name, methods.join("\n"))
}

fn method_text(method: &Method) -> String {
    let (name, request, response) = (method.name, (method.request)().name, (method.response)().name);
    let audiences: Vec<&str> = method.audiences.iter().map(|audience| audience.as_str()).collect();
    let access = if method.is_public() {
        "Needs no token and no deadline.".to_owned()
    } else {
        format!("Audiences: {}.", audiences.join(", "))
    };
    let (retry, level) = match method.retry {
        Retry::Read => ("always safe; the call changes nothing.", Some("NO_SIDE_EFFECTS")),
        Retry::Idempotent => ("safe; a repeat has no further effect.", Some("IDEMPOTENT")),
        Retry::WithKey => ("safe only with the same request and a non-empty `idempotency_key`.", None),
        Retry::Never => ("not safe; a repeat may take effect twice.", None),
    };
    let mut text = comment("  ", &format!("{}\n\n {access}\n Retry: {retry}", method.doc));
    if method.irregular_names && request != format!("{name}Request") {
        text += "  // buf:lint:ignore RPC_REQUEST_STANDARD_NAME\n";
    }
    if method.irregular_names && response != format!("{name}Response") {
        text += "  // buf:lint:ignore RPC_RESPONSE_STANDARD_NAME\n";
    }
    let stream = |streaming| if streaming { "stream " } else { "" };
    let (sent, received) = (stream(method.client_streaming), stream(method.server_streaming));
    let ending =
        level.map_or(";".into(), |level| format!(" {{\n    option idempotency_level = {level};\n  }}"));
    format!("{text}  rpc {name}({sent}{request}) returns ({received}{response}){ending}\n")
}

fn declaration_text(declaration: &Declaration) -> Option<String> {
    let mut members = String::new();
    for number in declaration.reserved_numbers {
        members += &format!("  reserved {number};\n");
    }
    for name in declaration.reserved_names {
        members += &format!("  reserved \"{name}\";\n");
    }
    let keyword = match declaration.body {
        Body::Message { fields, .. } => {
            for field in fields {
                let kind = match field.kind {
                    Kind::Scalar(name) => name,
                    Kind::Declared(inner) => inner().name,
                };
                let line = format!("{} {kind} {} = {};", field.label, field.name, field.number);
                members += &format!("{}  {}\n", comment("  ", field.doc), line.trim_start());
            }
            "message"
        }
        Body::Enum(values) => {
            for value in values {
                let name = format!("{}_{}", declaration.name, value.name).to_shouty_snake_case();
                members += &format!("{}  {name} = {};\n", comment("  ", value.doc), value.number);
            }
            "enum"
        }
        Body::Imported(_) => return None,
    };
    let opening = if members.is_empty() { "{" } else { "{\n" };
    Some(format!("{}{keyword} {} {opening}{members}}}\n", comment("", declaration.doc), declaration.name))
}

fn reasons_text() -> String {
    let mut text = format!("{PREAMBLE}{REASONS_PREAMBLE}");
    for &reason in Reason::ALL {
        text += &comment("  ", reason.doc());
        text += &format!("  ERROR_REASON_{} = {} [\n", reason.slug().to_uppercase(), reason as i32);
        text += &format!("    (grpc_status) = \"{}\",\n", reason.code_name());
        text += &format!("    (http_status) = {},\n", reason.http_status());
        text += &format!("    (exit_code) = {}\n  ];\n", reason.exit_code());
    }
    text + "}\n"
}

fn comment(indent: &str, doc: &str) -> String {
    doc.lines().flat_map(|line| [indent, "//", line.trim_end(), "\n"]).collect()
}
