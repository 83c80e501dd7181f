//! Turns a command's operands into the resources that they touch.

use std::rc::Rc;

use countersign_types::{Class, Digest};

use super::builtin::program_name;
use super::catalogue::{Role, Traits};
use super::script;
use super::state::State;
use super::word::{Form, Word};
use crate::mistake::excerpt;
use crate::resource::{Access, Command, Glob, Kind, Location, Part, Reach, Touch, url};

/// Names for the command's own streams, and endless sources that hold nothing.
const STREAMS: [&str; 7] = [
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd/0",
    "/dev/fd/1",
    "/dev/fd/2",
    "/dev/null",
];
const SOURCES: [&str; 3] = ["/dev/zero", "/dev/random", "/dev/urandom"];
const MAX_PIECES: usize = 16;

/// A part that is being put together.
pub(super) struct Draft<'a> {
    pub part: Part,
    pub folders: Rc<[Location]>,
    root: &'a Location,
    /// The same words may do something else next time.
    pub is_once: bool,
}

impl<'a> Draft<'a> {
    pub fn new(part: Part, state: &State, root: &'a Location) -> Self {
        Self { part, root, folders: Rc::clone(&state.folders), is_once: state.folders.is_empty() }
    }

    /// Makes the part the simple command `words`, in its folder.
    pub fn name(&mut self, words: &[Word], is_scaffold: bool) {
        let mut shown = words.iter().map(Word::shown).collect::<Vec<_>>().join(" ");
        if !self.is_at_root() {
            let folders: Vec<_> =
                self.folders.iter().map(|folder| self.root.shorten(folder.as_str())).collect();
            let folders = if folders.is_empty() {
                "an unknown folder".to_owned()
            } else {
                folders.join(" or ")
            };
            shown = format!("{shown} (in {folders})");
        }
        self.is_once |= words.iter().any(|word| word.known().is_none());
        let name = |(index, word): (usize, &Word)| {
            if index == 0 { program_name(&word.text).to_owned() } else { word.text.clone() }
        };
        let words = words.iter().enumerate().map(name).collect();
        self.part.command = Some(Command {
            words,
            shown,
            is_repeatable: !self.is_once,
            environment: Digest::default(),
            is_scaffold,
        });
    }

    /// The finished part. `words` has the program and its subcommands first.
    pub fn finish(mut self, words: Vec<String>) -> Part {
        self.part.command = self.part.command.map(|command| Command {
            words,
            is_repeatable: !self.is_once,
            ..command
        });
        self.part
    }

    pub fn is_at_root(&self) -> bool {
        matches!(&*self.folders, [folder] if folder == self.root)
    }

    pub fn raise(&mut self, class: Class) {
        self.part.class = self.part.class.max(class);
    }

    pub fn doubt(&mut self, what: impl FnOnce() -> String) {
        self.part.doubt(Kind::Command, what);
    }

    fn unsure(&mut self, word: &Word, what: &str) {
        self.doubt(|| format!("`{}` {what}", excerpt(&word.shown())));
    }

