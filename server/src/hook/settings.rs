//! Our entries in a host's settings. All else in the file stays as it is, comments included.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};

use super::{Host, managed};
use crate::text_file::TextFile;

pub const GEMINI_HOOKS_ENABLED: [&str; 2] = ["hooksConfig", "enabled"];

pub struct Settings {
    host: Host,
    root: CstRootNode,
}

impl Settings {
    /// As strict as the host, which would drop every hook of a file that it cannot read.
    pub fn parse(host: Host, text: &str) -> Result<Self> {
        let options = ParseOptions {
            allow_comments: host == Host::Gemini,
            allow_loose_object_property_names: false,
            allow_trailing_commas: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            ..ParseOptions::default()
        };
        let root = CstRootNode::parse(text, &options).map_err(|error| anyhow!("{error}"))?;
        // Of two keys with one name, we would edit the first and the host would read the last.
        let mut objects: Vec<_> = root.object_value().into_iter().collect();
        objects.extend(root.object_value().and_then(|top| top.object_value("hooks")));
        for object in objects {
            let mut names: Vec<_> = object
                .properties()
                .iter()
                .filter_map(|it| it.name()?.decoded_value().ok())
                .collect();
            names.sort_unstable();
            if let Some([name, _]) = names.windows(2).find(|pair| pair.first() == pair.last()) {
                return Err(anyhow!("it has the key `{name}` twice"));
            }
        }
        Ok(Self { host, root })
    }

    /// Returns the settings at `path`, if the host could read them.
    pub fn at(host: Host, path: &Path) -> Option<Self> {
        Self::parse(host, &TextFile::read(path).ok()?.text).ok()
    }

    pub fn text(&self) -> String {
        self.root.to_string()
    }

    /// Whether the file turns every hook off.
    pub fn disables_hooks(&self) -> bool {
        self.flag(&["disableAllHooks"]) == Some(true)
            || self.flag(&GEMINI_HOOKS_ENABLED) == Some(false)
    }

    /// Returns the boolean that `keys` lead to.
    pub fn flag(&self, keys: &[&str]) -> Option<bool> {
        let (last, outer) = keys.split_last()?;
        let object = outer
            .iter()
            .try_fold(self.root.object_value()?, |object, key| object.object_value(key))?;
        Some(object.get(last)?.value()?.as_boolean_lit()?.value())
    }

    /// Turns Gemini's hooks on in so many words, which in managed settings no repository can override.
    pub fn enable_gemini_hooks(&self) -> Result<()> {
        let [section, key] = GEMINI_HOOKS_ENABLED;
        let top = self.root.object_value_or_create().context("it is not a JSON object")?;
        let section =
            top.object_value_or_create(section).context("its `hooksConfig` is not an object")?;
        match section.get(key) {
            Some(property) => property.set_value(true.into()),
            None => drop(section.append(key, true.into())),
        }
        Ok(())
    }

    /// Returns the name that our hook has, if it has one.
    pub fn hook_name(&self) -> Option<String> {
        let (_, _, hook) = self.ours(self.host.before()).into_iter().next()?;
        hook.get("name")?.value()?.as_string_lit()?.decoded_value().ok()
    }

    pub fn add(&self, event: &str, hook: Vec<(String, CstInputValue)>) -> Result<()> {
        let top = self.root.object_value_or_create().context("it is not a JSON object")?;
        let hooks = top.object_value_or_create("hooks").context("its `hooks` is not an object")?;
        let groups = hooks
            .array_value_or_create(event)
            .with_context(|| format!("its `hooks.{event}` is not a list"))?;
        let own = CstInputValue::Array(vec![CstInputValue::Object(hook)]);
        groups.append(CstInputValue::Object(vec![
            ("matcher".into(), "*".into()),
            ("hooks".into(), own),
        ]));
        Ok(())
    }

