//! The entrance for people: pages, their event stream and the islands' server functions.

mod assets;
mod audit;
mod entry;
mod events;
mod functions;
mod governing;
mod guard;
mod pages;
mod render;
mod visitor;

use std::sync::Arc;

use axum::{Router, middleware};
use countersign_gate::Gate;
use countersign_store::Store;
use leptos::config::LeptosOptions;
use url::Url;

use crate::auth;
use crate::endpoint::Endpoint;

#[derive(Clone)]
pub struct Site {
    pub gate: Gate,
    /// As a browser writes it in the `Origin` header.
    origin: Arc<str>,
    leptos: LeptosOptions,
}

pub fn endpoints() -> Vec<Endpoint<Site>> {
    let mut endpoints = vec![
        Endpoint::get("/", pages::queue),
        Endpoint::get("/actions/{id}", pages::action),
        Endpoint::get("/actions/{id}/edit", pages::editing),
        Endpoint::post("/actions/{id}/edit", pages::edit),
        Endpoint::get("/review", pages::review),
        Endpoint::get("/agents", pages::agents),
        Endpoint::post("/freeze", governing::freeze),
        Endpoint::get("/policy", governing::policy),
        Endpoint::post("/policy", governing::policy),
        Endpoint::get("/denies", audit::denies),
        Endpoint::get("/audit", audit::trail),
        Endpoint::get("/audit/export", audit::export),
        Endpoint::get("/audit/{id}", audit::story),
        Endpoint::get("/audit/{id}/receipt", audit::receipt),
        Endpoint::get("/grants", pages::grants),
        Endpoint::get("/people", pages::people),
        Endpoint::get("/login", entry::sign_in),
        Endpoint::post("/logout", entry::sign_out),
        Endpoint::get("/enrol/{secret}", entry::enrol),
        Endpoint::get("/events", events::stream),
        Endpoint::get("/assets/{name}", assets::serve),
    ];
    let functions = leptos::server_fn::axum::server_fn_paths();
    endpoints.extend(functions.map(|(path, _)| Endpoint::post(path, functions::call)));
    endpoints
}

pub fn router(gate: Gate, store: Store, public_url: &Url) -> Router {
    render::start_executor();
    let leptos = LeptosOptions::builder()
        .output_name(countersign_assets::STEM)
        .site_pkg_dir("assets")
        .build();
    let site = Site {
        gate: gate.clone(),
        origin: public_url.origin().ascii_serialization().into(),
        leptos,
    };
    Endpoint::router(endpoints())
        .route_layer(auth::layer(gate, store, public_url))
        .route_layer(middleware::from_fn_with_state(site.clone(), guard::check_origin))
        .fallback(entry::not_found)
        .layer(middleware::map_response_with_state(site.clone(), guard::harden))
        .with_state(site)
}
