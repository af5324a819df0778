//! Checks `docs/limits.md` and the Prometheus alert rules against the constants in `src/`.
//!
//! All paths are relative to the current directory.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use syn::{
    BinOp, Expr, ExprCall, ExprLit, Item, Lit,
    buffer::{Cursor, TokenBuffer},
};

const LIMITS_PAGE: &str = "docs/limits.md";
const ALERT_RULES: &str = "deploy/prometheus/alerts.yml";
/// The start of the header row of every table of limits.
const TABLE_HEADER: &str = "| Constant | Value | Counted |";

static CRATE_SOURCE: LazyLock<SourceIndex> = LazyLock::new(|| {
    let mut index = SourceIndex::default();
    index.add_directory(Path::new("src"));
    index
});

#[test]
fn documented_limits_match_their_constants() {
    let rows = parse_limit_rows(&read_file(LIMITS_PAGE));
    assert!(!rows.is_empty(), "{LIMITS_PAGE} has no table that starts with `{TABLE_HEADER}`");
    let errors: Vec<_> = rows.iter().filter_map(|row| CRATE_SOURCE.check_row(row).err()).collect();
    assert!(errors.is_empty(), "{LIMITS_PAGE} differs from src/:\n{}", errors.join("\n"));
}

#[test]
fn every_counted_constant_is_documented() {
    assert!(!CRATE_SOURCE.counted_constants.is_empty(), "src/ has no `record_limit_hit!` call");
    let undocumented = CRATE_SOURCE.find_undocumented(&parse_limit_rows(&read_file(LIMITS_PAGE)));
    assert!(undocumented.is_empty(), "add these constants to {LIMITS_PAGE}: {undocumented:?}");
}

#[test]
fn every_literal_label_is_documented() {
    let page = read_file(LIMITS_PAGE);
    for label in &CRATE_SOURCE.literal_labels {
        assert!(page.contains(&format!("`{label}`")), "add the label `{label}` to {LIMITS_PAGE}");
    }
}

#[test]
fn alert_rules_match_only_existing_bound_labels() {
    let patterns = parse_bound_patterns(&read_file(ALERT_RULES));
    assert!(!patterns.is_empty(), "{ALERT_RULES} has no matcher for the `bound` label");
    let unmatched: Vec<_> =
        patterns.iter().filter(|pattern| !CRATE_SOURCE.has_label(pattern)).collect();
    assert!(unmatched.is_empty(), "no `bound` label matches {unmatched:?} in {ALERT_RULES}");
}

#[test]
fn documented_units_equal_evaluated_expressions() {
    for (expression, documented) in [
        ("16_384", "16,384"),
        ("64 << 20", "64 MiB"),
        ("3 * (1 << 10) + 1024", "4 KiB"),
        ("Duration::from_secs(15 * 60)", "15 min"),
        ("Duration::from_millis(500)", "500 ms"),
        ("4..16 << 10", "4 B to 16 KiB"),
        (
            "Quota::per_second(NonZeroU32::new(2).unwrap()).allow_burst(NonZeroU32::new(9).unwrap())",
            "2/s, burst 9",
        ),
    ] {
        let value = evaluate_expression(&syn::parse_str(expression).unwrap());
        assert!(value.is_some(), "cannot evaluate `{expression}`");
        assert_eq!(value, parse_value(documented), "`{expression}`");
    }
}

#[test]
fn incorrect_rows_are_rejected() {
    let mut index = SourceIndex::default();
    index.add_file("src/a.rs", "const MAX: usize = 2 << 10; fn run() { record_limit_hit!(MAX); }");
    index.add_file("src/b.rs", "const MAX: usize = 1; const TTL: usize = 60;");
    let check_row = |line| index.check_row(&parse_limit_row(line));
    assert_eq!(check_row("| `MAX` in `a.rs` | 2 KiB | Yes |"), Ok(()));
    for (line, expected_error) in [
        ("| `MIN` | 1 | No |", "no such constant"),
        ("| `MAX` | 2 KiB | Yes |", "several files"),
        ("| `MAX` in `a.rs` | 2,000 | Yes |", "evaluates to Integer(2048)"),
        ("| `TTL` | 60 s | No |", "evaluates to Integer(60)"),
        ("| `MAX` in `a.rs` | 2 KiB | No |", "Counted must be Yes"),
        ("| `TTL` | 60 | Yes |", "Counted must be No"),
    ] {
        let error = check_row(line).expect_err(line);
        assert!(error.contains(expected_error), "{line}: {error}");
    }
}

