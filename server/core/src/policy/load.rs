//! Compiles a policy's text into a `Policy`, or reports where the text is wrong.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use countersign_types::{Class, ParseEnumError};

use super::budget::Budget;
use super::file::{PolicyFile, SpannedText, ToolFile};
use super::role::Role;
use super::route::Route;
use super::validator::KnownValidators;
use super::{Platform, Policy, Tool, invariant, lint, scopes};
use crate::diagnostic::{self, Diagnostic};
use crate::envelope::Executor;
use crate::resource::{
    Catalogue, Glob, GlobCache, NormalizedPath, Pattern, PatternMode, ResourceKind,
};

impl Policy {
    /// Parses, checks and compiles the policy text `source` for the tools that `platform` offers.
    pub fn load(source: &str, platform: &Platform) -> Result<Self, Diagnostic> {
        let file: PolicyFile = diagnostic::parse_toml(source)?;
        super::value_types::check(source)?;
        let tools = load_tools(&file, platform)?;
        let invariants = invariant::load_invariants(&file.validators, platform)?;
        let mut loader = PolicyLoader {
            validators: KnownValidators {
                invariants: &invariants,
                configured: platform.validators.as_ref(),
            },
            globs: GlobCache::default(),
            pattern_cache: HashMap::new(),
            platform,
            tools: &tools,
            tool_names: tools.keys().map(String::as_str).collect(),
            role_names: file.roles.keys().map(|name| name.get_ref().as_str()).collect(),
            warnings: Vec::new(),
        };

        loader.tool_names.sort_unstable();

        let mut roles = HashMap::new();
        for (name, role) in &file.roles {
            roles.insert(name.get_ref().clone(), Role::new(role, &mut loader)?);
        }
        let mut shared_routes = Vec::new();
        let mut routes = Vec::new();
        for route_file in &file.routes {
            let route = Arc::new(Route::new(route_file, &mut loader)?);
            routes.push(Arc::clone(&route));
            let Some(names) = &route_file.get_ref().roles else {
                shared_routes.push(route);
                continue;
            };
            for name in loader.resolve_roles(names)? {
                roles.entry(name).and_modify(|role| role.routes.push(Arc::clone(&route)));
            }
        }
        let budgets = file
            .budgets
            .iter()
            .map(|budget| Budget::new(budget, &mut loader))
            .collect::<Result<_, _>>()?;
        let catalogue = load_catalogue(&file)?;
        let platform = platform.clone();
        let mut warnings = std::mem::take(&mut loader.warnings);
        warnings.extend(lint::find_dead_rules(&file, &tools, &roles, &routes, &mut loader));
        warnings.sort_by_key(|warning| warning.offset);
        let all_secrets = Vec::from_iter(
            tools.values().flat_map(|tool| tool.secret_pointers.clone()).collect::<BTreeSet<_>>(),
        );
        let classes = scopes::load_class_settings(&file.classes)?;
        Ok(Self {
            platform,
            tools,
            catalogue,
            roles,
            shared_routes,
            budgets,
            invariants,
            all_secrets,
            classes,
            warnings,
        })
    }
}

/// Builds the command catalogue, with the policy's `[commands]` added.
fn load_catalogue(file: &PolicyFile) -> Result<Catalogue, Diagnostic> {
    let mut catalogue = Catalogue::default();
    for (name, value) in &file.commands {
        let diagnostic = |cause: String| {
            Diagnostic::new(value.span(), format!("`{name}`: {}", cause.trim_end()))
        };
        if name.get_ref().trim().is_empty() || name.get_ref().contains('*') {
            return Err(diagnostic(
                "a command's name must be the whole words that it starts with, and have no `*`"
                    .to_owned(),
            ));
        }
        match value.get_ref() {
            toml::Value::String(word) => {
                let classes = Class::ALL.iter().map(|class| class.as_str());
                let unknown =
                    |error: ParseEnumError| diagnostic(error.to_string()).suggest(word, classes);
                catalogue.set_class(name.get_ref(), word.parse().map_err(unknown)?);
            }
            table => {
                let program = table
                    .clone()
                    .try_into()
                    .map_err(|error| diagnostic(error.message().to_owned()))?;
                catalogue.add_program(name.get_ref(), &program).map_err(diagnostic)?;
            }
        }
    }
    Ok(catalogue)
}

/// Builds the tools that the policy declares and the connectors' built-in tools, and checks that
/// every lookup names a suitable tool.
fn load_tools(file: &PolicyFile, platform: &Platform) -> Result<HashMap<String, Tool>, Diagnostic> {
    let mut tools = HashMap::new();
    for (name, tool_file) in &file.tools {
        let tool = Tool::new(name.get_ref(), name.span(), platform, tool_file)?;
        tools.insert(name.get_ref().clone(), tool);
    }
    for name in platform.built_in_tool_names() {
        if let Entry::Vacant(slot) = tools.entry(name) {
            let tool = Tool::new(slot.key(), 0..0, platform, &ToolFile::default())?;
            slot.insert(tool);
        }
    }
    let can_look_up =
        |tool: &Tool| tool.class == Some(Class::Read) && tool.executor != Executor::Caller;
    for name in file.tools.values().filter_map(|tool| Some(&tool.lookup.as_ref()?.tool)) {
        if !tools.get(name.get_ref()).is_some_and(can_look_up) {
            let candidates = tools.iter().filter(|(_, tool)| can_look_up(tool));
            return Err(Diagnostic::new(name.span(), format!("`{name}` cannot serve as a lookup"))
                .with_help("name a connector's tool of class `read`")
                .suggest(name.get_ref(), candidates.map(|(name, _)| name.as_str())));
        }
    }
    Ok(tools)
}

