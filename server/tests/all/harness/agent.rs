use std::ops::Index;

use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

/// Keeps no connection, since gates restart under it, and follows no redirect.
pub fn client() -> Client {
    // The gate's own client chooses the cryptography for this process.
    countersign_gate::http_client::client(&"http://localhost".parse().unwrap()).unwrap();
    Client::builder().no_proxy().pool_max_idle_per_host(0).redirect(Policy::none()).build().unwrap()
}

/// An HTTP response, read whole.
#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (code, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { code, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    pub fn of(json: Value, text: String) -> Self {
        Self { code: 200, headers: HeaderMap::new(), text, json }
    }

    pub fn id(&self) -> &str {
        self["id"].as_str().unwrap_or_else(|| panic!("no action in {}", self.text))
    }

    /// The link or token that a passkey prompt gave.
    pub fn secret(&self) -> &str {
        self["secret"].as_str().unwrap_or_else(|| panic!("nothing was handed out: {}", self.text))
    }

    /// The action to whose card a posted form leads.
    pub fn led_to(&self) -> Self {
        assert_eq!(self.code, 303, "{}", self.text);
        Self::of(json!({ "id": self.header("location").rsplit('/').next() }), String::new())
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 200, "{}", self.text);
        self
    }

    /// Asserts HTTP 200 and the action's status.
    #[track_caller]
    pub fn is(self, status: &str) -> Self {
        assert_eq!((self.code, &self["status"]), (200, &json!(status)), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn because(self, reason: &str) -> Self {
        assert_eq!(self["reason"], reason, "{}", self.text);
        self
    }

    /// Asserts a refused commit.
    #[track_caller]
    pub fn refused(self, status: &str, reason: &str) -> Self {
        let found = (self.code, &self["status"], &self["execute"]);
        assert_eq!(found, (409, &json!(status), &json!(false)), "{}", self.text);
        self.because(reason)
    }

    #[track_caller]
    pub fn says(self, code: u16, words: &str) -> Self {
        assert!(
            self.code == code && self.text.contains(words),
            "{} {:.2000}",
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

#[derive(Clone)]
pub struct Agent {
    pub client: Client,
    pub url: String,
    pub token: String,
}

impl Agent {
    pub fn new(url: &str, token: &str) -> Self {
        let client = client();
        Self { client, url: url.to_owned(), token: token.to_owned() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn propose(&self, tool: &str, args: Value) -> Reply {
        self.post("/v1/actions", json!({ "tool": tool, "args": args })).await
    }

    pub async fn in_run(&self, run: &str, tool: &str, args: Value) -> Reply {
        self.post("/v1/actions", json!({ "tool": tool, "args": args, "run": run })).await
    }

    pub async fn propose_with_key(&self, key: &str, tool: &str, args: Value) -> Reply {
        let request = self.request(Method::POST, "/v1/actions").header("idempotency-key", key);
        Reply::to(request.json(&json!({ "tool": tool, "args": args }))).await
    }

    pub async fn write(&self, path: &str, content: &str) -> Reply {
        self.propose("repo_write", json!({ "path": path, "content": content })).await
    }

    /// Proposes a caller-executed action that needs approval.
    pub async fn email(&self, to: &str) -> Reply {
        self.propose("send_email", json!({ "to": to })).await
    }

    pub async fn look(&self, action: &Reply) -> Reply {
        self.wait(action, 0).await
    }

    pub async fn wait(&self, action: &Reply, seconds: u32) -> Reply {
        Reply::to(self.request(Method::GET, &format!("/v1/actions/{}?wait={seconds}", action.id())))
            .await
    }

    pub async fn act(&self, action: &Reply, verb: &str, body: Value) -> Reply {
        self.post(&format!("/v1/actions/{}/{verb}", action.id()), body).await
    }

    pub async fn undo(&self, action: &Reply) -> Reply {
        Reply::to(self.request(Method::POST, &format!("/v1/actions/{}/undo", action.id()))).await
    }

    pub async fn commit(&self, action: &Reply) -> Reply {
        self.act(action, "commit", json!({ "envelope_hash": action["envelope_hash"] })).await
    }

    pub async fn commit_args(&self, action: &Reply, args: Value) -> Reply {
        self.act(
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
