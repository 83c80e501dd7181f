//! The web app's server side: pages, their event stream and the islands' server functions.

mod assets;
mod audit;
mod events;
mod functions;
mod governance;
mod page_request;
mod pages;
mod public;
mod render;
mod security;

use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::{get, post};
use axum::extract::FromRef;
use axum::{Router, middleware};
use countersign_gate::Gate;
use countersign_store::Store;
use leptos::config::LeptosOptions;
use url::Url;

use crate::auth;

/// The state that the web app's handlers share.
#[derive(Clone)]
pub struct WebState {
    gate: Gate,
    /// The gate's public origin, as a browser writes it in the `Origin` header.
    origin: Arc<str>,
    leptos: LeptosOptions,
}

impl FromRef<WebState> for Gate {
    fn from_ref(state: &WebState) -> Self {
        state.gate.clone()
    }
}

/// Returns the web app's endpoints, without their middleware.
pub fn endpoints() -> ApiRouter<WebState> {
    let mut endpoints = ApiRouter::new()
        .api_route("/", get(pages::queue))
        .api_route("/actions/{id}", get(pages::action))
        .api_route("/actions/{id}/edit", get(pages::edit_form).post(pages::submit_edit))
        .api_route("/review", get(pages::review))
        .api_route("/agents", get(pages::agents))
        .api_route("/freeze", post(governance::freeze))
        .api_route("/policy", get(governance::policy).post(governance::policy))
        .api_route("/denies", get(audit::denies))
        .api_route("/audit", get(audit::search))
        .api_route("/audit/export", get(audit::export))
        .api_route("/audit/{id}", get(audit::action_history))
        .api_route("/audit/{id}/receipt", get(audit::receipt))
        .api_route("/grants", get(pages::grants))
        .api_route("/people", get(pages::people))
        .api_route("/login", get(public::sign_in))
        .api_route("/logout", post(public::sign_out))
        .api_route("/enrol/{secret}", get(public::enrol))
        .api_route("/events", get(events::stream))
        .api_route("/assets/{name}", get(assets::serve));
    for (path, _) in leptos::server_fn::axum::server_fn_paths() {
        endpoints = endpoints.api_route(path, post(functions::dispatch));
    }
    endpoints
}

/// Returns the web app with its sessions and security checks. It also answers every unknown path.
pub fn router(gate: Gate, store: Store, public_url: &Url) -> Router {
    render::start_executor();
    let leptos = LeptosOptions::builder()
        .output_name(countersign_assets::STEM)
        .site_pkg_dir("assets")
        .build();
    let state = WebState {
        gate: gate.clone(),
        origin: public_url.origin().ascii_serialization().into(),
        leptos,
    };
    Router::from(endpoints())
        .route_layer(auth::session_layer(gate, store, public_url))
        .route_layer(middleware::from_fn_with_state(state.clone(), security::check_origin))
        .fallback(public::not_found)
        .layer(middleware::map_response_with_state(state.clone(), security::add_security_headers))
        .with_state(state)
}
