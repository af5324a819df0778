//! Compiles and evaluates a rule's `when`, and determines which variables it references.
//!
//! The CEL library checks only syntax. This module also checks names and regular expressions, so
//! that a typo is a configuration error and not a rule that denies every call.

use std::{
    fmt, panic,
    sync::{Arc, LazyLock},
    thread,
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators},
    extensions,
};
use regex::Regex;

use super::diagnostic::suggest_nearest;

/// The total number of iterations of `all`, `exists`, `map` and similar macros in one evaluation.
const MAX_ITERATIONS: u64 = 1_000_000;
const MAX_CONDITION_BYTES: usize = 8192;
/// Evaluation recurses to this depth on the stack of the thread that serves the call.
const MAX_NESTING: usize = 48;
/// The stack that the CEL parser needs for a condition of `MAX_CONDITION_BYTES`. Only the pages
/// that it touches become resident.
const PARSER_STACK_BYTES: usize = 256 << 20;
/// The function that replaces `matches` when the pattern is a literal. The library's `matches`
/// would compile the regular expression on every call.
const PRECOMPILED_MATCH_FUNCTION: &str = "@matches";

/// The fields of `caller`. A bare `caller` means the first one.
const CALLER_FIELDS: [&str; 5] = ["name", "id", "kind", "groups", "display_name"];
/// The fields of `tool`. A bare `tool` means the first one.
const TOOL_FIELDS: [&str; 5] = ["id", "server", "name", "kind", "read_only"];
const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static CEL_ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::sets] {
        env.add_extension(extension).expect("the built-in CEL extensions do not conflict");
    }
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

/// A compiled `when` expression.
pub struct Condition {
    expression: IdedExpr,
    functions: Context<'static, 'static>,
    pub variables: ReferencedVariables,
}

/// The inputs that a condition uses. Only these have to be converted to CEL values for a call.
#[derive(Debug, Default)]
pub struct ReferencedVariables {
    /// The top-level arguments that the condition names, as in `args.path`.
    pub arguments: Vec<String>,
    /// Whether the condition uses `args` as a whole, and so may read any argument.
    pub uses_all_arguments: bool,
    /// The keys that the condition may look up at any other depth.
    pub nested_fields: Vec<String>,
    pub uses_caller: bool,
    pub uses_tool: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("the expression is longer than {MAX_CONDITION_BYTES} bytes")]
    TooLong,
    #[error("the expression is nested more than {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("syntax error at column {column}: {message:.200}")]
    Syntax { column: isize, message: String },
    #[error("the expression is not valid CEL")]
    Unparsable,
    #[error("the expression must evaluate to true or false")]
    NotBoolean,
    #[error("message types are not supported")]
    MessageType,
    #[error(
        "`{0}` is unknown; the variables are `args`, `caller` and `tool`, and a string must be in quotes"
    )]
    UnknownVariable(String),
    #[error("`{variable}` has no field `{field}`; {suggestion}")]
    UnknownField { variable: String, field: String, suggestion: String },
    #[error("there is no function `{0}`")]
    UnknownFunction(String),
    #[error(r#"`caller.groups` is a list; write "NAME" in caller.groups"#)]
    GroupsUsedAsString,
    #[error(r#"in a CEL string "\b" is a backspace; write two backslashes, or r"…""#)]
    BackspaceInRegex,
    #[error("`{pattern}` is not a regular expression ({detail})")]
    InvalidRegex { pattern: String, detail: String },
    #[error("cannot run the CEL compiler: {detail}")]
    Internal { detail: String },
}

/// The reason that a condition has no result for a call. No message quotes an argument's value.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum EvaluationError {
    #[error("the result is neither true nor false")]
    NotBoolean,
    #[error("the arguments have no `{0}`")]
    MissingArgument(String),
    #[error("the evaluation takes more than {MAX_ITERATIONS} steps")]
    TooManyIterations,
    #[error("an argument does not have the type or format that the condition expects")]
    InvalidArgument,
}

impl Condition {
    /// Compiles `sources` and returns the results in the same order. One thread compiles them all,
    /// because each new thread would have to map and fault in its large stack.
    pub(super) fn compile_all(sources: &[&str]) -> Vec<Result<Condition, CompileError>> {
        if sources.is_empty() {
            return Vec::new();
        }
        let compile_source = |source: &&str| {
            panic::catch_unwind(|| Condition::compile(source))
                .unwrap_or(Err(CompileError::Unparsable))
        };
        thread::scope(|scope| {
            let spawned = thread::Builder::new()
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(scope, || sources.iter().map(compile_source).collect());
            match spawned {
                Ok(compiler) => compiler.join().expect("`compile_source` catches every panic"),
                Err(error) => sources
                    .iter()
                    .map(|_| Err(CompileError::Internal { detail: error.to_string() }))
                    .collect(),
            }
        })
    }

