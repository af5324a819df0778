//! Tests of `authorize` and of the limits. The limits read the time from a parameter, so no test waits.

use std::{sync::Arc, time::Duration};

use super::{
    authorize::{Exclusion, Visibility},
    *,
};
use crate::{
    auth::{Caller, CallerKind},
    config::{Config, Environment},
    protocol::{Json, ListKind},
    storage::{
        BucketFile, StateDirectory,
        blocks::{BlockList, BlockSubject},
    },
};

const SERVER: &str = "[servers.db]\nurl = 'http://127.0.0.1:1/mcp'\n";
const SECOND: u64 = 1_000_000_000;
const START_TIME: u64 = 1_800_000_000 * SECOND;

fn load_config(text: &str) -> Config {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("gateway.toml");
    std::fs::write(&path, format!("{SERVER}{text}")).unwrap();
    Config::load(&path, &Environment::default()).unwrap()
}

fn create_caller(name: &str, groups: &[&str]) -> Arc<Caller> {
    let mut caller = Caller::new(CallerKind::Key, "", name);
    caller.groups = groups.iter().map(|group| group.to_string()).collect();
    Arc::new(caller)
}

/// The inputs of one decision. By default, the caller `dev` uses a tool that writes.
struct Scenario {
    config: Config,
    caller: Arc<Caller>,
    operation: Operation,
    kind: ListKind,
    is_read_only: bool,
    arguments: Json,
    is_approved: bool,
    lock_violation: Option<&'static str>,
    blocks: BlockMatcher,
}

impl Scenario {
    fn new(config: &str) -> Scenario {
        Scenario {
            config: load_config(config),
            caller: create_caller("dev", &["dev"]),
            operation: Operation::Use,
            kind: ListKind::Tool,
            is_read_only: false,
            arguments: Json::EMPTY_OBJECT,
            is_approved: false,
            lock_violation: None,
            blocks: BlockMatcher::default(),
        }
    }

    fn authorize_item(&self, name: &str) -> Verdict {
        self.inspect_decision(name, |_| {})
    }