    /// Takes out our hooks, and whatever held nothing else.
    pub fn remove(&self) {
        let Some(top) = self.root.object_value() else { return };
        for event in [self.host.before()].iter().chain(self.host.after()) {
            for (groups, group, hook) in self.ours(event) {
                hook.remove();
                if group.array_value("hooks").is_some_and(|hooks| hooks.elements().is_empty()) {
                    group.remove();
                }
                let hooks = top.object_value("hooks");
                if let Some(hooks) = hooks.filter(|_| groups.elements().is_empty()) {
                    hooks.get(event).into_iter().for_each(|it| it.remove());
                    top.get("hooks")
                        .filter(|_| hooks.properties().is_empty())
                        .into_iter()
                        .for_each(|it| it.remove());
                }
            }
        }
    }

    /// Each of our hooks for `event`, after the list and the group that it is in.
    fn ours(&self, event: &str) -> Vec<(CstArray, CstObject, CstObject)> {
        let hooks = self.root.object_value().and_then(|top| top.object_value("hooks"));
        let Some(groups) = hooks.and_then(|hooks| hooks.array_value(event)) else {
            return Vec::new();
        };
        let objects = |list: CstArray| list.elements().into_iter().filter_map(|it| it.as_object());
        let is_ours = |hook: &CstObject| {
            let command = hook
                .get("command")
                .and_then(|it| it.value()?.as_string_lit()?.decoded_value().ok());
            let words = command.and_then(|command| shlex::split(&command)).unwrap_or_default();
            // A command that does anything else is the user's own.
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let words = words.strip_suffix(&["||", "exit", "2"]).unwrap_or(&words);
            matches!(words, [_, "hook", host, rest @ ..] if *host == self.host.name() && rest.iter().all(|it| !it.contains(['&', '|', ';'])))
        };
        let mut found = Vec::new();
        for group in objects(groups.clone()) {
            let hooks = group.array_value("hooks").into_iter().flat_map(objects).filter(is_ours);
            found.extend(hooks.map(|hook| (groups.clone(), group.clone(), hook)));
        }
        found
    }

    fn timeout(&self) -> Option<Duration> {
        let of = |(_, _, hook): (_, _, CstObject)| {
            let ticks: f64 =
                hook.get("timeout")?.value()?.as_number_lit()?.to_string().parse().ok()?;
            Duration::try_from_secs_f64(self.host.tick().as_secs_f64() * ticks.min(1e9)).ok()
        };
        self.ours(self.host.before())
            .into_iter()
            .map(|it| of(it).unwrap_or(super::host::USUAL_TIMEOUT))
            .min()
    }
}

/// The shortest time that any of the host's settings gives our hook, since people edit those.
pub fn timeout(host: Host) -> Option<Duration> {
    installed(host).into_iter().map(|(_, timeout)| timeout).min()
}

/// The settings files that apply here and have our hook, each with its time-out.
pub fn installed(host: Host) -> Vec<(PathBuf, Duration)> {
    let project = host.project().map(PathBuf::from).unwrap_or_default();
    let with_timeout = |path: PathBuf| Some((path.clone(), Settings::at(host, &path)?.timeout()?));
    files(host, &project).filter_map(with_timeout).collect()
}

/// Whether any of Gemini's settings has its searches disregard `.gitignore`.
pub fn gemini_searches_ignored_files(project: &Path) -> bool {
    let keys = ["context", "fileFiltering", "respectGitIgnore"];
    let defaults = managed::settings(Host::Gemini).with_file_name("system-defaults.json");
    let mut files = files(Host::Gemini, project).chain([defaults]).filter(|path| path.exists());
    // Gemini may well read a file that is refused here, such as one with a key twice.
    files.any(|path| {
        Settings::at(Host::Gemini, &path).is_none_or(|settings| settings.flag(&keys) == Some(false))
    })
}

/// Returns the settings files that apply in `project`, starting with the managed one.
fn files(host: Host, project: &Path) -> impl Iterator<Item = PathBuf> {
    let shared = project.join(host.settings());
    let local = shared.with_file_name("settings.local.json");
    [managed::settings(host)].into_iter().chain(host.user_settings()).chain([shared, local])
}