    pub fn apply(&mut self, role: Role, word: &Word, traits: Traits) {
        let reach = if traits.is_recursive { Reach::Tree } else { Reach::Itself };
        let check = |is_plain: fn(&str) -> bool| word.known().is_some_and(is_plain);
        match role {
            Role::Text | Role::Folder | Role::Destination | Role::Command => {}
            Role::List => self.path(word, Access::List, reach),
            Role::Read if word.known() == Some("-") => {}
            // Git matches these itself, and some start from the top of the repository.
            Role::Pathspec if word.text.starts_with(':') || word.text.contains(['*', '?', '[']) => {
                self.filter(word);
                self.path(&Word::plain("."), Access::Read, reach);
                self.part
                    .touches
                    .extend(self.root.touches(".", Access::Read, reach).unwrap_or_default());
            }
            Role::Pathspec => self.path(word, Access::Read, reach),
            Role::Read if !traits.is_in_place => self.path(word, Access::Read, reach),
            Role::Read | Role::Write => self.path(word, Access::Write, reach),
            Role::Source => self.path(word, Access::Write, Reach::IfFolder),
            Role::Mention | Role::Revision if traits.is_unsure => self.mention(word),
            Role::Mention | Role::Revision => self.maybe_path(word, role == Role::Revision),
            Role::Url => self.url(
                word,
                if self.part.class > Class::Read { Access::Write } else { Access::Read },
            ),
            Role::Data => self.data(word),
            Role::Filter => self.filter(word),
            Role::Object if word.text.to_lowercase().contains("secret") => {
                self.raise(Class::Credential)
            }
            Role::Object | Role::Placeholder if check(|_| true) => {}
            Role::Name if check(|text| !text.contains(['=', '/'])) => self.mention(word),
            Role::Format if word.text.starts_with('+') && !word.splits() => {}
            Role::Ps if check(|text| !text.contains(['e', 'E'])) => {}
            Role::Sed if check(script::sed_only_filters) => {}
            Role::Awk if check(script::awk_only_filters) => {}
            Role::Jq if check(script::jq_only_filters) => {}
            Role::Sed | Role::Awk | Role::Jq => {
                self.unsure(word, "may run commands or reach other files")
            }
            Role::Ps
            | Role::Object
            | Role::Placeholder
            | Role::Name
            | Role::Format
            | Role::Unsure => {
                self.mention(word);
                self.unsure(word, "has an effect there that the gate cannot tell");
            }
        }
    }

    pub fn path(&mut self, word: &Word, access: Access, reach: Reach) {
        let is_only_read = access < Access::Write;
        if word.known().is_some_and(|text| {
            text.is_empty() || STREAMS.contains(&text) || (is_only_read && SOURCES.contains(&text))
        }) {
            return;
        }
        if access == Access::Write {
            self.raise(Class::ReversibleWrite);
        }
        let may_climb =
            |step: &str| step.starts_with('.') && step != ".." && Glob::may_expand_to(step, "..");
        let reach = match word.form {
            Form::Unknown { .. } => return self.unsure(word, "cannot be known before it runs"),
            Form::Glob if word.text.split('/').any(may_climb) => {
                return self.unsure(word, "may match `..`");
            }
            Form::Found if !is_only_read => {
                self.unsure(word, "changes files that cannot be known before it runs");
                Reach::Tree
            }
            Form::Found => Reach::Tree,
            Form::Plain | Form::Glob => reach,
        };
        let nowhere = [Location::unnamed()];
        let folders = match Location::absolute(&word.text) {
            Some(_) => &nowhere,
            None if self.folders.is_empty() => {
                return self.unsure(word, "is in a folder that cannot be known");
            }
            None => &*Rc::clone(&self.folders),
        };
        let is_glob = word.form != Form::Plain;
        for folder in folders {
            match folder.touches(&word.text, access, reach) {
                Ok(touches) => self
                    .part
                    .touches
                    .extend(touches.into_iter().map(|touch| Touch { is_glob, ..touch })),
                Err(_) if access == Access::Mention => {}
                Err(invalid) => self.doubt(|| invalid.0),
            }
        }
    }

    /// A word of a command that goes to a person anyway. It must still name nothing forbidden.
    pub fn mention(&mut self, word: &Word) {
        if word.text.contains("://") {
            self.part.touches.extend(url::touches(&word.text, Access::Mention).unwrap_or_default());
        } else if !matches!(word.form, Form::Unknown { .. }) {
            pieces(word).for_each(|piece| self.path(&piece, Access::Mention, Reach::Itself));
        }
    }

    /// A word that may be a path. Inside the folder that is the program's business; outside, it counts.
    fn maybe_path(&mut self, word: &Word, is_revision: bool) {
        let access = if self.part.class > Class::Read { Access::Write } else { Access::Read };
        if word.text.contains("://") {
            return self.url(word, access);
        }
        if word.text.split(SEPARATORS).count() > MAX_PIECES {
            return self.unsure(word, "has too many parts to follow");
        }
        for piece in pieces(word) {
            let leaves = piece.text.starts_with(['/', '~'])
                || piece.text.split('/').any(|step| step == "..");
            let counts = leaves || matches!(word.form, Form::Unknown { .. } | Form::Found);
            self.path(&piece, if counts { access } else { Access::Mention }, Reach::Itself);
        }
        // `revision:path` shows that file, and starts from the top of the repository.
        if let Some((_, path)) = word.text.rsplit_once(':').filter(|_| is_revision) {
            let folders = std::mem::replace(&mut self.folders, [self.root.clone()].into());
            self.path(
                &Word { text: format!("./{path}"), form: word.form.clone() },
                Access::Read,
                Reach::Itself,
            );
            self.folders = folders;
        }
    }

