//! The commands that change the shell itself, or start another.

use countersign_types::Class;

use super::expansion::split_name;
use super::operand::Draft;
use super::state::{Flow, State};
use super::word::Word;
use super::{Analysis, Invalid};
use crate::resource::{Access, Kind, Location, Part, Touch};

const SYSTEM_FOLDERS: [&str; 6] =
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"];

/// `/bin/ls` is `ls`. `./ls` is not.
pub(in crate::resource) fn program_name(text: &str) -> &str {
    text.rsplit_once('/')
        .filter(|(folder, _)| SYSTEM_FOLDERS.contains(folder))
        .map_or(text, |(_, name)| name)
}

impl Analysis<'_> {
    /// Analyses a command of at least one word.
    pub(super) fn invoke(&mut self, words: &[Word], state: State) -> Result<Flow, Invalid> {
        let Some((program, arguments)) = words.split_first() else { return Ok(state.into()) };
        let name = program.known().unwrap_or_default();
        let is_status = |word: &Word| word.known().is_some_and(|text| text.parse::<u8>().is_ok());
        if matches!(program_name(name), "env" | "export" | "unset") {
            words.iter().for_each(|word| self.change_environment(word.known()));
        }
        let flow = match (name, program_name(name)) {
            ("cd" | "pushd", _) => Some(self.change_folder(arguments, &state)?),
            ("popd", _) => Some(state.clone().moved(Vec::new()).into()),
            ("export" | "unset" | "read", _) => {
                self.set_variables(name, arguments, state.clone())?
            }
            // `set` alone prints the environment.
            ("set", _) if !arguments.is_empty() => shell_options(arguments, "")
                .is_some_and(<[Word]>::is_empty)
                .then(|| state.clone().into()),
            ("exit", _) if arguments.len() < 2 && arguments.iter().all(is_status) => {
                Some(state.clone().unreached().into())
            }
            ("break" | "continue", _) => {
                self.jumped = Some(self.jumped.iter().fold(state.clone(), State::or));
                Some(state.clone().into())
            }
            ("eval", _) => match arguments.iter().map(Word::known).collect::<Option<Vec<_>>>() {
                Some(texts) => {
                    Some(self.nested(|this| this.script(&texts.join(" "), state.clone()))?)
                }
                None => None,
            },
            (_, shell @ ("sh" | "dash" | "bash" | "zsh")) => {
                self.shell(shell, arguments, &state)?
            }
            (_, "find") => return self.find(words, state),
            _ => None,
        };
        let Some(flow) = flow else { return self.program(words, state) };
        let mut draft = Draft::new(Part::of(Class::Read, Vec::new()), &state, self.root);
        draft.name(words, true);
        self.push(draft.part)?;
        Ok(flow)
    }

    fn change_folder(&mut self, arguments: &[Word], state: &State) -> Result<Flow, Invalid> {
        let folders = match arguments {
            [flag, target] if flag.known() == Some("--") && target.text != "-" => {
                resolve(&state.folders, target)
            }
            [target] if !target.text.starts_with(['-', '+']) => resolve(&state.folders, target),
            _ => Vec::new(),
        };
        // Going somewhere touches nothing, unless it is somewhere forbidden.
        let mention =
            |folder: &Location| Touch::new(Kind::Path, folder.as_str().to_owned(), Access::Mention);
        self.push(Part::of(Class::Read, folders.iter().map(mention).collect()))?;
        Ok(Flow { ok: state.clone().moved(folders), failed: state.clone() })
    }

    fn set_variables(
        &mut self,
        builtin: &str,
        arguments: &[Word],
        mut state: State,
    ) -> Result<Option<Flow>, Invalid> {
        for word in arguments.iter().filter(|word| (builtin, word.known()) != ("read", Some("-r")))
        {
            let Some((name, rest)) = split_name(&word.text) else { return Ok(None) };
            let value = match (builtin, rest.strip_prefix('=')) {
                ("export", Some(_)) if !word.splits() => {
                    word.known().and_then(|_| word.after(name).after("=").as_match())
                }
                _ if rest.is_empty() && word.known().is_some() => None,
                _ => return Ok(None),
            };
            self.check_variable(name, builtin == "export")?;
            // The shell expands `~` in the value, which a plain word does not show.
            state.set(name, value.filter(|_| !rest.contains('~')));
        }
        if builtin == "read" {
            state.set("REPLY", None);
        }
        // `export` alone prints the environment.
        Ok((builtin != "export" || !arguments.is_empty()).then(|| state.into()))
    }

    /// Follows `sh -c SCRIPT`. Any other use of a shell runs what the gate cannot see.
    fn shell(
        &mut self,
        shell: &str,
        arguments: &[Word],
        state: &State,
    ) -> Result<Option<Flow>, Invalid> {
        let Some(rest) = shell_options(arguments, "cl") else { return Ok(None) };
        let has_script = arguments
            .iter()
            .take(arguments.len() - rest.len())
            .any(|flag| flag.text.starts_with('-') && flag.text.contains('c'));
        let Some(script) = rest.first().and_then(Word::known).filter(|_| has_script) else {
            return Ok(None);
        };
        let outer = std::mem::replace(&mut self.is_plain_sh, matches!(shell, "sh" | "dash"));
        self.nested(|this| this.script(script, state.for_child()))?;
        self.is_plain_sh = outer;
        Ok(Some(state.clone().into()))
    }
}

/// Where `target` leads from each of `folders`; empty if there is no telling.
pub(super) fn resolve(folders: &[Location], target: &Word) -> Vec<Location> {
    let Some(text) = target.known() else { return Vec::new() };
    match Location::absolute(text) {
        Some(location) => vec![location],
        None => folders
            .iter()
            .map(|folder| folder.join(text).ok())
            .collect::<Option<_>>()
            .unwrap_or_default(),
    }
}

/// The words after options that only make a shell stricter or louder, or `None` if one does more.
fn shell_options<'a>(mut words: &'a [Word], also: &str) -> Option<&'a [Word]> {
    while let [flag, rest @ ..] = words
        && let Some(letters) = flag.text.strip_prefix(['-', '+'])
    {
        let plain = letters.strip_suffix('o').unwrap_or(letters);
        if flag.known().is_none()
            || letters.is_empty()
            || !plain.chars().all(|c| "euxv".contains(c) || also.contains(c))
        {
            return None;
        }
        words = match rest {
            _ if plain == letters => rest,
            [name, rest @ ..]
                if matches!(name.known(), Some("pipefail" | "errexit" | "nounset" | "xtrace")) =>
            {
                rest
            }
            _ => return None,
        };
    }
    Some(words)
}
