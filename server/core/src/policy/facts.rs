//! A tool's `lookup`, `facts` and `title`. They let the gate find out what a call means when its
//! arguments say too little, such as only an id.

use serde_json::{Map, Value};

use super::expression::{Expression, Variables};
use super::file::{SpannedText, ToolFile};
use crate::diagnostic::Diagnostic;

/// The compiled `lookup`, `facts` and `title` of one tool.
#[derive(Debug, Default)]
pub struct FactRules {
    /// The name of the read tool to call, and an expression for each of its arguments.
    lookup: Option<(String, NamedExpressions)>,
    facts: NamedExpressions,
    title: Vec<TitlePiece>,
}

type NamedExpressions = Vec<(String, Expression)>;

/// One piece of a title template: literal text, or an expression in braces.
#[derive(Debug)]
enum TitlePiece {
    Text(String),
    Value(Expression),
}

/// The facts and the title that a tool's rules give for one call.
#[derive(Clone, Debug)]
pub struct CallFacts {
    /// A JSON object with one member for each fact.
    pub values: Value,
    pub title: Option<String>,
}

impl FactRules {
    pub(super) fn new(file: &ToolFile) -> Result<Self, Diagnostic> {
        let compile = |variables: &'static [&'static str]| {
            move |(name, text): (&String, &SpannedText)| {
                Ok((name.clone(), Expression::compile(text.get_ref(), text.span(), variables)?))
            }
        };
        let lookup = file.lookup.as_ref().map(|lookup| {
            let args =
                lookup.args.iter().map(compile(&["args"])).collect::<Result<_, Diagnostic>>()?;
            Ok((lookup.tool.get_ref().clone(), args))
        });
        let (fact_variables, title_variables): (&[_], &[_]) = match lookup {
            Some(_) => (&["args", "lookup"], &["args", "facts", "lookup"]),
            None => (&["args"], &["args", "facts"]),
        };
        let title = file.title.as_ref().map(|title| parse_title(title, title_variables));
        Ok(Self {
            lookup: lookup.transpose()?,
            facts: file
                .facts
                .iter()
                .map(compile(fact_variables))
                .collect::<Result<_, Diagnostic>>()?,
            title: title.transpose()?.unwrap_or_default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.lookup.is_none() && self.facts.is_empty() && self.title.is_empty()
    }

    pub fn lookup_tool(&self) -> Option<&str> {
        self.lookup.as_ref().map(|(tool, _)| tool.as_str())
    }

    /// Returns the read tool to call and its arguments, or `None` if the tool has no lookup.
    pub fn lookup_call(&self, args: &Value) -> Result<Option<(&str, Value)>, String> {
        let Some((tool, expressions)) = &self.lookup else { return Ok(None) };
        Ok(Some((
            tool,
            evaluate_all("lookup argument", expressions, &Variables::new(args))?.into(),
        )))
    }

    /// Computes the facts and the title from a call's arguments and the result of its lookup.
    pub(super) fn compute(
        &self,
        args: &Value,
        lookup: Option<&Value>,
    ) -> Result<CallFacts, String> {
        let variables = Variables::new(args).with("lookup", lookup);
        let values = Value::from(evaluate_all("fact", &self.facts, &variables)?);
        let variables = variables.with("facts", Some(&values));
        let render = |piece: &TitlePiece| match piece {
            TitlePiece::Text(text) => Ok(text.clone()),
            TitlePiece::Value(expression) => match expression.evaluate(&variables) {
                Ok(Value::String(text)) => Ok(text),
                Ok(value) => Ok(value.to_string()),
                Err(cause) => Err(format!("the tool's title failed: {cause}")),
            },
        };
        let title: String = self.title.iter().map(render).collect::<Result<_, _>>()?;
        Ok(CallFacts { values, title: Some(title).filter(|title| !title.is_empty()) })
    }
}

/// Evaluates each expression. `kind` says what the expressions are, for error messages.
fn evaluate_all(
    kind: &str,
    expressions: &NamedExpressions,
    variables: &Variables,
) -> Result<Map<String, Value>, String> {
    let value = |(name, expression): &(String, Expression)| match expression.evaluate(variables) {
        Ok(value) => Ok((name.clone(), value)),
        Err(cause) => Err(format!("the {kind} `{name}` failed: {cause}")),
    };
    expressions.iter().map(value).collect()
}

/// Parses a title template, such as `Cancel {args.id}`.
fn parse_title(title: &SpannedText, variables: &[&str]) -> Result<Vec<TitlePiece>, Diagnostic> {
    let mut parts = title.get_ref().split('{');
    let mut pieces = Vec::from_iter(parts.next().map(|text| TitlePiece::Text(text.to_owned())));
    for part in parts {
        let (expression, text) = part.split_once('}').ok_or_else(|| {
            Diagnostic::new(title.span(), "a `{` in the title is not closed")
                .with_help("write each value as in `Cancel {args.id}`")
        })?;
        pieces.push(TitlePiece::Value(Expression::compile(expression, title.span(), variables)?));
        pieces.push(TitlePiece::Text(text.to_owned()));
    }
    Ok(pieces)
}
