//! A tool's `lookup`, `facts` and `title`: what the gate finds out when the arguments say too little.

use serde_json::{Map, Value};

use super::expression::{Expression, Variables};
use super::file::{Text, ToolFile};
use crate::mistake::Mistake;

#[derive(Debug, Default)]
pub struct Briefing {
    lookup: Option<(String, Named)>,
    facts: Named,
    title: Vec<Piece>,
}

type Named = Vec<(String, Expression)>;

#[derive(Debug)]
enum Piece {
    Text(String),
    Value(Expression),
}

#[derive(Debug, Default)]
pub struct Brief {
    pub facts: Map<String, Value>,
    pub title: Option<String>,
}

impl Briefing {
    pub(super) fn new(file: &ToolFile) -> Result<Self, Mistake> {
        let compile = |variables: &'static [&'static str]| {
            move |(name, text): (&String, &Text)| {
                Ok((name.clone(), Expression::new(text.get_ref(), text.span(), variables)?))
            }
        };
        let lookup = file.lookup.as_ref().map(|lookup| {
            let args =
                lookup.args.iter().map(compile(&["args"])).collect::<Result<_, Mistake>>()?;
            Ok((lookup.tool.get_ref().clone(), args))
        });
        let (for_facts, for_title): (&[_], &[_]) = match lookup {
            Some(_) => (&["args", "lookup"], &["args", "facts", "lookup"]),
            None => (&["args"], &["args", "facts"]),
        };
        let title = file.title.as_ref().map(|title| pieces(title, for_title));
        Ok(Self {
            lookup: lookup.transpose()?,
            facts: file.facts.iter().map(compile(for_facts)).collect::<Result<_, Mistake>>()?,
            title: title.transpose()?.unwrap_or_default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.lookup.is_none() && self.facts.is_empty() && self.title.is_empty()
    }

    pub fn lookup_tool(&self) -> Option<&str> {
        self.lookup.as_ref().map(|(tool, _)| tool.as_str())
    }

    /// The read tool to call for these arguments, and what to call it with.
    pub fn lookup(&self, args: &Value) -> Result<Option<(&str, Value)>, String> {
        let Some((tool, named)) = &self.lookup else { return Ok(None) };
        Ok(Some((tool, evaluate("lookup argument", named, &Variables::new(args))?.into())))
    }

    pub fn brief(&self, args: &Value, lookup: Option<&Value>) -> Result<Brief, String> {
        let variables = Variables::new(args).with("lookup", lookup);
        let facts = evaluate("fact", &self.facts, &variables)?;
        let variables = variables.with("facts", Some(&facts.clone().into()));
        let spell = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Value(expression) => match expression.value(&variables) {
                Ok(Value::String(text)) => Ok(text),
                Ok(value) => Ok(value.to_string()),
                Err(cause) => Err(format!("the tool's title failed: {cause}")),
            },
        };
        let title: String = self.title.iter().map(spell).collect::<Result<_, _>>()?;
        Ok(Brief { facts, title: Some(title).filter(|title| !title.is_empty()) })
    }
}

fn evaluate(
    kind: &str,
    named: &Named,
    variables: &Variables,
) -> Result<Map<String, Value>, String> {
    let value = |(name, expression): &(String, Expression)| match expression.value(variables) {
        Ok(value) => Ok((name.clone(), value)),
        Err(cause) => Err(format!("the {kind} `{name}` failed: {cause}")),
    };
    named.iter().map(value).collect()
}

fn pieces(title: &Text, variables: &[&str]) -> Result<Vec<Piece>, Mistake> {
    let mut parts = title.get_ref().split('{');
    let mut pieces = Vec::from_iter(parts.next().map(|text| Piece::Text(text.to_owned())));
    for part in parts {
        let (expression, text) = part.split_once('}').ok_or_else(|| {
            Mistake::new(title.span(), "a `{` in the title is not closed")
                .help("write each value as in `Cancel {args.id}`")
        })?;
        pieces.push(Piece::Value(Expression::new(expression, title.span(), variables)?));
        pieces.push(Piece::Text(text.to_owned()));
    }
    Ok(pieces)
}
