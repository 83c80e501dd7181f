//! Follows every way through a script.

use brush_parser::ast::{
    AndOr, AndOrList, BinaryPredicate, Command, CompoundCommand, CompoundList, ExtendedTestExpr,
    ForClauseCommand, Pipeline, Program, SeparatorOperator, UnaryPredicate,
};

use super::operand::Draft;
use super::state::{Flow, State};
use super::word::Word;
use super::{Analysis, Invalid, unsure_part};

const MAX_UNROLLED: usize = 64;

impl Analysis<'_> {
    pub(super) fn script(&mut self, text: &str, state: State) -> Result<Flow, Invalid> {
        if let Some(program) = self.parse(text)? {
            return self.program_text(&program, state);
        }
        // The shell runs the lines before an error, so its words may still name what is forbidden.
        let mut draft = Draft::new(unsure_part(text, "is not valid shell"), &state, self.root);
        let words = text.split(|c: char| c.is_whitespace() || "\"'`;|&<>()".contains(c));
        words.take(1000).for_each(|word| draft.mention(&Word::plain(word)));
        self.push(draft.part)?;
        Ok(state.into())
    }

    pub(super) fn program_text(
        &mut self,
        program: &Program,
        state: State,
    ) -> Result<Flow, Invalid> {
        program
            .complete_commands
            .iter()
            .try_fold(state.into(), |flow: Flow, list| self.list(list, flow.either()))
    }

    pub(super) fn list(&mut self, list: &CompoundList, state: State) -> Result<Flow, Invalid> {
        list.0.iter().try_fold(state.into(), |flow: Flow, item| {
            let state = flow.either();
            let flow = self.and_or(&item.0, state.clone())?;
            Ok(if matches!(item.1, SeparatorOperator::Async) { state.into() } else { flow })
        })
    }

    fn and_or(&mut self, list: &AndOrList, state: State) -> Result<Flow, Invalid> {
        let first = self.pipeline(&list.first, state)?;
        list.additional.iter().try_fold(first, |before, next| match next {
            AndOr::And(pipeline) => {
                let Flow { ok, failed } = self.pipeline(pipeline, before.ok)?;
                Ok(Flow { ok, failed: failed.or(&before.failed) })
            }
            AndOr::Or(pipeline) => {
                let Flow { ok, failed } = self.pipeline(pipeline, before.failed)?;
                Ok(Flow { ok: ok.or(&before.ok), failed })
            }
        })
    }

    fn pipeline(&mut self, pipeline: &Pipeline, state: State) -> Result<Flow, Invalid> {
        let mut flow = Flow::from(state.clone());
        for (index, command) in pipeline.seq.iter().enumerate() {
            let fed = state.clone().fed(state.is_fed || index > 0);
            flow = self.nested(|this| this.command(command, fed))?;
        }
        // Some shells run the last command of several in the shell itself, and some do not.
        if pipeline.seq.len() > 1 {
            flow = state.clone().or(&flow.either()).into();
        }
        let (ok, failed) = (flow.ok.fed(state.is_fed), flow.failed.fed(state.is_fed));
        Ok(if pipeline.bang { Flow { ok: failed, failed: ok } } else { Flow { ok, failed } })
    }

    fn command(&mut self, command: &Command, mut state: State) -> Result<Flow, Invalid> {
        let redirects = match command {
            Command::Simple(simple) => return self.simple(simple, state),
            Command::Compound(_, redirects) | Command::ExtendedTest(_, redirects) => redirects,
            Command::Function(function) => &function.body.1,
        };
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect, &mut state)?;
        }
        let flow = match command {
            Command::Compound(compound, _) => self.compound(compound, state.clone())?,
            Command::Function(function) => {
                self.unsure(
                    &function.fname.value,
                    "is a function, which may stand in for any program",
                )?;
                self.compound(&function.body.0, state.clone())?;
                state.clone().into()
            }
            Command::ExtendedTest(test, _) => {
                self.test(&test.expr, &mut state)?;
                state.clone().into()
            }
            Command::Simple(_) => state.clone().into(),
        };
        // A redirection that fails skips the command.
        Ok(if redirects.is_some() { Flow { failed: flow.failed.or(&state), ..flow } } else { flow })
    }

    fn compound(&mut self, compound: &CompoundCommand, mut state: State) -> Result<Flow, Invalid> {
        match compound {
            CompoundCommand::BraceGroup(group) => return self.list(&group.list, state),
            CompoundCommand::Subshell(subshell) => drop(self.list(&subshell.list, state.clone())?),
            CompoundCommand::Arithmetic(command) => {
                self.arithmetic(&command.expr.value, &mut state)?
            }
            CompoundCommand::IfClause(clause) => {
                let Flow { ok, failed: mut otherwise } = self.list(&clause.condition, state)?;
                state = self.list(&clause.then, ok)?.either();
                for branch in clause.elses.iter().flatten() {
                    let flow = match &branch.condition {
                        Some(condition) => self.list(condition, otherwise)?,
                        None => otherwise.into(),
                    };
                    state = state.or(&self.list(&branch.body, flow.ok)?.either());
                    otherwise = flow.failed;
                }
                state = state.or(&otherwise);
            }
            CompoundCommand::CaseClause(clause) => {
                self.expand(&clause.value.value, &mut state)?;
                for case in &clause.cases {
                    case.patterns
                        .iter()
                        .try_for_each(|word| self.expand(&word.value, &mut state).map(drop))?;
                    if let Some(body) = &case.cmd {
                        state = state.clone().or(&self.list(body, state)?.either());
                    }
                }
            }
            CompoundCommand::ForClause(clause) => state = self.for_each(clause, state)?,
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                state = self.repeat(state, |this, state| {
                    let tested = this.list(&clause.0, state)?.either();
                    Ok(tested.clone().or(&this.list(&clause.1.list, tested)?.either()))
                })?;
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                state = self.repeat(state, |this, mut state| {
                    for part in [&clause.initializer, &clause.condition, &clause.updater]
                        .into_iter()
                        .flatten()
                    {
                        this.arithmetic(&part.value, &mut state)?;
                    }
                    Ok(this.list(&clause.body.list, state)?.either())
                })?;
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.unsure("coproc", "runs a command beside the shell")?;
                self.nested(|this| this.command(&coprocess.body, state.clone()))?;
            }
        }
        Ok(state.into())
    }

    /// A few known values are followed one by one.
    fn for_each(&mut self, clause: &ForClauseCommand, mut state: State) -> Result<State, Invalid> {
        let mut values = Vec::new();
        for word in clause.values.iter().flatten() {
            values.extend(self.expand(&word.value, &mut state)?.iter().map(Word::as_match));
        }
        if clause.values.is_none() || values.is_empty() || values.len() > MAX_UNROLLED {
            values = vec![None];
        }
        self.check_variable(&clause.variable_name, false)?;
        values.into_iter().try_fold(state, |mut state, value| {
            // Forgetting it first lets one pass show that the body changes nothing else.
            state.set(&clause.variable_name, None);
            self.repeat(state, |this, mut state| {
                state.set(&clause.variable_name, value.clone());
                Ok(this.list(&clause.body.list, state)?.either())
            })
        })
    }

    /// Follows `body` any number of times: until one more round teaches nothing new.
    fn repeat(
        &mut self,
        mut state: State,
        mut body: impl FnMut(&mut Self, State) -> Result<State, Invalid>,
    ) -> Result<State, Invalid> {
        loop {
            self.spend(super::FUEL_PER_PART)?;
            let after = body(self, state.clone())?;
            let next = self.jumped.iter().fold(state.clone().or(&after), State::or);
            if next == state {
                return Ok(state);
            }
            state = next;
        }
    }

    fn test(&mut self, test: &ExtendedTestExpr, state: &mut State) -> Result<(), Invalid> {
        use BinaryPredicate::*;
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => [left, right]
                .into_iter()
                .try_for_each(|test| self.nested(|this| this.test(test, state))),
            ExtendedTestExpr::Not(test) | ExtendedTestExpr::Parenthesized(test) => {
                self.nested(|this| this.test(test, state))
            }
            // These evaluate their operands as arithmetic, which can run commands.
            ExtendedTestExpr::UnaryTest(UnaryPredicate::ShellVariableIsSetAndAssigned, word) => {
                self.arithmetic(&word.value, state)
            }
            ExtendedTestExpr::BinaryTest(
                ArithmeticEqualTo
                | ArithmeticNotEqualTo
                | ArithmeticLessThan
                | ArithmeticLessThanOrEqualTo
                | ArithmeticGreaterThan
                | ArithmeticGreaterThanOrEqualTo,
                left,
                right,
            ) => [left, right].into_iter().try_for_each(|word| self.arithmetic(&word.value, state)),
            ExtendedTestExpr::UnaryTest(_, word) => self.expand(&word.value, state).map(drop),
            ExtendedTestExpr::BinaryTest(_, left, right) => [left, right]
                .into_iter()
                .try_for_each(|word| self.expand(&word.value, state).map(drop)),
        }
    }
}
