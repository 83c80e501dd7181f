//! One action: what will change, how much, where, whether it can be undone, who asks, why it
//! needs a person and how long they have. Then the evidence, and last the agent's own words.

use countersign_types::view::{Card, Earlier, Standing};
use countersign_types::words::{counted, grouped};
use countersign_types::{Class, GoAhead, Source, Timestamp, Undo};
use leptos::prelude::*;

use super::parts::{ago, status, with_code};
use super::queue::heading;
use super::{Pages, evidence, validations};
use crate::islands::{Reveal, TimeLeft};
use crate::marks::{class_badge, escaped, text};

const SHOWN_DESTINATIONS: usize = 20;

/// What a card is to its page.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Subject,
    BesideQueue,
    Among,
}

pub fn card(
    card: &Card,
    standing: &Standing,
    now: Timestamp,
    (setting, pages): (Setting, &Pages),
    footer: AnyView,
) -> AnyView {
    let why = match card.needs.is_empty() {
        true => format!("Rule: {}", card.why),
        false => format!("Needs {}: {}", card.needs, card.why),
    };
    let says = (card.agent_says.is_some() || !card.steps.is_empty()).then(|| {
        view! {
            <section class="says">
                <h3>"The agent says " <span class="note">"unverified"</span></h3>
                {card.agent_says.as_ref().map(|says| view! { <p>{escaped(says, &['\n'])}</p> })}
                {validations::steps(&card.steps)}
            </section>
        }
    });
    let cautions = card.preview.iter().flat_map(|preview| &preview.cautions);
    let undone = card.undoes.map(|id| view! { <li>"reverses " <a href=format!("/actions/{id}")>"an earlier action"</a></li> });
    let allowed = match go_ahead(card) {
        Some(GoAhead::Given(id)) => Some(
            view! { <li>"previewed with " <a href=format!("/actions/{id}")>"a go-ahead"</a></li> },
        ),
        _ => None,
    };
    let grants = card
        .grants
        .iter()
        .map(|id| view! { <li>"under " <a href=format!("/actions/{id}")>"a grant"</a></li> });
    let others = card.run.as_ref().map(
        |_| view! { <li><a href=card.run_link.clone()>"what else this run waits for"</a></li> },
    );
    let edited = card.revises.as_ref().map(|(id, by)| {
        view! { <p class="caution">{text(by)} " edited the arguments of " <a href=format!("/actions/{id}")>"the agent's own call"</a> "."</p> }
    });
    let repeated = card.repeats.map(|id| {
        view! { <p class="caution">"This may be a retry of " <a href=format!("/actions/{id}")>"an identical call"</a> " that has succeeded. To approve it is to run it a second time."</p> }
    });
    let secrets = card.may_reveal.map(|may_reveal| {
        let id = card.id;
        view! {
            <div class="line-up secrets">
                <span class="note">"Its secrets are masked, and the signature still binds them. Evidence that matches one reads [secret]. Revealing them is logged."</span>
                {may_reveal.then(|| view! { <Reveal id /> })}
            </div>
        }
    });
    let credentials = card.shows_credentials.filter(|_| secrets.is_none()).map(|is_shown| {
        let note = match is_shown {
            true => "This call has credentials in it. You see them because you may sign it. The log has placeholders instead.",
            false => "Credentials in this call read [redacted …]. Only those who may sign it see them, while it waits.",
        };
        view! { <div class="line-up secrets"><span class="note">{note}</span></div> }
    });
    let standing = standing.clone();
    view! {
        <article class="panel card">
            <div class="body">
                <p class="why">{card.class.map(class_badge)} <span>{with_code(&why)}</span></p>
                {heading(setting == Setting::Subject, text(&card.title))}
                <ul class="who">{who(card)} {undone} {allowed} {grants.collect_view()} {others} <li><a href=format!("/audit/{}", card.id)>"its record"</a></li></ul>
                <div class="figures">
                    {size(card)} {touched(card)} {undo(card)}
                    <div><TimeLeft standing now /></div>
                </div>
                {cautions.map(|caution| view! { <p class="caution">{with_code(caution)}</p> }).collect_view()}
                {edited}
                {repeated}
                {destinations(&card.destinations)}
                {validations::section(card)}
                {evidence::sections(card, setting, pages)}
                {secrets}
                {credentials}
                {earlier(&card.earlier, now)}
                {says}
            </div>
            <footer class="decision">{footer}</footer>
        </article>
    }
    .into_any()
}

