//! The cryptography under rustls.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, ring};

// This provider is deprecated because it has no post-quantum key exchange. The one that has it
// takes far longer to build.
#[allow(deprecated)]
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| ring::default_provider().into());
