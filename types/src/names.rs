//! The names of tools and resources.
//!
//! Both are stored and hashed as plain strings. Any string is a valid name, because the audit log
//! also records the names in calls that were refused.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::Reason;

/// Defines types that wrap a `String`, and that serialise, compare and sort exactly as it does.
macro_rules! names {
    ($($(#[$doc:meta])* $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// Returns the whole name for editing, so that a secret in it can be masked.
            pub fn as_mut_string(&mut self) -> &mut String {
                &mut self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name)
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.to_owned())
            }
        }

        impl From<$name> for String {
            fn from(name: $name) -> Self {
                name.0
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, other: &str) -> bool {
                self.0 == other
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.0 == *other
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    )+};
}

names! {
    /// The name of a tool. A connector's tools are named `connector_verb`, as in `crm_query`.
    ToolName,
    /// The name of a resource, written `kind:text`, as in `path:src/app.py` or `table:leads`.
    ResourceName,
}

impl ToolName {
    /// Returns the name under which `connector` offers its tool `verb`.
    pub fn new(connector: &str, verb: &str) -> Self {
        Self([connector, "_", verb].concat())
    }

    /// Splits a tool's name into its connector and its verb. A connector's name has no `_`.
    ///
    /// A tool that the caller runs, such as `read_file`, may have the same form. Only the
    /// configuration can say whether the connector exists.
    pub fn split(name: &str) -> Option<(&str, &str)> {
        name.split_once('_')
    }

    /// Returns the name of the connector that would offer this tool. See [`Self::split`].
    pub fn connector(&self) -> Option<&str> {
        Self::split(self).map(|(connector, _)| connector)
    }

    /// Returns the name without its connector, or the whole name if it has none.
    pub fn verb(&self) -> &str {
        Self::split(self).map_or(self.as_str(), |(_, verb)| verb)
    }
}

impl ResourceName {
    pub fn new(kind: ResourceKind, text: &str) -> Self {
        Self([kind.as_str(), ":", text].concat())
    }

    /// Returns the resource's kind, or `None` if the name does not start with a known one.
    pub fn kind(&self) -> Option<ResourceKind> {
        ResourceKind::split(self).map(|(kind, _)| kind)
    }

    pub fn is(&self, kind: ResourceKind) -> bool {
        self.kind() == Some(kind)
    }

    /// Returns the name without its kind, or the whole name if it has no known kind.
    pub fn text(&self) -> &str {
        ResourceKind::split(self).map_or(self.as_str(), |(_, text)| text)
    }

    /// Returns the name without its kind, if the resource is of this `kind`.
    pub fn text_if(&self, kind: ResourceKind) -> Option<&str> {
        self.is(kind).then(|| self.text())
    }
}

/// The kind of a resource, which is the prefix in a name such as `path:src/app.py`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Path,
    Url,
    Name,
    Table,
    Command,
}

impl ResourceKind {
    pub const ALL: [Self; 5] = [Self::Path, Self::Url, Self::Name, Self::Table, Self::Command];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Url => "url",
            Self::Name => "name",
            Self::Table => "table",
            Self::Command => "command",
        }
    }

    /// Splits a resource name or a policy's pattern into its kind and the text after the colon.
    pub fn split(name: &str) -> Option<(Self, &str)> {
        let (prefix, text) = name.split_once(':')?;
        let kind = Self::ALL.into_iter().find(|kind| kind.as_str() == prefix)?;
        Some((kind, text))
    }

    /// Returns whether resources of this kind are arranged in folders, separated by `/`.
    pub fn has_folders(self) -> bool {
        matches!(self, Self::Path | Self::Url)
    }

    /// Returns the reason with which a call is denied for touching a resource of this kind.
    pub fn denial_reason(self) -> Reason {
        match self {
            Self::Path => Reason::ForbiddenPath,
            Self::Url => Reason::ForbiddenUrl,
            Self::Name => Reason::ForbiddenName,
            Self::Table => Reason::ForbiddenTable,
            Self::Command => Reason::ForbiddenCommand,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_name_splits_at_its_first_underscore() {
        let name = ToolName::new("crm", "run_query");
        assert_eq!(name, "crm_run_query");
        assert_eq!((name.connector(), name.verb()), (Some("crm"), "run_query"));

        let name = ToolName::from("Bash");
        assert_eq!((name.connector(), name.verb()), (None, "Bash"));
    }

    #[test]
    fn a_resource_name_splits_at_its_first_colon() {
        let name = ResourceName::new(ResourceKind::Url, "https://docs.test:8080/a");
        assert_eq!(name, "url:https://docs.test:8080/a");
        assert_eq!(name.text_if(ResourceKind::Url), Some("https://docs.test:8080/a"));
        assert_eq!(name.text_if(ResourceKind::Path), None);
    }

    #[test]
    fn a_resource_name_of_no_known_kind_keeps_its_text() {
        for text in ["", "and 3 more", "queue:mail"] {
            let name = ResourceName::from(text);
            assert_eq!((name.kind(), name.text()), (None, text));
        }
    }
}
