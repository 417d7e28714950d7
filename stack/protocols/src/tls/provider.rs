//! The cryptography under rustls.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, ring};

// Deprecated for having no post-quantum key exchange. The provider that has is a far longer build.
#[allow(deprecated)]
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| ring::default_provider().into());
