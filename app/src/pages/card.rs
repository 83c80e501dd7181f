//! The card of one action.
//!
//! A card says what will change, how much, where, whether it can be undone, who asks, why a person
//! is needed and how long they have. The evidence follows, and the agent's own words come last.

use countersign_types::format::{format_count, format_number};
use countersign_types::view::{Card, CardStatus, EarlierAction};
use countersign_types::{Class, GoAhead, PreviewSource, Timestamp, UndoSupport};
use leptos::prelude::*;

use super::elements::{format_age, status_badge, text_with_code};
use super::queue::heading;
use super::{CardQuery, evidence, validations};
use crate::islands::{RevealSecrets, TimeLeft};
use crate::widgets::{class_badge, escaped, text};

const MAX_SHOWN_DESTINATIONS: usize = 20;

/// Where a card stands on its page.
#[derive(Clone, Copy, PartialEq)]
pub enum CardPlacement {
    /// The page's URL names this action, so the card has the main heading.
    Main,
    /// The page is the queue, and the card is shown beside it.
    BesideQueue,
    /// The card is one of several in a batch review.
    InBatch,
}

/// What a card needs to know about the page that it is on.
pub struct CardContext<'a> {
    pub now: Timestamp,
    pub placement: CardPlacement,
    pub query: &'a CardQuery,
}

/// Renders a card, with `footer` below its body.
pub fn card(
    card: &Card,
    card_status: &CardStatus,
    context: CardContext<'_>,
    footer: AnyView,
) -> AnyView {
    let CardContext { now, placement, query } = context;
    let why = if card.required_approvers.is_empty() {
        format!("Rule: {}", card.why)
    } else {
        format!("Needs {}: {}", card.required_approvers, card.why)
    };
    let agent_words = (card.agent_says.is_some() || !card.reasoning.is_empty()).then(|| {
        view! {
            <section class="says">
                <h3>"The agent says " <span class="note">"unverified"</span></h3>
                {card.agent_says.as_ref().map(|says| view! { <p>{escaped(says, &['\n'])}</p> })}
                {validations::reasoning_steps(&card.reasoning)}
            </section>
        }
    });
    let cautions = card.preview.iter().flat_map(|preview| &preview.cautions);
    let undo_link = card.undoes.map(|id| view! { <li>"reverses " <a href=format!("/actions/{id}")>"an earlier action"</a></li> });
    let go_ahead_link = match go_ahead(card) {
        Some(GoAhead::Given(id)) => Some(
            view! { <li>"previewed with " <a href=format!("/actions/{id}")>"a go-ahead"</a></li> },
        ),
        _ => None,
    };
    let grants = card
        .grants
        .iter()
        .map(|id| view! { <li>"under " <a href=format!("/actions/{id}")>"a grant"</a></li> });
    let run_link = card.run.as_ref().map(
        |_| view! { <li><a href=card.run_link.clone()>"other waiting actions of this run"</a></li> },
    );
    let edited = card.revises.as_ref().map(|(id, by)| {
        view! { <p class="caution">{text(by)} " edited the arguments of " <a href=format!("/actions/{id}")>"the agent's own call"</a> "."</p> }
    });
    let repeated = card.repeats.map(|id| {
        view! { <p class="caution">"This may be a retry of " <a href=format!("/actions/{id}")>"an identical call"</a> " that has succeeded. If you approve it, the call runs a second time."</p> }
    });
    let secrets = card.may_reveal.map(|may_reveal| {
        let id = card.id;
        view! {
            <div class="line-up secrets">
                <span class="note">"This call's secrets are masked, but the signature still covers them. Evidence that matches a secret is shown as [secret]. Revealing them is logged."</span>
                {may_reveal.then(|| view! { <RevealSecrets id /> })}
            </div>
        }
    });
    let credentials = card.shows_credentials.filter(|_| secrets.is_none()).map(|is_shown| {
        let note = if is_shown {
            "This call has credentials in it. You see them because you may sign it. The log has placeholders instead."
        } else {
            "Credentials in this call are shown as [redacted …]. Only people who may sign the call can see them, and only while it waits."
        };
        view! { <div class="line-up secrets"><span class="note">{note}</span></div> }
    });
    let card_status = card_status.clone();
    view! {
        <article class="panel card">
            <div class="body">
                <p class="why">{card.class.map(class_badge)} <span>{text_with_code(&why)}</span></p>
                {heading(placement == CardPlacement::Main, text(&card.title))}
                <ul class="who">{origin_items(card)} {undo_link} {go_ahead_link} {grants.collect_view()} {run_link} <li><a href=format!("/audit/{}", card.id)>"audit record"</a></li></ul>
                <div class="figures">
                    {size_figure(card)} {touched_figure(card)} {undo_figure(card)}
                    <div><TimeLeft card_status now /></div>
                </div>
                {cautions.map(|caution| view! { <p class="caution">{text_with_code(caution)}</p> }).collect_view()}
                {edited}
                {repeated}
                {destinations(&card.destinations)}
                {validations::section(card)}
                {evidence::sections(card, placement, query)}
                {secrets}
                {credentials}
                {earlier_actions(&card.earlier, now)}
                {agent_words}
            </div>
            <footer class="decision">{footer}</footer>
        </article>
    }
    .into_any()
}

