//! An agent's HTTP client, and the responses on which tests make their assertions.

use std::ops::Index;

use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

/// Returns an HTTP client that follows no redirect. The client keeps no connection open, because
/// tests restart their gates.
pub fn client() -> Client {
    // Building the gate's own client installs the TLS provider for this process.
    countersign_http_client::client(&"http://localhost".parse().unwrap()).unwrap();
    // Loading the system's certificates for each client would take a fifth of the tests' time.
    Client::builder()
        .tls_certs_only([])
        .no_proxy()
        .pool_max_idle_per_host(0)
        .redirect(Policy::none())
        .build()
        .unwrap()
}

/// An HTTP response with its whole body. Indexing a reply reads a key of its JSON.
#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// The parsed body, or null if the body is not JSON.
    pub json: Value,
}

impl Reply {
    /// Sends `request` and reads the whole response.
    pub async fn fetch(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (code, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { code, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    /// Wraps JSON or text from another source as an HTTP 200 reply, so that the same assertions
    /// work.
    pub fn from_parts(json: Value, text: String) -> Self {
        Self { code: 200, headers: HeaderMap::new(), text, json }
    }

    /// Returns the id of the action in the body.
    pub fn id(&self) -> &str {
        self["id"].as_str().unwrap_or_else(|| panic!("no action in {}", self.text))
    }

    /// Returns the one-time link or token that a passkey prompt produced.
    pub fn secret(&self) -> &str {
        self["secret"].as_str().unwrap_or_else(|| panic!("no secret in {}", self.text))
    }

    /// Returns the action to whose card a posted form redirects.
    pub fn redirected_action(&self) -> Self {
        assert_eq!(self.code, 303, "{}", self.text);
        Self::from_parts(json!({ "id": self.header("location").rsplit('/').next() }), String::new())
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// Asserts HTTP 200.
    #[track_caller]
    pub fn assert_ok(self) -> Self {
        self.assert_code(200)
    }

    /// Asserts the HTTP status.
    #[track_caller]
    pub fn assert_code(self, code: u16) -> Self {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    /// Asserts HTTP 200 and the action's status.
    #[track_caller]
    pub fn assert_status(self, status: &str) -> Self {
        assert_eq!((self.code, &self["status"]), (200, &json!(status)), "{}", self.text);
        self
    }

    /// Asserts the answer's `reason` code.
    #[track_caller]
    pub fn assert_reason(self, reason: &str) -> Self {
        assert_eq!(self["reason"], reason, "{}", self.text);
        self
    }

    /// Asserts that a commit was refused with HTTP 409, and with this status and reason.
    #[track_caller]
    pub fn assert_refused(self, status: &str, reason: &str) -> Self {
        let found = (self.code, &self["status"], &self["execute"]);
        assert_eq!(found, (409, &json!(status), &json!(false)), "{}", self.text);
        self.assert_reason(reason)
    }

    /// Asserts HTTP 200, and that the body contains `fragment`.
    #[track_caller]
    pub fn assert_contains(self, fragment: &str) -> Self {
        self.assert_response(200, fragment)
    }

    /// Asserts the HTTP status of an error, and that the body names its cause with `fragment`.
    #[track_caller]
    pub fn assert_error(self, code: u16, fragment: &str) -> Self {
        self.assert_response(code, fragment)
    }

    #[track_caller]
    fn assert_response(self, code: u16, fragment: &str) -> Self {
        assert!(
            self.code == code && self.text.contains(fragment),
            "expected {code} with `{fragment}`, got {} {:.6000}",
            self.code,
            self.text
        );
        self
    }
}

impl Index<&str> for Reply {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        &self.json[key]
    }
}

/// An agent that calls the HTTP API with its token.
#[derive(Clone)]
pub struct Agent {
    pub client: Client,
    pub url: String,
    pub token: String,
}

impl Agent {
    pub fn new(url: &str, token: &str) -> Self {
        Self { client: client(), url: url.to_owned(), token: token.to_owned() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::fetch(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn propose(&self, tool: &str, args: Value) -> Reply {
        self.post("/v1/actions", json!({ "tool": tool, "args": args })).await
    }

    pub async fn propose_in_run(&self, run: &str, tool: &str, args: Value) -> Reply {
        self.post("/v1/actions", json!({ "tool": tool, "args": args, "run": run })).await
    }

    pub async fn propose_with_key(&self, key: &str, tool: &str, args: Value) -> Reply {
        let request = self.request(Method::POST, "/v1/actions").header("idempotency-key", key);
        Reply::fetch(request.json(&json!({ "tool": tool, "args": args }))).await
    }

    /// Proposes to write a file through the connector `repo`.
    pub async fn write(&self, path: &str, content: &str) -> Reply {
        self.propose("repo_write", json!({ "path": path, "content": content })).await
    }

    /// Proposes `send_email`, which needs approval and which the caller executes.
    pub async fn propose_email(&self, to: &str) -> Reply {
        self.propose("send_email", json!({ "to": to })).await
    }

    /// Returns the action's current answer, without waiting.
    pub async fn get_action(&self, action: &Reply) -> Reply {
        self.wait(action, 0).await
    }

    /// Returns the action's answer, after waiting up to `seconds` for a decision.
    pub async fn wait(&self, action: &Reply, seconds: u32) -> Reply {
        Reply::fetch(
            self.request(Method::GET, &format!("/v1/actions/{}?wait={seconds}", action.id())),
        )
        .await
    }

    /// Posts `body` to `/v1/actions/{id}/{verb}`.
    pub async fn post_to_action(&self, action: &Reply, verb: &str, body: Value) -> Reply {
        self.post(&format!("/v1/actions/{}/{verb}", action.id()), body).await
    }

    pub async fn undo(&self, action: &Reply) -> Reply {
        Reply::fetch(self.request(Method::POST, &format!("/v1/actions/{}/undo", action.id()))).await
    }

    pub async fn commit(&self, action: &Reply) -> Reply {
        self.post_to_action(action, "commit", json!({ "envelope_hash": action["envelope_hash"] }))
            .await
    }

    /// Commits an action that the caller executes, with the arguments that the caller will use.
    pub async fn commit_args(&self, action: &Reply, args: Value) -> Reply {
        self.post_to_action(
            action,
            "commit",
            json!({ "envelope_hash": action["envelope_hash"], "args": args }),
        )
        .await
    }

    pub async fn commit_email(&self, action: &Reply, to: &str) -> Reply {
        self.commit_args(action, json!({ "to": to })).await
    }
}
