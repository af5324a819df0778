//! Evaluates `[[rules]]`. `deny` takes precedence over `ask`, and a rule that cannot be evaluated denies.

use std::sync::Arc;

use super::{
    access::{AccessRequest, Item},
    variables::{ArgumentError, MAX_VALUES, build_variables},
};
use crate::{
    auth::Caller,
    config::{EvaluationError, Pattern, Rule, RuleAction, uri},
    protocol::{ErrorCode, Json, ListKind, Object, RpcError},
};

/// Rules in the order of the configuration. An empty list is `None`, so that cloning it for each
/// call touches no reference count.
#[derive(Clone, Default)]
pub struct Rules(Option<Arc<[Arc<Rule>]>>);

pub(super) enum RuleDecision {
    Allow,
    Ask(Arc<Rule>),
    Deny { rule: Arc<Rule>, error: Option<RuleError> },
}

/// Why a rule's `when` has no value for a request.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("the arguments have more than {MAX_VALUES} values")]
    ArgumentsTooLarge,
    #[error(transparent)]
    Evaluation(#[from] EvaluationError),
}

impl Rules {
    pub fn new(rules: Vec<Arc<Rule>>) -> Rules {
        Rules((!rules.is_empty()).then(|| rules.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn select_matching(&self, is_match: impl Fn(&Pattern) -> bool) -> Rules {
        Rules::new(self.iter().filter(|rule| rule.tools.iter().any(&is_match)).cloned().collect())
    }

    fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.0.as_deref().unwrap_or_default().iter()
    }

    /// `self` must hold only the rules whose patterns match the item.
    pub(super) fn evaluate(&self, request: &AccessRequest<'_>) -> Result<RuleDecision, RpcError> {
        if self.is_empty() {
            return Ok(RuleDecision::Allow);
        }
        if request.item.kind == ListKind::Resource {
            return self.evaluate_resource(request);
        }
        let arguments = match request.arguments {
            Some(arguments) if !arguments.is_null() => arguments.as_object().ok_or_else(|| {
                ErrorCode::INVALID_PARAMS.with_message("params.arguments must be an object")
            })?,
            _ => Object::new(),
        };
        self.evaluate_arguments(request.caller, &request.item, &arguments, RuleDecision::Allow)
    }

    /// A resource's `args` is `{"uri": …}`. Servers normalize URIs differently, so the strictest
    /// decision over all interpretations of the URI applies.
    fn evaluate_resource(&self, request: &AccessRequest<'_>) -> Result<RuleDecision, RpcError> {
        let mut uris = uri::interpretations(request.item.name).to_vec();
        uris.dedup();
        uris.iter().try_fold(RuleDecision::Allow, |decision, uri| {
            let arguments = Object::new().with("uri", Json::string(uri));
            let item = Item { name: uri, ..request.item };
            self.evaluate_arguments(request.caller, &item, &arguments, decision)
        })
    }

    /// Returns the stricter of `decision` and the rules' decision for `arguments`.
    fn evaluate_arguments(
        &self,
        caller: &Caller,
        item: &Item<'_>,
        arguments: &Object,
        mut decision: RuleDecision,
    ) -> Result<RuleDecision, RpcError> {
        for rule in self.iter().filter(|rule| applies_to_caller(rule, caller)) {
            let is_match = match &rule.when {
                None => Ok(true),
                Some(when) => match build_variables(&when.variables, caller, item, arguments) {
                    Ok(variables) => when.evaluate(variables).map_err(RuleError::from),
                    Err(ArgumentError::TooLarge) => Err(RuleError::ArgumentsTooLarge),
                    Err(ArgumentError::AmbiguousField(key)) => {
                        let code = ErrorCode::INVALID_PARAMS;
                        return Err(RpcError::ambiguous_field(code, "params.arguments", &key));
                    }
                },
            };
            match (is_match, rule.action) {
                (Ok(false), _) => {}
                (Ok(true), RuleAction::Ask) => {
                    if matches!(decision, RuleDecision::Allow) {
                        decision = RuleDecision::Ask(rule.clone());
                    }
                }
                (Ok(true), RuleAction::Deny) => {
                    return Ok(RuleDecision::Deny { rule: rule.clone(), error: None });
                }
                (Err(error), _) => {
                    return Ok(RuleDecision::Deny { rule: rule.clone(), error: Some(error) });
                }
            }
        }
        Ok(decision)
    }
}

fn applies_to_caller(rule: &Rule, caller: &Caller) -> bool {
    rule.groups.as_ref().is_none_or(|groups| caller.is_in_any_group(groups))
        && !caller.is_in_any_group(&rule.except_groups)
}
