//! Limits on the resources that programs and peers can take. `docs/limits.md` says what happens
//! when each is reached.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Sockets that are bound, connected or closing, of all programs together.
    pub sessions: usize,
    /// Bytes of queue memory for a process and its forks, half for each direction.
    pub application_memory: usize,
    /// Bytes that each host holds for its connections beside their queues: smoltcp's sockets,
    /// TLS's state and buffers, long lists of segments, and sockets that outlive their sessions.
    pub connection_memory: usize,
    /// Descriptors that the daemon holds for one user's programs.
    pub control_connections: usize,
    /// Entries in a host's neighbour table, including unresolved ones.
    pub neighbors: usize,
    /// Datagrams that a host is reassembling, on each lcore.
    pub reassemblies: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sessions: 1 << 22,
            application_memory: 2 << 30,
            connection_memory: 4 << 30,
            control_connections: 1 << 16,
            neighbors: 4096,
            reassemblies: 4096,
        }
    }
}
