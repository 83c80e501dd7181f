//! A tool's `preview`: which of its arguments say what becomes of the file that it names.

use serde::Deserialize;
use serde_json::Value;

use crate::resource::{Binding, Kind};

/// Each field is the name of an argument.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileEdit {
    pub file: String,
    pub content: Option<String>,
    /// A list whose items each have `old` and `new`.
    pub edits: Option<String>,
    pub old: Option<String>,
    pub new: Option<String>,
    /// Where it is true, every occurrence of `old` is replaced.
    pub all: Option<String>,
}

impl FileEdit {
    /// The error is the likely fix.
    pub(super) fn check(&self, is_upstream: bool, bindings: &[Binding]) -> Result<(), String> {
        let names_file = |it: &Binding| it.yields(Kind::Path) && it.written().0 == self.file;
        match (&self.content, &self.old, &self.new) {
            _ if !is_upstream => Err("it is for the tools of an `mcp` connector".to_owned()),
            _ if !bindings.iter().any(names_file) => {
                Err(format!("add `{} = \"file\"` to its `resources`", self.file))
            }
            (Some(_), None, None) | (None, Some(_), Some(_)) => Ok(()),
            _ => Err("name either `content`, or both `old` and `new`".to_owned()),
        }
    }

    pub fn path<'a>(&self, args: &'a Value) -> Option<&'a str> {
        args.get(&self.file)?.as_str()
    }

    /// What the call makes of `before`. `None` where tools differ, as when `old` is not there once.
    pub fn apply(&self, args: &Value, before: &str) -> Option<String> {
        fn text<'a>(from: &'a Value, name: &Option<String>) -> Option<&'a str> {
            from.get(name.as_ref()?)?.as_str()
        }
        if self.content.is_some() {
            return text(args, &self.content).map(str::to_owned);
        }
        let edits = match &self.edits {
            Some(name) => args.get(name)?.as_array()?.as_slice(),
            None => std::slice::from_ref(args),
        };
        edits.iter().try_fold(before.to_owned(), |file, edit| {
            let (old, new) = (text(edit, &self.old)?, text(edit, &self.new)?);
            let all = self.all.as_ref().is_some_and(|name| edit.get(name) == Some(&true.into()));
            let places = if old.is_empty() { 0 } else { file.matches(old).count() };
            let is_clear = places == 1 && file.find(old) == file.rfind(old) || places > 0 && all;
            let fits = file.len() + places * new.len() <= MAX_RESULT_BYTES;
            // Some tools rewrite line endings as they edit, and some do not.
            let is_plain = [&file, old, new].iter().all(|text| !text.contains('\r'));
            (is_clear && fits && is_plain).then(|| file.replace(old, new))
        })
    }
}

const MAX_RESULT_BYTES: usize = 32 << 20;