    fn compile(source: &str) -> Result<Condition, CompileError> {
        if source.len() > MAX_CONDITION_BYTES {
            return Err(CompileError::TooLong);
        }
        let program = CEL_ENV.compile(source).map_err(|failure| match failure.errors.first() {
            Some(error) => CompileError::Syntax { column: error.pos.1, message: error.msg.clone() },
            None => CompileError::Unparsable,
        })?;
        let mut expression = program.expression().clone();
        if let Expr::Literal(literal) = &expression.expr
            && !matches!(literal, LiteralValue::Boolean(_))
        {
            return Err(CompileError::NotBoolean);
        }

        let mut visitor = ExpressionVisitor::default();
        visitor.visit_expression(&mut expression)?;
        let ExpressionVisitor { mut variables, regexes, string_literals, .. } = visitor;
        // In `args.exists(key, key == "force")`, any string literal may be a key.
        if variables.uses_all_arguments {
            variables.nested_fields.extend(string_literals);
        }

        let mut functions = Context::with_env(CEL_ENV.clone());
        let is_match = move |text: Arc<String>, index: i64| regexes[index as usize].is_match(&text);
        functions
            .add_function(PRECOMPILED_MATCH_FUNCTION, is_match)
            .map_err(|error| CompileError::Internal { detail: error.to_string() })?;
        Ok(Condition { expression, functions, variables })
    }

