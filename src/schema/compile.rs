//! Turning a JSON Schema into something that is safe to run inside a commit.
//!
//! Nothing is fetched, patterns run in linear time, and references may not multiply the schema past a
//! limit. So checking a record costs at most its size times the schema's.

use foldhash::HashMap;
use jsonschema::error::ValidationErrorKind;
use jsonschema::json::JsonText;
use jsonschema::{Draft, PatternOptions, ValidationError};
use percent_encoding::percent_decode_str;
use regex_automata::nfa::thompson::NFA;
use serde_json::Value;
use telha_contracts::Reason;

use super::keywords::{KEYWORDS, Rule};
use crate::error::{Error, Result, quoted};
use crate::graph::PolicyStamp;
use crate::json::Json;
use crate::limits;

/// About what one value of a schema takes once it is compiled.
const COMPILED_VALUE_BYTES: usize = 512;

pub struct Validator {
    pub stamp: PolicyStamp,
    /// An estimate of the memory that it holds.
    pub size_bytes: usize,
    pub is_append_only: bool,
    /// What a refusal calls the policy.
    name: String,
    max_bytes: Option<u64>,
    schema: jsonschema::Validator<JsonText>,
}

impl Validator {
    pub fn compile(
        name: String,
        stamp: PolicyStamp,
        schema_json: &[u8],
        max_bytes: Option<u64>,
    ) -> Result<Self> {
        let schema: Value = serde_json::from_slice(schema_json).map_err(Error::internal)?;
        if !schema.is_object() && !schema.is_boolean() {
            return Err(Error::input("a JSON Schema is an object").at_root());
        }
        let references = HashMap::from_iter([("#", 0)]);
        let mut weigher = Weigher { root: &schema, references, patterns: Vec::new() };
        let size_bytes = weigher.weigh(&schema, 0)? * COMPILED_VALUE_BYTES
            + schema_json.len() * size_of::<Value>()
            + weigher.patterns.into_iter().map(compiled_bytes).sum::<usize>();
        let options = jsonschema::options_for::<JsonText>()
            .offline()
            .with_pattern_options(PatternOptions::regex().size_limit(limits::COMPILED_PATTERN_BYTES))
            .should_validate_formats(true)
            .should_ignore_unknown_formats(false);
        let is_draft_4 = Draft::default().detect(&schema) == Draft::Draft4;
        let options = KEYWORDS.into_iter().fold(options, |options, keyword| {
            options.with_keyword(keyword, move |schema, operand, _| {
                Ok(Box::new(Rule::new(keyword, operand, schema, is_draft_4)))
            })
        });
        let schema = options.build(&schema).map_err(|error| {
            let refusal = Error::input(format!("the schema cannot be compiled: {error}"));
            let refusal = refusal.at(error.instance_path().as_str());
            match error.kind() {
                ValidationErrorKind::Format { format } if format == "regex" => refusal
                    .guidance("Patterns run in linear time, so they have no lookaround or backreference."),
                _ => refusal,
            }
        })?;
        Ok(Self { stamp, size_bytes, is_append_only: false, name, max_bytes, schema })
    }

    /// The refusal names no value, since it may be kept as a dead letter.
    pub fn check(&self, properties: Json<'_>) -> Result<()> {
        if let Some(limit) = self.max_bytes.filter(|limit| properties.0.len() as u64 > *limit) {
            let fault = format!("the properties have {} bytes, and the limit is {limit}", properties.0.len());
            return Err(self.violation(&fault).at_root());
        }
        let document = JsonText::parse(properties.0).map_err(Error::internal)?;
        if self.schema.is_valid(document.root()) {
            return Ok(());
        }
        self.schema.validate(document.root()).map_err(|error| self.describe(&error))
    }

    #[cold]
    fn describe(&self, error: &ValidationError<'_>) -> Error {
        let place = error.instance_path().as_str();
        let subject = if place.is_empty() { "the record" } else { place };
        let violation = self.violation(&match error.kind() {
            ValidationErrorKind::Custom { message, .. } => format!("{subject} {message}"),
            _ => error.masked_with(subject).to_string(),
        });
        let member = match error.kind() {
            ValidationErrorKind::Required { property } => property.as_str(),
            ValidationErrorKind::AdditionalProperties { unexpected }
            | ValidationErrorKind::UnevaluatedProperties { unexpected } => {
                unexpected.first().map(String::as_str)
            }
            _ => None,
        };
        member.into_iter().fold(violation, Error::under).at(place)
    }

