//! Reads a filter. Negated and compound operators become `Not` and `All` of a few plain tests.

use std::cmp::Ordering;

use super::{Comparison, Filter, Test};
use crate::error::{Error, Result, quoted};
use crate::json::fields::{self, expect, list, unknown};
use crate::json::{Json, Kind};
use crate::limits;
use crate::query::path::Path;
use crate::query::syntax;

const LOGICAL: &[&str] = &["$and", "$or", "$nor"];
const OPERATORS: &[&str] = &[
    "$eq",
    "$ne",
    "$gt",
    "$gte",
    "$lt",
    "$lte",
    "$in",
    "$nin",
    "$exists",
    "$all",
    "$size",
    "$elemMatch",
    "$regex",
    "$options",
    "$not",
];

/// Counts the regular expressions of one request, since each may compile to megabytes.
#[derive(Default)]
pub struct Patterns(usize);

impl Filter {
    pub fn read(json: Json<'_>, patterns: &mut Patterns) -> Result<Self> {
        let members = expect(json, Kind::Object)?.named_members();
        let clauses =
            members.map(|(name, value)| clause(&name, value, patterns).map_err(|error| error.under(&name)));
        clauses.collect::<Result<_>>().map(Self::All)
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

fn clause(name: &str, value: Json<'_>, patterns: &mut Patterns) -> Result<Filter> {
    if !name.starts_with('$') {
        let path = Path::parse(name)?;
        return if has_operator(value) {
            operators(&path, value, patterns)
        } else {
            Ok(one_of(&path, vec![value]))
        };
    }
    if !LOGICAL.contains(&name) {
        let error = unknown("operator", name, LOGICAL);
        return Err(match OPERATORS.contains(&name) {
            true => {
                error.guidance(format!("{name} goes under a field, as in {{\"age\": {{\"{name}\": …}}}}."))
            }
            false => {
                let names = LOGICAL.join(", ");
                error.guidance(format!(
                    r"The operators here are {names}. For a property of that name, write \\$ for $."
                ))
            }
        });
    }
    let filters = list(value, |filter| Filter::read(filter, patterns))?;
    match name {
        _ if filters.is_empty() => Err(Error::input(format!("{name} needs at least one filter"))),
        "$and" => Ok(Filter::All(filters)),
        "$or" => Ok(Filter::Any(filters)),
        _ => Ok(Filter::Any(filters).negated()),
    }
}

fn has_operator(json: Json<'_>) -> bool {
    json.members().any(|(key, _)| key.0.starts_with(b"\"$"))
}

fn operators(path: &Path, json: Json<'_>, patterns: &mut Patterns) -> Result<Filter> {
    let (pattern, options) = (json.member(Json(b"\"$regex\"")), json.member(Json(b"\"$options\"")));
    let mut filters = Vec::new();
    match (pattern, options) {
        (Some(pattern), _) => filters.push(Filter::Field(path.clone(), patterns.compile(pattern, options)?)),
        (None, Some(_)) => return Err(Error::input("$options needs $regex beside it").under("$options")),
        (None, None) => {}
    }
    for (name, operand) in json.named_members().filter(|(name, _)| name != "$regex" && name != "$options") {
        filters.push(operator(path, &name, operand, patterns).map_err(|error| error.under(&name))?);
    }
    Ok(Filter::All(filters))
}

fn operator(path: &Path, name: &str, operand: Json<'_>, patterns: &mut Patterns) -> Result<Filter> {
    let field = |test| Filter::Field(path.clone(), test);
    let compares =
        |side, or_equal| field(Test::Compares(Comparison { operand: operand.0.to_vec(), side, or_equal }));
    Ok(match name {
        "$eq" => one_of(path, vec![operand]),
        "$ne" => one_of(path, vec![operand]).negated(),
        "$in" => one_of(path, list(operand, literal)?),
        "$nin" => one_of(path, list(operand, literal)?).negated(),
        "$gt" => compares(Ordering::Greater, false),
        "$gte" => compares(Ordering::Greater, true),
        "$lt" => compares(Ordering::Less, false),
        "$lte" => compares(Ordering::Less, true),
        "$exists" if fields::flag(operand)? => field(Test::Exists),
        "$exists" => field(Test::Exists).negated(),
        "$size" => field(Test::HasSize(syntax::count(operand, "$size", 0, usize::MAX)?)),
        "$all" if operand.0 == b"[]" => Filter::Any(Vec::new()),
        "$all" => Filter::All(list(operand, |element| match element.member(Json(b"\"$elemMatch\"")) {
            Some(_) => operators(path, element, patterns),
            None => Ok(one_of(path, vec![literal(element)?])),
        })?),
        "$elemMatch" if operand.named_members().any(|(name, _)| OPERATORS.contains(&&*name)) => {
            field(Test::HasElement(Box::new(operators(&Path::default(), operand, patterns)?)))
        }
        "$elemMatch" => field(Test::HasObject(Box::new(Filter::read(operand, patterns)?))),
        "$not" if has_operator(operand) => operators(path, operand, patterns)?.negated(),
        "$not" => {
            return Err(
                Error::input("$not needs an object of operators").guidance("To negate a value, use $ne.")
            );
        }
        _ => return Err(unknown("operator", name, OPERATORS)),
    })
}

/// An operator among listed values is a mistake that would otherwise match nothing, in silence.
fn literal(json: Json<'_>) -> Result<Json<'_>> {
    if json.named_members().any(|(name, _)| OPERATORS.contains(&&*name)) {
        return Err(Error::input("this list takes values, not operators")
            .guidance("Combine conditions with $or or $and."));
    }
    Ok(json)
}

fn one_of(path: &Path, mut operands: Vec<Json<'_>>) -> Filter {
    operands.sort_by_cached_key(|operand| operand.sort_key());
    Filter::Field(path.clone(), Test::OneOf(operands.iter().map(|operand| operand.0.to_vec()).collect()))
}

impl Patterns {
    fn compile(&mut self, pattern: Json<'_>, options: Option<Json<'_>>) -> Result<Test> {
        let at_pattern = |error: Error| error.under("$regex");
        self.0 += 1;
        Error::check_limit("the number of regular expressions", self.0, limits::PATTERNS_PER_QUERY)
            .map_err(at_pattern)?;
        let pattern = fields::string(pattern).map_err(at_pattern)?;
        Error::check_limit(
            "the length in bytes of a regular expression",
            pattern.len(),
            limits::PATTERN_BYTES,
        )
        .map_err(at_pattern)?;
        let mut builder = regex::bytes::RegexBuilder::new(&pattern);
        let options = options.map(fields::string).transpose().map_err(|error| error.under("$options"))?;
        for option in options.unwrap_or_default().chars() {
            match option {
                'i' => builder.case_insensitive(true),
                'm' => builder.multi_line(true),
                's' => builder.dot_matches_new_line(true),
                'x' => builder.ignore_whitespace(true),
                _ => {
                    return Err(Error::input(format!("unknown option {option:?}; there are i, m, s and x"))
                        .under("$options"));
                }
            };
        }
        builder.size_limit(limits::COMPILED_PATTERN_BYTES).build().map(Test::Matches).map_err(|error| {
            if let regex::Error::CompiledTooBig(limit) = error {
                let what = format!("the size in bytes of {}, once compiled,", quoted(&pattern));
                return at_pattern(Error::limit(&what, format_args!("over {limit}"), limit))
                    .guidance("Use smaller counts in {}, or [a-z] in place of \\w, which holds all of Unicode's letters.");
            }
            // The library's message repeats the whole pattern before its last line.
            let message = error.to_string();
            let why = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            at_pattern(Error::input(format!("{} cannot be used: {why}", quoted(&pattern))))
                .guidance("Patterns run in linear time, so they have no look-around and no back-references.")
        })
    }
}
