//! A person's browser, with a session cookie and a software passkey that makes real signatures.

use std::sync::Mutex;

use countersign::SoftKey;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use super::Reply;
use super::agent::client;

/// One person's browser.
pub struct Browser {
    pub client: Client,
    pub url: String,
    /// The origin that the browser claims in its requests and signatures.
    pub origin: String,
    pub cookie: Mutex<String>,
    pub passkey: Mutex<SoftKey>,
}

impl Browser {
    pub fn new(origin: &str) -> Self {
        Self {
            client: client(),
            url: origin.to_owned(),
            origin: origin.to_owned(),
            cookie: Mutex::default(),
            passkey: Mutex::default(),
        }
    }

    /// Builds a request that has the session cookie and no `Origin` header.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let cookie = self.cookie.lock().unwrap().clone();
        self.client.request(method, format!("{}{path}", self.url)).header("cookie", cookie)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::fetch(self.request(Method::GET, path)).await
    }

    /// Posts JSON as a page would, and stores the cookie that the response sets.
    pub async fn post(&self, path: &str, body: Value) -> Reply {
        let reply = Reply::fetch(
            self.request(Method::POST, path).header("origin", &self.origin).json(&body),
        )
        .await;
        if reply.headers.contains_key("set-cookie") {
            *self.cookie.lock().unwrap() =
                reply.header("set-cookie").split(';').next().unwrap().to_owned();
        }
        reply
    }

    /// Starts a passkey prompt. The reply holds the WebAuthn options.
    pub async fn begin_prompt(&self, intent: Value) -> Reply {
        self.post("/console/begin_prompt", json!({ "intent": intent })).await
    }

    /// Sends the passkey's response to the open prompt.
    pub async fn finish_prompt(&self, credential: &str) -> Reply {
        self.post("/console/finish_prompt", json!({ "credential": credential })).await
    }

    /// Returns the WebAuthn options in the reply to `begin_prompt`.
    pub fn prompt_options(prompt: &Reply) -> Value {
        serde_json::from_str(prompt.json.as_str().unwrap_or_else(|| panic!("{}", prompt.text)))
            .unwrap()
    }

    /// Opens an enrolment link and creates a passkey.
    pub async fn enrol(&self, link: &str) -> Reply {
        let prompt =
            self.begin_prompt(json!({ "enrol": { "secret": link.rsplit('/').next() } })).await;
        if prompt.code != 200 {
            return prompt;
        }
        self.finish_prompt(&self.create_credential(&prompt)).await
    }

    /// Creates a passkey for `prompt`, and returns the browser's response.
    pub fn create_credential(&self, prompt: &Reply) -> String {
        let options = Self::prompt_options(prompt);
        assert_eq!(options["authenticatorSelection"]["residentKey"], "required");
        self.passkey.lock().unwrap().create(&self.origin, options).unwrap()
    }

    /// Signs the challenge in `options`, and returns the browser's response.
    pub fn assertion(&self, options: Value) -> String {
        self.passkey.lock().unwrap().assert(&self.origin, options).unwrap()
    }

    /// Runs a whole passkey prompt for `intent`. If the prompt cannot begin, returns that error.
    pub async fn sign(&self, intent: Value) -> Reply {
        let prompt = self.begin_prompt(intent).await;
        if prompt.code != 200 {
            return prompt;
        }
        self.finish_prompt(&self.assertion(Self::prompt_options(&prompt))).await
    }

    /// Signs an admin command.
    pub async fn sign_command(&self, command: Value) -> Reply {
        self.sign(json!({ "direct": command })).await
    }

    /// Posts a form, as a browser does.
    pub async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        let fields = fields.iter().map(|(name, value)| (name, value.replace('\n', "\r\n")));
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Reply::fetch(self.request(Method::POST, path).header("origin", &self.origin).body(body))
            .await
    }

    /// Submits the action's edit form, with one value for each field.
    pub async fn edit(&self, action: &Reply, values: &[&str]) -> Reply {
        let fields: Vec<_> = values.iter().map(|value| ("value", *value)).collect();
        self.submit(&format!("/actions/{}/edit", action.id()), &fields).await
    }

    /// Opens the review page for `actions`, and returns the intent that its button would sign.
    pub async fn batch_intent(&self, actions: &[&Reply]) -> Value {
        let query: String =
            actions.iter().map(|action| format!("action={}&", action.id())).collect();
        let page = self.get(&format!("/review?{query}")).await.assert_ok().text;
        let props = page.rsplit("data-props=\"").next().unwrap().split('"').next().unwrap();
        serde_json::from_str::<Value>(&props.replace("&quot;", "\"").replace("&amp;", "&")).unwrap()
            ["purpose"]
            .take()
    }

    pub async fn sign_in(&self) -> Reply {
        self.sign("sign_in".into()).await
    }

    /// Returns the intent to approve `action`.
    pub fn approval_intent(action: &Reply) -> Value {
        json!({ "approve": { "action": action.id(), "envelope": action["envelope_hash"] } })
    }

    /// Approves `action`, and grants `scope` for later calls.
    pub async fn grant(&self, action: &Reply, scope: &str) -> Reply {
        let mut intent = Self::approval_intent(action);
        intent["approve"]["scope"] = scope.into();
        self.sign(intent).await
    }

    pub async fn approve(&self, action: &Reply) -> Reply {
        self.sign(Self::approval_intent(action)).await
    }

    /// Returns the intent to approve an action, with the envelope's hash taken from its card, as a
    /// real browser takes it.
    pub async fn approval_intent_from_card(&self, id: &str) -> Value {
        let page = self.get(&format!("/actions/{id}")).await.assert_ok().text;
        let envelope = page.split("<code title=\"").nth(1).unwrap().split('"').next();
        json!({ "approve": { "action": id, "envelope": envelope } })
    }

    pub async fn approve_from_page(&self, id: &str) -> Reply {
        self.sign(self.approval_intent_from_card(id).await).await
    }

    pub async fn reject(&self, action: &Reply, reason: &str) -> Reply {
        self.post("/console/reject", json!({ "action": action.id(), "reason": reason })).await
    }

    /// Waits until the queue has an action, and returns the first.
    pub async fn first_waiting(&self) -> Reply {
        super::wait_until(async || !self.queue().await.is_empty()).await;
        Reply::from_parts(self.queue().await.remove(0), String::new())
    }

    pub async fn approve_first(&self) {
        self.approve_from_page(self.first_waiting().await.id()).await.assert_ok();
    }

    /// Returns the text of an action's card as a reply, for assertions.
    pub async fn card(&self, action: &Reply) -> Reply {
        Reply::from_parts(Value::Null, self.card_text(action).await)
    }

    /// Returns the queue's items, from the first message of the event stream.
    pub async fn queue(&self) -> Vec<Value> {
        let mut stream = self.request(Method::GET, "/events").send().await.unwrap();
        let mut event = Vec::new();
        while !event.ends_with(b"\n\n") {
            event.extend(stream.chunk().await.unwrap().unwrap());
        }
        let update: Value = serde_json::from_slice(event.strip_prefix(b"data: ").unwrap()).unwrap();
        update["queue"]["items"].as_array().unwrap().clone()
    }

    /// Returns the text of an action's card. See `page_text`.
    pub async fn card_text(&self, action: &Reply) -> String {
        self.page_text(&format!("/actions/{}", action.id())).await
    }

    /// Returns the text of a page as a reply, for assertions.
    pub async fn page(&self, path: &str) -> Reply {
        Reply::from_parts(Value::Null, self.page_text(path).await)
    }

    /// Returns the text of the card at `path`, or of the page if there is no card. Each escape that
    /// stands for an invisible character is put in brackets.
    pub async fn page_text(&self, path: &str) -> String {
        let page = self.get(path).await.assert_ok().text;
        let card = page.split("<article").nth(1).or(page.split("<main").nth(1)).unwrap();
        let to_text = |piece: &str| match piece.split_once('>').unwrap() {
            ("span class=\"escape\"", label) => format!("[{label}]"),
            ("/div" | "/p" | "/strong", text) => format!("\n{text}"),
            (_, text) => text.to_owned(),
        };
        card.split('<').map(to_text).collect()
    }
}