    fn inspect_decision(&self, name: &str, inspect: impl FnOnce(&Visibility<'_>)) -> Verdict {
        let Config { servers, profiles, rules, .. } = &self.config;
        let item = Item { server: "db", kind: self.kind, name, is_read_only: self.is_read_only };
        let all_rules = RoutePolicy { rules: Rules::new(rules.clone()), ..RoutePolicy::default() };
        let profile_set = ProfileSet::for_caller(&self.caller, None, profiles).unwrap();
        let request = AccessRequest {
            caller: &self.caller,
            operation: self.operation,
            item,
            arguments: Some(self.arguments.value()),
            is_approved: self.is_approved,
        };
        let policy = ServerPolicy {
            server: &servers[0],
            filter: &profile_set.build_filter(&servers[0], profiles),
            lock_violation: self.lock_violation,
            blocks: &self.blocks,
            rules: &all_rules.select_for_item(&item).rules,
        };
        let decision = authorize(&request, &policy);
        inspect(&decision.visibility);
        decision.verdict
    }
}

fn build_blocks(subject: BlockSubject) -> BlockMatcher {
    let directory = tempfile::tempdir().unwrap();
    let state = StateDirectory::new(directory.path().into());
    let entries =
        [BlockList::default().create_entry(subject, false, Some("incident".into()), "admin")];
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(BlockList::save_entries(&state, &entries, Duration::ZERO)).unwrap();
    BlockMatcher::new(&BlockList::load(&state))
}

#[test]
fn deny_pattern_hides_a_tool_that_allow_matches() {
    let scenario = Scenario::new("allow = ['*']\ndeny = ['drop']");
    let verdict = scenario.inspect_decision("drop", |visibility| {
        let Visibility::ExcludedByServer(Exclusion::Denied(pattern)) = visibility else {
            panic!("{visibility:?}")
        };
        assert_eq!((pattern.text.as_str(), pattern.line), ("drop", 4));
    });
    assert!(matches!(verdict, Verdict::Deny(Denial::Hidden)));
    assert!(scenario.authorize_item("query").is_allowed());
}

#[test]
fn one_allowing_profile_is_enough() {
    let mut scenario = Scenario::new(
        "[profiles.reads]\ngroups = ['*']\nread_only = true\n[profiles.dev]\ngroups = ['dev']\nallow = ['db/write']",
    );
    let verdict = scenario.inspect_decision("write", |visibility| {
        assert_eq!(visibility, &Visibility::Visible { profile_index: Some(1) });
    });
    assert!(verdict.is_allowed());
    let verdict = scenario.inspect_decision("drop", |visibility| {
        let reasons = vec![Exclusion::NotReadOnly, Exclusion::NotAllowed];
        assert_eq!(visibility, &Visibility::ExcludedByProfiles(reasons));
    });
    assert!(!verdict.is_allowed());
    scenario.is_read_only = true;
    assert!(scenario.authorize_item("drop").is_allowed());
}

#[test]
fn caller_without_an_open_profile_sees_nothing() {
    let scenario = Scenario::new("[profiles.ops]\ngroups = ['ops']");
    assert!(matches!(scenario.authorize_item("query"), Verdict::Deny(Denial::Hidden)));
}

#[test]
fn lock_violation_hides_the_tool() {
    let scenario = Scenario { lock_violation: Some("changed"), ..Scenario::new("") };
    let verdict = scenario.inspect_decision("query", |visibility| {
        assert_eq!(visibility, &Visibility::Withheld("changed"))
    });
    assert!(matches!(verdict, Verdict::Deny(Denial::Hidden)));
}

#[test]
fn block_does_not_reveal_a_hidden_tool() {
    let blocks = build_blocks(BlockSubject::Tool("db/*".into()));
    let scenario = Scenario { blocks, ..Scenario::new("deny = ['drop']") };
    assert!(matches!(scenario.authorize_item("drop"), Verdict::Deny(Denial::Hidden)));
    let Verdict::Deny(Denial::Blocked(message)) = scenario.authorize_item("query") else {
        panic!()
    };
    assert!(message.contains("incident"), "{message}");
}

#[test]
fn task_outlasts_a_block_on_its_tool_but_not_on_its_caller() {
    let mut scenario = Scenario { operation: Operation::AccessTask, ..Scenario::new("") };
    scenario.blocks = build_blocks(BlockSubject::Tool("db/query".into()));
    assert!(scenario.authorize_item("query").is_allowed());
    scenario.blocks = build_blocks(BlockSubject::Caller("key:dev".into()));
    assert!(matches!(scenario.authorize_item("query"), Verdict::Deny(Denial::Blocked(_))));
}

#[test]
fn unreadable_block_list_denies_everything() {
    let blocks = BlockMatcher::new(&Err("the file is corrupt"));
    let scenario = Scenario { blocks, ..Scenario::new("") };
    assert!(matches!(scenario.authorize_item("query"), Verdict::Deny(Denial::Blocked(_))));
}

#[test]
fn approval_satisfies_an_ask_rule_but_not_a_deny_rule() {
    let mut scenario = Scenario::new(
        "[[rules]]\ntools = ['db/*']\naction = 'ask'\n[[rules]]\ntools = ['db/drop']\naction = 'deny'",
    );
    assert!(matches!(scenario.authorize_item("write"), Verdict::Ask(_)));
    scenario.is_approved = true;
    assert!(scenario.authorize_item("write").is_allowed());
    assert!(matches!(
        scenario.authorize_item("drop"),
        Verdict::Deny(Denial::Rule { error: None, .. })
    ));
}

#[test]
fn rule_that_cannot_be_evaluated_denies() {
    let scenario =
        Scenario::new("[[rules]]\ntools = ['db/*']\nwhen = 'args.force'\naction = 'ask'");
    assert!(matches!(
        scenario.authorize_item("write"),
        Verdict::Deny(Denial::Rule { error: Some(_), .. })
    ));
}

#[test]
fn ambiguous_argument_that_a_rule_reads_is_rejected() {
    let scenario = Scenario {
        arguments: Json::from_static(r#"{"force":false,"Force":true}"#),
        ..Scenario::new("[[rules]]\ntools = ['db/*']\nwhen = 'args.force'\naction = 'deny'")
    };
    assert!(matches!(scenario.authorize_item("write"), Verdict::Deny(Denial::InvalidArguments(_))));
}

#[test]
fn except_groups_exempts_only_its_members() {
    let mut scenario =
        Scenario::new("[[rules]]\ntools = ['db/*']\naction = 'deny'\nexcept_groups = ['ops']");
    assert!(!scenario.authorize_item("write").is_allowed());
    scenario.caller = create_caller("admin", &["ops"]);
    assert!(scenario.authorize_item("write").is_allowed());
}

#[test]
fn resource_is_denied_if_any_interpretation_of_its_uri_is() {
    let scenario = Scenario {
        kind: ListKind::Resource,
        ..Scenario::new(
            "[[rules]]\ntools = ['db/*']\nwhen = 'args.uri.startsWith(\"db://h/secret\")'\naction = 'deny'",
        )
    };
    assert!(scenario.authorize_item("db://h/open/a").is_allowed());
    assert!(!scenario.authorize_item("db://h/open/../secret").is_allowed());
}

/// No limit here has a period that is stored on disk, so the state directory is never used.
fn build_limits(entries: &[&str]) -> Limits {
    let text: String =
        entries.iter().map(|entry| format!("[[limits]]\ntools = ['*']\n{entry}\n")).collect();
    let bucket_file = Arc::new(BucketFile::new(&StateDirectory::new("unused".into())));
    let limiters =
        load_config(&text).limits.into_iter().map(|limit| Limiter::new(limit, &bucket_file, None));
    Limits::new(limiters.collect())
}

fn charge_call(
    limits: &Limits,
    caller_name: &str,
    elapsed_seconds: u64,
) -> Result<Permit, LimitError> {
    let now = START_TIME + elapsed_seconds * SECOND;
    Permit::acquire_at(limits, create_caller(caller_name, &[]), Charge::Call, now)
}

fn expect_retry_after(result: Result<Permit, LimitError>) -> Duration {
    match result.err() {
        Some(LimitError::RateExceeded { retry_after, .. }) => retry_after,
        other => panic!("expected a rate limit error, got {other:?}"),
    }
}

#[test]
fn rate_limit_allows_its_burst_and_then_one_call_per_interval() {
    let limits = build_limits(&["rate = '2/min'"]);
    assert!(charge_call(&limits, "a", 0).is_ok());
    assert!(charge_call(&limits, "a", 0).is_ok());
    assert_eq!(expect_retry_after(charge_call(&limits, "a", 0)), Duration::from_secs(30));
    assert_eq!(expect_retry_after(charge_call(&limits, "a", 29)), Duration::from_secs(1));
    assert!(charge_call(&limits, "a", 30).is_ok());
    assert_eq!(expect_retry_after(charge_call(&limits, "a", 30)), Duration::from_secs(30));
}

#[test]
fn each_caller_has_its_own_bucket() {
    let limits = build_limits(&["rate = '1/min'"]);
    assert!(charge_call(&limits, "a", 0).is_ok());
    assert!(charge_call(&limits, "a", 0).is_err());
    assert!(charge_call(&limits, "b", 0).is_ok());
}

#[test]
fn concurrency_slot_is_released_when_the_permit_is_dropped() {
    let limits = build_limits(&["concurrent = 1"]);
    let permit = charge_call(&limits, "a", 0).unwrap();
    let error = charge_call(&limits, "a", 0).err();
    assert!(matches!(error, Some(LimitError::ConcurrencyExceeded { max_concurrent: 1 })));
    drop(permit);
    assert!(charge_call(&limits, "a", 0).is_ok());
}

#[test]
fn refused_call_is_charged_to_no_limit() {
    let limits = build_limits(&["rate = '2/min'", "concurrent = 1"]);
    let permit = charge_call(&limits, "a", 0).unwrap();
    assert!(charge_call(&limits, "a", 0).is_err());
    drop(permit);
    assert!(charge_call(&limits, "a", 0).is_ok());
}

#[test]
fn longest_wait_of_several_limits_is_reported() {
    let limits = build_limits(&["rate = '1/s'", "rate = '1/min'"]);
    assert!(charge_call(&limits, "a", 0).is_ok());
    assert_eq!(expect_retry_after(charge_call(&limits, "a", 0)), Duration::from_secs(60));
}

#[test]
fn continuation_takes_no_token() {
    let limits = build_limits(&["rate = '1/min'"]);
    assert!(charge_call(&limits, "a", 0).is_ok());
    assert!(
        Permit::acquire_at(&limits, create_caller("a", &[]), Charge::Continuation, START_TIME)
            .is_ok()
    );
}