#[test]
fn counted_constant_needs_a_row_for_its_own_definition() {
    let mut index = SourceIndex::default();
    index.add_file("src/a.rs", "const MAX: u8 = 1; fn run() { assert!(record_limit_hit!(MAX)); }");
    index.add_file("src/b.rs", "const MAX: u8 = 1;");
    let find_undocumented = |line| index.find_undocumented(&[parse_limit_row(line)]);
    assert_eq!(find_undocumented("| `MAX` in `b.rs` | 1 | Yes |"), ["MAX (src/a.rs)"]);
    assert!(find_undocumented("| `MAX` in `a.rs` | 1 | Yes |").is_empty());
}

#[test]
fn bound_matchers_expand_to_one_pattern_per_alternative() {
    let rules = r#"hits{bound=~"MAX_(A|B_.*)|c"} or hits{job="x", bound="D"}"#;
    assert_eq!(Vec::from_iter(parse_bound_patterns(rules)), ["D", "MAX_A", "MAX_B_.*", "c"]);
}

#[derive(Debug, PartialEq)]
enum Value {
    /// A count or a number of bytes.
    Integer(u64),
    Duration(Duration),
    Range(u64, u64),
    Rate {
        per_second: u64,
        burst: u64,
    },
}

/// One row of a table of limits.
struct LimitRow {
    name: String,
    /// The file or directory that selects among constants of the same name.
    path_prefix: PathBuf,
    value_text: String,
    counted_text: String,
}

impl LimitRow {
    fn refers_to(&self, constant: &Constant) -> bool {
        constant.name == self.name && constant.file.starts_with(&self.path_prefix)
    }
}

struct Constant {
    name: String,
    file: PathBuf,
    /// `None` if `evaluate_expression` does not support the constant's expression.
    value: Option<Value>,
}

#[derive(Default)]
struct SourceIndex {
    /// The constants at the top level of each file, which excludes inline test modules.
    constants: Vec<Constant>,
    /// Each name that is passed to `record_limit_hit!`, with the file that contains the call.
    counted_constants: BTreeSet<(String, PathBuf)>,
    /// The string literals that are passed to `record_hit`.
    literal_labels: BTreeSet<String>,
}

impl SourceIndex {
    fn add_directory(&mut self, directory: &Path) {
        let entries = fs::read_dir(directory)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", directory.display()));
        for entry in entries {
            let path = entry.unwrap().path();
            if path.is_dir() {
                self.add_directory(&path);
            } else if path.extension() == Some("rs".as_ref()) && !path.ends_with("tests.rs") {
                self.add_file(&path, &read_file(&path));
            }
        }
    }

    fn add_file(&mut self, path: impl AsRef<Path>, source: &str) {
        let path = path.as_ref();
        let file = syn::parse_file(source)
            .unwrap_or_else(|error| panic!("cannot parse {}: {error}", path.display()));
        for item in file.items {
            if let Item::Const(constant) = item {
                self.constants.push(Constant {
                    name: constant.ident.to_string(),
                    file: path.to_owned(),
                    value: evaluate_expression(&constant.expr),
                });
            }
        }
        self.collect_labels(path, TokenBuffer::new2(source.parse().unwrap()).begin());
    }

    /// Scans tokens, because the syntax tree omits calls in the arguments of other macros.
    fn collect_labels(&mut self, file: &Path, mut cursor: Cursor<'_>) {
        while let Some((_, next)) = cursor.token_tree() {
            if let Some((contents, ..)) = cursor.any_group() {
                self.collect_labels(file, contents);
            } else if let Some(name) = parse_counted_constant(cursor) {
                self.counted_constants.insert((name, file.to_owned()));
            } else if let Some(label) = parse_literal_label(cursor) {
                self.literal_labels.insert(label);
            }
            cursor = next;
        }
    }

