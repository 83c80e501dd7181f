//! The library's parser, kept to linear time and to a stack that fits.

use std::panic::{AssertUnwindSafe, catch_unwind};

use brush_parser::ast::Program;
use brush_parser::{ParserOptions, Token};

use super::{Analysis, Invalid, too_complex};

/// The tokenizer recurses on each of these, and the parser on each keyword that opens something.
const MAX_EXPANSIONS: usize = 2000;
const STACK_PER_EXPANSION: usize = 16 << 10;
const FUEL_PER_EXPANSION: usize = 64;
const MAX_OPENERS: usize = 500;
const STACK_PER_OPENER: usize = 128 << 10;
const STACK: usize = 256 << 10;

impl Analysis<'_> {
    /// `None` if `text` is not valid shell.
    pub(super) fn parse(&mut self, text: &str) -> Result<Option<Program>, Invalid> {
        self.spend(text.len())?;
        let opens =
            |pair: &&[u8]| matches!(pair, [b'$', b'(' | b'{' | b'[' | b'\\'] | [b'<', b'<']);
        let expansions = text.as_bytes().windows(2).filter(opens).count();
        if expansions > MAX_EXPANSIONS {
            return Err(too_complex());
        }
        self.spend(expansions * FUEL_PER_EXPANSION)?;
        let options = ParserOptions {
            sh_mode: self.is_plain_sh,
            enable_extended_globbing: false,
            ..ParserOptions::default()
        };
        let tokenize =
            || brush_parser::uncached_tokenize_str(text, &options.tokenizer_options()).ok();
        let Some(tokens) = guarded(expansions * STACK_PER_EXPANSION, tokenize) else {
            return Ok(None);
        };

        let (openers, tries) = shape(&tokens);
        if openers > MAX_OPENERS {
            return Err(too_complex());
        }
        self.spend(tokens.len().saturating_mul(tries))?;
        Ok(guarded(openers * STACK_PER_OPENER, || {
            brush_parser::parse_tokens(&tokens, &options).ok()
        }))
    }
}

/// A panic in the library counts as a syntax error, and so goes to a person.
fn guarded<T>(stack: usize, step: impl FnOnce() -> Option<T>) -> Option<T> {
    stacker::maybe_grow(STACK + stack, STACK + stack, || {
        catch_unwind(AssertUnwindSafe(step)).ok().flatten()
    })
}

/// How many tokens open something, and how often the parser may go over each token.
///
/// It backtracks over nested parentheses and `case` statements.
fn shape(tokens: &[Token]) -> (usize, usize) {
    let (mut openers, mut cases, mut depth, mut deepest) = (0, 0, 0_u32, 0);
    for token in tokens {
        match token.to_str() {
            "(" => (openers, depth) = (openers + 1, depth + 1),
            // A pattern of a `case` ends in one that closes nothing.
            ")" if cases == 0 => depth = depth.saturating_sub(1),
            "case" => (openers, cases) = (openers + 1, cases + 1),
            "{" | "!" | "if" | "for" | "while" | "until" | "function" | "coproc" | "[[" => {
                openers += 1
            }
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    (openers, 2_usize.saturating_pow(deepest).saturating_mul(3_usize.saturating_pow(cases)))
}
