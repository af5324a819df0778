//! Ranks tools for a query by lexical matching, without a language model.
//!
//! A tool's score is the BM25F score of its own fields, boosted by the fraction of its name that
//! the query covers, plus the BM25F score of its server. An exact name match always ranks first.

mod corpus;
mod index;
mod lexicon;
mod literals;
mod names;
mod postings;
mod query;
mod spelling;
mod vocabulary;
mod words;

pub use corpus::{ServerText, ToolText};
pub use index::Index;

#[cfg(test)]
mod tests;