    fn check_row(&self, row: &LimitRow) -> Result<(), String> {
        let LimitRow { name, value_text, .. } = row;
        let candidates: Vec<_> =
            self.constants.iter().filter(|constant| row.refers_to(constant)).collect();
        let constant = match candidates[..] {
            [constant] => constant,
            [] => return Err(format!("{name}: no such constant in {}", row.path_prefix.display())),
            _ => return Err(format!("{name}: defined in several files; write `{name}` in `PATH`")),
        };
        let Some(value) = &constant.value else {
            return Err(format!("{name}: `evaluate_expression` does not support its expression"));
        };
        if parse_value(value_text).as_ref() != Some(value) {
            return Err(format!("{name}: documented as {value_text}, but evaluates to {value:?}"));
        }
        let expected_counted_text = if self.has_label(name) { "Yes" } else { "No" };
        if row.counted_text != expected_counted_text {
            return Err(format!("{name}: Counted must be {expected_counted_text}"));
        }
        Ok(())
    }

    /// Lists the arguments of `record_limit_hit!` that have no row. If the file with the call
    /// defines the constant, the row must refer to that definition.
    fn find_undocumented(&self, rows: &[LimitRow]) -> Vec<String> {
        let mut undocumented = Vec::new();
        for (name, file) in &self.counted_constants {
            let local_definition = (self.constants.iter())
                .find(|constant| constant.name == *name && constant.file == *file);
            let is_documented = rows.iter().any(|row| match local_definition {
                Some(constant) => row.refers_to(constant),
                None => row.name == *name,
            });
            if !is_documented {
                undocumented.push(format!("{name} ({})", file.display()));
            }
        }
        undocumented
    }

    /// Whether a value of the `bound` label matches `pattern`, which may end in `.*`.
    fn has_label(&self, pattern: &str) -> bool {
        let constant_names = self.counted_constants.iter().map(|(name, _)| name);
        constant_names.chain(&self.literal_labels).any(|label| match pattern.strip_suffix(".*") {
            Some(prefix) => label.starts_with(prefix),
            None => label == pattern,
        })
    }
}

/// Returns `NAME` if `cursor` is at `record_limit_hit!(NAME, ...)`.
fn parse_counted_constant(cursor: Cursor<'_>) -> Option<String> {
    let (_, cursor) = cursor.ident().filter(|(name, _)| name == "record_limit_hit")?;
    let (_, cursor) = cursor.punct().filter(|(punct, _)| punct.as_char() == '!')?;
    let (arguments, ..) = cursor.any_group()?;
    Some(arguments.ident()?.0.to_string())
}

/// Returns `label` if `cursor` is at `record_hit("label")`.
fn parse_literal_label(cursor: Cursor<'_>) -> Option<String> {
    let (_, cursor) = cursor.ident().filter(|(name, _)| name == "record_hit")?;
    let (arguments, ..) = cursor.any_group()?;
    match Lit::new(arguments.literal()?.0) {
        Lit::Str(label) => Some(label.value()),
        _ => None,
    }
}

fn evaluate_expression(expression: &Expr) -> Option<Value> {
    match expression {
        Expr::Call(call) => {
            let count = evaluate_integer(call.args.first()?)?;
            match format_function_path(call)?.as_str() {
                "Duration::from_secs" => Some(Value::Duration(Duration::from_secs(count))),
                "Duration::from_millis" => Some(Value::Duration(Duration::from_millis(count))),
                "Quota::per_second" => Some(Value::Rate { per_second: count, burst: count }),
                _ => None,
            }
        }
        Expr::MethodCall(call) if call.method == "allow_burst" => {
            let Value::Rate { per_second, .. } = evaluate_expression(&call.receiver)? else {
                return None;
            };
            Some(Value::Rate { per_second, burst: evaluate_integer(call.args.first()?)? })
        }
        Expr::Range(range) => Some(Value::Range(
            evaluate_integer(range.start.as_ref()?)?,
            evaluate_integer(range.end.as_ref()?)?,
        )),
        _ => evaluate_integer(expression).map(Value::Integer),
    }
}

fn evaluate_integer(expression: &Expr) -> Option<u64> {
    match expression {
        Expr::Lit(ExprLit { lit: Lit::Int(literal), .. }) => literal.base10_parse().ok(),
        Expr::Paren(parenthesized) => evaluate_integer(&parenthesized.expr),
        Expr::Binary(binary) => {
            let left = evaluate_integer(&binary.left)?;
            let right = evaluate_integer(&binary.right)?;
            match binary.op {
                BinOp::Add(_) => left.checked_add(right),
                BinOp::Mul(_) => left.checked_mul(right),
                BinOp::Shl(_) => left.checked_shl(right.try_into().ok()?),
                _ => None,
            }
        }
        Expr::MethodCall(call) if call.method == "unwrap" => evaluate_integer(&call.receiver),
        Expr::Call(call) if format_function_path(call)? == "NonZeroU32::new" => {
            evaluate_integer(call.args.first()?)
        }
        _ => None,
    }
}

