/* The sizes, offsets and numbers of VPP 26.06 on x86-64. This file only has to compile. */
#include <stddef.h>
#include <vcl/vppcom.h>

#define IS(name, value) _Static_assert((name) == (value), #name)
#define FIELD(type, field, offset, size) \
    IS(offsetof(type, field), offset);   \
    IS(sizeof(((type *)0)->field), size)

IS(sizeof(vppcom_endpt_t), 48);
FIELD(vppcom_endpt_t, unused, 0, 1);
FIELD(vppcom_endpt_t, is_ip4, 1, 1);
FIELD(vppcom_endpt_t, ip, 8, 8);
FIELD(vppcom_endpt_t, port, 16, 2);
FIELD(vppcom_endpt_t, unused2, 24, 8);
FIELD(vppcom_endpt_t, app_tlv_len, 32, 4);
FIELD(vppcom_endpt_t, app_tlvs, 40, 8);

IS(sizeof(vppcom_endpt_tlv_t), 8);
FIELD(vppcom_endpt_tlv_t, data_type, 0, 4);
FIELD(vppcom_endpt_tlv_t, data_len, 4, 4);
FIELD(vppcom_endpt_tlv_t, data, 8, 0);

IS(sizeof(vppcom_cert_key_pair_t), 24);
FIELD(vppcom_cert_key_pair_t, cert, 0, 8);
FIELD(vppcom_cert_key_pair_t, key, 8, 8);
FIELD(vppcom_cert_key_pair_t, cert_len, 16, 4);
FIELD(vppcom_cert_key_pair_t, key_len, 20, 4);

IS(sizeof(vcl_poll_t), 12);
FIELD(vcl_poll_t, fds_ndx, 0, 4);
FIELD(vcl_poll_t, sh, 4, 4);
FIELD(vcl_poll_t, events, 8, 2);
FIELD(vcl_poll_t, revents, 10, 2);

IS(sizeof(vppcom_data_segment_t), 16);
FIELD(vppcom_data_segment_t, data, 0, 8);
FIELD(vppcom_data_segment_t, len, 8, 4);

IS(sizeof(vppcom_cfg_t), 144);
FIELD(vppcom_cfg_t, heapsize, 0, 8);
FIELD(vppcom_cfg_t, max_workers, 8, 4);
FIELD(vppcom_cfg_t, segment_baseva, 16, 8);
FIELD(vppcom_cfg_t, segment_size, 24, 8);
FIELD(vppcom_cfg_t, add_segment_size, 32, 8);
FIELD(vppcom_cfg_t, preallocated_fifo_pairs, 40, 4);
FIELD(vppcom_cfg_t, rx_fifo_size, 44, 4);
FIELD(vppcom_cfg_t, tx_fifo_size, 48, 4);
FIELD(vppcom_cfg_t, event_queue_size, 52, 4);
FIELD(vppcom_cfg_t, app_proxy_transport_tcp, 56, 1);
FIELD(vppcom_cfg_t, app_proxy_transport_udp, 57, 1);
FIELD(vppcom_cfg_t, app_scope_local, 58, 1);
FIELD(vppcom_cfg_t, app_scope_global, 59, 1);
FIELD(vppcom_cfg_t, namespace_id, 64, 8);
FIELD(vppcom_cfg_t, namespace_secret, 72, 8);
FIELD(vppcom_cfg_t, use_mq_eventfd, 80, 1);
FIELD(vppcom_cfg_t, app_timeout, 88, 8);
FIELD(vppcom_cfg_t, session_timeout, 96, 8);
FIELD(vppcom_cfg_t, event_log_path, 104, 8);
FIELD(vppcom_cfg_t, vpp_app_socket_api, 112, 8);
FIELD(vppcom_cfg_t, vpp_bapi_socket_name, 120, 8);
FIELD(vppcom_cfg_t, app_name, 128, 8);
FIELD(vppcom_cfg_t, tls_engine, 136, 4);
FIELD(vppcom_cfg_t, mt_wrk_supported, 140, 1);
FIELD(vppcom_cfg_t, huge_page, 141, 1);
FIELD(vppcom_cfg_t, app_original_dst, 142, 1);
FIELD(vppcom_cfg_t, debug_level, 143, 1);

IS(sizeof(vppcom_data_segments_t), 32);
IS(sizeof(vcl_si_set), 8);
IS(sizeof(vcl_session_handle_t), 4);
IS(VPPCOM_IS_IP6, 0);
IS(VPPCOM_IS_IP4, 1);
IS(VPPCOM_STREAM_F_UNIDIRECTIONAL, 1);
IS(VCL_UDP_SEGMENT, 0x10000);
IS(VCL_IP_PKTINFO, 0x7F0001);

IS(VPPCOM_PROTO_TCP, 0);
IS(VPPCOM_PROTO_UDP, 1);
IS(VPPCOM_PROTO_NONE, 2);
IS(VPPCOM_PROTO_TLS, 3);
IS(VPPCOM_PROTO_QUIC, 4);
IS(VPPCOM_PROTO_DTLS, 5);
IS(VPPCOM_PROTO_SRTP, 6);
IS(VPPCOM_PROTO_HTTP, 7);

