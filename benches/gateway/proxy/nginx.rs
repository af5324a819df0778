//! Configures nginx, the lower bound: it relays and logs each call without parsing the body.

use std::fs;

use super::ProxySetup;
use crate::Result;

pub const INSTALL_COMMAND: &str = "apt-get install nginx-light";

/// Writes `nginx.conf` and returns the command-line arguments.
pub fn write_config(setup: &ProxySetup<'_>, in_flight: usize) -> Result<Vec<String>> {
    let ProxySetup { home_directory, address, mocks } = setup;
    let (upstream, server) = mocks.get_single_http_server()?;
    let max_connections = (3 * in_flight).max(512);
    let config = format!(
        r#"
# Without a master, the process that we start and measure is the one worker.
daemon off;
master_process off;
pid nginx.pid;
error_log stderr warn;
events {{ worker_connections {max_connections}; }}
http {{
    access_log access.log;
    keepalive_requests 1000000000;

    # Nothing is spooled to these, but nginx creates them, by default outside its prefix.
    client_body_temp_path spool;
    proxy_temp_path spool;
    fastcgi_temp_path spool;
    scgi_temp_path spool;
    uwsgi_temp_path spool;

    # Bodies stream through one buffer each way. The buffer size changes the CPU time of the
    # large-payload cases by a factor of two or more.
    proxy_buffering off;
    proxy_request_buffering off;
    proxy_buffer_size 64k;
    proxy_buffers 4 64k;
    client_body_buffer_size 64k;
    client_max_body_size 0;

    upstream mock {{
        server {upstream};
        keepalive {max_connections};
        keepalive_requests 1000000000;
    }}
    server {{
        listen {address};
        location = /readyz {{ return 200; }}
        location = /mcp {{
            proxy_pass http://mock/{server};
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
    }}
}}
"#
    );
    fs::write(home_directory.join("nginx.conf"), config)?;
    let prefix = home_directory.to_str().ok_or("the temporary directory's path is not UTF-8")?;
    Ok(["-p", prefix, "-c", "nginx.conf", "-e", "stderr"].map(String::from).into())
}
