//! The official Rust SDK as a client, which shares no code with the gateway.

use rmcp::{
    ClientLifecycleMode, ClientServiceExt,
    model::{CallToolRequestParams, ProtocolVersion},
    transport::TokioChildProcess,
};

use crate::harness::*;

#[tokio::test]
async fn rust_sdk_lists_and_calls_tools_in_both_eras() {
    let modern =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for lifecycle in [ClientLifecycleMode::Initialize, modern] {
        let env = TestEnvironment::new(include_str!("../../gateway.toml"));
        let gateway =
            TokioChildProcess::new(tokio::process::Command::from(env.build_command(&["stdio"])));
        let client = ().serve_with_lifecycle(gateway.unwrap(), lifecycle).await.unwrap();
        assert_eq!(client.list_all_tools().await.unwrap()[0].name, "sample__echo");

        let arguments = serde_json::from_value(json!({ "a": 40, "b": 2 })).unwrap();
        let sum =
            client.call_tool(CallToolRequestParams::new("sample__add").with_arguments(arguments));
        assert_eq!(json!(sum.await.unwrap())["content"][0]["text"], "42");
        client.cancel().await.unwrap();
    }
}