fn destinations(all: &[String]) -> Option<AnyView> {
    let shown = all
        .iter()
        .take(MAX_SHOWN_DESTINATIONS)
        .map(|destination| view! { <code>{text(destination)}</code> " " });
    let more = all
        .len()
        .checked_sub(MAX_SHOWN_DESTINATIONS + 1)
        .map(|more| format!("and {} more, under Resources", more + 1));
    (!all.is_empty()).then(|| view! { <p class="outbound"><strong>"Goes to "</strong> {shown.collect_view()} {more}</p> }.into_any())
}

fn earlier_actions(actions: &[EarlierAction], now: Timestamp) -> Option<AnyView> {
    let item = |action: &EarlierAction| {
        view! {
            <li class="line-up">
                <span>{status_badge(action.status)} " " <a href=format!("/actions/{}", action.id)>{text(&action.title)}</a></span>
                <span class="note">{format_age(action.at, now)}</span>
            </li>
        }
    };
    let list = actions.iter().map(item).collect_view();
    (!actions.is_empty()).then(|| view! { <details class="evidence" open><summary>"Earlier in this run"</summary><ol>{list}</ol></details> }.into_any())
}

/// Renders where the action runs and who asks for it. Each name has its own list item, so that a
/// crafted name cannot pass for the next item.
fn origin_items(card: &Card) -> AnyView {
    let facts = [
        ("", Some(card.location.as_str())),
        ("tool ", Some(card.tool.as_str())),
        (if card.is_from_agent { "agent " } else { "proposed by " }, Some(card.agent.as_str())),
        ("role ", card.is_from_agent.then_some(card.role.as_str())),
        ("claims to act for ", card.on_behalf_of.as_deref()),
        ("run ", card.run.as_deref()),
        ("turn ", card.turn.as_deref()),
    ];
    let item = |(label, value): (&'static str, Option<&str>)| {
        let label = Some(label).filter(|label| !label.is_empty());
        value.map(|value| view! { <li>{label} <span>{text(value)}</span></li> })
    };
    facts.into_iter().filter_map(item).collect_view().into_any()
}

/// Renders one of the headline figures at the top of a card.
fn figure(label: &str, value: &str, note: &str) -> AnyView {
    let [label, value, note] = [label, value, note].map(str::to_owned);
    view! { <div><span class="label">{label}</span> <strong>{value}</strong> <span class="note">{note}</span></div> }
        .into_any()
}

fn go_ahead(card: &Card) -> Option<GoAhead> {
    card.preview.as_ref()?.go_ahead
}

/// Renders how large the change is, and who counted it.
fn size_figure(card: &Card) -> AnyView {
    if let Some(GoAhead::Asked { rows: rows @ 1.. }) = go_ahead(card) {
        return figure(
            "Rows",
            &format!("About {}", format_number(rows)),
            "estimated, not measured yet",
        );
    }
    match card.preview.as_ref().and_then(|preview| Some((preview.count.as_ref()?, &preview.source)))
    {
        Some((count, PreviewSource::Measured)) => figure(
            &format!("{}s", count.unit),
            &format_number(count.number),
            "measured by the gate",
        ),
        Some((count, PreviewSource::Supplied(_))) => figure(
            &format!("{}s", count.unit),
            &format_number(count.number),
            "supplied by the caller",
        ),
        None if !card.lookup.is_empty() => {
            figure("Target", "Looked up", "and checked again at commit")
        }
        None => figure("Effect", "Unknown", "not measured"),
    }
}

/// Renders what the change touches: tables, lines of files, or the resources that the call names.
fn touched_figure(card: &Card) -> AnyView {
    let table_changes = || card.preview.iter().flat_map(|preview| &preview.table_changes);
    let tables: std::collections::BTreeSet<_> =
        table_changes().map(|change| &change.table).collect();
    if !tables.is_empty() {
        let indirect =
            table_changes().filter(|table| table.is_indirect).map(|table| table.count).sum();
        return figure(
            "Tables",
            &format_number(tables.len() as u64),
            &format!("{} by cascade or trigger", format_count(indirect, "row")),
        );
    }
    let changes = card.preview.iter().flat_map(|preview| &preview.changes);
    match changes
        .fold((0, 0), |(added, removed), change| (added + change.added, removed + change.removed))
    {
        (0, 0) => {
            figure("Resources", &format_number(card.resources.len() as u64), "named in the call")
        }
        (added, removed) => figure(
            "Diff",
            &format!("+{} −{}", format_number(added), format_number(removed)),
            "lines added and removed",
        ),
    }
}

/// Renders whether and how the action can be undone.
fn undo_figure(card: &Card) -> AnyView {
    let (value, note) = match card.preview.as_ref().map(|preview| preview.undo) {
        _ if card.class == Some(Class::Read) => ("Not needed", "the call only reads"),
        _ if matches!(go_ahead(card), Some(GoAhead::Asked { .. })) => {
            ("Not needed", "a preview is rolled back")
        }
        Some(UndoSupport::Restorable)
            if card
                .preview
                .as_ref()
                .is_some_and(|preview| preview.source != PreviewSource::Measured) =>
        {
            ("Available", "the caller saves the old contents on its machine")
        }
        Some(UndoSupport::Compensable) => {
            ("By a second request", "others may already have seen the first")
        }
        Some(UndoSupport::Restorable) => ("Available", "the gate saves the old contents"),
        Some(UndoSupport::TooLarge) => ("None", "the old contents are too large to save"),
        Some(UndoSupport::Unavailable) | None => ("None", "the gate cannot undo this"),
    };
    figure("Undo", value, note)
}
