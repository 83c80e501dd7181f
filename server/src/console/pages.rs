//! Loads what the approvers' pages show.

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::{Content, Pages};
use countersign_gate::{Error, Result};
use countersign_types::ActionId;
use countersign_types::view::MAX_TOGETHER;

use super::visitor::{self, Visitor};
use crate::http::Problem;

pub async fn queue(visitor: Visitor) -> Response {
    visitor.show(queue_page(&visitor, None)).await
}

pub async fn action(visitor: Visitor) -> Response {
    visitor.show(async { queue_page(&visitor, Some(visitor.action()?)).await }).await
}

/// With no action named, the one that has waited longest is open.
async fn queue_page(visitor: &Visitor, named: Option<ActionId>) -> Result<Content> {
    let (gate, viewer, pages) = (visitor.gate(), &visitor.viewer, visitor.query::<Pages>()?);
    let update = gate.update(viewer, None, &pages.q).await?;
    let card = match (named, update.queue.items.first()) {
        (Some(id), _) => Some(gate.card(viewer, id, pages.rows).await?),
        // One unreadable action must not take the queue down with it.
        (None, Some(first)) => gate.card(viewer, first.id, None).await.ok(),
        (None, None) => None,
    };
    Ok(Content::Queue {
        update,
        card: card.map(Box::new),
        is_about_card: named.is_some(),
        pages: Box::new(pages),
    })
}

pub async fn review(visitor: Visitor) -> Response {
    let load = async {
        let ids = visitor.pairs().into_iter().filter(|(name, _)| name == "action");
        let mut ids: Vec<ActionId> = ids
            .map(|(_, id)| id.parse().map_err(|_| Error::no_such_action()))
            .collect::<Result<_>>()?;
        ids.sort_unstable();
        ids.dedup();
        if ids.len() > MAX_TOGETHER {
            return Err(Error::Invalid(format!(
                "select at most {MAX_TOGETHER} actions to review together"
            )));
        }
        let mut cards = Vec::new();
        for id in ids {
            cards.push(visitor.gate().card(&visitor.viewer, id, None).await?);
        }
        Ok(Content::Review(cards))
    };
    visitor.show(load).await
}

pub async fn editing(visitor: Visitor) -> Response {
    visitor
        .show(async {
            visitor.gate().editing(&visitor.viewer, visitor.action()?).await.map(Content::Edit)
        })
        .await
}

/// A refused edit comes back as it was typed.
pub async fn edit(visitor: Visitor, request: Request) -> Response {
    let (gate, viewer) = (visitor.gate(), &visitor.viewer);
    let attempt = async {
        let mut editing = gate.editing(viewer, visitor.action()?).await?;
        let values: Vec<_> =
            visitor::form(request).await?.into_iter().map(|(_, value)| value).collect();
        let Problem { status, detail } = match gate.edit(viewer, editing.id, &values).await {
            Ok(new) => return Ok(Redirect::to(&format!("/actions/{new}")).into_response()),
            Err(error) => error.into(),
        };
        editing.fields.iter_mut().zip(values).for_each(|(field, typed)| field.value = typed);
        editing.refusal = Some(detail);
        Ok(visitor.show_as(status, Ok(Content::Edit(editing))).await)
    };
    visitor.respond(attempt).await
}

pub async fn grants(visitor: Visitor) -> Response {
    visitor.show(async { visitor.gate().grants(&visitor.viewer).await.map(Content::Grants) }).await
}

pub async fn people(visitor: Visitor) -> Response {
    visitor.show(async { visitor.gate().members(&visitor.viewer).await.map(Content::People) }).await
}

pub async fn agents(visitor: Visitor) -> Response {
    visitor.show(async { visitor.gate().fleet(&visitor.viewer).await.map(Content::Agents) }).await
}
