//! A person's browser: a cookie, and a passkey in software that makes real signatures.

use std::sync::Mutex;

use countersign::SoftKey;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use super::Reply;
use super::agent::client;

pub struct Browser {
    pub client: Client,
    pub url: String,
    /// What it takes the gate's address to be.
    pub origin: String,
    pub cookie: Mutex<String>,
    pub passkey: Mutex<SoftKey>,
}

impl Browser {
    pub fn new(origin: &str) -> Self {
        let passkey = Mutex::default();
        Self {
            client: client(),
            url: origin.to_owned(),
            origin: origin.to_owned(),
            cookie: Mutex::default(),
            passkey,
        }
    }

    /// A request with the cookie, and no `Origin`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let cookie = self.cookie.lock().unwrap().clone();
        self.client.request(method, format!("{}{path}", self.url)).header("cookie", cookie)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        let reply =
            Reply::to(self.request(Method::POST, path).header("origin", &self.origin).json(&body))
                .await;
        if reply.headers.contains_key("set-cookie") {
            *self.cookie.lock().unwrap() =
                reply.header("set-cookie").split(';').next().unwrap().to_owned();
        }
        reply
    }

    pub async fn begin(&self, intent: Value) -> Reply {
        self.post("/console/begin_prompt", json!({ "intent": intent })).await
    }

    pub async fn finish(&self, credential: &str) -> Reply {
        self.post("/console/finish_prompt", json!({ "credential": credential })).await
    }

    pub fn options(prompt: &Reply) -> Value {
        serde_json::from_str(prompt.json.as_str().unwrap_or_else(|| panic!("{}", prompt.text)))
            .unwrap()
    }

    pub async fn enrol(&self, link: &str) -> Reply {
        let prompt = self.begin(json!({ "enrol": { "secret": link.rsplit('/').next() } })).await;
        if prompt.code != 200 {
            return prompt;
        }
        self.finish(&self.create(&prompt)).await
    }

    pub fn create(&self, prompt: &Reply) -> String {
        let options = Self::options(prompt);
        assert_eq!(options["authenticatorSelection"]["residentKey"], "required");
        self.passkey.lock().unwrap().create(&self.origin, options).unwrap()
    }

    pub fn assertion(&self, options: Value) -> String {
        self.passkey.lock().unwrap().assert(&self.origin, options).unwrap()
    }

    /// A whole prompt. The reply is that of the first half that fails.
    pub async fn sign(&self, intent: Value) -> Reply {
        let prompt = self.begin(intent).await;
        if prompt.code != 200 {
            return prompt;
        }
        self.finish(&self.assertion(Self::options(&prompt))).await
    }

    pub async fn direct(&self, directive: Value) -> Reply {
        self.sign(json!({ "direct": directive })).await
    }

    /// Posts a form, as a browser does.
    pub async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        let fields = fields.iter().map(|(name, value)| (name, value.replace('\n', "\r\n")));
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Reply::to(self.request(Method::POST, path).header("origin", &self.origin).body(body)).await
    }

    /// One value for each field of the form.
    pub async fn edit(&self, action: &Reply, values: &[&str]) -> Reply {
        let fields: Vec<_> = values.iter().map(|value| ("value", *value)).collect();
        self.submit(&format!("/actions/{}/edit", action.id()), &fields).await
    }

    /// The intent of the button below the cards of `actions`.
    pub async fn review(&self, actions: &[&Reply]) -> Value {
        let query: String = actions.iter().map(|it| format!("action={}&", it.id())).collect();
        let page = self.get(&format!("/review?{query}")).await.ok().text;
        let props = page.rsplit("data-props=\"").next().unwrap().split('"').next().unwrap();
        serde_json::from_str::<Value>(&props.replace("&quot;", "\"").replace("&amp;", "&")).unwrap()
            ["purpose"]
            .take()
    }

    pub async fn sign_in(&self) -> Reply {
        self.sign("sign_in".into()).await
    }

    pub fn approval_of(action: &Reply) -> Value {
        json!({ "approve": { "action": action.id(), "envelope": action["envelope_hash"] } })
    }

    pub async fn grant(&self, action: &Reply, scope: &str) -> Reply {
        let mut intent = Self::approval_of(action);
        intent["approve"]["scope"] = scope.into();
        self.sign(intent).await
    }

    pub async fn approve(&self, action: &Reply) -> Reply {
        self.sign(Self::approval_of(action)).await
    }

    /// Takes the envelope's hash from the card, as a real browser does.
    pub async fn approval_on_page(&self, id: &str) -> Value {
        let page = self.get(&format!("/actions/{id}")).await.ok().text;
        let envelope = page.split("<code title=\"").nth(1).unwrap().split('"').next();
        json!({ "approve": { "action": id, "envelope": envelope } })
    }

    pub async fn approve_from_page(&self, id: &str) -> Reply {
        self.sign(self.approval_on_page(id).await).await
    }

    pub async fn reject(&self, action: &Reply, reason: &str) -> Reply {
        self.post("/console/reject", json!({ "action": action.id(), "reason": reason })).await
    }

    /// The first action in the queue, once there is one.
    pub async fn first_waiting(&self) -> Reply {
        super::until(async || !self.queue().await.is_empty()).await;
        Reply::of(self.queue().await.remove(0), String::new())
    }

    pub async fn approve_first(&self) {
        self.approve_from_page(self.first_waiting().await.id()).await.ok();
    }

    /// The words of an action's card, to make assertions on.
    pub async fn read(&self, action: &Reply) -> Reply {
        Reply::of(Value::Null, self.card(action).await)
    }

    /// The items of the event stream's first message.
    pub async fn queue(&self) -> Vec<Value> {
        let mut stream = self.request(Method::GET, "/events").send().await.unwrap();
        let mut event = Vec::new();
        while !event.ends_with(b"\n\n") {
            event.extend(stream.chunk().await.unwrap().unwrap());
        }
        let update: Value = serde_json::from_slice(event.strip_prefix(b"data: ").unwrap()).unwrap();
        update["queue"]["items"].as_array().unwrap().clone()
    }

    /// The words on an action's card, with each drawn escape in brackets.
    pub async fn card(&self, action: &Reply) -> String {
        self.words_at(&format!("/actions/{}", action.id())).await
    }

    pub async fn see(&self, path: &str) -> Reply {
        Reply::of(Value::Null, self.words_at(path).await)
    }

    /// Those of its card or, with none, of the page.
    pub async fn words_at(&self, path: &str) -> String {
        let page = self.get(path).await.ok().text;
        let card = page.split("<article").nth(1).or(page.split("<main").nth(1)).unwrap();
        let words = |piece: &str| match piece.split_once('>').unwrap() {
            ("span class=\"escape\"", label) => format!("[{label}]"),
            ("/div" | "/p" | "/strong", text) => format!("\n{text}"),
            (_, text) => text.to_owned(),
        };
        card.split('<').map(words).collect()
    }
}
