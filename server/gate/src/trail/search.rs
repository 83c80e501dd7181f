//! Searches of the trail, for its page and for a card.

use countersign_core::action::Action;
use countersign_core::log::Entry;
use countersign_core::term::QUARTER_MILLIS;
use countersign_store::{Locator, Placed};
use countersign_types::audit::{Filter, Trail, TrailRow};
use countersign_types::view::{Earlier, Person};
use countersign_types::{Facet, Timestamp};
use futures_util::TryStreamExt;
use serde_json::Value;

use super::index::latest;
use super::period::{Period, Zone};
use crate::{Error, Gate, Result, views};

const ROWS_PER_PAGE: u64 = 50;
const EARLIER: u64 = 5;

pub(crate) fn replay(story: &[Placed]) -> Option<Action> {
    Action::replay(story.iter().map(|it| &it.entry)).ok()
}

impl Gate {
    /// The latest that the filter finds before the place `before`.
    pub async fn trail(
        &self,
        viewer: &Person,
        filter: Filter,
        before: Option<u64>,
    ) -> Result<Trail> {
        views::check_may_read(viewer)?;
        let empty = Trail {
            filter,
            period: String::new(),
            found: 0,
            rows: Vec::new(),
            older: None,
            fault: None,
        };
        match self.search(viewer, &empty, before).await {
            Err(Error::Invalid(why)) => Ok(Trail { fault: Some(why), ..empty }),
            trail => trail,
        }
    }

    async fn search(&self, viewer: &Person, empty: &Trail, before: Option<u64>) -> Result<Trail> {
        let (zone, period) =
            (Zone::named(&empty.filter.zone)?, Period::of(&empty.filter, self.now())?);
        let index = self.index(&viewer.tenant).await?;
        let mut places = index.find(&empty.filter.terms, period).await?;
        let found = places.len();
        places.remove_range(before.unwrap_or(u64::MAX)..);
        let (left, places) = (places.len(), latest(places, ROWS_PER_PAGE));
        let older = places.min().filter(|_| left > ROWS_PER_PAGE);
        let mut rows: Vec<_> = index
            .stories(places)
            .try_filter_map(|story| std::future::ready(Ok(row(&story, &zone))))
            .try_collect()
            .await?;
        rows.reverse();
        Ok(Trail { period: widened(period).in_words(&zone), found, rows, older, ..empty.clone() })
    }

    /// The latest actions of the same run before this one, oldest first.
    pub(crate) async fn earlier(&self, action: &Action) -> Result<Vec<Earlier>> {
        let envelope = action.envelope();
        let (tenant, Some(run)) = (&envelope.tenant, &envelope.run) else { return Ok(Vec::new()) };
        let mut index = self.index(tenant).await?;
        let own = self.store().first_id(tenant, action.id()).await?.unwrap_or_default();
        index.among.end = Locator::default()
            .place_of(self.store(), tenant, own)
            .await?
            .unwrap_or(index.among.end);
        let terms = [(Facet::Run, run.clone()), (Facet::Agent, envelope.agent.clone())];
        let stories = index.stories(latest(index.find(&terms, Period::ALL).await?, EARLIER));
        let earlier = |it: Action| Earlier {
            id: it.id(),
            title: views::title(&it),
            status: it.status(),
            at: it.id().time(),
        };
        stories
            .try_filter_map(|story| std::future::ready(Ok(replay(&story).map(earlier))))
            .try_collect()
            .await
    }
}

/// To whole quarters of an hour, which is all that the index knows of time.
fn widened(Period { since, until }: Period) -> Period {
    let down = |time: i64| Timestamp(time - time.rem_euclid(QUARTER_MILLIS));
    let until = until.0.checked_add(QUARTER_MILLIS - 1).map_or(until, down);
    Period { since: down(since.0), until }
}

fn row(story: &[Placed], zone: &Zone) -> Option<TrailRow> {
    let (first, last) = (&story.first()?.entry, &story.last()?.entry);
    let action = first.step.map(|(id, _)| id).zip(last.status());
    let row = TrailRow {
        when: zone.show(first.at),
        action,
        title: String::new(),
        agent: String::new(),
        people: Vec::new(),
    };
    Some(match (first.step, replay(story)) {
        (_, Some(action)) => TrailRow {
            title: views::title(&action),
            agent: format!("{} · {}", action.envelope().agent, action.envelope().role),
            people: action
                .steps()
                .flat_map(|step| step.detail.by.iter().chain(&step.detail.granted_by))
                .cloned()
                .chain(action.reviewers().map(ToString::to_string))
                .collect(),
            ..row
        },
        (Some(_), None) if first.is_erased() => {
            TrailRow { title: "An action that has been erased".to_owned(), ..row }
        }
        (Some(_), None) => {
            TrailRow { title: "An action whose record has been altered".to_owned(), ..row }
        }
        (None, None) => {
            let (title, by) = describe(first);
            TrailRow { title, people: Vec::from_iter(by), ..row }
        }
    })
}

/// An entry that is no step, and who made it.
pub(super) fn describe(entry: &Entry) -> (String, Option<String>) {
    let payload: Value = serde_json::from_str(&entry.payload).unwrap_or_default();
    let about = [
        "/person/name",
        "/agent/name",
        "/agent",
        "/parent/name",
        "/target",
        "/text",
        "/connector",
        "/version",
        "/entries",
    ];
    let about = about.iter().find_map(|pointer| payload.pointer(pointer));
    let about = about.map(|it| format!(": {}", it.as_str().map_or(it.to_string(), str::to_owned)));
    let by = payload.get("by").and_then(Value::as_str).map(str::to_owned);
    (format!("{}{}", entry.kind, about.unwrap_or_default()), by)
}