fn format_function_path(call: &ExprCall) -> Option<String> {
    let Expr::Path(function) = &*call.func else { return None };
    let segments: Vec<_> =
        function.path.segments.iter().map(|segment| segment.ident.to_string()).collect();
    Some(segments.join("::"))
}

fn parse_limit_rows(page: &str) -> Vec<LimitRow> {
    let mut rows = Vec::new();
    let mut lines = page.lines();
    while lines.any(|line| line.starts_with(TABLE_HEADER)) {
        // The first line after the header is the delimiter row.
        let body = lines.by_ref().skip(1).take_while(|line| line.starts_with('|'));
        rows.extend(body.map(parse_limit_row));
    }
    rows
}

/// The first cell is `` `NAME` `` or `` `NAME` in `PATH` ``, with `PATH` relative to `src/`.
fn parse_limit_row(line: &str) -> LimitRow {
    let cells: Vec<_> = line.split('|').skip(1).map(str::trim).collect();
    let [constant, value, counted, ..] = cells[..] else {
        panic!("a row of {LIMITS_PAGE} has fewer than three cells: {line}");
    };
    let (name, path) = constant.split_once(" in ").unwrap_or((constant, ""));
    LimitRow {
        name: name.trim_matches('`').to_owned(),
        path_prefix: Path::new("src").join(path.trim_matches('`')),
        value_text: value.to_owned(),
        counted_text: counted.to_owned(),
    }
}

/// Parses a documented value, such as `1,024`, `64 MiB`, `5 min` or `20/s, burst 200`.
fn parse_value(text: &str) -> Option<Value> {
    if let Some((rate, burst)) = text.split_once("/s, burst ") {
        return Some(Value::Rate {
            per_second: parse_integer(rate)?,
            burst: parse_integer(burst)?,
        });
    }
    if let Some((start, end)) = text.split_once(" to ") {
        return Some(Value::Range(parse_integer(start)?, parse_integer(end)?));
    }
    let (count, milliseconds_per_unit) = match text.split_once(' ') {
        Some((count, "ms")) => (count, 1),
        Some((count, "s")) => (count, 1000),
        Some((count, "min")) => (count, 60_000),
        Some((count, "h")) => (count, 3_600_000),
        _ => return parse_integer(text).map(Value::Integer),
    };
    Some(Value::Duration(Duration::from_millis(parse_integer(count)? * milliseconds_per_unit)))
}

/// Parses a count or a size in bytes.
fn parse_integer(text: &str) -> Option<u64> {
    let (digits, shift) = match text.split_once(' ') {
        None => (text, 0),
        Some((digits, "B")) => (digits, 0),
        Some((digits, "KiB")) => (digits, 10),
        Some((digits, "MiB")) => (digits, 20),
        Some((digits, "GiB")) => (digits, 30),
        Some(_) => return None,
    };
    Some(digits.replace(',', "").parse::<u64>().ok()? << shift)
}

/// Collects the alternatives of every PromQL matcher for the `bound` label.
fn parse_bound_patterns(rules: &str) -> BTreeSet<String> {
    let mut patterns = BTreeSet::new();
    for operator in ["=", "=~", "!=", "!~"] {
        for suffix in rules.split(&format!("bound{operator}\"")).skip(1) {
            let (regex, _) = suffix.split_once('"').expect("a label matcher has no closing quote");
            patterns.extend(expand_alternatives(regex));
        }
    }
    patterns
}

/// Expands the groups and alternations of `regex`: `A(B|C)|D` becomes `AB`, `AC` and `D`.
fn expand_alternatives(regex: &str) -> BTreeSet<String> {
    let Some((before_close, suffix)) = regex.split_once(')') else {
        return regex.split('|').map(str::to_owned).collect();
    };
    let (prefix, group) = before_close.rsplit_once('(').expect("a regex has an unmatched `)`");
    group
        .split('|')
        .flat_map(|alternative| expand_alternatives(&format!("{prefix}{alternative}{suffix}")))
        .collect()
}

fn read_file(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    fs::read_to_string(path)
        .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}
