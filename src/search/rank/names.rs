//! Measures how closely a query matches each tool's name.

use foldhash::HashMap;

use super::{corpus::ToolText, postings::Postings, query::Concept, vocabulary::Term};

/// A longer name cannot match exactly, but it is still found by its words.
const MAX_EXACT_MATCH_BYTES: usize = 1_024;

pub struct NameIndex {
    /// For each name, the indices of the tools that have it.
    tools_by_name: HashMap<String, Vec<(usize, ExactMatch)>>,
    /// For each term, the tools whose names contain it, and its fraction of each name's total IDF.
    name_fractions: HashMap<Term, Vec<(usize, f32)>>,
    tool_count: usize,
}

/// The ways in which an entire query can equal a tool's name, from weakest to strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExactMatch {
    IgnoringCase,
    UpstreamName,
    ExposedName,
}

impl NameIndex {
    pub fn new(tools: &[ToolText], name_terms: &[Vec<Term>], postings: &Postings) -> NameIndex {
        let mut tools_by_name = HashMap::<String, Vec<_>>::default();
        let mut name_fractions = HashMap::<Term, Vec<_>>::default();
        for (tool_index, (tool, terms)) in tools.iter().zip(name_terms).enumerate() {
            let names = [
                (tool.name.trim(), ExactMatch::UpstreamName),
                (tool.exposed_name.trim(), ExactMatch::ExposedName),
            ];
            for (name, kind) in names.into_iter().filter(|(name, _)| can_match_exactly(name)) {
                tools_by_name.entry(name.to_owned()).or_default().push((tool_index, kind));
                let lowercase_name = name.to_lowercase();
                if lowercase_name != name {
                    let matches = tools_by_name.entry(lowercase_name).or_default();
                    matches.push((tool_index, ExactMatch::IgnoringCase));
                }
            }
            let total_idf: f32 = terms.iter().map(|&term| postings.compute_idf(term)).sum();
            for &term in terms {
                let fraction = postings.compute_idf(term) / total_idf;
                name_fractions.entry(term).or_default().push((tool_index, fraction));
            }
        }
        NameIndex { tools_by_name, name_fractions, tool_count: tools.len() }
    }

    /// Returns, for each tool, the strongest way in which `query` equals its name.
    pub fn find_exact_matches(&self, query: &str) -> Vec<Option<ExactMatch>> {
        let mut matches = vec![None; self.tool_count];
        let query = query.trim();
        if !can_match_exactly(query) {
            return matches;
        }
        for &(tool_index, _) in self.tools_by_name.get(&query.to_lowercase()).into_iter().flatten()
        {
            matches[tool_index] = Some(ExactMatch::IgnoringCase);
        }
        for &(tool_index, kind) in self.tools_by_name.get(query).into_iter().flatten() {
            matches[tool_index] = matches[tool_index].max(Some(kind));
        }
        matches
    }

    /// Returns, for each tool, the fraction of its name that the query contains, from 0 to 1.
    /// BM25 alone does not penalize the words of a name that are absent from the query.
    pub fn compute_coverage(&self, concepts: &[Concept]) -> Vec<f32> {
        let mut query_terms = Vec::new();
        for concept in concepts {
            for &(term, similarity) in &concept.terms {
                query_terms.push((term, similarity * concept.weight));
            }
        }
        // A term that is in several concepts counts once, with its highest weight.
        query_terms
            .sort_unstable_by(|left, right| left.0.cmp(&right.0).then(right.1.total_cmp(&left.1)));
        query_terms.dedup_by_key(|(term, _)| *term);

        let mut coverage = vec![0.0; self.tool_count];
        for (term, weight) in query_terms {
            for &(tool_index, fraction) in self.name_fractions.get(&term).into_iter().flatten() {
                coverage[tool_index] += weight * fraction;
            }
        }
        coverage
    }
}

fn can_match_exactly(name: &str) -> bool {
    (1..=MAX_EXACT_MATCH_BYTES).contains(&name.len())
}
