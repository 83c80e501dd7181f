//! Loads what each page shows.

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::{Page, Pages};
use countersign_gate::{Error, Result};
use countersign_types::ActionId;
use countersign_types::view::Person;
use serde::Deserialize;
use url::form_urlencoded::Serializer;

use super::Site;
use crate::auth::Visit;
use crate::http::Problem;

pub async fn queue(State(site): State<Site>, Query(pages): Query<Pages>, visit: Visit) -> Response {
    site.for_viewer(visit, "/", |viewer| site.queue_page(viewer, None, pages)).await
}

pub async fn action(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(pages): Query<Pages>,
    visit: Visit,
) -> Response {
    match id.parse::<ActionId>() {
        Ok(id) => {
            site.for_viewer(visit, &format!("/actions/{id}"), |viewer| {
                site.queue_page(viewer, Some(id), pages)
            })
            .await
        }
        Err(_) => site.show(Err(Error::no_such_action())).await,
    }
}

pub async fn grants(State(site): State<Site>, visit: Visit) -> Response {
    let gate = &site.gate;
    let load = |viewer: Person| async move {
        let waiting = gate.update(&viewer, None, "").await?.queue.total;
        Ok(Page::Grants { grants: gate.grants(&viewer).await?, waiting, viewer })
    };
    site.for_viewer(visit, "/grants", load).await
}

pub async fn people(State(site): State<Site>, visit: Visit) -> Response {
    let gate = &site.gate;
    let load = |viewer: Person| async move {
        let waiting = gate.update(&viewer, None, "").await?.queue.total;
        Ok(Page::People { people: gate.people(&viewer.tenant).await?, waiting, viewer })
    };
    site.for_viewer(visit, "/people", load).await
}

#[derive(Deserialize)]
pub struct Onward {
    then: Option<String>,
}

pub async fn sign_in(State(site): State<Site>, Query(onward): Query<Onward>) -> Response {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '/' | '-');
    let is_ours =
        |path: &String| path.starts_with('/') && !path.contains("//") && path.chars().all(is_plain);
    site.show(Ok(Page::SignIn { then: onward.then.filter(is_ours).unwrap_or("/".to_owned()) }))
        .await
}

pub async fn sign_out(visit: Visit) -> std::result::Result<Redirect, Problem> {
    visit.sign_out().await?;
    Ok(Redirect::to("/login"))
}

pub async fn enrol(State(site): State<Site>, Path(secret): Path<String>) -> Response {
    let invitee = site.gate.invitee(&secret).await;
    site.show(invitee.map(|invitee| Page::Enrol { invitee, secret })).await
}

pub async fn not_found(State(site): State<Site>, uri: Uri) -> Response {
    match uri.path().split('/').nth(1) {
        Some("v1") => {
            Problem::new(StatusCode::NOT_FOUND, "there is no such endpoint").into_response()
        }
        _ => site.show(Err(Error::NotFound("there is no such page".to_owned()))).await,
    }
}

impl Site {
    /// Shows the page at `path` to someone who is signed in and confirmed.
    async fn for_viewer<F>(
        &self,
        visit: Visit,
        path: &str,
        load: impl FnOnce(Person) -> F,
    ) -> Response
    where
        F: Future<Output = Result<Page>>,
    {
        match visit.viewer {
            None if path == "/" => Redirect::to("/login").into_response(),
            None => Redirect::to(&format!("/login?then={path}")).into_response(),
            Some(viewer) if viewer.is_active() => self.show(load(viewer).await).await,
            Some(viewer) => self.render(StatusCode::FORBIDDEN, Page::Unconfirmed { viewer }).await,
        }
    }

    async fn show(&self, page: Result<Page>) -> Response {
        match page.map_err(Problem::from) {
            Ok(page) => self.render(StatusCode::OK, page).await,
            Err(Problem { status, detail }) => {
                let title =
                    if status == StatusCode::NOT_FOUND { "Not found" } else { "That did not work" };
                self.render(
                    status,
                    Page::Problem { title: title.to_owned(), message: detail + "." },
                )
                .await
            }
        }
    }

    /// With no action named, the one that has waited longest is open.
    async fn queue_page(
        &self,
        viewer: Person,
        named: Option<ActionId>,
        pages: Pages,
    ) -> Result<Page> {
        let update = self.gate.update(&viewer, None, &pages.q).await?;
        let search = Serializer::new(String::new())
            .extend_pairs((!pages.q.is_empty()).then_some(("q", &pages.q)))
            .finish();
        let card = match (named, update.queue.items.first()) {
            (Some(id), _) => Some(self.gate.card(&viewer, id, pages.rows).await?),
            // One unreadable action must not take the queue down with it.
            (None, Some(first)) => self.gate.card(&viewer, first.id, None).await.ok(),
            (None, None) => None,
        };
        Ok(Page::Queue {
            viewer,
            update,
            card: card.map(Box::new),
            is_about_card: named.is_some(),
            pages: Box::new(pages),
            search,
        })
    }
}
