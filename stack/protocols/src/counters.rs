//! A host's counters: one for each reason to drop a packet, to abort a connection, or to move a
//! connection to the native engine.

macro_rules! counters {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Counter { $($variant,)* }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

counters! {
    EthernetMalformed "ethernet_malformed",
    EthernetNotForUs "ethernet_not_for_us",
    EthernetUnknownType "ethernet_unknown_type",
    ArpMalformed "arp_malformed",
    NeighborTableFull "neighbor_table_full",
    NeighborQueueFull "neighbor_queue_full",
    NeighborUnreachable "neighbor_unreachable",
    IpMalformed "ip_malformed",
    IpBadChecksum "ip_bad_checksum",
    IpBadSource "ip_bad_source",
    IpNotForUs "ip_not_for_us",
    IpUnknownProtocol "ip_unknown_protocol",
    AclDenied "acl_denied",
    AclUnreadable "acl_unreadable",
    NoRoute "no_route",
    RouteBlackhole "route_blackhole",
    RouteUnreachable "route_unreachable",
    RouteProhibited "route_prohibited",
    ForwardBadDestination "forward_bad_destination",
    ForwardTtlExceeded "forward_ttl_exceeded",
    ForwardTooBig "forward_too_big",
    ForwardSourceRoute "forward_source_route",
    NoBuffer "no_buffer",
    LoopbackFull "loopback_full",
    PassedToKernel "passed_to_kernel",
    HandedOff "handed_off",
    HandoffFull "handoff_full",
    FragmentMalformed "fragment_malformed",
    FragmentDuplicate "fragment_duplicate",
    ReassemblyEvicted "reassembly_evicted",
    ReassemblyIdReused "reassembly_id_reused",
    ReassemblyTimeout "reassembly_timeout",
    IcmpMalformed "icmp_malformed",
    IcmpBadChecksum "icmp_bad_checksum",
    IcmpIgnored "icmp_ignored",
    IcmpRateLimited "icmp_rate_limited",
    IcmpNoRoute "icmp_no_route",
    UdpMalformed "udp_malformed",
    UdpBadChecksum "udp_bad_checksum",
    UdpNoSocket "udp_no_socket",
    UdpQueueFull "udp_queue_full",
    UdpSendRefused "udp_send_refused",
    TcpMalformed "tcp_malformed",
    TcpBadChecksum "tcp_bad_checksum",
    TcpNoSocket "tcp_no_socket",
    TcpAcceptQueueFull "tcp_accept_queue_full",
    TcpHalfOpenFull "tcp_half_open_full",
    TcpBadCookie "tcp_bad_cookie",
    TcpNoSession "tcp_no_session",
    TcpNoMemory "tcp_no_memory",
    TcpBadHandshake "tcp_bad_handshake",
    TcpHandshakeTimeout "tcp_handshake_timeout",
    TcpOutOfWindow "tcp_out_of_window",
    TcpOldTimestamp "tcp_old_timestamp",
    TcpTooManyHoles "tcp_too_many_holes",
    TcpBadAck "tcp_bad_ack",
    TcpBadReset "tcp_bad_reset",
    TcpUnexpectedSyn "tcp_unexpected_syn",
    TcpResetByPeer "tcp_reset_by_peer",
    TcpDataAfterClose "tcp_data_after_close",
    TcpTimeout "tcp_timeout",
    TcpRetransmitted "tcp_retransmitted",
    TcpSynRetransmitted "tcp_syn_retransmitted",
    TcpRetransmitTimeout "tcp_retransmit_timeout",
    TcpPersistTimeout "tcp_persist_timeout",
    TcpInTimeWait "tcp_in_time_wait",
    TcpTimeWaitEvicted "tcp_time_wait_evicted",
    TcpMovedForLoss "tcp_moved_for_loss",
    TcpMovedForReordering "tcp_moved_for_reordering",
    TcpMovedForEcn "tcp_moved_for_ecn",
    TcpMovedForRings "tcp_moved_for_rings",
    TcpMovedForIdle "tcp_moved_for_idle",
    TcpMovedForBbr "tcp_moved_for_bbr",
    TcpMovedForMemory "tcp_moved_for_memory",
    TlsBadCertificate "tls_bad_certificate",
    TlsAlertReceived "tls_alert_received",
    TlsProtocolError "tls_protocol_error",
    TlsTruncated "tls_truncated",
    TlsTimeout "tls_timeout",
}

impl Counter {
    /// Whether the packet was valid, and was dropped only because nothing on this host wanted it.
    pub(crate) fn is_unclaimed(self) -> bool {
        use Counter::*;
        matches!(
            self,
            EthernetUnknownType
                | IpNotForUs
                | IpUnknownProtocol
                | IcmpIgnored
                | UdpNoSocket
                | TcpNoSocket
                | PassedToKernel
        )
    }
}

pub(crate) struct Counters([u64; NAMES.len()]);

impl Counters {
    pub(crate) fn new() -> Self {
        Self([0; NAMES.len()])
    }

    pub(crate) fn count(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn add(&mut self, counter: Counter, amount: usize) {
        self.0[counter as usize] += amount as u64;
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.iter().copied().zip(self.0)
    }
}
