//! Turns a policy's text into a `Policy`, or says where it is wrong.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use countersign_types::{Class, UnknownWord};

use super::budget::Budget;
use super::file::{PolicyFile, Text, ToolFile};
use super::role::Role;
use super::route::Route;
use super::validator::Known;
use super::{Platform, Policy, Tool, lint, offering, validator};
use crate::envelope::Executor;
use crate::mistake::{self, Mistake};
use crate::resource::{Catalogue, Glob, Globs, Location, Pattern, Stance};

impl Policy {
    pub fn load(source: &str, platform: &Platform) -> Result<Self, Mistake> {
        let file: PolicyFile = mistake::from_toml(source)?;
        super::spelling::check(source)?;
        let tools = tools(&file, platform)?;
        let invariants = validator::invariants(&file.validators, platform)?;
        let mut loader = Loader {
            validators: Known { invariants: &invariants, configured: platform.validators.as_ref() },
            globs: Globs::default(),
            known: HashMap::new(),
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
        for written in &file.routes {
            let route = Arc::new(Route::new(written, &mut loader)?);
            routes.push(Arc::clone(&route));
            let Some(names) = &written.get_ref().roles else {
                shared_routes.push(route);
                continue;
            };
            for name in loader.roles(names)? {
                roles.entry(name).and_modify(|role| role.routes.push(Arc::clone(&route)));
            }
        }
        let budgets =
            file.budgets.iter().map(|it| Budget::new(it, &mut loader)).collect::<Result<_, _>>()?;
        let (catalogue, platform) = (catalogue(&file)?, platform.clone());
        let mut warnings = std::mem::take(&mut loader.warnings);
        warnings.extend(lint::dead_rules(&file, &tools, &roles, &routes, &mut loader));
        warnings.sort_by_key(|warning| warning.offset);
        let all_secrets = Vec::from_iter(
            tools.values().flat_map(|it| it.secret.clone()).collect::<BTreeSet<_>>(),
        );
        let classes = offering::of_classes(&file.classes)?;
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

fn catalogue(file: &PolicyFile) -> Result<Catalogue, Mistake> {
    let mut catalogue = Catalogue::default();
    for (name, written) in &file.commands {
        let wrong =
            |cause: String| Mistake::new(written.span(), format!("`{name}`: {}", cause.trim_end()));
        if name.get_ref().trim().is_empty() || name.get_ref().contains('*') {
            return Err(wrong(
                "a command is named by the whole words that it starts with".to_owned(),
            ));
        }
        match written.get_ref() {
            toml::Value::String(word) => {
                let classes = Class::ALL.iter().map(|class| class.as_str());
                let unknown = |error: UnknownWord| wrong(error.to_string()).suggest(word, classes);
                catalogue.classify(name.get_ref(), word.parse().map_err(unknown)?);
            }
            table => {
                let listing =
                    table.clone().try_into().map_err(|error| wrong(error.message().to_owned()))?;
                catalogue.describe(name.get_ref(), &listing).map_err(wrong)?;
            }
        }
    }
    Ok(catalogue)
}

fn tools(file: &PolicyFile, platform: &Platform) -> Result<HashMap<String, Tool>, Mistake> {
    let mut tools = HashMap::new();
    for (name, written) in &file.tools {
        let tool = Tool::new((name.get_ref(), name.span()), platform, written)?;
        tools.insert(name.get_ref().clone(), tool);
    }
    for name in platform.built_in() {
        if let Entry::Vacant(place) = tools.entry(name) {
            let tool = Tool::new((place.key(), 0..0), platform, &ToolFile::default())?;
            place.insert(tool);
        }
    }
    let can_look_up =
        |tool: &Tool| tool.class == Some(Class::Read) && tool.executor != Executor::Caller;
    for name in file.tools.values().filter_map(|tool| Some(&tool.lookup.as_ref()?.tool)) {
        if !tools.get(name.get_ref()).is_some_and(can_look_up) {
            let fit = tools.iter().filter(|(_, tool)| can_look_up(tool));
            return Err(Mistake::new(name.span(), format!("`{name}` cannot serve as a lookup"))
                .help("name a connector's tool of class `read`")
                .suggest(name.get_ref(), fit.map(|(name, _)| name.as_str())));
        }
    }
    Ok(tools)
}

/// What roles and routes need while they are compiled.
pub(super) struct Loader<'a> {
    pub validators: Known<'a>,
    platform: &'a Platform,
    tools: &'a HashMap<String, Tool>,
    globs: Globs,
    /// Roles repeat most of their patterns. Sharing those keeps them in the processor's cache.
    known: HashMap<(String, Stance), Pattern>,
    /// Both in order.
    tool_names: Vec<&'a str>,
    role_names: Vec<&'a str>,
    warnings: Vec<Mistake>,
}

impl Loader<'_> {
    fn glob(&mut self, text: &Text) -> Result<Glob, Mistake> {
        self.globs.compile(text.get_ref()).map_err(|cause| bad_pattern(text).help(cause))
    }

    pub fn patterns(&mut self, texts: &[Text], stance: Stance) -> Result<Vec<Pattern>, Mistake> {
        let parse = |text: &Text| match self.known.entry((text.get_ref().clone(), stance)) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(new) => Pattern::parse(text.get_ref(), stance, &mut self.globs)
                .map(|pattern| new.insert(pattern).clone())
                .map_err(|help| bad_pattern(text).help(help)),
        };
        texts.iter().map(parse).collect()
    }

