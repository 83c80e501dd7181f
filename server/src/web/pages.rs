//! The handlers of the approvers' pages.

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::{CardQuery, PageContent};
use countersign_gate::{Error, Result};
use countersign_types::ActionId;
use countersign_types::view::MAX_BATCH_APPROVALS;

use super::page_request::{self, PageRequest};
use crate::http::Problem;

pub async fn queue(visitor: PageRequest) -> Response {
    visitor.show(load_queue(&visitor, None)).await
}

pub async fn action(visitor: PageRequest) -> Response {
    visitor.show(async { load_queue(&visitor, Some(visitor.action_id()?)).await }).await
}

/// Loads the queue and one card: that of `named`, or else of the action that has waited longest.
async fn load_queue(visitor: &PageRequest, named: Option<ActionId>) -> Result<PageContent> {
    let (gate, viewer, pages) = (visitor.gate(), &visitor.viewer, visitor.query::<CardQuery>()?);
    let update = gate.live_update(viewer, None, &pages.q).await?;
    let card = match (named, update.queue.items.first()) {
        (Some(id), _) => Some(gate.card(viewer, id, pages.rows).await?),
        // One unreadable action must not stop the queue from loading.
        (None, Some(first)) => gate.card(viewer, first.id, None).await.ok(),
        (None, None) => None,
    };
    Ok(PageContent::Queue {
        update,
        card: card.map(Box::new),
        is_about_card: named.is_some(),
        query: Box::new(pages),
    })
}

/// Shows the cards of several actions, to be reviewed together.
pub async fn review(visitor: PageRequest) -> Response {
    let load = async {
        let ids = visitor.query_pairs().into_iter().filter(|(name, _)| name == "action");
        let mut ids: Vec<ActionId> = ids
            .map(|(_, id)| id.parse().map_err(|_| Error::no_such_action()))
            .collect::<Result<_>>()?;
        ids.sort_unstable();
        ids.dedup();
        if ids.len() > MAX_BATCH_APPROVALS {
            return Err(Error::Invalid(format!(
                "select at most {MAX_BATCH_APPROVALS} actions to review together"
            )));
        }
        let mut cards = Vec::new();
        for id in ids {
            cards.push(visitor.gate().card(&visitor.viewer, id, None).await?);
        }
        Ok(PageContent::Review(cards))
    };
    visitor.show(load).await
}

pub async fn edit_form(visitor: PageRequest) -> Response {
    visitor
        .show(async {
            visitor
                .gate()
                .edit_form(&visitor.viewer, visitor.action_id()?)
                .await
                .map(PageContent::Edit)
        })
        .await
}

/// Submits an edit. If the edit is refused, the form is shown again with the values as they were
/// typed.
pub async fn submit_edit(visitor: PageRequest, request: Request) -> Response {
    let (gate, viewer) = (visitor.gate(), &visitor.viewer);
    let attempt = async {
        let mut editing = gate.edit_form(viewer, visitor.action_id()?).await?;
        let values: Vec<_> =
            page_request::read_form(request).await?.into_iter().map(|(_, value)| value).collect();
        let Problem { status, detail } = match gate.edit(viewer, editing.id, &values).await {
            Ok(new) => return Ok(Redirect::to(&format!("/actions/{new}")).into_response()),
            Err(error) => error.into(),
        };
        editing.fields.iter_mut().zip(values).for_each(|(field, typed)| field.value = typed);
        editing.refusal = Some(detail);
        Ok(visitor.show_with_status(status, Ok(PageContent::Edit(editing))).await)
    };
    visitor.respond(attempt).await
}

pub async fn grants(visitor: PageRequest) -> Response {
    visitor
        .show(async { visitor.gate().list_grants(&visitor.viewer).await.map(PageContent::Grants) })
        .await
}

pub async fn people(visitor: PageRequest) -> Response {
    visitor
        .show(async { visitor.gate().members(&visitor.viewer).await.map(PageContent::People) })
        .await
}

pub async fn agents(visitor: PageRequest) -> Response {
    visitor
        .show(async { visitor.gate().agents_page(&visitor.viewer).await.map(PageContent::Agents) })
        .await
}
