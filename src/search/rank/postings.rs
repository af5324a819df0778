//! An inverted index with precomputed BM25F term frequencies.

use super::{query::Concept, vocabulary::Term};

/// BM25's `k1`: the weighted frequency at which a term reaches half of its maximum score.
const SATURATION: f32 = 2.0;
/// BM25's `b`: the strength of field length normalization.
const LENGTH_PENALTY: f32 = 0.75;

pub struct Postings {
    /// The posting list of each term, in document order.
    lists: Vec<Vec<Posting>>,
    document_count: usize,
}

/// One field, such as the description, of all documents.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub weight: f32,
    /// The field's terms in each document.
    pub terms: &'a [Vec<Term>],
}

#[derive(Clone, Copy)]
struct Posting {
    document: u32,
    /// The weighted and saturated term frequency, from 0 to 1. It does not include the IDF.
    frequency: f32,
}

impl Postings {
    /// All `fields` must list the same documents.
    pub fn new(term_count: usize, fields: &[Field]) -> Postings {
        let document_count = fields.first().map_or(0, |field| field.terms.len());
        let mean_lengths: Vec<f32> =
            fields.iter().map(|field| compute_mean_length(field.terms)).collect();
        let mut lists = vec![Vec::<Posting>::new(); term_count];
        for document in 0..document_count as u32 {
            for (field, mean_length) in fields.iter().zip(&mean_lengths) {
                let terms = &field.terms[document as usize];
                let relative_length = terms.len() as f32 / mean_length;
                let frequency =
                    field.weight / (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * relative_length);
                for &term in terms {
                    let list = &mut lists[term as usize];
                    match list.last_mut() {
                        Some(last) if last.document == document => last.frequency += frequency,
                        _ => list.push(Posting { document, frequency }),
                    }
                }
            }
        }
        for posting in lists.iter_mut().flatten() {
            posting.frequency /= posting.frequency + SATURATION;
        }
        Postings { lists, document_count }
    }

    /// The inverse document frequency (IDF), which is always positive.
    pub fn compute_idf(&self, term: Term) -> f32 {
        let match_count = self.lists[term as usize].len() as f32;
        ((self.document_count as f32 - match_count + 0.5) / (match_count + 0.5)).ln_1p()
    }

    /// Returns the score of each document. A concept contributes only its best term, so that many
    /// synonyms cannot outweigh the query word itself.
    pub fn score_documents(&self, concepts: &[Concept]) -> Vec<f32> {
        let mut scores = vec![0.0; self.document_count];
        let mut concept_scores = vec![0.0_f32; self.document_count];
        for concept in concepts {
            // A rare synonym of a common word is no more informative than that word.
            let max_idf = concept.exact_term.map_or(f32::INFINITY, |term| self.compute_idf(term));
            for &(term, similarity) in &concept.terms {
                let weight = concept.weight * similarity * self.compute_idf(term).min(max_idf);
                for posting in &self.lists[term as usize] {
                    let concept_score = &mut concept_scores[posting.document as usize];
                    *concept_score = concept_score.max(weight * posting.frequency);
                }
            }
            for (score, concept_score) in scores.iter_mut().zip(&mut concept_scores) {
                *score += std::mem::take(concept_score);
            }
        }
        scores
    }
}

/// Excludes documents that lack the field. Otherwise every occurrence of a rare field would be
/// penalized as long.
fn compute_mean_length(documents: &[Vec<Term>]) -> f32 {
    let nonempty_count = documents.iter().filter(|terms| !terms.is_empty()).count();
    let total_length: usize = documents.iter().map(Vec::len).sum();
    (total_length as f32 / nonempty_count.max(1) as f32).max(1.0)
}
