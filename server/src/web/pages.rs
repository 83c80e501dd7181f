//! The handlers of the approvers' pages.

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::{CardQuery, PageContent};
use countersign_runtime::{Error, Result};
use countersign_types::ActionId;
use countersign_types::view::MAX_BATCH_APPROVALS;

use super::page_request::{self, PageRequest};
use crate::http::{ActionPath, Problem};

pub async fn queue(page: PageRequest) -> Response {
    page.show(load_queue(&page, None)).await
}

pub async fn action(page: PageRequest, path: ActionPath) -> Response {
    page.show(async { load_queue(&page, Some(path.id()?)).await }).await
}

/// Loads the queue and one card: that of `named`, or else of the action that has waited longest.
async fn load_queue(page: &PageRequest, named: Option<ActionId>) -> Result<PageContent> {
    let gate = page.gate();
    let viewer = &page.viewer;
    let query: CardQuery = page.query()?;
    let update = gate.views.live_update(viewer, None, &query.q).await?;
    let card = match (named, update.queue.items.first()) {
        (Some(id), _) => Some(gate.views.card(viewer, id, query.rows).await?),
        // One unreadable action must not stop the queue from loading.
        (None, Some(first)) => gate.views.card(viewer, first.id, None).await.ok(),
        (None, None) => None,
    };
    Ok(PageContent::Queue {
        update,
        card: card.map(Box::new),
        is_about_card: named.is_some(),
        query: Box::new(query),
    })
}

/// Shows the cards of several actions, to be reviewed together.
pub async fn review(page: PageRequest) -> Response {
    let load = async {
        let ids = page.query_pairs().into_iter().filter(|(name, _)| name == "action");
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
            cards.push(page.gate().views.card(&page.viewer, id, None).await?);
        }
        Ok(PageContent::Review(cards))
    };
    page.show(load).await
}

pub async fn edit_form(page: PageRequest, path: ActionPath) -> Response {
    page.show(async {
        page.gate().approvals.edit_form(&page.viewer, path.id()?).await.map(PageContent::Edit)
    })
    .await
}

/// Submits an edit. If the edit is refused, the form is shown again with the values as they were
/// typed.
pub async fn submit_edit(page: PageRequest, path: ActionPath, request: Request) -> Response {
    let gate = page.gate();
    let viewer = &page.viewer;
    let attempt = async {
        let mut form = gate.approvals.edit_form(viewer, path.id()?).await?;
        let values: Vec<_> =
            page_request::read_form(request).await?.into_iter().map(|(_, value)| value).collect();
        let Problem { status, detail } = match gate.approvals.edit(viewer, form.id, &values).await {
            Ok(new) => return Ok(Redirect::to(&format!("/actions/{new}")).into_response()),
            Err(error) => error.into(),
        };
        form.fields.iter_mut().zip(values).for_each(|(field, typed)| field.value = typed);
        form.refusal = Some(detail);
        Ok(page.show_with_status(status, Ok(PageContent::Edit(form))).await)
    };
    page.respond(attempt).await
}

pub async fn grants(page: PageRequest) -> Response {
    page.show(async {
        page.gate().approvals.list_grants(&page.viewer).await.map(PageContent::Grants)
    })
    .await
}

pub async fn people(page: PageRequest) -> Response {
    page.show(async { page.gate().identity.members(&page.viewer).await.map(PageContent::People) })
        .await
}

pub async fn agents(page: PageRequest) -> Response {
    page.show(async { page.gate().admin.agents_page(&page.viewer).await.map(PageContent::Agents) })
        .await
}
