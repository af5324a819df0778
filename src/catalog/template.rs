//! Matches and expands URI templates. Matching is as permissive as any server's could be: a
//! variable matches any text.

pub struct UriTemplate {
    /// The text before, between and after the variables. It has at least one entry.
    literals: Vec<String>,
}

impl UriTemplate {
    pub fn new(text: &str) -> UriTemplate {
        UriTemplate { literals: split_template(text).map(|(literal, _)| literal.into()).collect() }
    }

    /// The length of the literal text. If several templates match, the highest value wins.
    pub fn specificity(&self) -> usize {
        self.literals.iter().map(String::len).sum()
    }

    /// The text before the first variable.
    pub fn prefix(&self) -> &str {
        &self.literals[0]
    }

    /// Whether some URI could match both templates, which must have the same `prefix`.
    pub fn overlaps(&self, other: &UriTemplate) -> bool {
        match (&self.literals[..], &other.literals[..]) {
            ([_, .., suffix], [_, .., other_suffix]) => {
                suffix.ends_with(other_suffix) || other_suffix.ends_with(suffix)
            }
            (literals, other_literals) => literals == other_literals,
        }
    }

    pub fn matches(&self, uri: &str) -> bool {
        let [prefix, inner_literals @ .., suffix] = &self.literals[..] else {
            return self.literals == [uri];
        };
        let Some(inner) = uri.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix))
        else {
            return false;
        };
        inner_literals
            .iter()
            .try_fold(inner, |rest, literal| Some(rest.split_once(literal.as_str())?.1))
            .is_some()
    }
}

/// Substitutes each variable for which `get_value` returns a value, without percent-encoding it.
/// Other variables stay as they are.
pub fn expand_template(text: &str, get_value: impl Fn(&str) -> Option<String>) -> String {
    let expand_segment = |(literal, expression): (&str, Option<&str>)| {
        let Some(expression) = expression else { return literal.to_owned() };
        // RFC 6570 copies these operators to the output.
        let operator = expression.get(..1).filter(|first| ["/", ".", "#"].contains(first));
        match get_value(expression.trim_matches(['+', '/', '.', '#', '*'])) {
            Some(value) => format!("{literal}{}{value}", operator.unwrap_or_default()),
            None => format!("{literal}{{{expression}}}"),
        }
    };
    split_template(text).map(expand_segment).collect()
}

/// Yields each literal with the `{expression}` that follows it. The last literal has none.
fn split_template(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut remaining = Some(text);
    std::iter::from_fn(move || {
        let text = remaining.take()?;
        if let Some((literal, rest)) = text.split_once('{')
            && let Some((expression, rest)) = rest.split_once('}')
        {
            remaining = Some(rest);
            return Some((literal, Some(expression)));
        }
        Some((text, None))
    })
}
