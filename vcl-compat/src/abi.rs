//! VCL's types and constants under their C names. The header is generated from them.
#![allow(non_camel_case_types, dead_code)]

use std::ffi::{c_char, c_short, c_uchar, c_ulong};

use zerocopy::TryFromBytes;

#[allow(unreachable_pub, reason = "the header gets only public constants")]
pub const INVALID_SESSION_ID: u32 = 0xFFFF_FFFF;

#[allow(unreachable_pub, reason = "the header gets only public constants")]
pub const VCL_UDP_OPTS_BASE: u32 = 0x1_0000;
/// A `uint16_t`: the size of the datagrams into which a buffer is cut.
#[allow(unreachable_pub, reason = "the header gets only public constants")]
pub const VCL_UDP_SEGMENT: u32 = VCL_UDP_OPTS_BASE;
#[allow(unreachable_pub, reason = "the header gets only public constants")]
pub const VCL_IP_OPTS_BASE: u32 = 0x7F_0000;
/// The four bytes of the IPv4 address to send from.
#[allow(unreachable_pub, reason = "the header gets only public constants")]
pub const VCL_IP_PKTINFO: u32 = VCL_IP_OPTS_BASE + 1;

/// The worker's index in the top 8 bits, and the session's in the rest.
pub(crate) type vcl_session_handle_t = u32;
/// One word of a bitmap over session indices.
pub(crate) type vcl_si_set = c_ulong;
pub(crate) type vppcom_data_segments_t = [vppcom_data_segment_t; 2];

/// Sessions can be had for TCP, UDP and TLS.
#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes)]
#[repr(C)]
pub(crate) enum vppcom_proto_t {
    VPPCOM_PROTO_TCP,
    VPPCOM_PROTO_UDP,
    VPPCOM_PROTO_NONE,
    VPPCOM_PROTO_TLS,
    VPPCOM_PROTO_QUIC,
    VPPCOM_PROTO_DTLS,
    VPPCOM_PROTO_SRTP,
    VPPCOM_PROTO_HTTP,
}

#[repr(C)]
pub(crate) enum vppcom_is_ip4_t {
    VPPCOM_IS_IP6,
    VPPCOM_IS_IP4,
}

#[repr(C)]
pub(crate) enum vppcom_stream_flags_t {
    VPPCOM_STREAM_F_UNIDIRECTIONAL = 1,
}

#[derive(Debug, TryFromBytes)]
#[repr(C)]
pub(crate) enum vppcom_error_t {
    VPPCOM_OK = 0,
    VPPCOM_ENOENT = -2,
    VPPCOM_EAGAIN = -11,
    VPPCOM_ENOMEM = -12,
    VPPCOM_EFAULT = -14,
    VPPCOM_EEXIST = -17,
    VPPCOM_EINVAL = -22,
    VPPCOM_EPIPE = -32,
    VPPCOM_EBADFD = -77,
    VPPCOM_ENOPROTOOPT = -92,
    VPPCOM_ENOTSUP = -95,
    VPPCOM_EAFNOSUPPORT = -97,
    VPPCOM_EADDRINUSE = -98,
    VPPCOM_ECONNABORTED = -103,
    VPPCOM_ECONNRESET = -104,
    VPPCOM_ENOTCONN = -107,
    VPPCOM_ETIMEDOUT = -110,
    VPPCOM_ECONNREFUSED = -111,
    VPPCOM_EINPROGRESS = -115,
}

