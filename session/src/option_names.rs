//! The names of the options that Linux has and the stack refuses, for messages.

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, IPPROTO_UDP, SOL_SOCKET};

const SOCKET: &[(i32, &str)] = &[
    (16, "SO_PASSCRED"),
    (26, "SO_ATTACH_FILTER"),
    (34, "SO_PASSSEC"),
    (37, "SO_TIMESTAMPING of what TCP sends"),
    (41, "SO_WIFI_STATUS"),
    (42, "SO_PEEK_OFF"),
    (43, "SO_NOFCS"),
    (44, "SO_LOCK_FILTER"),
    (50, "SO_ATTACH_BPF"),
    (51, "SO_ATTACH_REUSEPORT_CBPF"),
    (52, "SO_ATTACH_REUSEPORT_EBPF"),
    (53, "SO_CNX_ADVICE"),
    (61, "SO_TXTIME"),
    (63, "SO_TIMESTAMP_NEW"),
    (64, "SO_TIMESTAMPNS_NEW"),
    (65, "SO_TIMESTAMPING_NEW"),
    (66, "SO_RCVTIMEO_NEW"),
    (67, "SO_SNDTIMEO_NEW"),
    (72, "SO_BUF_LOCK"),
    (73, "SO_RESERVE_MEM"),
    (75, "SO_RCVMARK"),
    (82, "SO_RCVPRIORITY"),
];

const IP: &[(i32, &str)] = &[
    (4, "IP_OPTIONS"),
    (6, "IP_RECVOPTS"),
    (7, "IP_RETOPTS"),
    (16, "IP_IPSEC_POLICY"),
    (17, "IP_XFRM_POLICY"),
    (18, "IP_PASSSEC"),
    (21, "IP_MINTTL"),
    (23, "IP_CHECKSUM"),
    (25, "IP_RECVFRAGSIZE"),
    (26, "IP_RECVERR_RFC4884"),
    (41, "IP_MSFILTER"),
    (48, "MCAST_MSFILTER"),
    (51, "IP_LOCAL_PORT_RANGE"),
];

const IPV6: &[(i32, &str)] = &[
    (1, "IPV6_ADDRFORM"),
    (2, "IPV6_2292PKTINFO"),
    (6, "IPV6_2292PKTOPTIONS"),
    (8, "IPV6_2292HOPLIMIT"),
    (11, "IPV6_FLOWINFO"),
    (27, "IPV6_JOIN_ANYCAST"),
    (31, "IPV6_RECVERR_RFC4884"),
    (32, "IPV6_FLOWLABEL_MGR"),
    (34, "IPV6_IPSEC_POLICY"),
    (35, "IPV6_XFRM_POLICY"),
    (48, "MCAST_MSFILTER"),
    (50, "IPV6_PKTINFO"),
    (53, "IPV6_RECVHOPOPTS"),
    (54, "IPV6_HOPOPTS"),
    (56, "IPV6_RECVRTHDR"),
    (57, "IPV6_RTHDR"),
    (58, "IPV6_RECVDSTOPTS"),
    (59, "IPV6_DSTOPTS"),
    (60, "IPV6_RECVPATHMTU"),
    (73, "IPV6_MINHOPCOUNT"),
    (77, "IPV6_RECVFRAGSIZE"),
];

const TCP: &[(i32, &str)] = &[
    (14, "TCP_MD5SIG"),
    (19, "TCP_REPAIR"),
    (27, "TCP_SAVE_SYN"),
    (31, "TCP_ULP"),
    (32, "TCP_MD5SIG_EXT"),
    (33, "TCP_FASTOPEN_KEY"),
    (37, "TCP_TX_DELAY"),
    (38, "TCP_AO_ADD_KEY"),
    (44, "TCP_RTO_MAX_MS"),
    (45, "TCP_RTO_MIN_US"),
    (46, "TCP_DELACK_MAX_US"),
];

const UDP: &[(i32, &str)] =
    &[(100, "UDP_ENCAP"), (101, "UDP_NO_CHECK6_TX"), (102, "UDP_NO_CHECK6_RX")];

/// A socket option, packed so that it fits one word of shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionName(pub u32);

impl OptionName {
    pub fn new(level: i32, name: i32) -> Self {
        Self(u32::from(level as u16) << 16 | u32::from(name as u16))
    }
}

impl std::fmt::Display for OptionName {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (level, name) = ((self.0 >> 16) as i32, i32::from(self.0 as u16));
        let known = match level {
            SOL_SOCKET => SOCKET,
            IPPROTO_IP => IP,
            IPPROTO_IPV6 => IPV6,
            IPPROTO_TCP => TCP,
            IPPROTO_UDP => UDP,
            _ => &[],
        };
        match known.iter().find(|(number, _)| *number == name) {
            Some((_, text)) => out.write_str(text),
            None => write!(out, "option {name} of level {level}"),
        }
    }
}
