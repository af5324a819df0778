//! The search index: field weights, scoring and the order of hits.

use super::{
    corpus::{Corpus, ServerText, ToolText},
    names::NameIndex,
    postings::{Field, Postings},
    query::parse_query,
    spelling::SpellingIndex,
    vocabulary::Vocabulary,
};

/// The relative increase of a tool's score when the query contains every word of its name.
const COVERAGE_BONUS: f32 = 0.5;

/// An immutable index of a list of tools.
pub struct Index {
    vocabulary: Vocabulary,
    spellings: SpellingIndex,
    names: NameIndex,
    tools: Postings,
    /// Each server together with its tools, because a query's words often span several tools.
    servers: Postings,
    /// Each server's name and description. A match here makes all of the server's tools hits.
    server_descriptions: Postings,
    /// The server index of each tool.
    server_indices: Vec<usize>,
}

impl Index {
    pub fn new(servers: &[ServerText], tools: &[ToolText]) -> Index {
        let mut vocabulary = Vocabulary::default();
        let corpus = Corpus::new(servers, tools, &mut vocabulary);
        let build_postings = |fields: &[Field]| Postings::new(vocabulary.term_count(), fields);
        let tool_postings = build_postings(&[
            Field { weight: 2.0, terms: &corpus.names },
            Field { weight: 1.0, terms: &corpus.qualifiers },
            Field { weight: 1.0, terms: &corpus.titles },
            Field { weight: 1.0, terms: &corpus.descriptions },
            Field { weight: 0.5, terms: &corpus.parameters },
        ]);
        let server_name = Field { weight: 3.0, terms: &corpus.server_names };
        let server_description = Field { weight: 2.0, terms: &corpus.server_descriptions };
        let server_tools = Field { weight: 0.5, terms: &corpus.server_tools };
        Index {
            names: NameIndex::new(tools, &corpus.names, &tool_postings),
            tools: tool_postings,
            servers: build_postings(&[server_name, server_description, server_tools]),
            server_descriptions: build_postings(&[server_name, server_description]),
            server_indices: tools.iter().map(|tool| tool.server_index).collect(),
            spellings: SpellingIndex::new(&vocabulary),
            vocabulary,
        }
    }

    /// Returns the indices of up to `limit` matching tools that satisfy `filter`, best first.
    /// Tools with equal scores keep their original order.
    pub fn search(&self, query: &str, limit: usize, filter: impl Fn(usize) -> bool) -> Vec<usize> {
        let concepts = parse_query(query, &self.vocabulary, &self.spellings);
        let exact_matches = self.names.find_exact_matches(query);
        let coverage = self.names.compute_coverage(&concepts);
        let server_scores = self.servers.score_documents(&concepts);
        let description_scores = self.server_descriptions.score_documents(&concepts);

        let mut hits = Vec::new();
        for (tool, tool_score) in self.tools.score_documents(&concepts).into_iter().enumerate() {
            let get_server_score =
                |scores: &[f32]| scores.get(self.server_indices[tool]).copied().unwrap_or(0.0);
            let is_match = tool_score > 0.0
                || get_server_score(&description_scores) > 0.0
                || exact_matches[tool].is_some();
            if is_match && filter(tool) {
                let boosted_score = tool_score * (1.0 + COVERAGE_BONUS * coverage[tool]);
                hits.push((tool, boosted_score + get_server_score(&server_scores)));
            }
        }

        let compare_hits = |&(left, left_score): &(usize, f32),
                            &(right, right_score): &(usize, f32)| {
            exact_matches[right]
                .cmp(&exact_matches[left])
                .then(right_score.total_cmp(&left_score))
                .then(left.cmp(&right))
        };
        if limit < hits.len() {
            hits.select_nth_unstable_by(limit, compare_hits);
            hits.truncate(limit);
        }
        hits.sort_unstable_by(compare_hits);
        hits.into_iter().map(|(tool, _)| tool).collect()
    }
}