    fn url(&mut self, word: &Word, access: Access) {
        // Clients expand braces and brackets themselves, and guess a missing scheme.
        let text = word.known().filter(|text| !text.contains(['{', '[']));
        let text =
            text.map(
                |text| if text.contains(":/") { text.to_owned() } else { format!("http://{text}") },
            );
        match text.and_then(|text| url::touches(&text, access).ok()) {
            Some(touches) => self.part.touches.extend(touches),
            None => {
                self.raise(Class::External);
                self.unsure(word, "is not a URL that can be known");
            }
        }
    }

    fn data(&mut self, word: &Word) {
        match word.text.split_once(['@', '<']) {
            _ if word.known().is_none() => self.unsure(word, "may name a file to send"),
            Some((name, file))
                if !name.trim_end_matches('=').contains(['=', ':', '"']) && file != "-" =>
            {
                self.path(
                    &Word::plain(file.split(';').next().unwrap_or_default()),
                    Access::Read,
                    Reach::Itself,
                );
            }
            _ => {}
        }
    }

    pub fn filter(&mut self, word: &Word) {
        match (&word.form, self.root.filtered(&word.text)) {
            (Form::Plain | Form::Glob, Ok(touches)) => self.part.touches.extend(touches),
            _ => self.unsure(word, "picks files that cannot be known"),
        }
    }

    /// The copy that an edit in place leaves beside its file.
    pub fn backup(&mut self, file: &Word, suffix: &Word) {
        match suffix.known().filter(|text| !text.contains('*')) {
            Some(text) => self.path(
                &Word { text: [&file.text, text].concat(), form: file.form.clone() },
                Access::Write,
                Reach::Itself,
            ),
            None => self.unsure(suffix, "names a backup that cannot be known"),
        }
    }

    /// `sources` land at `destination` or, if that is a folder, inside it.
    pub fn destination(
        &mut self,
        destination: &Word,
        is_folder: bool,
        sources: &[&Word],
        may_be_folders: bool,
    ) {
        let text = &destination.text;
        if STREAMS.contains(&text.as_str()) || destination.form == Form::Glob {
            return self.unsure(destination, "is no plain place for a file");
        }
        let reach = if may_be_folders { Reach::IfFolder } else { Reach::Itself };
        let is_folder = is_folder
            || sources.len() > 1
            || sources.iter().any(|source| source.form == Form::Found)
            || matches!(text.rsplit('/').next(), Some("" | "." | ".." | "~"));
        if !is_folder || destination.known().is_none() {
            self.path(destination, Access::Write, reach);
        }
        for source in sources.iter().filter(|_| destination.known().is_some()) {
            let name =
                source.text.trim_end_matches('/').rsplit('/').next().filter(|name| *name != "..");
            let inside = Word {
                text: format!("{text}/{}", name.unwrap_or_default()),
                form: source.form.clone(),
            };
            let first = self.part.touches.len();
            self.path(&inside, if is_folder { Access::Write } else { Access::Mention }, reach);
            let found = self
                .folders
                .iter()
                .filter_map(|it| it.touches(&source.text, Access::Read, reach).ok());
            let copies: Vec<_> = found.flatten().map(|touch| touch.text).collect();
            self.part
                .touches
                .iter_mut()
                .skip(first)
                .for_each(|touch| touch.copies = copies.clone());
        }
    }
}

const SEPARATORS: [char; 4] = ['=', ':', ',', '@'];

/// The word, and each part of it that could be a path, as in `--mount=src:/data`.
fn pieces(word: &Word) -> impl Iterator<Item = Word> {
    let parts =
        word.text.split(SEPARATORS).filter(|part| part.len() < word.text.len()).take(MAX_PIECES);
    [word.text.as_str()]
        .into_iter()
        .chain(parts)
        .map(|text| Word { text: text.to_owned(), form: word.form.clone() })
}
