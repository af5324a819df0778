"""An MCP server for the conformance suite, which needs only Python 3.9 and its standard library.

`features/` implements each tool, prompt and resource once, against `context.Context`. `legacy` and
`modern` implement that interface for each era. `stdio` and `streamable_http` are the transports.
"""
