//! Whole pages, drawn on the server from views that are already loaded.

mod card;
mod entry;
mod evidence;
mod grants;
mod paging;
mod people;
mod queue;
mod records;
mod shell;
mod words;

use countersign_types::view::{Card, Granted, Person, Standing, Update};

pub use self::paging::Pages;
pub use self::shell::document;

pub enum Page {
    /// The queue, with a card beside it. `is_about_card` where the address names the action.
    Queue {
        viewer: Person,
        update: Update,
        card: Option<Box<(Card, Standing)>>,
        is_about_card: bool,
        pages: Box<Pages>,
        /// As an address has it, without the `?`.
        search: String,
    },
    Grants {
        viewer: Person,
        grants: Vec<Granted>,
        waiting: u64,
    },
    People {
        viewer: Person,
        people: Vec<Person>,
        waiting: u64,
    },
    /// `then` is a path on this site.
    SignIn {
        then: String,
    },
    Enrol {
        invitee: Person,
        secret: String,
    },
    Unconfirmed {
        viewer: Person,
    },
    Problem {
        title: String,
        message: String,
    },
}
