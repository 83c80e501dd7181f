//! JSON Schema for a tool's arguments.

use std::ops::Range;

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use crate::mistake::{Mistake, excerpt};
use crate::resource::Invalid;

/// Keywords whose value is a schema, or a list of them.
const NESTING: &str = "additionalItems additionalProperties allOf anyOf contains contentSchema \
    else if items not oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// Keywords whose value gives schemas by name.
const NAMING: &str = "$defs definitions dependentSchemas patternProperties properties";
const PLAIN: &str = "$anchor $comment $dynamicAnchor $dynamicRef $id $ref $schema const \
    contentEncoding contentMediaType default dependencies dependentRequired deprecated description \
    enum examples exclusiveMaximum exclusiveMinimum format maxContains maxItems maxLength \
    maxProperties maximum minContains minItems minLength minProperties minimum multipleOf pattern \
    readOnly required title type uniqueItems writeOnly";

#[derive(Debug)]
pub(super) struct Schema {
    pub source: Value,
    validator: Option<Validator>,
}

impl Schema {
    pub fn new(source: &Value, span: Range<usize>) -> Result<Self, Mistake> {
        // JSON Schema ignores what it does not know, so a slip would switch a check off.
        if let Some(keyword) = unknown_keyword(source) {
            let known = [NESTING, NAMING, PLAIN].into_iter().flat_map(str::split_whitespace);
            let message = format!("unknown schema keyword `{keyword}`");
            return Err(Mistake::new(span, message).suggest(keyword, known));
        }
        let validator = jsonschema::options()
            .should_validate_formats(true)
            .should_ignore_unknown_formats(false)
            // This engine takes linear time on any argument.
            .with_pattern_options(PatternOptions::regex())
            .build(source)
            .map_err(|error| Mistake::new(span, format!("the schema is not valid: {error}")))?;
        Ok(Self { source: source.clone(), validator: Some(validator) })
    }

    /// An upstream's own schema only spares people calls that it would refuse anyway. One that
    /// cannot be compiled here, as with a pattern that looks ahead, is left to the upstream.
    pub fn foreign(source: &Value) -> Self {
        let options = jsonschema::options().should_validate_formats(false);
        let validator = options.with_pattern_options(PatternOptions::regex()).build(source).ok();
        Self { source: source.clone(), validator }
    }

    pub fn check(&self, args: &Value) -> Result<(), Invalid> {
        self.validator.iter().try_for_each(|validator| validator.validate(args)).map_err(|error| {
            Invalid(excerpt(&format!("args{}: {}", error.instance_path(), error.masked())))
        })
    }
}

pub fn check_schema(source: &Value, span: Range<usize>) -> Result<(), Mistake> {
    Schema::new(source, span).map(drop)
}

fn unknown_keyword(schema: &Value) -> Option<&str> {
    let among = |list: &str, keyword: &str| list.split_whitespace().any(|known| known == keyword);
    match schema {
        Value::Array(schemas) => schemas.iter().find_map(unknown_keyword),
        Value::Object(members) => members.iter().find_map(|(keyword, value)| match keyword {
            _ if among(NESTING, keyword) => unknown_keyword(value),
            _ if among(NAMING, keyword) => value.as_object()?.values().find_map(unknown_keyword),
            _ if among(PLAIN, keyword) || keyword.starts_with("x-") => None,
            _ => Some(keyword.as_str()),
        }),
        _ => None,
    }
}