fn destinations(all: &[String]) -> Option<AnyView> {
    let shown = all.iter().take(SHOWN_DESTINATIONS).map(|it| view! { <code>{text(it)}</code> " " });
    let more = all
        .len()
        .checked_sub(SHOWN_DESTINATIONS + 1)
        .map(|more| format!("and {} more, under Resources", more + 1));
    (!all.is_empty()).then(|| view! { <p class="outbound"><strong>"Goes to "</strong> {shown.collect_view()} {more}</p> }.into_any())
}

fn earlier(actions: &[Earlier], now: Timestamp) -> Option<AnyView> {
    let item = |it: &Earlier| {
        view! {
            <li class="line-up">
                <span>{status(it.status)} " " <a href=format!("/actions/{}", it.id)>{text(&it.title)}</a></span>
                <span class="note">{ago(it.at, now)}</span>
            </li>
        }
    };
    let list = actions.iter().map(item).collect_view();
    (!actions.is_empty()).then(|| view! { <details class="evidence" open><summary>"Earlier in this run"</summary><ol>{list}</ol></details> }.into_any())
}

/// Each name stands in its own item, so that none can pass for the next.
fn who(card: &Card) -> AnyView {
    let facts = [
        ("", Some(&card.place)),
        ("tool ", Some(&card.tool)),
        ("agent ", Some(&card.agent)),
        ("role ", Some(&card.role)),
        ("claims to act for ", card.on_behalf_of.as_ref()),
        ("run ", card.run.as_ref()),
        ("turn ", card.turn.as_ref()),
    ];
    let item = |(label, value): (&'static str, Option<&String>)| {
        let label = Some(label).filter(|label| !label.is_empty());
        value.map(|value| view! { <li>{label} <span>{text(value)}</span></li> })
    };
    facts.into_iter().filter_map(item).collect_view().into_any()
}

fn figure(label: &str, value: &str, note: &str) -> AnyView {
    let [label, value, note] = [label, value, note].map(str::to_owned);
    view! { <div><span class="label">{label}</span> <strong>{value}</strong> <span class="note">{note}</span></div> }
        .into_any()
}

fn go_ahead(card: &Card) -> Option<GoAhead> {
    card.preview.as_ref()?.go_ahead
}

fn size(card: &Card) -> AnyView {
    if let Some(GoAhead::Asked { rows: rows @ 1.. }) = go_ahead(card) {
        return figure("Rows", &format!("About {}", grouped(rows)), "estimated, not measured yet");
    }
    match card.preview.as_ref().and_then(|preview| Some((preview.count.as_ref()?, &preview.source)))
    {
        Some((count, Source::Measured)) => {
            figure(&format!("{}s", count.unit), &grouped(count.number), "measured by the gate")
        }
        Some((count, Source::Supplied(_))) => {
            figure(&format!("{}s", count.unit), &grouped(count.number), "supplied by the caller")
        }
        None if !card.lookup.is_empty() => {
            figure("Target", "Looked up", "and checked again at commit")
        }
        None => figure("Effect", "Unknown", "not measured"),
    }
}

fn touched(card: &Card) -> AnyView {
    let records = || card.preview.iter().flat_map(|preview| &preview.records);
    let tables: std::collections::BTreeSet<_> = records().map(|records| &records.table).collect();
    if !tables.is_empty() {
        let indirect = records().filter(|it| it.is_indirect).map(|it| it.count).sum();
        return figure(
            "Tables",
            &grouped(tables.len() as u64),
            &format!("{} by cascade or trigger", counted(indirect, "row")),
        );
    }
    let changes = card.preview.iter().flat_map(|preview| &preview.changes);
    match changes.fold((0, 0), |(added, removed), c| (added + c.added, removed + c.removed)) {
        (0, 0) => figure("Resources", &grouped(card.resources.len() as u64), "named in the call"),
        (added, removed) => figure(
            "Diff",
            &format!("+{} −{}", grouped(added), grouped(removed)),
            "lines added and removed",
        ),
    }
}

fn undo(card: &Card) -> AnyView {
    let (value, note) = match card.preview.as_ref().map(|preview| preview.undo) {
        _ if card.class == Some(Class::Read) => ("Not needed", "it only reads"),
        _ if matches!(go_ahead(card), Some(GoAhead::Asked { .. })) => {
            ("Not needed", "a preview is rolled back")
        }
        Some(Undo::Kept)
            if card.preview.as_ref().is_some_and(|it| it.source != Source::Measured) =>
        {
            ("Kept", "by the caller, on its machine")
        }
        Some(Undo::Compensable) => ("Afterwards", "it can be reversed, and not unsent"),
        Some(Undo::Kept) => ("Kept", "the gate saves what was there"),
        Some(Undo::TooLarge) => ("None", "what it replaces is too large to keep"),
        Some(Undo::NotKept) | None => ("None", "the gate cannot take this back"),
    };
    figure("Undo", value, note)
}