    /// Tool names and globs. A name must exist; so must a glob's match, where it is to restrict.
    pub fn tool_globs(&mut self, texts: &[Text], stance: Stance) -> Result<Vec<Glob>, Mistake> {
        let mut globs = Vec::new();
        for text in texts {
            let glob = self.glob(text)?;
            if self.tools_matching(&glob).next().is_none() {
                let unknown = Mistake::new(text.span(), format!("`{text}` names no tool"))
                    .help("declare it under [tools], or add its connector to the configuration")
                    .suggest(text.get_ref(), self.tool_names.iter().copied());
                match (&glob, stance) {
                    (Glob::Any, _) => {}
                    (Glob::Literal(_), _) | (_, Stance::Restrict) => return Err(unknown),
                    (_, Stance::Allow) => self.warnings.push(unknown),
                }
            }
            globs.push(glob);
        }
        Ok(globs)
    }

    pub fn tools_matching(&self, glob: &Glob) -> impl Iterator<Item = &str> {
        matching(&self.tool_names, glob)
    }

    pub fn tools_named_by(&self, glob: &Glob) -> impl Iterator<Item = &Tool> {
        self.tools_matching(glob).filter_map(|name| self.tools.get(name))
    }

    /// The folders in which connectors work.
    pub fn connector_roots(&self) -> impl Iterator<Item = &Location> {
        self.platform.connectors.values().filter_map(|offer| offer.root.as_ref())
    }

    /// The roles that `texts` name, in order and each once.
    pub fn roles(&mut self, texts: &[Text]) -> Result<Vec<String>, Mistake> {
        let mut found = Vec::new();
        for text in texts {
            let (before, glob) = (found.len(), self.glob(text)?);
            found.extend(matching(&self.role_names, &glob).map(str::to_owned));
            if found.len() == before {
                return Err(Mistake::new(text.span(), format!("`{text}` names no role"))
                    .suggest(text.get_ref(), self.role_names.iter().copied()));
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    pub fn commands(&mut self, texts: &[Text]) -> Result<Vec<Pattern>, Mistake> {
        let parse = |text: &Text| match text.get_ref().strip_prefix("command:") {
            Some(words) => Err(bad_pattern(text).help(format!("in `run`, write just `{words}`"))),
            None => Pattern::command(text.get_ref(), &mut self.globs)
                .map_err(|help| bad_pattern(text).help(help)),
        };
        texts.iter().map(parse).collect()
    }
}

/// Looks only at the names that start as `glob` does, so that large policies load quickly.
fn matching<'a>(sorted: &[&'a str], glob: &Glob) -> impl Iterator<Item = &'a str> {
    let from = sorted.iter().copied().skip(sorted.partition_point(|name| *name < glob.start()));
    from.take_while(|name| name.starts_with(glob.start())).filter(|name| glob.matches(name))
}

fn bad_pattern(text: &Text) -> Mistake {
    Mistake::new(text.span(), format!("`{text}` is not a valid pattern"))
}
