//! A mock HTTP service that records each request. The service acts as a small shop's API, a webhook
//! receiver, a validator and a language model.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

/// A running mock service.
#[derive(Clone)]
pub struct MockService {
    pub url: String,
    pub shop: Arc<Mutex<Shop>>,
}

/// The service's data and faults, which tests read and change.
#[derive(Default)]
pub struct Shop {
    pub order: Value,
    pub version: u32,
    /// Whether someone else changes the order just before each write arrives.
    pub is_raced: bool,
    /// Whether writes are applied but never answered.
    pub hangs: bool,
    /// Whether webhook deliveries fail.
    pub is_down: bool,
    /// Every request so far, in order.
    pub requests: Vec<RecordedRequest>,
}

/// A request that the service has received.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The method and the URI, as in `GET /api/orders/7`.
    pub line: String,
    pub headers: HeaderMap,
    /// The parsed body, or null if the body is not JSON.
    pub body: Value,
}

impl MockService {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let order = json!({ "status": "open", "total": 90, "address": { "city": "Leeds" } });
        let shop = Arc::new(Mutex::new(Shop { order, ..Shop::default() }));
        let router = axum::Router::new().fallback(serve).with_state(Arc::clone(&shop));
        tokio::spawn(async { axum::serve(listener, router).await });
        Self { url, shop }
    }

    /// Returns the recorded requests, except for `GET` requests.
    pub fn writes(&self) -> Vec<RecordedRequest> {
        let requests = self.shop.lock().unwrap().requests.clone();
        requests.into_iter().filter(|request| !request.line.starts_with("GET")).collect()
    }
}

async fn serve(
    State(shop): State<Arc<Mutex<Shop>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let (response, hangs) = {
        let mut shop = shop.lock().unwrap();
        let response = shop.answer(method.as_str(), uri.path(), &headers, &body);
        shop.requests.push(RecordedRequest { line: format!("{method} {uri}"), headers, body });
        (response, (shop.hangs && method != Method::GET) || uri.path() == "/judge/silent")
    };
    if hangs { std::future::pending().await } else { response }
}

impl Shop {
    fn answer(&mut self, method: &str, path: &str, headers: &HeaderMap, body: &Value) -> Response {
        self.version += u32::from(self.is_raced && method != "GET");
        let etag = format!("\"v{}\"", self.version);
        let has_key = |key: &str| {
            let mut keys =
                self.requests.iter().filter_map(|request| request.headers.get("idempotency-key"));
            keys.any(|sent| sent == key)
        };
        match (method, path.split('/').collect::<Vec<_>>().as_slice()) {
            (_, ["", "api", "orders", "7"])
                if headers.get("if-match").is_some_and(|expected| *expected != etag) =>
            {
                StatusCode::PRECONDITION_FAILED.into_response()
            }
            ("GET", ["", "api", "orders", "7"]) => {
                ([("etag", etag)], self.order.to_string()).into_response()
            }
            ("PATCH", ["", "api", "orders", "7"]) => {
                self.order.as_object_mut().unwrap().extend(body.as_object().unwrap().clone());
                self.version += 1;
                self.order.to_string().into_response()
            }
            ("POST", ["", "api", "refunds", ..]) => {
                json!({ "id": "re_1" }).to_string().into_response()
            }
            ("GET", ["", "api", "receipts", key]) if has_key(key) => {
                json!({ "key": key }).to_string().into_response()
            }
            ("GET", ["", "api", "declined", key]) => {
                json!([{ "key": key, "status": "declined" }]).to_string().into_response()
            }
            ("GET", ["", "api", "search", key]) => {
                json!({ "key": key, "data": [] }).to_string().into_response()
            }
            (_, ["", "api", "moved"]) => {
                (StatusCode::TEMPORARY_REDIRECT, [("location", "/api/refunds")]).into_response()
            }
            ("POST", ["", "hooks", _]) if !self.is_down => StatusCode::OK.into_response(),
            // The validator answers with the call's `say` argument, or with the step's conclusion.
            ("POST", ["", "judge", _]) => body["args"]["say"]
                .as_str()
                .or(body["step"]["conclusion"].as_str())
                .unwrap_or(r#"{"verdict":"pass"}"#)
                .to_owned()
                .into_response(),
            ("POST", ["", "v1", "chat", "completions"]) => {
                let question: Value =
                    serde_json::from_str(body["messages"][1]["content"].as_str().unwrap()).unwrap();
                json!({ "choices": [{ "message": { "content": question["args"]["say"] } }] })
                    .to_string()
                    .into_response()
            }
            (_, ["", "api", "broken"]) => StatusCode::BAD_GATEWAY.into_response(),
            (_, ["", "api", "echo"]) => {
                json!(format!("{headers:?}")).to_string().replace('-', "\\u002d").into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }
}
