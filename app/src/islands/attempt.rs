use leptos::prelude::*;
use leptos::task::spawn_local;

/// A request to the gate that a click starts, one at a time.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// False until the WASM has loaded, so that no click is lost, and while a request is out.
    is_idle: RwSignal<bool>,
    pub error: RwSignal<String>,
}

impl Attempt {
    pub fn new() -> Self {
        let attempt = Self { is_idle: RwSignal::new(false), error: RwSignal::default() };
        Effect::new(move || attempt.is_idle.set(true));
        attempt
    }

    pub fn is_busy(self) -> bool {
        !self.is_idle.get()
    }

    pub fn rest(self) {
        self.is_idle.set(true);
    }

    /// After a success the buttons stay off: what they were for is done.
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

pub fn go_to(path: &str) -> Result<(), String> {
    window().location().replace(path).map_err(|_| "reload the page".to_owned())
}
