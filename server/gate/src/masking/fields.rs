//! Lists every stored text that can hold what an agent or a target said. Masking and restoring
//! both go through these lists, so that they cannot disagree.

use countersign_core::action::{Action, Detail, Proposal};
use countersign_core::envelope::Versions;
use countersign_core::grant::{Need, Terms};
use countersign_types::{Change, Inference, Preview, Source, Validation};
use serde_json::value::RawValue;

use crate::{Answer, Citation};

/// What masks or restores each kind of text. A method that returns `None` leaves its text as it is.
pub(crate) trait Visitor {
    fn text(&mut self, text: &mut String);
    fn resource(&mut self, name: &mut String);
    fn json(&mut self, json: &str) -> Option<String>;
    /// Handles the hashes of contents in a text that has been through `text` or `json`.
    fn digests(&mut self, text: &str) -> Option<String>;
    fn diff(&mut self, change: &mut Change);
}

/// Something with texts that can hold credentials.
pub(crate) trait Fields {
    fn visit(&mut self, visitor: &mut impl Visitor);
}

impl Fields for String {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        visitor.text(self);
    }
}

impl<T: Fields> Fields for Option<T> {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.iter_mut().for_each(|item| item.visit(visitor));
    }
}

impl<T: Fields> Fields for Vec<T> {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.iter_mut().for_each(|item| item.visit(visitor));
    }
}

impl Fields for Box<RawValue> {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        let changed = visitor.json(self.get());
        let changed = visitor.digests(changed.as_deref().unwrap_or(self.get())).or(changed);
        if let Some(text) = changed {
            // Only the insides of strings have changed. If that broke the JSON, none of it is kept.
            *self = RawValue::from_string(text).unwrap_or_default();
        }
    }
}

impl Fields for Versions {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        let visit = |(mut target, mut version)| {
            visitor.text(&mut target);
            with_digests(&mut version, visitor);
            (target, version)
        };
        *self = std::mem::take(self).into_iter().map(visit).collect();
    }
}

impl Fields for Terms {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        let visit = |mut need: Need| {
            need.resource.iter_mut().for_each(|name| visitor.resource(name));
            need
        };
        self.needs = std::mem::take(&mut self.needs).into_iter().map(visit).collect();
    }
}

impl Fields for Preview {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        if let Source::Supplied(json) = &mut self.source {
            json_text(json, visitor);
        }
        if let Some(brief) = &mut self.brief {
            json_text(&mut brief.facts, visitor);
            brief.lookup.iter_mut().for_each(|(_, result)| json_text(result, visitor));
        }
        self.title.visit(visitor);
        self.cautions.visit(visitor);
        self.destinations.visit(visitor);
        for (_, value) in self.lists.iter_mut().flat_map(|list| &mut list.items) {
            visitor.text(value);
        }
        for column in self.records.iter_mut().flat_map(|records| &mut records.columns) {
            column.formula.visit(visitor);
        }
        for change in &mut self.changes {
            visitor.diff(change);
            change.path.visit(visitor);
            change.moves_to.visit(visitor);
            change.notes.iter_mut().for_each(|note| with_digests(note, visitor));
        }
    }
}

impl Fields for Inference {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.premise.visit(visitor);
        self.conclusion.visit(visitor);
        self.sources.visit(visitor);
    }
}

impl Fields for Validation {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.feedback.visit(visitor);
        self.evidence.visit(visitor);
    }
}

/// The arguments are left out, since they are masked before anything else.
impl Fields for Proposal {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.preview.visit(visitor);
        self.agent_says.visit(visitor);
        self.steps.visit(visitor);
        self.validations.visit(visitor);
        self.why.visit(visitor);
        for name in self.envelope.resources.iter_mut().chain(&mut self.at_issue) {
            visitor.resource(name);
        }
        self.envelope.terms.visit(visitor);
        self.envelope.versions.visit(visitor);
    }
}

impl Fields for Detail {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.message.visit(visitor);
        self.changed.visit(visitor);
        self.escalation.visit(visitor);
        self.result.visit(visitor);
        self.undo.visit(visitor);
        self.leaves.visit(visitor);
        self.trace.iter_mut().for_each(|trace| with_digests(trace, visitor));
        if let Some(revision) = &mut self.revision {
            json_value(&mut revision.changes, visitor);
        }
    }
}

impl Fields for Action {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.proposal.args.visit(visitor);
        self.proposal.visit(visitor);
        self.details_mut().for_each(|detail| detail.visit(visitor));
    }
}

impl Fields for Answer {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.message.visit(visitor);
        self.result.visit(visitor);
        if let Some(revision) = &mut self.revision {
            json_value(&mut revision.changes, visitor);
        }
    }
}

impl Fields for Citation {
    fn visit(&mut self, visitor: &mut impl Visitor) {
        self.source.visit(visitor);
        self.quote.visit(visitor);
    }
}

fn with_digests(text: &mut String, visitor: &mut impl Visitor) {
    visitor.text(text);
    if let Some(changed) = visitor.digests(text) {
        *text = changed;
    }
}

fn json_text(json: &mut String, visitor: &mut impl Visitor) {
    if let Some(changed) = visitor.json(json) {
        *json = changed;
    }
}

fn json_value(value: &mut serde_json::Value, visitor: &mut impl Visitor) {
    if let Some(changed) = visitor.json(&value.to_string()) {
        *value = serde_json::from_str(&changed).unwrap_or_default();
    }
}
