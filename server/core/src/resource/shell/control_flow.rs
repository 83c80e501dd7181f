//! Follows every path through a script's lists, pipelines, conditions and loops.

use brush_parser::ast::{
    AndOr, AndOrList, BinaryPredicate, Command, CompoundCommand, CompoundList, ExtendedTestExpr,
    ForClauseCommand, Pipeline, Program, SeparatorOperator, UnaryPredicate,
};

use super::part_builder::PartBuilder;
use super::state::{ExitStates, ShellState};
use super::word::Word;
use super::{InvalidArguments, ShellAnalyzer, undetermined_part};

/// The most values of a `for` loop that are analyzed one by one.
const MAX_UNROLLED_VALUES: usize = 64;

impl ShellAnalyzer<'_> {
    /// Parses and analyzes a script. A script that does not parse becomes one undetermined part.
    pub(super) fn analyze_script(
        &mut self,
        text: &str,
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        if let Some(program) = self.parse(text)? {
            return self.analyze_parsed_script(&program, state);
        }
        // The shell runs the lines before a syntax error, so the words must still be checked
        // against restrictions.
        let mut builder = PartBuilder::new(
            undetermined_part(text, "is not valid shell syntax"),
            &state,
            self.root,
        );
        let words = text.split(|c: char| c.is_whitespace() || "\"'`;|&<>()".contains(c));
        words.take(1000).for_each(|word| builder.add_mention(&Word::literal(word)));
        self.push_part(builder.part)?;
        Ok(state.into())
    }

    pub(super) fn analyze_parsed_script(
        &mut self,
        program: &Program,
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        program
            .complete_commands
            .iter()
            .try_fold(state.into(), |flow: ExitStates, list| self.analyze_list(list, flow.merged()))
    }

    pub(super) fn analyze_list(
        &mut self,
        list: &CompoundList,
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        list.0.iter().try_fold(state.into(), |flow: ExitStates, item| {
            let state = flow.merged();
            let flow = self.analyze_and_or(&item.0, state.clone())?;
            Ok(if matches!(item.1, SeparatorOperator::Async) { state.into() } else { flow })
        })
    }

    fn analyze_and_or(
        &mut self,
        list: &AndOrList,
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let first = self.analyze_pipeline(&list.first, state)?;
        list.additional.iter().try_fold(first, |before, next| match next {
            AndOr::And(pipeline) => {
                let ExitStates { ok, failed } = self.analyze_pipeline(pipeline, before.ok)?;
                Ok(ExitStates { ok, failed: failed.merge(&before.failed) })
            }
            AndOr::Or(pipeline) => {
                let ExitStates { ok, failed } = self.analyze_pipeline(pipeline, before.failed)?;
                Ok(ExitStates { ok: ok.merge(&before.ok), failed })
            }
        })
    }

    fn analyze_pipeline(
        &mut self,
        pipeline: &Pipeline,
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let mut flow = ExitStates::from(state.clone());
        for (index, command) in pipeline.seq.iter().enumerate() {
            let input_state = state.clone().with_stdin(state.has_stdin || index > 0);
            flow = self.nested(|this| this.analyze_command(command, input_state))?;
        }
        // Some shells run the last command of a pipeline in the shell itself, and others in a
        // subshell.
        if pipeline.seq.len() > 1 {
            flow = state.clone().merge(&flow.merged()).into();
        }
        let ok = flow.ok.with_stdin(state.has_stdin);
        let failed = flow.failed.with_stdin(state.has_stdin);
        Ok(if pipeline.bang {
            ExitStates { ok: failed, failed: ok }
        } else {
            ExitStates { ok, failed }
        })
    }

    fn analyze_command(
        &mut self,
        command: &Command,
        mut state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let redirects = match command {
            Command::Simple(simple) => return self.analyze_simple_command(simple, state),
            Command::Compound(_, redirects) | Command::ExtendedTest(_, redirects) => redirects,
            Command::Function(function) => &function.body.1,
        };
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.analyze_redirect(redirect, &mut state)?;
        }
        let flow = match command {
            Command::Compound(compound, _) => self.analyze_compound(compound, state.clone())?,
            Command::Function(function) => {
                self.push_undetermined(
                    &function.fname.value,
                    "is a shell function, which can replace any program",
                )?;
                self.analyze_compound(&function.body.0, state.clone())?;
                state.clone().into()
            }
            Command::ExtendedTest(test, _) => {
                self.analyze_test(&test.expr, &mut state)?;
                state.clone().into()
            }
            Command::Simple(_) => state.clone().into(),
        };
        // If a redirection fails, the command does not run.
        Ok(if redirects.is_some() {
            ExitStates { failed: flow.failed.merge(&state), ..flow }
        } else {
            flow
        })
    }

    fn analyze_compound(
        &mut self,
        compound: &CompoundCommand,
        mut state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        match compound {
            CompoundCommand::BraceGroup(group) => return self.analyze_list(&group.list, state),
            CompoundCommand::Subshell(subshell) => {
                drop(self.analyze_list(&subshell.list, state.clone())?)
            }
            CompoundCommand::Arithmetic(command) => {
                self.analyze_arithmetic(&command.expr.value, &mut state)?
            }
            CompoundCommand::IfClause(clause) => {
                let ExitStates { ok, failed: mut otherwise } =
                    self.analyze_list(&clause.condition, state)?;
                state = self.analyze_list(&clause.then, ok)?.merged();
                for branch in clause.elses.iter().flatten() {
                    let flow = match &branch.condition {
                        Some(condition) => self.analyze_list(condition, otherwise)?,
                        None => otherwise.into(),
                    };
                    state = state.merge(&self.analyze_list(&branch.body, flow.ok)?.merged());
                    otherwise = flow.failed;
                }
                state = state.merge(&otherwise);
            }
            CompoundCommand::CaseClause(clause) => {
                self.expand(&clause.value.value, &mut state)?;
                for case in &clause.cases {
                    case.patterns
                        .iter()
                        .try_for_each(|word| self.expand(&word.value, &mut state).map(drop))?;
                    if let Some(body) = &case.cmd {
                        state = state.clone().merge(&self.analyze_list(body, state)?.merged());
                    }
                }
            }
            CompoundCommand::ForClause(clause) => state = self.analyze_for(clause, state)?,
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                state = self.analyze_loop(state, |this, state| {
                    let tested = this.analyze_list(&clause.0, state)?.merged();
                    Ok(tested.clone().merge(&this.analyze_list(&clause.1.list, tested)?.merged()))
                })?;
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                state = self.analyze_loop(state, |this, mut state| {
                    for part in [&clause.initializer, &clause.condition, &clause.updater]
                        .into_iter()
                        .flatten()
                    {
                        this.analyze_arithmetic(&part.value, &mut state)?;
                    }
                    Ok(this.analyze_list(&clause.body.list, state)?.merged())
                })?;
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.push_undetermined("coproc", "runs a command in the background")?;
                self.nested(|this| this.analyze_command(&coprocess.body, state.clone()))?;
            }
        }
        Ok(state.into())
    }

    /// Analyzes a `for` loop. If it has only a few values, the body is analyzed once for each.
    fn analyze_for(
        &mut self,
        clause: &ForClauseCommand,
        mut state: ShellState,
    ) -> Result<ShellState, InvalidArguments> {
        let mut values = Vec::new();
        for word in clause.values.iter().flatten() {
            values
                .extend(self.expand(&word.value, &mut state)?.iter().map(Word::to_variable_value));
        }
        if clause.values.is_none() || values.is_empty() || values.len() > MAX_UNROLLED_VALUES {
            values = vec![None];
        }
        self.check_variable(&clause.variable_name, false)?;
        values.into_iter().try_fold(state, |mut state, value| {
            // Forget the variable first, so that a single pass can show that the body changes
            // nothing else.
            state.set(&clause.variable_name, None);
            self.analyze_loop(state, |this, mut state| {
                state.set(&clause.variable_name, value.clone());
                Ok(this.analyze_list(&clause.body.list, state)?.merged())
            })
        })
    }

    /// Analyzes a loop's `body` repeatedly, until another pass no longer changes the state.
    fn analyze_loop(
        &mut self,
        mut state: ShellState,
        mut body: impl FnMut(&mut Self, ShellState) -> Result<ShellState, InvalidArguments>,
    ) -> Result<ShellState, InvalidArguments> {
        loop {
            self.consume_fuel(super::FUEL_PER_PART)?;
            let after = body(self, state.clone())?;
            let next =
                self.loop_exit_state.iter().fold(state.clone().merge(&after), ShellState::merge);
            if next == state {
                return Ok(state);
            }
            state = next;
        }
    }

    /// Analyzes the expression in `[[ … ]]`.
    fn analyze_test(
        &mut self,
        test: &ExtendedTestExpr,
        state: &mut ShellState,
    ) -> Result<(), InvalidArguments> {
        use BinaryPredicate::*;
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => [left, right]
                .into_iter()
                .try_for_each(|test| self.nested(|this| this.analyze_test(test, state))),
            ExtendedTestExpr::Not(test) | ExtendedTestExpr::Parenthesized(test) => {
                self.nested(|this| this.analyze_test(test, state))
            }
            // These tests evaluate their operands as arithmetic, which can run commands.
            ExtendedTestExpr::UnaryTest(UnaryPredicate::ShellVariableIsSetAndAssigned, word) => {
                self.analyze_arithmetic(&word.value, state)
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
            ) => [left, right]
                .into_iter()
                .try_for_each(|word| self.analyze_arithmetic(&word.value, state)),
            ExtendedTestExpr::UnaryTest(_, word) => self.expand(&word.value, state).map(drop),
            ExtendedTestExpr::BinaryTest(_, left, right) => [left, right]
                .into_iter()
                .try_for_each(|word| self.expand(&word.value, state).map(drop)),
        }
    }
}