IS(VPPCOM_OK, 0);
IS(VPPCOM_ENOENT, -ENOENT);
IS(VPPCOM_EAGAIN, -EAGAIN);
IS(VPPCOM_EWOULDBLOCK, -EWOULDBLOCK);
IS(VPPCOM_ENOMEM, -ENOMEM);
IS(VPPCOM_EFAULT, -EFAULT);
IS(VPPCOM_EEXIST, -EEXIST);
IS(VPPCOM_EINVAL, -EINVAL);
IS(VPPCOM_EPIPE, -EPIPE);
IS(VPPCOM_EBADFD, -EBADFD);
IS(VPPCOM_ENOPROTOOPT, -ENOPROTOOPT);
IS(VPPCOM_ENOTSUP, -ENOTSUP);
IS(VPPCOM_EAFNOSUPPORT, -EAFNOSUPPORT);
IS(VPPCOM_EADDRINUSE, -EADDRINUSE);
IS(VPPCOM_ECONNABORTED, -ECONNABORTED);
IS(VPPCOM_ECONNRESET, -ECONNRESET);
IS(VPPCOM_ENOTCONN, -ENOTCONN);
IS(VPPCOM_ETIMEDOUT, -ETIMEDOUT);
IS(VPPCOM_ECONNREFUSED, -ECONNREFUSED);
IS(VPPCOM_EINPROGRESS, -EINPROGRESS);

IS(VPPCOM_ATTR_GET_NREAD, 0);
IS(VPPCOM_ATTR_GET_NWRITE, 1);
IS(VPPCOM_ATTR_GET_FLAGS, 2);
IS(VPPCOM_ATTR_SET_FLAGS, 3);
IS(VPPCOM_ATTR_GET_LCL_ADDR, 4);
IS(VPPCOM_ATTR_SET_LCL_ADDR, 5);
IS(VPPCOM_ATTR_GET_PEER_ADDR, 6);
IS(VPPCOM_ATTR_GET_UNUSED, 7);
IS(VPPCOM_ATTR_SET_UNUSED, 8);
IS(VPPCOM_ATTR_GET_PROTOCOL, 9);
IS(VPPCOM_ATTR_GET_LISTEN, 10);
IS(VPPCOM_ATTR_GET_ERROR, 11);
IS(VPPCOM_ATTR_GET_TX_FIFO_LEN, 12);
IS(VPPCOM_ATTR_SET_TX_FIFO_LEN, 13);
IS(VPPCOM_ATTR_GET_RX_FIFO_LEN, 14);
IS(VPPCOM_ATTR_SET_RX_FIFO_LEN, 15);
IS(VPPCOM_ATTR_GET_REUSEADDR, 16);
IS(VPPCOM_ATTR_SET_REUSEADDR, 17);
IS(VPPCOM_ATTR_GET_REUSEPORT, 18);
IS(VPPCOM_ATTR_SET_REUSEPORT, 19);
IS(VPPCOM_ATTR_GET_BROADCAST, 20);
IS(VPPCOM_ATTR_SET_BROADCAST, 21);
IS(VPPCOM_ATTR_GET_V6ONLY, 22);
IS(VPPCOM_ATTR_SET_V6ONLY, 23);
IS(VPPCOM_ATTR_GET_KEEPALIVE, 24);
IS(VPPCOM_ATTR_SET_KEEPALIVE, 25);
IS(VPPCOM_ATTR_GET_TCP_NODELAY, 26);
IS(VPPCOM_ATTR_SET_TCP_NODELAY, 27);
IS(VPPCOM_ATTR_GET_TCP_KEEPIDLE, 28);
IS(VPPCOM_ATTR_SET_TCP_KEEPIDLE, 29);
IS(VPPCOM_ATTR_GET_TCP_KEEPINTVL, 30);
IS(VPPCOM_ATTR_SET_TCP_KEEPINTVL, 31);
IS(VPPCOM_ATTR_GET_TCP_USER_MSS, 32);
IS(VPPCOM_ATTR_SET_TCP_USER_MSS, 33);
IS(VPPCOM_ATTR_SET_CONNECTED, 34);
IS(VPPCOM_ATTR_SET_CKPAIR, 35);
IS(VPPCOM_ATTR_SET_VRF, 36);
IS(VPPCOM_ATTR_GET_VRF, 37);
IS(VPPCOM_ATTR_GET_DOMAIN, 38);
IS(VPPCOM_ATTR_SET_ENDPT_EXT_CFG, 39);
IS(VPPCOM_ATTR_SET_DSCP, 40);
IS(VPPCOM_ATTR_SET_IP_PKTINFO, 41);
IS(VPPCOM_ATTR_GET_IP_PKTINFO, 42);
IS(VPPCOM_ATTR_GET_ORIGINAL_DST, 43);
IS(VPPCOM_ATTR_GET_NWRITEQ, 44);
IS(VPPCOM_ATTR_GET_EXT_ENDPT, 45);
IS(VPPCOM_ATTR_GET_COOKIE, 46);
IS(VPPCOM_ATTR_SET_COOKIE, 47);
IS(VPPCOM_ATTR_GET_STREAM_FLAGS, 48);
IS(VPPCOM_ATTR_SET_STREAM_FLAGS, 49);
IS(VPPCOM_ATTR_GET_APP_PROTO_ERR_CODE, 50);
IS(VPPCOM_ATTR_SET_APP_PROTO_ERR_CODE, 51);
