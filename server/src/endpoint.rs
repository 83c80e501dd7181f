//! Routes are declared as data, so that a test can hold each one to the table of who may use it.

use axum::Router;
use axum::handler::Handler;
use axum::routing::{self, MethodRouter};

pub struct Endpoint<S> {
    pub method: &'static str,
    pub path: &'static str,
    handler: MethodRouter<S>,
}

impl<S: Clone + Send + Sync + 'static> Endpoint<S> {
    pub fn get<T: 'static>(path: &'static str, handler: impl Handler<T, S>) -> Self {
        Self { method: "GET", path, handler: routing::get(handler) }
    }

    pub fn post<T: 'static>(path: &'static str, handler: impl Handler<T, S>) -> Self {
        Self { method: "POST", path, handler: routing::post(handler) }
    }

    pub fn router(endpoints: Vec<Self>) -> Router<S> {
        endpoints
            .into_iter()
            .fold(Router::new(), |router, endpoint| router.route(endpoint.path, endpoint.handler))
    }
}
