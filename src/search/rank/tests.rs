//! Tests ranking with a small synthetic catalog and with arbitrary text.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Index, ServerText, ToolText, words};

const SERVERS: [(&str, &str); 5] = [
    ("disk", ""),
    ("GitHub", ""),
    ("gitlab", ""),
    ("sky", "Meteorology for sailors"),
    ("asia", ""),
];

const TOOLS: [(usize, &str, &str); 12] = [
    (0, "read_file", "Returns the contents of a file."),
    (0, "createDirectory", "Makes a directory and its parents."),
    (0, "about", ""),
    (1, "create_issue", "Opens an issue in a repository."),
    (2, "create_issue", "Opens an issue in a repository."),
    (2, "create_issue_link", "Create issue links: create one from an issue to an issue."),
    (3, "tidetable", "High and low water."),
    (3, "getHTTPStatus", "Whether the tide gauge at a URL answers."),
    (3, "harbours", "A table of ports, each with its café and timezone."),
    (4, "tianqi", "查询城市的天气预报"),
    (4, "okuru", "メールを送信します"),
    (4, "maomi", "随机猫咪图片"),
];

fn build_server(name: &str, description: &str) -> ServerText {
    ServerText { name: name.into(), description: description.into() }
}

fn build_tool(server_index: usize, name: &str, description: &str) -> ToolText {
    ToolText {
        server_index,
        exposed_name: format!("{}__{name}", SERVERS[server_index].0),
        name: name.into(),
        title: String::new(),
        description: description.into(),
        parameters: Vec::new(),
    }
}

fn build_index(tools: &[ToolText]) -> Index {
    Index::new(&SERVERS.map(|(name, description)| build_server(name, description)), tools)
}

fn search_names(query: &str) -> Vec<String> {
    let tools = TOOLS.map(|(server, name, description)| build_tool(server, name, description));
    let hits = build_index(&tools).search(query, 5, |_| true);
    hits.into_iter().map(|hit| tools[hit].exposed_name.clone()).collect()
}

#[track_caller]
fn assert_top_hit(query: &str, expected: &str) {
    assert_eq!(search_names(query).first().map(String::as_str), Some(expected), "for {query:?}");
}

#[test]
fn identifiers_split_at_case_and_digits() {
    let split = |identifier| words::split_identifier(identifier).collect::<Vec<_>>();
    assert_eq!(split("getHTTPStatus2"), ["get", "HTTP", "Status", "2"]);
    assert_eq!(split("listURLsByID"), ["list", "URLs", "By", "ID"]);
}

#[test]
fn exact_name_ranks_first_even_if_it_is_a_stop_word() {
    assert_top_hit("gitlab__create_issue", "gitlab__create_issue");
    assert_top_hit("about", "disk__about");
    assert_top_hit(" ABOUT ", "disk__about");
    assert_eq!(search_names("create_issue")[2], "gitlab__create_issue_link");
}

#[test]
fn server_name_and_description_affect_ranking() {
    assert_top_hit("open an issue on github", "GitHub__create_issue");
    assert_top_hit("open an issue on GitLab", "gitlab__create_issue");
    assert_eq!(
        search_names("meteorology"),
        ["sky__tidetable", "sky__getHTTPStatus", "sky__harbours"]
    );
}

#[test]
fn inflections_synonyms_typos_and_compounds_match() {
    assert_top_hit("reading files", "disk__read_file");
    assert_top_hit("new folder", "disk__createDirectory");
    assert_top_hit("direcotry", "disk__createDirectory");
    assert_top_hit("harb", "sky__harbours");
    assert_top_hit("tide table", "sky__tidetable");
    assert_top_hit("readfile", "disk__read_file");
    assert_top_hit("time zone", "sky__harbours");
    assert_top_hit("cafe", "sky__harbours");
    assert_top_hit("ＨＴＴＰ", "sky__getHTTPStatus");
}

#[test]
fn chinese_and_japanese_match_themselves_and_english() {
    assert_top_hit("北京天气", "asia__tianqi");
    assert_top_hit("猫", "asia__maomi");
    assert_top_hit("ﾒｰﾙ", "asia__okuru");
    assert_top_hit("send an email", "asia__okuru");
    assert_top_hit("ファイルを読む", "disk__read_file");
}

#[test]
fn type_of_a_literal_outweighs_its_words() {
    assert_top_hit("~/harbours/notes.txt", "disk__read_file");
    assert_top_hit("读取/harbours/notes.txt的内容", "disk__read_file");
    assert_top_hit("https://example.test/", "sky__getHTTPStatus");
}

#[test]
fn parameters_titles_and_exposed_names_are_searched() {
    let mut tools = [build_tool(0, "x", ""), build_tool(0, "y", ""), build_tool(0, "z", "")];
    tools[0].parameters.push(("unit".into(), "kelvin".into()));
    tools[1].title = "Barometer".into();
    tools[2].exposed_name = "anchor_depth".into();
    let index = build_index(&tools);
    for (tool_index, query) in ["kelvin", "barometer", "anchor"].into_iter().enumerate() {
        assert_eq!(index.search(query, 5, |_| true), [tool_index]);
    }
}

#[test]
fn unknown_words_and_stop_words_match_nothing() {
    for query in ["zzqx wvvk", "of the", "", " ?! "] {
        assert_eq!(search_names(query), [""; 0], "for {query:?}");
    }
}

#[test]
fn filter_applies_before_limit_and_ties_keep_their_order() {
    let index = build_index(&[(); 40].map(|()| build_tool(0, "ping", "")));
    assert_eq!(index.search("ping", 3, |tool_index| tool_index % 2 == 1), [1, 3, 5]);
    assert_eq!(index.search("ping", 0, |_| true), [0; 0]);
}

#[test]
fn index_is_send_and_sync() {
    fn assert_send_sync(_: impl Send + Sync) {}
    assert_send_sync(Index::new(&[], &[]));
}

fn generate_text() -> impl Strategy<Value = String> {
    prop_oneof![any::<String>(), "[a-cA-Cs1 _./İßé\u{301}天气メー・ﾞ㍿]{0,60}"]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_text_can_be_indexed_and_searched(name in generate_text(), prose in generate_text(), query in generate_text()) {
        let mut tools = [build_tool(0, &name, &prose), build_tool(1, "other", &query)];
        tools[0].parameters.push((prose.clone(), name.clone()));
        // The second tool's `server_index` is out of range.
        let index = Index::new(&[build_server(&name, &prose)], &tools);
        prop_assert!(!index.search(&query, 5, |tool_index| tool_index == 1).contains(&0));
        prop_assert!(index.search(&prose, 1, |_| true).len() <= 1);
        prop_assert_eq!(index.search(tools[0].exposed_name.as_str(), 1, |_| true), [0]);
    }
}
