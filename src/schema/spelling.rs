//! Refuses a schema with a keyword that its draft does not have. JSON Schema passes over those, so a slip would
//! enforce nothing. Only new policies are held to this: a stored one must still compile.

use jsonschema::Draft;
use serde_json::Value;

use crate::error::{Error, Result, quoted};
use crate::json::fields;

/// Their operand is a schema, or a list of them.
const WITH_SCHEMAS: &str = "allOf anyOf oneOf not if then else items prefixItems additionalItems unevaluatedItems contains \
    propertyNames additionalProperties unevaluatedProperties contentSchema";
/// Their operand has a schema under each name.
const WITH_NAMED_SCHEMAS: &str =
    "properties patternProperties dependentSchemas dependencies $defs definitions";
const OTHERS: &str = "type const enum format required dependentRequired pattern minimum maximum exclusiveMinimum exclusiveMaximum \
    multipleOf minLength maxLength minItems maxItems uniqueItems minContains maxContains minProperties maxProperties \
    contentEncoding contentMediaType $ref $schema $id $anchor";
/// They enforce nothing in any draft.
const HARMLESS: &str =
    "title description default examples deprecated readOnly writeOnly $comment $vocabulary $defs";

pub fn check(schema_json: &[u8]) -> Result<()> {
    let schema: Value = serde_json::from_slice(schema_json).map_err(Error::internal)?;
    check_schema(&schema, Draft::default().detect(&schema))
}

fn is_among(keywords: &str, keyword: &str) -> bool {
    keywords.split_whitespace().any(|listed| listed == keyword)
}

fn check_schema(schema: &Value, draft: Draft) -> Result<()> {
    for (index, schema) in schema.as_array().into_iter().flatten().enumerate() {
        check_schema(schema, draft).map_err(|error| error.under(index))?;
    }
    for (keyword, operand) in schema.as_object().into_iter().flatten() {
        check_keyword(keyword, operand, draft).map_err(|error| error.under(keyword))?;
    }
    Ok(())
}

fn check_keyword(keyword: &str, operand: &Value, draft: Draft) -> Result<()> {
    if keyword == "additionalItems" && matches!(draft, Draft::Draft202012) {
        return Err(Error::input(r#"draft 2020-12 has no keyword "additionalItems""#)
            .guidance(r#"Give the first items under "prefixItems", and the rest under "items"."#));
    }
    if !(draft.is_known_keyword(keyword) || is_among(HARMLESS, keyword) || keyword.starts_with("x-")) {
        let all =
            [OTHERS, WITH_NAMED_SCHEMAS, WITH_SCHEMAS, HARMLESS].into_iter().flat_map(str::split_whitespace);
        let all = Vec::from_iter(all);
        if all.contains(&keyword) {
            return Err(Error::input(format!("the schema's draft has no keyword {}", quoted(keyword)))
                .guidance("Leave $schema out, for draft 2020-12."));
        }
        return Err(fields::unknown("keyword", keyword, &all).guidance(
            r#"It would enforce nothing. A property's rules go under "properties", and a keyword of your own starts with "x-"."#,
        ));
    }
    if is_among(WITH_SCHEMAS, keyword) {
        return check_schema(operand, draft);
    }
    for (name, schema) in
        operand.as_object().filter(|_| is_among(WITH_NAMED_SCHEMAS, keyword)).into_iter().flatten()
    {
        check_schema(schema, draft).map_err(|error| error.under(name))?;
    }
    Ok(())
}
