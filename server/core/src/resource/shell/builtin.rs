//! Analyzes the commands that change the shell's own state, or start another shell.

use countersign_types::Class;

use super::expansion::split_name;
use super::part_builder::PartBuilder;
use super::state::{ExitStates, ShellState};
use super::word::Word;
use super::{InvalidArguments, ShellAnalyzer};
use crate::resource::{Access, CallPart, NormalizedPath, ResourceKind, TouchedResource};

const SYSTEM_FOLDERS: [&str; 6] =
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"];

/// Returns a program's name without its folder, if that is a system folder. `/bin/ls` becomes `ls`,
/// but `./ls` stays as it is.
pub(in crate::resource) fn program_name(text: &str) -> &str {
    text.rsplit_once('/')
        .filter(|(folder, _)| SYSTEM_FOLDERS.contains(folder))
        .map_or(text, |(_, name)| name)
}

impl ShellAnalyzer<'_> {
    /// Analyzes a command whose words are already expanded. A command that is not a known builtin
    /// is looked up in the catalogue.
    pub(super) fn analyze_words(
        &mut self,
        words: &[Word],
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let Some((program, arguments)) = words.split_first() else { return Ok(state.into()) };
        let name = program.as_literal().unwrap_or_default();
        let is_status =
            |word: &Word| word.as_literal().is_some_and(|text| text.parse::<u8>().is_ok());
        if matches!(program_name(name), "env" | "export" | "unset") {
            words.iter().for_each(|word| self.record_environment_change(word.as_literal()));
        }
        let flow = match (name, program_name(name)) {
            ("cd" | "pushd", _) => Some(self.analyze_cd(arguments, &state)?),
            ("popd", _) => Some(state.clone().with_working_dirs(Vec::new()).into()),
            ("export" | "unset" | "read", _) => {
                self.analyze_variable_builtin(name, arguments, state.clone())?
            }
            // `set` alone prints the environment.
            ("set", _) if !arguments.is_empty() => skip_harmless_options(arguments, "")
                .is_some_and(<[Word]>::is_empty)
                .then(|| state.clone().into()),
            ("exit", _) if arguments.len() < 2 && arguments.iter().all(is_status) => {
                Some(state.clone().into_unreachable().into())
            }
            ("break" | "continue", _) => {
                self.loop_exit_state =
                    Some(self.loop_exit_state.iter().fold(state.clone(), ShellState::merge));
                Some(state.clone().into())
            }
            ("eval", _) => match arguments.iter().map(Word::as_literal).collect::<Option<Vec<_>>>()
            {
                Some(texts) => {
                    Some(self.nested(|this| this.analyze_script(&texts.join(" "), state.clone()))?)
                }
                None => None,
            },
            (_, shell @ ("sh" | "dash" | "bash" | "zsh")) => {
                self.analyze_child_shell(shell, arguments, &state)?
            }
            (_, "find") => return self.analyze_find(words, state),
            _ => None,
        };
        let Some(flow) = flow else { return self.analyze_program(words, state) };
        let mut builder =
            PartBuilder::new(CallPart::new(Class::Read, Vec::new()), &state, self.root);
        builder.set_command(words, true);
        self.push_part(builder.part)?;
        Ok(flow)
    }

    /// Analyzes `cd` or `pushd`.
    fn analyze_cd(
        &mut self,
        arguments: &[Word],
        state: &ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let folders = match arguments {
            [flag, target] if flag.as_literal() == Some("--") && target.text != "-" => {
                resolve_folders(&state.working_dirs, target)
            }
            [target] if !target.text.starts_with(['-', '+']) => {
                resolve_folders(&state.working_dirs, target)
            }
            _ => Vec::new(),
        };
        // Changing directory only mentions the folder, so it is denied only if the folder is
        // restricted.
        let mention = |folder: &NormalizedPath| {
            TouchedResource::new(ResourceKind::Path, folder.as_str().to_owned(), Access::Mention)
        };
        self.push_part(CallPart::new(Class::Read, folders.iter().map(mention).collect()))?;
        Ok(ExitStates { ok: state.clone().with_working_dirs(folders), failed: state.clone() })
    }

    /// Analyzes `export`, `unset` or `read`. Returns `None` if the arguments are not understood.
    fn analyze_variable_builtin(
        &mut self,
        builtin: &str,
        arguments: &[Word],
        mut state: ShellState,
    ) -> Result<Option<ExitStates>, InvalidArguments> {
        for word in
            arguments.iter().filter(|word| (builtin, word.as_literal()) != ("read", Some("-r")))
        {
            let Some((name, rest)) = split_name(&word.text) else { return Ok(None) };
            let value = match (builtin, rest.strip_prefix('=')) {
                ("export", Some(_)) if !word.may_split() => word.as_literal().and_then(|_| {
                    word.without_prefix(name).without_prefix("=").to_variable_value()
                }),
                _ if rest.is_empty() && word.as_literal().is_some() => None,
                _ => return Ok(None),
            };
            self.check_variable(name, builtin == "export")?;
            // The shell expands `~` in the value, but the word still has the unexpanded text.
            state.set(name, value.filter(|_| !rest.contains('~')));
        }
        if builtin == "read" {
            state.set("REPLY", None);
        }
        // `export` alone prints the environment.
        Ok((builtin != "export" || !arguments.is_empty()).then(|| state.into()))
    }

    /// Analyzes the script of `sh -c SCRIPT`. Returns `None` for any other use of a shell, because
    /// that runs code which the gate cannot see.
    fn analyze_child_shell(
        &mut self,
        shell: &str,
        arguments: &[Word],
        state: &ShellState,
    ) -> Result<Option<ExitStates>, InvalidArguments> {
        let Some(rest) = skip_harmless_options(arguments, "cl") else { return Ok(None) };
        let has_script = arguments
            .iter()
            .take(arguments.len() - rest.len())
            .any(|flag| flag.text.starts_with('-') && flag.text.contains('c'));
        let Some(script) = rest.first().and_then(Word::as_literal).filter(|_| has_script) else {
            return Ok(None);
        };
        let outer = std::mem::replace(&mut self.is_posix_sh, matches!(shell, "sh" | "dash"));
        self.nested(|this| this.analyze_script(script, state.for_child()))?;
        self.is_posix_sh = outer;
        Ok(Some(state.clone().into()))
    }
}

