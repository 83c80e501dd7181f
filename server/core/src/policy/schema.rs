//! JSON Schema validation of a tool's arguments.

use std::ops::Range;

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use crate::diagnostic::{Diagnostic, excerpt};
use crate::resource::InvalidArguments;

/// The keywords whose value is a schema, or a list of schemas.
const SUBSCHEMA_KEYWORDS: &str = "additionalItems additionalProperties allOf anyOf contains contentSchema \
    else if items not oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// The keywords whose value maps names to schemas.
const SCHEMA_MAP_KEYWORDS: &str = "$defs definitions dependentSchemas patternProperties properties";
/// All other known keywords.
const OTHER_KEYWORDS: &str = "$anchor $comment $dynamicAnchor $dynamicRef $id $ref $schema const \
    contentEncoding contentMediaType default dependencies dependentRequired deprecated description \
    enum examples exclusiveMaximum exclusiveMinimum format maxContains maxItems maxLength \
    maxProperties maximum minContains minItems minLength minProperties minimum multipleOf pattern \
    readOnly required title type uniqueItems writeOnly";

/// A compiled JSON Schema.
#[derive(Debug)]
pub(super) struct Schema {
    pub source: Value,
    /// `None` for an upstream server's schema that could not be compiled. Every value then passes.
    validator: Option<Validator>,
}

impl Schema {
    /// Compiles a schema from the policy or a built-in tool. An unknown keyword or format is an
    /// error.
    pub fn new(source: &Value, span: Range<usize>) -> Result<Self, Diagnostic> {
        // JSON Schema ignores unknown keywords, so a misspelling would silently turn a check off.
        if let Some(keyword) = find_unknown_keyword(source) {
            let known = [SUBSCHEMA_KEYWORDS, SCHEMA_MAP_KEYWORDS, OTHER_KEYWORDS]
                .into_iter()
                .flat_map(str::split_whitespace);
            let message = format!("unknown schema keyword `{keyword}`");
            return Err(Diagnostic::new(span, message).suggest(keyword, known));
        }
        let validator = jsonschema::options()
            .should_validate_formats(true)
            .should_ignore_unknown_formats(false)
            // This regex engine takes linear time on any input.
            .with_pattern_options(PatternOptions::regex())
            .build(source)
            .map_err(|error| Diagnostic::new(span, format!("the schema is not valid: {error}")))?;
        Ok(Self { source: source.clone(), validator: Some(validator) })
    }

    /// Compiles an upstream server's own schema, leniently.
    ///
    /// Such a schema only saves people from approving calls that the server would refuse anyway. If
    /// it cannot be compiled here, such as when a pattern uses lookahead, validation is left to the
    /// server.
    pub fn from_upstream(source: &Value) -> Self {
        let options = jsonschema::options().should_validate_formats(false);
        let validator = options.with_pattern_options(PatternOptions::regex()).build(source).ok();
        Self { source: source.clone(), validator }
    }

    pub fn check(&self, args: &Value) -> Result<(), InvalidArguments> {
        self.validator.iter().try_for_each(|validator| validator.validate(args)).map_err(|error| {
            InvalidArguments(excerpt(&format!("args{}: {}", error.instance_path(), error.masked())))
        })
    }
}

/// Checks that `source` is a valid JSON Schema with no unknown keywords.
pub fn check_schema(source: &Value, span: Range<usize>) -> Result<(), Diagnostic> {
    Schema::new(source, span).map(drop)
}

fn find_unknown_keyword(schema: &Value) -> Option<&str> {
    let among = |list: &str, keyword: &str| list.split_whitespace().any(|known| known == keyword);
    match schema {
        Value::Array(schemas) => schemas.iter().find_map(find_unknown_keyword),
        Value::Object(members) => members.iter().find_map(|(keyword, value)| match keyword {
            _ if among(SUBSCHEMA_KEYWORDS, keyword) => find_unknown_keyword(value),
            _ if among(SCHEMA_MAP_KEYWORDS, keyword) => {
                value.as_object()?.values().find_map(find_unknown_keyword)
            }
            _ if among(OTHER_KEYWORDS, keyword) || keyword.starts_with("x-") => None,
            _ => Some(keyword.as_str()),
        }),
        _ => None,
    }
}
