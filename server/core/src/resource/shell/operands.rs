//! Turns a command's operands into the resources that they touch.

use std::rc::Rc;

use countersign_types::Class;

use super::filter_scripts;
use super::part_builder::PartBuilder;
use super::program_spec::{OperandRole, ProgramTraits};
use super::word::{Word, WordForm};
use crate::resource::{Access, Glob, NormalizedPath, PathReach, TouchedResource, url};

/// Paths that name the command's own streams, or discard output. They are not resources.
const STREAM_DEVICES: [&str; 7] = [
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd/0",
    "/dev/fd/1",
    "/dev/fd/2",
    "/dev/null",
];
/// Devices that produce endless bytes and store nothing. Reading one touches no resource.
const GENERATOR_DEVICES: [&str; 3] = ["/dev/zero", "/dev/random", "/dev/urandom"];
/// The most pieces of one word that are checked as possible paths.
const MAX_WORD_PIECES: usize = 16;

impl PartBuilder<'_> {
    /// Adds whatever `word` touches, given its `role` in a program with these `traits`.
    pub fn add_operand(&mut self, role: OperandRole, word: &Word, traits: ProgramTraits) {
        let reach = if traits.is_recursive { PathReach::Tree } else { PathReach::Itself };
        let is_known_and = |is_plain: fn(&str) -> bool| word.as_literal().is_some_and(is_plain);
        match role {
            OperandRole::Text
            | OperandRole::Folder
            | OperandRole::Destination
            | OperandRole::Command => {}
            OperandRole::List => self.add_path(word, Access::List, reach),
            OperandRole::Read if word.as_literal() == Some("-") => {}
            // Git expands these patterns itself, and some of them start at the top of the
            // repository.
            OperandRole::Pathspec
                if word.text.starts_with(':') || word.text.contains(['*', '?', '[']) =>
            {
                self.add_filter(word);
                self.add_path(&Word::literal("."), Access::Read, reach);
                self.part
                    .touches
                    .extend(self.root.touches(".", Access::Read, reach).unwrap_or_default());
            }
            OperandRole::Pathspec => self.add_path(word, Access::Read, reach),
            OperandRole::Read if !traits.is_in_place => self.add_path(word, Access::Read, reach),
            OperandRole::Read | OperandRole::Write => self.add_path(word, Access::Write, reach),
            OperandRole::Source => self.add_path(word, Access::Write, PathReach::TreeIfFolder),
            OperandRole::Mention | OperandRole::Revision if traits.is_undetermined => {
                self.add_mention(word)
            }
            OperandRole::Mention | OperandRole::Revision => {
                self.add_possible_path(word, role == OperandRole::Revision)
            }
            OperandRole::Url => self.add_url(
                word,
                if self.part.class > Class::Read { Access::Write } else { Access::Read },
            ),
            OperandRole::Data => self.add_data_file(word),
            OperandRole::Filter => self.add_filter(word),
            OperandRole::Object if word.text.to_lowercase().contains("secret") => {
                self.raise_class(Class::Credential)
            }
            OperandRole::Object | OperandRole::Placeholder if is_known_and(|_| true) => {}
            OperandRole::Name if is_known_and(|text| !text.contains(['=', '/'])) => {
                self.add_mention(word)
            }
            OperandRole::Format if word.text.starts_with('+') && !word.may_split() => {}
            OperandRole::Ps if is_known_and(|text| !text.contains(['e', 'E'])) => {}
            OperandRole::Sed if is_known_and(filter_scripts::sed_only_filters) => {}
            OperandRole::Awk if is_known_and(filter_scripts::awk_only_filters) => {}
            OperandRole::Jq if is_known_and(filter_scripts::jq_only_filters) => {}
            OperandRole::Sed | OperandRole::Awk | OperandRole::Jq => {
                self.mark_word_undetermined(word, "may run commands or access other files")
            }
            OperandRole::Ps
            | OperandRole::Object
            | OperandRole::Placeholder
            | OperandRole::Name
            | OperandRole::Format
            | OperandRole::Undetermined => {
                self.add_mention(word);
                self.mark_word_undetermined(word, "has an effect that the gate cannot determine");
            }
        }
    }

    /// Adds `word` as a path, resolved against each possible working directory.
    pub fn add_path(&mut self, word: &Word, access: Access, reach: PathReach) {
        let is_only_read = access < Access::Write;
        if word.as_literal().is_some_and(|text| {
            text.is_empty()
                || STREAM_DEVICES.contains(&text)
                || (is_only_read && GENERATOR_DEVICES.contains(&text))
        }) {
            return;
        }
        if access == Access::Write {
            self.raise_class(Class::ReversibleWrite);
        }
        let may_match_parent = |segment: &str| {
            segment.starts_with('.') && segment != ".." && Glob::may_expand_to(segment, "..")
        };
        let reach = match word.form {
            WordForm::Unknown { .. } => {
                return self
                    .mark_word_undetermined(word, "cannot be known before the command runs");
            }
            WordForm::Glob if word.text.split('/').any(may_match_parent) => {
                return self.mark_word_undetermined(word, "may match `..`");
            }
            WordForm::FindResult if !is_only_read => {
                self.mark_word_undetermined(
                    word,
                    "changes files that cannot be known before the command runs",
                );
                PathReach::Tree
            }
            WordForm::FindResult => PathReach::Tree,
            WordForm::Literal | WordForm::Glob => reach,
        };
        let unused_base = [NormalizedPath::unknown_root()];
        let folders = match NormalizedPath::absolute(&word.text) {
            Some(_) => &unused_base,
            None if self.working_dirs.is_empty() => {
                return self.mark_word_undetermined(
                    word,
                    "is relative to a working directory that cannot be known",
                );
            }
            None => &*Rc::clone(&self.working_dirs),
        };
        let is_glob = word.form != WordForm::Literal;
        for folder in folders {
            match folder.touches(&word.text, access, reach) {
                Ok(touches) => self
                    .part
                    .touches
                    .extend(touches.into_iter().map(|touch| TouchedResource { is_glob, ..touch })),
                Err(_) if access == Access::Mention => {}
                Err(invalid) => self.mark_undetermined(|| invalid.0),
            }
        }
    }

    /// Adds the paths or the URL that `word` may name, as mentions.
    ///
    /// This is for commands that need approval anyway. Such a command must still not name anything
    /// that is restricted.
    pub fn add_mention(&mut self, word: &Word) {
        if word.text.contains("://") {
            self.part.touches.extend(url::touches(&word.text, Access::Mention).unwrap_or_default());
        } else if !matches!(word.form, WordForm::Unknown { .. }) {
            possible_paths(word)
                .for_each(|piece| self.add_path(&piece, Access::Mention, PathReach::Itself));
        }
    }

    /// Adds a word that may be a path.
    ///
    /// A path inside the working directory is only a mention, because the program is expected to
    /// work there. A path that leaves the directory counts as a read or a write.
    fn add_possible_path(&mut self, word: &Word, is_revision: bool) {
        let access = if self.part.class > Class::Read { Access::Write } else { Access::Read };
        if word.text.contains("://") {
            return self.add_url(word, access);
        }
        if word.text.split(PIECE_SEPARATORS).count() > MAX_WORD_PIECES {
            return self.mark_word_undetermined(word, "has too many parts to analyze");
        }
        for piece in possible_paths(word) {
            let leaves_directory = piece.text.starts_with(['/', '~'])
                || piece.text.split('/').any(|segment| segment == "..");
            let is_accessed = leaves_directory
                || matches!(word.form, WordForm::Unknown { .. } | WordForm::FindResult);
            self.add_path(
                &piece,
                if is_accessed { access } else { Access::Mention },
                PathReach::Itself,
            );
        }
        // `revision:path` prints that file. The path is relative to the top of the repository.
        if let Some((_, path)) = word.text.rsplit_once(':').filter(|_| is_revision) {
            let folders = std::mem::replace(&mut self.working_dirs, [self.root.clone()].into());
            self.add_path(
                &Word { text: format!("./{path}"), form: word.form.clone() },
                Access::Read,
                PathReach::Itself,
            );
            self.working_dirs = folders;
        }
    }

    fn add_url(&mut self, word: &Word, access: Access) {
        // HTTP clients expand braces and brackets themselves, and guess a missing scheme.
        let text = word.as_literal().filter(|text| !text.contains(['{', '[']));
        let text =
            text.map(
                |text| if text.contains(":/") { text.to_owned() } else { format!("http://{text}") },
            );
        match text.and_then(|text| url::touches(&text, access).ok()) {
            Some(touches) => self.part.touches.extend(touches),
            None => {
                self.raise_class(Class::External);
                self.mark_word_undetermined(word, "is not a URL that the gate can determine");
            }
        }
    }

    /// Adds the file that a data argument such as `@file` or `name=<file` sends.
    fn add_data_file(&mut self, word: &Word) {
        match word.text.split_once(['@', '<']) {
            _ if word.as_literal().is_none() => {
                self.mark_word_undetermined(word, "may name a file to send")
            }
            Some((name, file))
                if !name.trim_end_matches('=').contains(['=', ':', '"']) && file != "-" =>
            {
                self.add_path(
                    &Word::literal(file.split(';').next().unwrap_or_default()),
                    Access::Read,
                    PathReach::Itself,
                );
            }
            _ => {}
        }
    }

    /// Adds the files that a search's filter selects, as mentions.
    pub fn add_filter(&mut self, word: &Word) {
        match (&word.form, self.root.filter_touches(&word.text)) {
            (WordForm::Literal | WordForm::Glob, Ok(touches)) => self.part.touches.extend(touches),
            _ => self.mark_word_undetermined(word, "selects files that cannot be known"),
        }
    }

    /// Adds the backup copy that an in-place edit writes next to `file`.
    pub fn add_backup(&mut self, file: &Word, suffix: &Word) {
        match suffix.as_literal().filter(|text| !text.contains('*')) {
            Some(text) => self.add_path(
                &Word { text: [&file.text, text].concat(), form: file.form.clone() },
                Access::Write,
                PathReach::Itself,
            ),
            None => self.mark_word_undetermined(suffix, "names a backup that cannot be known"),
        }
    }

    /// Adds the paths that a copy or a move writes: `destination` itself or, if that is a folder,
    /// each of `sources` inside it.
    pub fn add_destination(
        &mut self,
        destination: &Word,
        is_folder: bool,
        sources: &[&Word],
        may_be_folders: bool,
    ) {
        let text = &destination.text;
        if STREAM_DEVICES.contains(&text.as_str()) || destination.form == WordForm::Glob {
            return self
                .mark_word_undetermined(destination, "is not an ordinary destination for a file");
        }
        let reach = if may_be_folders { PathReach::TreeIfFolder } else { PathReach::Itself };
        let is_folder = is_folder
            || sources.len() > 1
            || sources.iter().any(|source| source.form == WordForm::FindResult)
            || matches!(text.rsplit('/').next(), Some("" | "." | ".." | "~"));
        if !is_folder || destination.as_literal().is_none() {
            self.add_path(destination, Access::Write, reach);
        }
        for source in sources.iter().filter(|_| destination.as_literal().is_some()) {
            let name =
                source.text.trim_end_matches('/').rsplit('/').next().filter(|name| *name != "..");
            let inside = Word {
                text: format!("{text}/{}", name.unwrap_or_default()),
                form: source.form.clone(),
            };
            let first = self.part.touches.len();
            self.add_path(&inside, if is_folder { Access::Write } else { Access::Mention }, reach);
            let found = self
                .working_dirs
                .iter()
                .filter_map(|folder| folder.touches(&source.text, Access::Read, reach).ok());
            let copies: Vec<_> = found.flatten().map(|touch| touch.text).collect();
            self.part
                .touches
                .iter_mut()
                .skip(first)
                .for_each(|touch| touch.copy_sources = copies.clone());
        }
    }
}

const PIECE_SEPARATORS: [char; 4] = ['=', ':', ',', '@'];

/// Returns `word`, and each piece of it that could be a path, as in `--mount=src:/data`.
fn possible_paths(word: &Word) -> impl Iterator<Item = Word> {
    let parts = word
        .text
        .split(PIECE_SEPARATORS)
        .filter(|part| part.len() < word.text.len())
        .take(MAX_WORD_PIECES);
    [word.text.as_str()]
        .into_iter()
        .chain(parts)
        .map(|text| Word { text: text.to_owned(), form: word.form.clone() })
}
