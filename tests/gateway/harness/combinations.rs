//! Runs a scenario in every combination of transport and era.

use super::{Era, MockServer, TestClient, TestEnvironment, Transport};

pub const TRANSPORT_ERA_PAIRS: [(Transport, Era); 4] = [
    (Transport::Stdio, Era::Legacy),
    (Transport::Stdio, Era::Modern),
    (Transport::Http, Era::Legacy),
    (Transport::Http, Era::Modern),
];

/// Runs `scenario` with each of the four kinds of client and the four kinds of server. The server
/// is named `s`, and `settings` is appended to its table.
pub fn for_each_combination(
    settings: &str,
    scenario: impl Fn(&mut TestClient, &MockServer) + Sync,
) {
    for_each_combination_with(settings, |_| {}, scenario);
}

/// Like [`for_each_combination`], but calls `prepare` on each server before the gateway starts.
pub fn for_each_combination_with(
    settings: &str,
    prepare: impl Fn(&MockServer) + Sync,
    scenario: impl Fn(&mut TestClient, &MockServer) + Sync,
) {
    std::thread::scope(|threads| {
        for (transport, era) in TRANSPORT_ERA_PAIRS {
            let prepare = &prepare;
            let scenario = &scenario;
            threads.spawn(move || {
                for (client_transport, client_era) in TRANSPORT_ERA_PAIRS {
                    println!(
                        "{client_transport:?} {client_era:?} client, {transport:?} {era:?} server"
                    );
                    let mock = MockServer::new(transport, era);
                    prepare(&mock);
                    let env = TestEnvironment::new(&format!("{}{settings}", mock.config_toml("s")));
                    scenario(&mut TestClient::start(&env, client_transport, client_era), &mock);
                }
            });
        }
    });
}
