//! The daemon's side of `fastsock route`, `acl` and `set`.

use fastsock_protocols::acl::Acl;
use fastsock_protocols::route::Observer;
use fastsock_protocols::util::lines::Refusal;
use fastsock_runtime::control::HostControl;
use serde_json::{Value, json};

use super::journal::{Batch, Change, Kind};
use super::setting::Setting;
use crate::control::{HostCommand, PAGE};

impl HostCommand {
    /// Also returns the changes for the journal. Even a refused command may have changed something.
    pub(crate) fn execute(self, host: &HostControl) -> (Result<Value, Refusal>, Batch) {
        let (setting, mut changes) = (self.setting(), Batch::default());
        let value = || setting.as_ref().and_then(|setting| setting.value(host).ok());
        let before = value();
        let outcome = self.apply(host, &mut |prefix, before, after| {
            let key = &prefix.to_string();
            changes.push(Change { host: host.name(), kind: Kind::Route, key, before, after });
        });
        if outcome.is_err() {
            changes = Batch::default();
        }
        if let (Some(setting), Some(before), Some(after)) = (&setting, &before, &value()) {
            let (kind, key) = &setting.key();
            changes.push(Change { host: host.name(), kind: *kind, key, before, after });
        }
        (outcome, changes)
    }

    /// The setting that this command changes. Routes have none here, since only the route table can
    /// tell which of them change.
    fn setting(&self) -> Option<Setting> {
        match self {
            Self::SetAcl { scope, .. } => Some(Setting::Acl(scope.clone())),
            Self::SetUp { port, .. } => Some(Setting::State(port.clone())),
            Self::AddAddress { port, .. } | Self::RemoveAddress { port, .. } => {
                Some(Setting::Addresses(port.clone()))
            }
            Self::SetNeighbor { port, address, .. } => {
                Some(Setting::Neighbor(port.clone(), *address))
            }
            Self::AddRoutes { .. }
            | Self::WithdrawRoutes { .. }
            | Self::GetRoutes(_)
            | Self::ListRoutes { .. }
            | Self::ListAcls
            | Self::ListRules { .. } => None,
        }
    }

    fn apply(self, host: &HostControl, observer: Observer) -> Result<Value, Refusal> {
        Ok(match self {
            Self::AddRoutes { text, via } => json!(host.add_routes(&text, &via, Some(observer))?),
            Self::WithdrawRoutes { text } => json!(host.withdraw_routes(&text, Some(observer))?),
            Self::GetRoutes(addresses) => {
                addresses.into_iter().map(|address| json!(host.route_to(address))).collect()
            }
            Self::ListRoutes { after } => {
                json!(host.routes(after.and_then(|prefix| prefix.parse().ok()), PAGE))
            }
            Self::SetAcl { scope, text } => {
                let acl = text.as_deref().map(Acl::parse).transpose()?;
                let loaded = acl.as_ref().map(|acl| acl.loaded);
                host.set_acl(&scope, acl.map(Into::into))?;
                json!(loaded)
            }
            Self::ListAcls => json!(host.acl_scopes()),
            Self::ListRules { scope, skip } => json!(host.rules(&scope, skip, PAGE)?),
            Self::SetUp { port, is_up } => json!(host.set_up(&port, is_up)?),
            Self::AddAddress { port, address } => json!(host.add_address(&port, address)?),
            Self::RemoveAddress { port, address } => json!(host.remove_address(&port, address)?),
            Self::SetNeighbor { port, address, mac } => {
                json!(host.set_neighbor(&port, address, mac)?)
            }
        })
    }
}
