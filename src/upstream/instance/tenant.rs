//! The owner of a set of instances: one caller, or one legacy session.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::sync::watch;

use crate::{
    auth::{Caller, CallerKind},
    hard_limit::InFlightUsage,
    upstream::client_channels::ClientChannels,
};

/// A caller id or a session id.
pub type TenantId = [u8; 16];

pub struct Tenant {
    pub id: TenantId,
    pub usage: InFlightUsage,
    pub(super) caller: Arc<Caller>,
    /// `Some` if the tenant is a session, whose instances serve exactly one client.
    pub(super) client: Option<ClientChannels>,
    revision: AtomicU64,
    changed: watch::Sender<()>,
}

impl Tenant {
    pub fn for_caller(caller: &Arc<Caller>) -> Arc<Tenant> {
        Tenant::new(caller.id, caller, None)
    }

    pub fn for_session(id: TenantId, caller: &Arc<Caller>, client: ClientChannels) -> Arc<Tenant> {
        Tenant::new(id, caller, Some(client))
    }

    fn new(id: TenantId, caller: &Arc<Caller>, client: Option<ClientChannels>) -> Arc<Tenant> {
        Arc::new(Tenant {
            id,
            usage: InFlightUsage::default(),
            caller: caller.clone(),
            client,
            revision: AtomicU64::new(0),
            changed: watch::Sender::default(),
        })
    }

    /// The number of changes to the reports of this tenant's instances. Zero until one has reported.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    /// Returns a receiver that is signalled whenever [`Tenant::revision`] changes.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(super) fn has_subscribers(&self) -> bool {
        self.changed.receiver_count() > 0
    }

    pub(super) fn notify_change(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
        self.changed.send_replace(());
    }

    /// Whether this is a session of the `local` caller whose client still has a stream open.
    pub(super) fn is_connected_local_session(&self) -> bool {
        self.caller.kind == CallerKind::Local
            && self.client.as_ref().is_some_and(|client| client.listener_lock.try_lock().is_err())
    }
}
