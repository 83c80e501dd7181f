//! A tool's `preview` setting, which lets the gate compute a diff for an MCP tool that edits a
//! file.

use serde::Deserialize;
use serde_json::Value;

use crate::resource::{ArgumentBinding, ResourceKind};

/// Says which arguments of a tool describe its edit. Each field holds the name of an argument.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileEdit {
    /// The argument with the file's path.
    pub file: String,
    /// The argument with the file's whole new content.
    pub content: Option<String>,
    /// The argument with a list of edits, each of which has `old` and `new`.
    pub edits: Option<String>,
    /// The argument with the text to replace.
    pub old: Option<String>,
    /// The argument with the replacement.
    pub new: Option<String>,
    /// The argument that, if true, replaces every occurrence of `old`.
    pub all: Option<String>,
}

impl FileEdit {
    /// Checks that the setting is complete and fits its tool. The error is the likely fix.
    pub(super) fn check(
        &self,
        is_upstream: bool,
        bindings: &[ArgumentBinding],
    ) -> Result<(), String> {
        let names_file = |binding: &ArgumentBinding| {
            binding.can_name(ResourceKind::Path) && binding.to_policy_entry().0 == self.file
        };
        match (&self.content, &self.old, &self.new) {
            _ if !is_upstream => {
                Err("`preview` is only for the tools of an `mcp` connector".to_owned())
            }
            _ if !bindings.iter().any(names_file) => {
                Err(format!("add `{} = \"file\"` to the tool's `resources`", self.file))
            }
            (Some(_), None, None) | (None, Some(_), Some(_)) => Ok(()),
            _ => Err("name either `content`, or both `old` and `new`".to_owned()),
        }
    }

    pub fn path<'a>(&self, args: &'a Value) -> Option<&'a str> {
        args.get(&self.file)?.as_str()
    }

    /// Returns the file's content after the call, given its content `before`.
    ///
    /// Returns `None` if tools differ in what they would do, such as when `old` does not occur
    /// exactly once, or if the result would be too large.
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
            let occurrences = if old.is_empty() { 0 } else { file.matches(old).count() };
            let is_unambiguous =
                occurrences == 1 && file.find(old) == file.rfind(old) || occurrences > 0 && all;
            let fits = file.len() + occurrences * new.len() <= MAX_RESULT_BYTES;
            // Some tools rewrite line endings as they edit, and some do not.
            let has_no_carriage_return = [&file, old, new].iter().all(|text| !text.contains('\r'));
            (is_unambiguous && fits && has_no_carriage_return).then(|| file.replace(old, new))
        })
    }
}

const MAX_RESULT_BYTES: usize = 32 << 20;