    fn violation(&self, fault: &str) -> Error {
        let fault = &fault[..fault.floor_char_boundary(limits::ERROR_TEXT_BYTES / 2)];
        Error::new(Reason::PolicyViolation, format!("{fault} ({})", self.name))
    }
}

/// Counts a schema's values with every reference written out.
struct Weigher<'a> {
    root: &'a Value,
    /// What each target weighs. It is zero while it is being weighed, so a cycle counts once.
    references: HashMap<&'a str, usize>,
    patterns: Vec<&'a str>,
}

impl<'a> Weigher<'a> {
    fn weigh(&mut self, value: &'a Value, depth: usize) -> Result<usize> {
        Error::check_limit("the depth of the schema, with its references", depth, limits::SCHEMA_DEPTH)?;
        let mut weight = 1;
        for (index, element) in value.as_array().into_iter().flatten().enumerate() {
            weight += self.weigh(element, depth + 1).map_err(|error| error.under(index))?;
        }
        for (key, member) in value.as_object().into_iter().flatten() {
            weight += self.weigh_member(key, member, depth + 1).map_err(|error| error.under(key))?;
        }
        let what = "the number of values in the schema, with its references";
        Error::check_limit(what, weight, limits::SCHEMA_VALUES).map(|()| weight)
    }

    fn weigh_member(&mut self, key: &str, member: &'a Value, depth: usize) -> Result<usize> {
        match (key, member) {
            ("$ref", Value::String(reference)) => return self.weigh_reference(reference, depth),
            ("$dynamicRef" | "$recursiveRef", Value::String(_)) => return Err(not_local(key)),
            // It would change what the references below it point to.
            ("$id", Value::String(_)) if depth > 1 => return Err(not_local("an inner $id")),
            // However long the list, it is one comparison or lookup a value.
            ("enum", Value::Array(_)) => return Ok(1),
            ("pattern", Value::String(pattern)) => self.patterns.push(pattern),
            ("patternProperties", Value::Object(patterns)) => {
                self.patterns.extend(patterns.keys().map(String::as_str))
            }
            _ => {}
        }
        Error::check_limit("the number of patterns", self.patterns.len(), limits::PATTERNS_PER_SCHEMA)?;
        self.weigh(member, depth)
    }

    fn weigh_reference(&mut self, reference: &'a str, depth: usize) -> Result<usize> {
        if let Some(weight) = self.references.get(reference) {
            return Ok(*weight);
        }
        let pointer =
            reference.strip_prefix('#').map(|pointer| percent_decode_str(pointer).decode_utf8_lossy());
        let target = pointer.and_then(|pointer| self.root.pointer(&pointer));
        let target = target.ok_or_else(|| not_local(&format!("the reference {}", quoted(reference))))?;
        self.references.insert(reference, 0);
        // Its patterns are counted where it stands.
        let patterns = std::mem::take(&mut self.patterns);
        let weight =
            self.weigh(target, depth).map_err(|error| Error::new(error.reason(), error.to_string()))?;
        self.patterns = patterns;
        self.references.insert(reference, weight);
        Ok(weight)
    }
}

/// The validator does not tell what a pattern takes. It holds about three automata of this size.
fn compiled_bytes(pattern: &str) -> usize {
    let config = NFA::config().nfa_size_limit(Some(limits::COMPILED_PATTERN_BYTES));
    let translated = jsonschema_regex::to_rust_regex(pattern).ok();
    let automaton = translated.and_then(|pattern| NFA::compiler().configure(config).build(&pattern).ok());
    automaton.map_or(limits::COMPILED_PATTERN_BYTES, |automaton| 3 * automaton.memory_usage())
}

fn not_local(what: &str) -> Error {
    Error::input(format!("{what} does not point to a place in this schema"))
        .guidance("Nothing is fetched. Copy the definition under $defs, and use \"$ref\": \"#/$defs/name\".")
}
