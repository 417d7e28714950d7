//! The daemon's side of `fastsock route`, `acl` and `set`.

use fastsock_stack::acl::Acl;
use fastsock_stack::lcore::HostControl;
use fastsock_stack::lines::Refusal;
use serde_json::{Value, json};

use crate::control::{Order, PAGE};

impl Order {
    pub fn carry_out(self, host: &HostControl) -> Result<Value, Refusal> {
        Ok(match self {
            Self::AddRoutes { text, via } => json!(host.add_routes(&text, &via)?),
            Self::WithdrawRoutes { text } => json!(host.withdraw_routes(&text)?),
            Self::GetRoutes(addresses) => {
                addresses.into_iter().map(|address| json!(host.route_to(address))).collect()
            }
            Self::ListRoutes { after } => {
                json!(host.routes(after.and_then(|prefix| prefix.parse().ok()), PAGE))
            }
            Self::LoadAcl { text } => {
                let acl = Acl::parse(&text)?;
                let rules = acl.rule_count();
                host.set_acl(Some(acl));
                json!(rules)
            }
            Self::ClearAcl => {
                host.set_acl(None);
                Value::Null
            }
            Self::ListAcl { skip } => json!(host.acl(skip, PAGE)),
            Self::SetUp { port, is_up } => json!(host.set_up(&port, is_up)?),
            Self::AddAddress { port, address } => json!(host.add_address(&port, address)?),
            Self::RemoveAddress { port, address } => json!(host.remove_address(&port, address)?),
            Self::SetNeighbor { port, address, mac } => {
                json!(host.set_neighbor(&port, address, mac)?)
            }
        })
    }
}
