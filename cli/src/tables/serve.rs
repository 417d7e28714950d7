//! The daemon's side of `fastsock route` and `fastsock acl`.

use fastsock_stack::acl::Acl;
use fastsock_stack::lcore::HostControl;
use fastsock_stack::lines::Refusal;
use serde_json::{Value, json};

use super::Order;

/// Long listings come in pages, so that neither side holds millions of rows.
pub const PAGE: usize = 10_000;

impl Order {
    pub fn changes_something(&self) -> bool {
        !matches!(self, Self::GetRoutes(_) | Self::ListRoutes { .. } | Self::ListAcl { .. })
    }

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
        })
    }
}
