//! Runs `brush-parser` with limits on its time, and with enough stack.

use std::panic::{AssertUnwindSafe, catch_unwind};

use brush_parser::ast::Program;
use brush_parser::{ParserOptions, Token};

use super::{InvalidArguments, ShellAnalyzer, too_complex};

/// The tokenizer recurses for each expansion, so their number is limited.
const MAX_EXPANSIONS: usize = 2000;
const STACK_PER_EXPANSION: usize = 16 << 10;
const FUEL_PER_EXPANSION: usize = 64;
/// The parser recurses for each token that opens a compound command, so their number is limited.
const MAX_OPENERS: usize = 500;
const STACK_PER_OPENER: usize = 128 << 10;
const BASE_STACK: usize = 256 << 10;

impl ShellAnalyzer<'_> {
    /// Parses a script. Returns `None` if `text` is not valid shell syntax.
    pub(super) fn parse(&mut self, text: &str) -> Result<Option<Program>, InvalidArguments> {
        self.consume_fuel(text.len())?;
        let opens =
            |pair: &&[u8]| matches!(pair, [b'$', b'(' | b'{' | b'[' | b'\\'] | [b'<', b'<']);
        let expansions = text.as_bytes().windows(2).filter(opens).count();
        if expansions > MAX_EXPANSIONS {
            return Err(too_complex());
        }
        self.consume_fuel(expansions * FUEL_PER_EXPANSION)?;
        let options = ParserOptions {
            sh_mode: self.is_posix_sh,
            enable_extended_globbing: false,
            ..ParserOptions::default()
        };
        let tokenize =
            || brush_parser::uncached_tokenize_str(text, &options.tokenizer_options()).ok();
        let Some(tokens) = run_guarded(expansions * STACK_PER_EXPANSION, tokenize) else {
            return Ok(None);
        };

        let (openers, passes) = estimate_parse_cost(&tokens);
        if openers > MAX_OPENERS {
            return Err(too_complex());
        }
        self.consume_fuel(tokens.len().saturating_mul(passes))?;
        Ok(run_guarded(openers * STACK_PER_OPENER, || {
            brush_parser::parse_tokens(&tokens, &options).ok()
        }))
    }
}

/// Runs `parse` with `stack` extra bytes of stack. A panic in the library counts as a syntax error,
/// which makes the command undetermined.
fn run_guarded<T>(stack: usize, parse: impl FnOnce() -> Option<T>) -> Option<T> {
    stacker::maybe_grow(BASE_STACK + stack, BASE_STACK + stack, || {
        catch_unwind(AssertUnwindSafe(parse)).ok().flatten()
    })
}

/// Returns how many tokens open a compound command, and how many times the parser may visit each
/// token.
///
/// The parser backtracks over nested parentheses and `case` statements.
fn estimate_parse_cost(tokens: &[Token]) -> (usize, usize) {
    let mut openers = 0;
    let mut cases = 0;
    let mut depth = 0_u32;
    let mut deepest = 0;
    for token in tokens {
        match token.to_str() {
            "(" => {
                openers += 1;
                depth += 1;
            }
            // A `case` pattern ends with a `)` that closes nothing, so after a `case` the depth is
            // never reduced.
            ")" if cases == 0 => depth = depth.saturating_sub(1),
            "case" => {
                openers += 1;
                cases += 1;
            }
            "{" | "!" | "if" | "for" | "while" | "until" | "function" | "coproc" | "[[" => {
                openers += 1
            }
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    (openers, 2_usize.saturating_pow(deepest).saturating_mul(3_usize.saturating_pow(cases)))
}