    /// Evaluates the condition with the given values of `args`, `caller` and `tool`.
    pub fn evaluate(
        &self,
        bindings: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> Result<bool, EvaluationError> {
        let mut scope = self.functions.new_inner_scope();
        for (name, value) in bindings {
            scope.add_variable_from_value(name, value);
        }
        match scope.resolve(&self.expression) {
            Ok(Value::Bool(result)) => Ok(result),
            Ok(_) => Err(EvaluationError::NotBoolean),
            // A key that is not in the condition's text came from an argument, so it is not quoted.
            Err(ExecutionError::NoSuchKey(key))
                if self.variables.arguments.contains(&key)
                    || self.variables.nested_fields.contains(&key) =>
            {
                Err(EvaluationError::MissingArgument(key.to_string()))
            }
            Err(ExecutionError::IterationBudgetExceeded { .. }) => {
                record_limit_hit!(MAX_ITERATIONS);
                Err(EvaluationError::TooManyIterations)
            }
            Err(_) => Err(EvaluationError::InvalidArgument),
        }
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.variables.fmt(formatter)
    }
}

/// Walks a parsed expression to validate its names and collect the variables that it references.
/// It also rewrites a bare `caller` or `tool`, and `matches` with a literal pattern.
#[derive(Default)]
struct ExpressionVisitor {
    variables: ReferencedVariables,
    /// The literal patterns of `matches`. The rewritten call refers to one by its index.
    regexes: Vec<Regex>,
    /// The variables of the comprehensions that enclose the current node.
    loop_variables: Vec<String>,
    string_literals: Vec<String>,
    depth: usize,
}

impl ExpressionVisitor {
    fn visit_expression(&mut self, node: &mut IdedExpr) -> Result<(), CompileError> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(CompileError::TooDeep);
        }
        match &mut node.expr {
            Expr::Ident(name)
                if self.loop_variables.contains(name) || TYPE_NAMES.contains(&name.as_str()) => {}
            Expr::Ident(name) if name == "args" => self.variables.uses_all_arguments = true,
            Expr::Ident(name) => {
                let Some([default_field, ..]) = self.record_variable(name) else {
                    return Err(CompileError::UnknownVariable(name.clone()));
                };
                node.expr = Expr::Select(SelectExpr {
                    operand: Box::new(node.clone()),
                    field: default_field.into(),
                    test: false,
                });
            }
            Expr::Select(select) => self.visit_field_access(&mut select.operand, &select.field)?,
            Expr::Call(call) => self.visit_call(call)?,
            Expr::Comprehension(comprehension) => {
                self.visit_expression(&mut comprehension.iter_range)?;
                self.visit_expression(&mut comprehension.accu_init)?;
                let outer_count = self.loop_variables.len();
                self.loop_variables.push(comprehension.iter_var.clone());
                self.loop_variables.push(comprehension.accu_var.clone());
                self.loop_variables.extend(comprehension.iter_var2.clone());
                self.visit_expression(&mut comprehension.loop_cond)?;
                self.visit_expression(&mut comprehension.loop_step)?;
                self.visit_expression(&mut comprehension.result)?;
                self.loop_variables.truncate(outer_count);
            }
            Expr::List(list) => {
                for element in &mut list.elements {
                    self.visit_expression(element)?;
                }
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit_expression(&mut entry.key)?;
                        self.visit_expression(&mut entry.value)?;
                    }
                }
            }
            Expr::Literal(_) => self.string_literals.extend(get_string_literal(node)),
            Expr::Struct(_) | Expr::Unspecified => return Err(CompileError::MessageType),
        }
        self.depth -= 1;
        Ok(())
    }

    /// Visits `operand.field`, `operand["field"]` or `"field" in operand`.
    fn visit_field_access(
        &mut self,
        operand: &mut IdedExpr,
        field: &str,
    ) -> Result<(), CompileError> {
        if let Expr::Ident(variable) = &operand.expr
            && !self.loop_variables.contains(variable)
        {
            if variable == "args" {
                self.variables.arguments.push(field.into());
                return Ok(());
            }
            if let Some(fields) = self.record_variable(variable) {
                if fields.contains(&field) {
                    return Ok(());
                }
                return Err(CompileError::UnknownField {
                    variable: variable.clone(),
                    field: field.into(),
                    suggestion: suggest_nearest(field, fields).unwrap_or_default(),
                });
            }
        }
        self.variables.nested_fields.push(field.into());
        self.visit_expression(operand)
    }

    /// Records a use of `caller` or `tool` and returns its fields. Returns `None` for other names.
    fn record_variable(&mut self, variable: &str) -> Option<[&'static str; 5]> {
        match variable {
            "caller" => {
                self.variables.uses_caller = true;
                Some(CALLER_FIELDS)
            }
            "tool" => {
                self.variables.uses_tool = true;
                Some(TOOL_FIELDS)
            }
            _ => None,
        }
    }

    fn visit_call(&mut self, call: &mut CallExpr) -> Result<(), CompileError> {
        if uses_groups_as_string(call) {
            return Err(CompileError::GroupsUsedAsString);
        }
        let function = call.func_name.clone();
        match (function.as_str(), &mut call.args[..]) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key])
            | (operators::IN, [key, operand]) => {
                if let Some(field) = get_string_literal(key) {
                    return self.visit_field_access(operand, &field);
                }
            }
            ("matches", [.., pattern]) => {
                if let Some(source) = get_string_literal(pattern) {
                    let index = self.regexes.len() as i64;
                    self.regexes.push(compile_regex(source)?);
                    pattern.expr = Expr::Literal(LiteralValue::Int(index.into()));
                    if let Some(target) = call.target.take() {
                        call.args.insert(0, *target);
                    }
                    call.func_name = PRECOMPILED_MATCH_FUNCTION.into();
                }
            }
            _ => {}
        }

        let is_defined = |name: &str| CEL_ENV.function(name).is_some();
        match call.target.as_deref_mut() {
            // In `sets.contains(a, b)`, the target is a namespace and not a variable.
            Some(IdedExpr { expr: Expr::Ident(namespace), .. })
                if is_defined(&format!("{namespace}.{function}")) => {}
            _ if function.starts_with(char::is_alphabetic) && !is_defined(&function) => {
                return Err(CompileError::UnknownFunction(function));
            }
            Some(target) => self.visit_expression(target)?,
            None => {}
        }
        call.args.iter_mut().try_for_each(|argument| self.visit_expression(argument))
    }
}

fn compile_regex(pattern: String) -> Result<Regex, CompileError> {
    if pattern.contains('\u{8}') {
        return Err(CompileError::BackspaceInRegex);
    }
    Regex::new(&pattern).map_err(|error| {
        // The earlier lines of the message repeat the pattern.
        let message = error.to_string();
        let detail = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        CompileError::InvalidRegex { pattern, detail: detail.into() }
    })
}

/// Whether `call` applies a string operation to the list `caller.groups` and a string literal.
fn uses_groups_as_string(call: &CallExpr) -> bool {
    let is_string_operation = matches!(
        call.func_name.as_str(),
        operators::EQUALS
            | operators::NOT_EQUALS
            | "contains"
            | "matches"
            | "startsWith"
            | "endsWith"
    );
    let operands = || call.target.as_deref().into_iter().chain(&call.args);
    is_string_operation
        && operands().any(is_caller_groups)
        && operands().any(|operand| get_string_literal(operand).is_some())
}

fn is_caller_groups(node: &IdedExpr) -> bool {
    let Expr::Select(SelectExpr { operand, field, .. }) = &node.expr else { return false };
    field == "groups" && matches!(&operand.expr, Expr::Ident(name) if name == "caller")
}

fn get_string_literal(node: &IdedExpr) -> Option<String> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner().to_owned()),
        _ => None,
    }
}
