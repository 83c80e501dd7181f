//! The state that buttons share while their request is in flight.

use leptos::prelude::*;
use leptos::task::spawn_local;

/// The state of the request that a group of buttons sends to the gate. Only one request is in
/// flight at a time.
#[derive(Clone, Copy)]
pub struct RequestState {
    /// False while a request is in flight. Also false until the WASM has loaded, so that no click
    /// is lost.
    is_idle: RwSignal<bool>,
    pub error: RwSignal<String>,
}

impl RequestState {
    pub fn new() -> Self {
        let state = Self { is_idle: RwSignal::new(false), error: RwSignal::default() };
        Effect::new(move || state.is_idle.set(true));
        state
    }

    pub fn is_busy(self) -> bool {
        !self.is_idle.get()
    }

    /// Enables the buttons again after a request that succeeded.
    pub fn reset(self) {
        self.is_idle.set(true);
    }

    /// Runs `request` with the buttons disabled. After a failure, the error is shown and the
    /// buttons are enabled again. After a success they stay disabled, because their work is done.
    pub fn start(self, request: impl Future<Output = Result<(), String>> + 'static) {
        self.is_idle.set(false);
        self.error.set(String::new());
        spawn_local(async move {
            if let Err(message) = request.await {
                self.error.set(message);
                self.is_idle.set(true);
            }
        });
    }
}

/// Loads `path` in place of the current page.
pub fn navigate_to(path: &str) -> Result<(), String> {
    window().location().replace(path).map_err(|_| "reload the page".to_owned())
}