#[derive(Clone, Copy, TryFromBytes)]
#[repr(C)]
pub(crate) enum vppcom_attr_op_t {
    VPPCOM_ATTR_GET_NREAD,
    VPPCOM_ATTR_GET_NWRITE,
    VPPCOM_ATTR_GET_FLAGS,
    VPPCOM_ATTR_SET_FLAGS,
    VPPCOM_ATTR_GET_LCL_ADDR,
    VPPCOM_ATTR_SET_LCL_ADDR,
    VPPCOM_ATTR_GET_PEER_ADDR,
    VPPCOM_ATTR_GET_UNUSED,
    VPPCOM_ATTR_SET_UNUSED,
    VPPCOM_ATTR_GET_PROTOCOL,
    VPPCOM_ATTR_GET_LISTEN,
    VPPCOM_ATTR_GET_ERROR,
    VPPCOM_ATTR_GET_TX_FIFO_LEN,
    VPPCOM_ATTR_SET_TX_FIFO_LEN,
    VPPCOM_ATTR_GET_RX_FIFO_LEN,
    VPPCOM_ATTR_SET_RX_FIFO_LEN,
    VPPCOM_ATTR_GET_REUSEADDR,
    VPPCOM_ATTR_SET_REUSEADDR,
    VPPCOM_ATTR_GET_REUSEPORT,
    VPPCOM_ATTR_SET_REUSEPORT,
    VPPCOM_ATTR_GET_BROADCAST,
    VPPCOM_ATTR_SET_BROADCAST,
    VPPCOM_ATTR_GET_V6ONLY,
    VPPCOM_ATTR_SET_V6ONLY,
    VPPCOM_ATTR_GET_KEEPALIVE,
    VPPCOM_ATTR_SET_KEEPALIVE,
    VPPCOM_ATTR_GET_TCP_NODELAY,
    VPPCOM_ATTR_SET_TCP_NODELAY,
    VPPCOM_ATTR_GET_TCP_KEEPIDLE,
    VPPCOM_ATTR_SET_TCP_KEEPIDLE,
    VPPCOM_ATTR_GET_TCP_KEEPINTVL,
    VPPCOM_ATTR_SET_TCP_KEEPINTVL,
    VPPCOM_ATTR_GET_TCP_USER_MSS,
    VPPCOM_ATTR_SET_TCP_USER_MSS,
    VPPCOM_ATTR_SET_CONNECTED,
    VPPCOM_ATTR_SET_CKPAIR,
    VPPCOM_ATTR_SET_VRF,
    VPPCOM_ATTR_GET_VRF,
    VPPCOM_ATTR_GET_DOMAIN,
    VPPCOM_ATTR_SET_ENDPT_EXT_CFG,
    VPPCOM_ATTR_SET_DSCP,
    VPPCOM_ATTR_SET_IP_PKTINFO,
    VPPCOM_ATTR_GET_IP_PKTINFO,
    VPPCOM_ATTR_GET_ORIGINAL_DST,
    VPPCOM_ATTR_GET_NWRITEQ,
    VPPCOM_ATTR_GET_EXT_ENDPT,
    VPPCOM_ATTR_GET_COOKIE,
    VPPCOM_ATTR_SET_COOKIE,
    VPPCOM_ATTR_GET_STREAM_FLAGS,
    VPPCOM_ATTR_SET_STREAM_FLAGS,
    VPPCOM_ATTR_GET_APP_PROTO_ERR_CODE,
    VPPCOM_ATTR_SET_APP_PROTO_ERR_CODE,
}

/// An option for `vppcom_session_sendto`.
#[repr(C)]
pub(crate) struct vppcom_endpt_tlv_t {
    pub data_type: u32,
    pub data_len: u32,
    pub data: [u8; 0],
}

/// An address and a port, both in network order.
#[repr(C)]
pub(crate) struct vppcom_endpt_t {
    pub unused: u8,
    pub is_ip4: u8,
    /// The caller's 4 or 16 bytes, also where the endpoint is a result.
    pub ip: *mut u8,
    pub port: u16,
    pub unused2: u64,
    /// In bytes. Only `vppcom_session_sendto` reads this and `app_tlvs`, which may be null.
    pub app_tlv_len: u32,
    pub app_tlvs: *mut vppcom_endpt_tlv_t,
}

/// Two PEM texts.
#[repr(C)]
pub(crate) struct vppcom_cert_key_pair_t {
    pub cert: *mut c_char,
    pub key: *mut c_char,
    pub cert_len: u32,
    pub key_len: u32,
}

#[repr(C)]
pub(crate) struct vcl_poll_t {
    /// For the caller's own use.
    pub fds_ndx: u32,
    pub sh: vcl_session_handle_t,
    pub events: c_short,
    pub revents: c_short,
}

#[repr(C)]
pub(crate) struct vppcom_data_segment_t {
    pub data: *mut c_uchar,
    pub len: u32,
}

/// What `vcl.conf` can say. Zero and null stand for the defaults.
#[repr(C)]
pub(crate) struct vppcom_cfg_t {
    pub heapsize: usize,
    pub max_workers: u32,
    pub segment_baseva: usize,
    pub segment_size: usize,
    pub add_segment_size: usize,
    pub preallocated_fifo_pairs: u32,
    pub rx_fifo_size: u32,
    pub tx_fifo_size: u32,
    pub event_queue_size: u32,
    pub app_proxy_transport_tcp: u8,
    pub app_proxy_transport_udp: u8,
    pub app_scope_local: u8,
    pub app_scope_global: u8,
    pub namespace_id: *mut c_char,
    pub namespace_secret: u64,
    pub use_mq_eventfd: u8,
    pub app_timeout: f64,
    pub session_timeout: f64,
    pub event_log_path: *mut c_char,
    pub vpp_app_socket_api: *mut c_char,
    pub vpp_bapi_socket_name: *mut c_char,
    pub app_name: *mut c_char,
    pub tls_engine: u32,
    pub mt_wrk_supported: u8,
    pub huge_page: u8,
    pub app_original_dst: u8,
    pub debug_level: u8,
}