/// The shared state for compiling a policy's roles, routes and budgets.
pub(super) struct PolicyLoader<'a> {
    pub validators: KnownValidators<'a>,
    platform: &'a Platform,
    tools: &'a HashMap<String, Tool>,
    globs: GlobCache,
    /// The patterns that have been compiled so far. Roles repeat most of their patterns, and shared
    /// ones stay in the processor's cache.
    pattern_cache: HashMap<(String, PatternMode), Pattern>,
    /// Sorted, as `role_names` is.
    tool_names: Vec<&'a str>,
    role_names: Vec<&'a str>,
    warnings: Vec<Diagnostic>,
}

impl PolicyLoader<'_> {
    fn compile_glob(&mut self, text: &SpannedText) -> Result<Glob, Diagnostic> {
        self.globs.compile(text.get_ref()).map_err(|cause| bad_pattern(text).with_help(cause))
    }

    pub fn compile_patterns(
        &mut self,
        texts: &[SpannedText],
        mode: PatternMode,
    ) -> Result<Vec<Pattern>, Diagnostic> {
        let parse =
            |text: &SpannedText| match self.pattern_cache.entry((text.get_ref().clone(), mode)) {
                Entry::Occupied(known) => Ok(known.get().clone()),
                Entry::Vacant(new) => Pattern::parse(text.get_ref(), mode, &mut self.globs)
                    .map(|pattern| new.insert(pattern).clone())
                    .map_err(|help| bad_pattern(text).with_help(help)),
            };
        texts.iter().map(parse).collect()
    }

    /// Compiles a list of tool names and globs.
    ///
    /// A name that is no tool's is an error. A glob that matches no tool is an error in a rule that
    /// restricts, and a warning in a rule that allows.
    pub fn compile_tool_globs(
        &mut self,
        texts: &[SpannedText],
        mode: PatternMode,
    ) -> Result<Vec<Glob>, Diagnostic> {
        let mut globs = Vec::new();
        for text in texts {
            let glob = self.compile_glob(text)?;
            if self.tool_names_matching(&glob).next().is_none() {
                let unknown = Diagnostic::new(text.span(), format!("`{text}` names no tool"))
                    .with_help(
                        "declare it under [tools], or add its connector to the configuration",
                    )
                    .suggest(text.get_ref(), self.tool_names.iter().copied());
                match (&glob, mode) {
                    (Glob::Any, _) => {}
                    (Glob::Literal(_), _) | (_, PatternMode::Restrict) => return Err(unknown),
                    (_, PatternMode::Allow) => self.warnings.push(unknown),
                }
            }
            globs.push(glob);
        }
        Ok(globs)
    }

    pub fn tool_names_matching(&self, glob: &Glob) -> impl Iterator<Item = &str> {
        names_matching(&self.tool_names, glob)
    }

    pub fn tools_for_glob(&self, glob: &Glob) -> impl Iterator<Item = &Tool> {
        self.tool_names_matching(glob).filter_map(|name| self.tools.get(name))
    }

    /// Returns the root folders of the connectors that have one.
    pub fn connector_roots(&self) -> impl Iterator<Item = &NormalizedPath> {
        self.platform.connectors.values().filter_map(|connector| connector.root.as_ref())
    }

    /// Returns the roles that `texts` match, sorted and without duplicates. A text that matches no
    /// role is an error.
    pub fn resolve_roles(&mut self, texts: &[SpannedText]) -> Result<Vec<String>, Diagnostic> {
        let mut found = Vec::new();
        for text in texts {
            let count_before = found.len();
            let glob = self.compile_glob(text)?;
            found.extend(names_matching(&self.role_names, &glob).map(str::to_owned));
            if found.len() == count_before {
                return Err(Diagnostic::new(text.span(), format!("`{text}` names no role"))
                    .suggest(text.get_ref(), self.role_names.iter().copied()));
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// Compiles a role's `run` list.
    pub fn compile_commands(&mut self, texts: &[SpannedText]) -> Result<Vec<Pattern>, Diagnostic> {
        let parse = |text: &SpannedText| match ResourceKind::split(text.get_ref()) {
            Some((ResourceKind::Command, words)) => {
                Err(bad_pattern(text).with_help(format!("in `run`, write just `{words}`")))
            }
            _ => Pattern::parse_run_entry(text.get_ref(), &mut self.globs)
                .map_err(|help| bad_pattern(text).with_help(help)),
        };
        texts.iter().map(parse).collect()
    }
}

/// Returns the names in `sorted` that match `glob`. Only names with the glob's literal prefix are
/// tested, so that large policies load quickly.
fn names_matching<'a>(sorted: &[&'a str], glob: &Glob) -> impl Iterator<Item = &'a str> {
    let from =
        sorted.iter().copied().skip(sorted.partition_point(|name| *name < glob.literal_prefix()));
    from.take_while(|name| name.starts_with(glob.literal_prefix()))
        .filter(|name| glob.matches(name))
}

fn bad_pattern(text: &SpannedText) -> Diagnostic {
    Diagnostic::new(text.span(), format!("`{text}` is not a valid pattern"))
}
