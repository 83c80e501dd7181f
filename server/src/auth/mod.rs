//! Browser sessions. There are no passwords: only a passkey starts a session.

mod device;
mod session_store;

use aide::OperationInput;
use axum::extract::{FromRef, FromRequestParts};
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use countersign_gate::{Ceremony, Gate};
use countersign_store::{SignedIn, Store};
use countersign_types::Digest;
use countersign_types::view::Person;
use tower_sessions::cookie::SameSite;
use tower_sessions::{Expiry, Session, SessionManagerLayer};
use url::Url;

use self::session_store::DatabaseSessions;
use crate::http::Problem;

const SIGNED_IN_KEY: &str = "signed_in";
const CEREMONY_KEY: &str = "ceremony";
/// A session ends this long after sign-in, however active it is.
const SESSION_LIFETIME: time::Duration = time::Duration::hours(12);
/// The lifetime of a session that is not signed in, and only holds an open passkey prompt.
const ANONYMOUS_SESSION_LIFETIME: time::Duration = time::Duration::minutes(10);

/// Returns the middleware that loads and saves the session of each request.
pub fn session_layer(
    gate: Gate,
    store: Store,
    public_url: &Url,
) -> SessionManagerLayer<DatabaseSessions> {
    // Safari drops a `Secure` cookie on http://localhost. Browsers share cookies between the ports
    // of a host, so the cookie's name includes the port.
    let is_https = public_url.scheme() == "https";
    let prefix = if is_https { "__Host-" } else { "" };
    let port = public_url.port().map(|port| format!("-{port}")).unwrap_or_default();
    SessionManagerLayer::new(DatabaseSessions { gate, store })
        .with_name(format!("{prefix}countersign{port}"))
        .with_secure(is_https)
        // Strict would sign people out whenever they follow a link from a chat.
        .with_same_site(SameSite::Lax)
        // This sets only the cookie's lifetime. `DatabaseSessions` decides when the session ends.
        .with_expiry(Expiry::OnInactivity(SESSION_LIFETIME))
}

/// The session of one request, with the current record of the person who is signed in.
#[derive(Clone)]
pub struct BrowserSession {
    session: Session,
    pub viewer: Option<Person>,
    /// A description of the device, from the unverified `User-Agent` header.
    pub device: String,
}

impl<S: Send + Sync> FromRequestParts<S> for BrowserSession
where
    Gate: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let session = Session::from_request_parts(parts, state)
            .await
            .map_err(|(_, why)| Problem::internal(why))?;
        let user_agent = parts.headers.get(USER_AGENT).and_then(|value| value.to_str().ok());
        let mut browser = Self {
            session,
            viewer: None,
            device: device::describe(user_agent.unwrap_or_default()),
        };
        browser.load_viewer(&Gate::from_ref(state)).await?;
        Ok(browser)
    }
}

impl OperationInput for BrowserSession {}

impl BrowserSession {
    async fn load_viewer(&mut self, gate: &Gate) -> Result<(), Problem> {
        self.viewer = match self.session.get(SIGNED_IN_KEY).await.map_err(Problem::internal)? {
            Some(SignedIn { passkey, .. }) => gate.identity.holder_of_passkey(passkey).await?,
            None => None,
        };
        Ok(())
    }

    /// Reloads the session and the person, so that a long-lived request notices a sign-out or a
    /// revocation.
    pub async fn refresh(&mut self, gate: &Gate) -> Result<(), Problem> {
        self.session.load().await.map_err(Problem::internal)?;
        self.load_viewer(gate).await
    }

    /// Signs in the owner of `passkey`, under a new session id.
    pub async fn sign_in(&self, gate: &Gate, passkey: Digest) -> Result<(), Problem> {
        self.session.cycle_id().await.map_err(Problem::internal)?;
        let signed_in = SignedIn { passkey, device: self.device.clone(), at: gate.clock.now() };
        self.session.insert(SIGNED_IN_KEY, signed_in).await.map_err(Problem::internal)
    }

    pub async fn sign_out(&self) -> Result<(), Problem> {
        self.session.flush().await.map_err(Problem::internal)
    }

    /// Stores an open passkey ceremony until the browser answers the prompt.
    pub async fn save_ceremony(&self, ceremony: Ceremony) -> Result<(), Problem> {
        self.session.insert(CEREMONY_KEY, ceremony).await.map_err(Problem::internal)
    }

    /// Removes and returns the open ceremony. The removal is saved at once, so that a ceremony
    /// cannot be tried twice.
    pub async fn take_ceremony(&self) -> Result<Option<Ceremony>, Problem> {
        let ceremony = self.session.remove(CEREMONY_KEY).await.map_err(Problem::internal)?;
        if ceremony.is_some() {
            self.session.save().await.map_err(Problem::internal)?;
        }
        Ok(ceremony)
    }
}
