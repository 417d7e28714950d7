//! How much the stack lets programs and peers take. `docs/limits.md` says what happens past each.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Sockets that are bound, connected or closing, of all programs together.
    pub sessions: usize,
    /// Bytes of queues for a process and its forks, half each way.
    pub application_memory: usize,
    /// Bytes that each host holds for its connections beside their queues: smoltcp's sockets,
    /// TLS's state and buffers, long lists of segments, and sockets that outlive their sessions.
    pub connection_memory: usize,
    /// Descriptors that the daemon holds for one user's programs.
    pub control_connections: usize,
    /// Neighbours that a host knows or asks for.
    pub neighbors: usize,
    /// Datagrams that a host is putting together from fragments, on each lcore.
    pub reassemblies: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sessions: 1 << 22,
            application_memory: 2 << 30,
            connection_memory: 4 << 30,
            control_connections: 1 << 14,
            neighbors: 4096,
            reassemblies: 4096,
        }
    }
}
