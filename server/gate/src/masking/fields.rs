//! Lists every stored text that can contain something that an agent or a target sent.
//!
//! Masking and restoring both use these lists, so they always cover the same texts.

use countersign_core::action::{Action, Proposal, StepDetail};
use countersign_core::envelope::Versions;
use countersign_core::grant::{ApprovalNeed, GrantTerms};
use countersign_protocol::{Answer, Citation};
use countersign_types::{FileChange, Inference, Preview, PreviewSource, ResourceName, Validation};
use serde_json::value::RawValue;

/// Masks or restores each kind of text. A method that returns `None` leaves its text unchanged.
pub(crate) trait TextVisitor {
    fn text(&mut self, text: &mut String);
    fn resource(&mut self, name: &mut ResourceName);
    fn json(&mut self, json: &str) -> Option<String>;
    /// Handles the content hashes in a text that `text` or `json` has already visited.
    fn digests(&mut self, text: &str) -> Option<String>;
    fn diff(&mut self, change: &mut FileChange);
}

/// A value with texts that can contain credentials.
pub(crate) trait Maskable {
    fn visit(&mut self, visitor: &mut impl TextVisitor);
}

impl Maskable for String {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        visitor.text(self);
    }
}

impl<T: Maskable> Maskable for Option<T> {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.iter_mut().for_each(|item| item.visit(visitor));
    }
}

impl<T: Maskable> Maskable for Vec<T> {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.iter_mut().for_each(|item| item.visit(visitor));
    }
}

impl Maskable for Box<RawValue> {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        let changed = visitor.json(self.get());
        let changed = visitor.digests(changed.as_deref().unwrap_or(self.get())).or(changed);
        if let Some(text) = changed {
            // Only the contents of strings have changed. If that made the JSON invalid, store
            // `null` in its place.
            *self = RawValue::from_string(text).unwrap_or_default();
        }
    }
}

impl Maskable for Versions {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        let visit = |(mut target, mut version)| {
            visitor.text(&mut target);
            visit_text_and_digests(&mut version, visitor);
            (target, version)
        };
        *self = std::mem::take(self).into_iter().map(visit).collect();
    }
}

impl Maskable for GrantTerms {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        let visit = |mut need: ApprovalNeed| {
            need.resource.iter_mut().for_each(|name| visitor.resource(name));
            need
        };
        self.needs = std::mem::take(&mut self.needs).into_iter().map(visit).collect();
    }
}

impl Maskable for Preview {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        if let PreviewSource::Supplied(json) = &mut self.source {
            visit_json_text(json, visitor);
        }
        if let Some(brief) = &mut self.tool_facts {
            visit_json_text(&mut brief.facts, visitor);
            brief.lookup.iter_mut().for_each(|(_, result)| visit_json_text(result, visitor));
        }
        self.title.visit(visitor);
        self.cautions.visit(visitor);
        self.destinations.visit(visitor);
        for (_, value) in self.lists.iter_mut().flat_map(|list| &mut list.items) {
            visitor.text(value);
        }
        for column in self.table_changes.iter_mut().flat_map(|records| &mut records.columns) {
            column.formula.visit(visitor);
        }
        for change in &mut self.changes {
            visitor.diff(change);
            change.path.visit(visitor);
            change.moves_to.visit(visitor);
            change.notes.iter_mut().for_each(|note| visit_text_and_digests(note, visitor));
        }
    }
}

impl Maskable for Inference {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.premise.visit(visitor);
        self.conclusion.visit(visitor);
        self.sources.visit(visitor);
    }
}

impl Maskable for Validation {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.feedback.visit(visitor);
        self.evidence.visit(visitor);
    }
}

/// The arguments are not visited here, because they are masked before everything else.
impl Maskable for Proposal {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.preview.visit(visitor);
        self.agent_says.visit(visitor);
        self.reasoning_steps.visit(visitor);
        self.validations.visit(visitor);
        self.why.visit(visitor);
        for name in self.envelope.resources.iter_mut().chain(&mut self.flagged_resources) {
            visitor.resource(name);
        }
        self.envelope.terms.visit(visitor);
        self.envelope.versions.visit(visitor);
    }
}

impl Maskable for StepDetail {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.message.visit(visitor);
        self.stale_cause.visit(visitor);
        self.escalation_note.visit(visitor);
        self.result.visit(visitor);
        self.undo.visit(visitor);
        self.versions_after.visit(visitor);
        self.target_change_id.iter_mut().for_each(|trace| visit_text_and_digests(trace, visitor));
        if let Some(revision) = &mut self.revision {
            visit_json_value(&mut revision.changes, visitor);
        }
    }
}

impl Maskable for Action {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.proposal.args.visit(visitor);
        self.proposal.visit(visitor);
        self.details_mut().for_each(|detail| detail.visit(visitor));
    }
}

impl Maskable for Answer {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.message.visit(visitor);
        self.result.visit(visitor);
        if let Some(revision) = &mut self.revision {
            visit_json_value(&mut revision.changes, visitor);
        }
    }
}

impl Maskable for Citation {
    fn visit(&mut self, visitor: &mut impl TextVisitor) {
        self.source.visit(visitor);
        self.quote.visit(visitor);
    }
}

fn visit_text_and_digests(text: &mut String, visitor: &mut impl TextVisitor) {
    visitor.text(text);
    if let Some(changed) = visitor.digests(text) {
        *text = changed;
    }
}

fn visit_json_text(json: &mut String, visitor: &mut impl TextVisitor) {
    if let Some(changed) = visitor.json(json) {
        *json = changed;
    }
}

fn visit_json_value(value: &mut serde_json::Value, visitor: &mut impl TextVisitor) {
    if let Some(changed) = visitor.json(&value.to_string()) {
        *value = serde_json::from_str(&changed).unwrap_or_default();
    }
}
