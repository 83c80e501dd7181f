//! Whole pages, drawn on the server from views that are already loaded.

mod agents;
mod card;
mod chart;
mod command;
mod denies;
mod diff;
mod edit;
mod entry;
mod evidence;
mod grants;
mod paging;
mod parts;
mod people;
mod policy;
mod policy_form;
mod queue;
mod records;
mod review;
mod shell;
mod story;
mod trail;
mod validations;
mod words;

use countersign_types::audit::{Denies, Story, Trail};
use countersign_types::governing::Workbench;
use countersign_types::team::{Fleet, Member};
use countersign_types::view::{Card, Editing, Frame, Granted, Person, Standing, Update};

pub use self::paging::Pages;
pub use self::shell::document;

pub enum Page {
    Inside(Frame, Box<Content>),
    /// `then` is a path on this site.
    SignIn {
        then: String,
    },
    Enrol {
        invitee: Person,
        is_recovery: bool,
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

/// The pages of someone who is signed in and confirmed.
pub enum Content {
    /// The queue, with a card beside it. `is_about_card` where the address names the action.
    Queue {
        update: Update,
        card: Option<Box<(Card, Standing)>>,
        is_about_card: bool,
        pages: Box<Pages>,
    },
    Review(Vec<(Card, Standing)>),
    Edit(Editing),
    Grants(Vec<Granted>),
    People(Vec<Member>),
    Agents(Fleet),
    Denies(Denies),
    Trail(Trail),
    Story(Story),
    Policy(Box<Workbench>),
}
