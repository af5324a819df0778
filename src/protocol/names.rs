//! The protocol's method names, `_meta` keys and extensions.

pub mod method {
    // Requests from a client to a server.
    pub const INITIALIZE: &str = "initialize";
    pub const DISCOVER: &str = "server/discover";
    pub const PING: &str = "ping";
    pub const LISTEN: &str = "subscriptions/listen";
    pub const LIST_TOOLS: &str = "tools/list";
    pub const CALL_TOOL: &str = "tools/call";
    pub const LIST_PROMPTS: &str = "prompts/list";
    pub const GET_PROMPT: &str = "prompts/get";
    pub const LIST_RESOURCES: &str = "resources/list";
    pub const LIST_TEMPLATES: &str = "resources/templates/list";
    pub const READ: &str = "resources/read";
    pub const SUBSCRIBE: &str = "resources/subscribe";
    pub const UNSUBSCRIBE: &str = "resources/unsubscribe";
    pub const COMPLETE: &str = "completion/complete";
    pub const SET_LEVEL: &str = "logging/setLevel";
    pub const GET_TASK: &str = "tasks/get";
    pub const UPDATE_TASK: &str = "tasks/update";
    pub const CANCEL_TASK: &str = "tasks/cancel";

    // Input requests, from a server to a client.
    pub const ELICIT: &str = "elicitation/create";
    pub const SAMPLE: &str = "sampling/createMessage";
    pub const LIST_ROOTS: &str = "roots/list";

    // Notifications.
    pub const INITIALIZED: &str = "notifications/initialized";
    pub const CANCELLED: &str = "notifications/cancelled";
    pub const PROGRESS: &str = "notifications/progress";
    pub const LOG: &str = "notifications/message";
    pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
    pub const UPDATED: &str = "notifications/resources/updated";
    pub const TASK_CHANGED: &str = "notifications/tasks";
    pub const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
    pub const ELICITED: &str = "notifications/elicitation/complete";

    /// The field of a request's `params` whose value is repeated in the `Mcp-Name` header.
    pub fn name_header_field(method: &str) -> Option<&'static str> {
        match method {
            CALL_TOOL | GET_PROMPT => Some("name"),
            READ => Some("uri"),
            GET_TASK | UPDATE_TASK | CANCEL_TASK => Some("taskId"),
            _ => None,
        }
    }
}

pub mod extension {
    pub const TASKS: &str = "io.modelcontextprotocol/tasks";
    pub const APPS: &str = "io.modelcontextprotocol/ui";
}

pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS_TOKEN: &str = "progressToken";
    pub const TRACEPARENT: &str = "traceparent";
    pub const TRACESTATE: &str = "tracestate";
}