/// Resolves `target` against each of `folders`. The result is empty if it cannot be determined.
pub(super) fn resolve_folders(folders: &[NormalizedPath], target: &Word) -> Vec<NormalizedPath> {
    let Some(text) = target.as_literal() else { return Vec::new() };
    match NormalizedPath::absolute(text) {
        Some(location) => vec![location],
        None => folders
            .iter()
            .map(|folder| folder.join(text).ok())
            .collect::<Option<_>>()
            .unwrap_or_default(),
    }
}

/// Skips the shell options that only make a shell stricter or more verbose, and returns the
/// remaining words.
///
/// `extra_letters` lists further options to accept. Returns `None` if any other option is present.
fn skip_harmless_options<'a>(mut words: &'a [Word], extra_letters: &str) -> Option<&'a [Word]> {
    while let [flag, rest @ ..] = words
        && let Some(letters) = flag.text.strip_prefix(['-', '+'])
    {
        let plain = letters.strip_suffix('o').unwrap_or(letters);
        if flag.as_literal().is_none()
            || letters.is_empty()
            || !plain.chars().all(|c| "euxv".contains(c) || extra_letters.contains(c))
        {
            return None;
        }
        words = match rest {
            _ if plain == letters => rest,
            [name, rest @ ..]
                if matches!(
                    name.as_literal(),
                    Some("pipefail" | "errexit" | "nounset" | "xtrace")
                ) =>
            {
                rest
            }
            _ => return None,
        };
    }
    Some(words)
}
