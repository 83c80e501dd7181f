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

use axum::{Router, middleware};
use countersign_gate::Gate;
use countersign_store::Store;
use leptos::config::LeptosOptions;
use url::Url;

use crate::auth;
use crate::endpoint::Endpoint;

/// The state that the web app's handlers share.
#[derive(Clone)]
pub struct WebState {
    pub gate: Gate,
    /// The gate's public origin, as a browser writes it in the `Origin` header.
    origin: Arc<str>,
    leptos: LeptosOptions,
}

pub fn endpoints() -> Vec<Endpoint<WebState>> {
    let mut endpoints = vec![
        Endpoint::get("/", pages::queue),
        Endpoint::get("/actions/{id}", pages::action),
        Endpoint::get("/actions/{id}/edit", pages::edit_form),
        Endpoint::post("/actions/{id}/edit", pages::submit_edit),
        Endpoint::get("/review", pages::review),
        Endpoint::get("/agents", pages::agents),
        Endpoint::post("/freeze", governance::freeze),
        Endpoint::get("/policy", governance::policy),
        Endpoint::post("/policy", governance::policy),
        Endpoint::get("/denies", audit::denies),
        Endpoint::get("/audit", audit::search),
        Endpoint::get("/audit/export", audit::export),
        Endpoint::get("/audit/{id}", audit::action_history),
        Endpoint::get("/audit/{id}/receipt", audit::receipt),
        Endpoint::get("/grants", pages::grants),
        Endpoint::get("/people", pages::people),
        Endpoint::get("/login", public::sign_in),
        Endpoint::post("/logout", public::sign_out),
        Endpoint::get("/enrol/{secret}", public::enrol),
        Endpoint::get("/events", events::stream),
        Endpoint::get("/assets/{name}", assets::serve),
    ];
    let functions = leptos::server_fn::axum::server_fn_paths();
    endpoints.extend(functions.map(|(path, _)| Endpoint::post(path, functions::dispatch)));
    endpoints
}

pub fn router(gate: Gate, store: Store, public_url: &Url) -> Router {
    render::start_executor();
    let leptos = LeptosOptions::builder()
        .output_name(countersign_assets::STEM)
        .site_pkg_dir("assets")
        .build();
    let site = WebState {
        gate: gate.clone(),
        origin: public_url.origin().ascii_serialization().into(),
        leptos,
    };
    Endpoint::router(endpoints())
        .route_layer(auth::session_layer(gate, store, public_url))
        .route_layer(middleware::from_fn_with_state(site.clone(), security::check_origin))
        .fallback(public::not_found)
        .layer(middleware::map_response_with_state(site.clone(), security::add_security_headers))
        .with_state(site)
}
