/* The API of VPP 26.06's VCL, as fastsock's libvppcom.so has it. A result below zero is a negated
 * errno. Generated from vcl-compat/src by vcl-compat/tests/header.rs. */

#ifndef included_vppcom_h
#define included_vppcom_h

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/epoll.h>

#define VPPCOM_EWOULDBLOCK VPPCOM_EAGAIN
#define VPPCOM_CONF_DEFAULT "/etc/vpp/vcl.conf"
#define VPPCOM_ENV_CONF "VCL_CONFIG"
#define VPPCOM_ENV_DEBUG "VCL_DEBUG"
#define VPPCOM_ENV_APP_NAMESPACE_ID "VCL_APP_NAMESPACE_ID"
#define VPPCOM_ENV_APP_NAMESPACE_SECRET "VCL_APP_NAMESPACE_SECRET"
#define VPPCOM_ENV_APP_PROXY_TRANSPORT_TCP "VCL_APP_PROXY_TRANSPORT_TCP"
#define VPPCOM_ENV_APP_PROXY_TRANSPORT_UDP "VCL_APP_PROXY_TRANSPORT_UDP"
#define VPPCOM_ENV_APP_SCOPE_GLOBAL "VCL_APP_SCOPE_GLOBAL"
#define VPPCOM_ENV_APP_SCOPE_LOCAL "VCL_APP_SCOPE_LOCAL"
#define VPPCOM_ENV_APP_USE_MQ_EVENTFD "VCL_APP_USE_MQ_EVENTFD"
#define VPPCOM_ENV_VPP_API_SOCKET "VCL_VPP_API_SOCKET"
#define VPPCOM_ENV_VPP_SAPI_SOCKET "VCL_VPP_SAPI_SOCKET"

/* For walking an endpoint's TLVs, which lie end to end. The one after the last is null. */
#define VCL_EP_APP_TLV_LEN(tlv) (sizeof(vppcom_endpt_tlv_t) + (tlv)->data_len)
#define VCL_EP_APP_TLV_POS(ep, tlv) ((size_t)((char *)(tlv) - (char *)(ep)->app_tlvs))
#define VCL_EP_APP_TLV_LEN_LEFT(ep, tlv) ((ep)->app_tlv_len - VCL_EP_APP_TLV_POS(ep, tlv))
#define VCL_EP_NEXT_APP_TLV(ep, tlv)                                   \
  (VCL_EP_APP_TLV_LEN(tlv) < VCL_EP_APP_TLV_LEN_LEFT(ep, tlv)          \
       ? (vppcom_endpt_tlv_t *)((char *)(tlv) + VCL_EP_APP_TLV_LEN(tlv)) \
       : (vppcom_endpt_tlv_t *)0)

#define INVALID_SESSION_ID 4294967295

#define VCL_UDP_OPTS_BASE 65536

/**
 * A `uint16_t`: the size of the datagrams into which a buffer is cut.
 */
#define VCL_UDP_SEGMENT VCL_UDP_OPTS_BASE

#define VCL_IP_OPTS_BASE 8323072

/**
 * The four bytes of the IPv4 address to send from.
 */
#define VCL_IP_PKTINFO (VCL_IP_OPTS_BASE + 1)

typedef enum vppcom_attr_op_t {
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
} vppcom_attr_op_t;

typedef enum vppcom_error_t {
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
} vppcom_error_t;

typedef enum vppcom_is_ip4_t {
  VPPCOM_IS_IP6,
  VPPCOM_IS_IP4,
} vppcom_is_ip4_t;

/**
 * Sessions can be had for TCP, UDP and TLS.
 */
typedef enum vppcom_proto_t {
  VPPCOM_PROTO_TCP,
  VPPCOM_PROTO_UDP,
  VPPCOM_PROTO_NONE,
  VPPCOM_PROTO_TLS,
  VPPCOM_PROTO_QUIC,
  VPPCOM_PROTO_DTLS,
  VPPCOM_PROTO_SRTP,
  VPPCOM_PROTO_HTTP,
} vppcom_proto_t;

typedef enum vppcom_stream_flags_t {
  VPPCOM_STREAM_F_UNIDIRECTIONAL = 1,
} vppcom_stream_flags_t;

/**
 * What `vcl.conf` can say. Zero and null stand for the defaults.
 */
typedef struct vppcom_cfg_t {
  size_t heapsize;
  uint32_t max_workers;
  size_t segment_baseva;
  size_t segment_size;
  size_t add_segment_size;
  uint32_t preallocated_fifo_pairs;
  uint32_t rx_fifo_size;
  uint32_t tx_fifo_size;
  uint32_t event_queue_size;
  uint8_t app_proxy_transport_tcp;
  uint8_t app_proxy_transport_udp;
  uint8_t app_scope_local;
  uint8_t app_scope_global;
  char *namespace_id;
  uint64_t namespace_secret;
  uint8_t use_mq_eventfd;
  double app_timeout;
  double session_timeout;
  char *event_log_path;
  char *vpp_app_socket_api;
  char *vpp_bapi_socket_name;
  char *app_name;
  uint32_t tls_engine;
  uint8_t mt_wrk_supported;
  uint8_t huge_page;
  uint8_t app_original_dst;
  uint8_t debug_level;
} vppcom_cfg_t;

/**
 * Two PEM texts.
 */
typedef struct vppcom_cert_key_pair_t {
  char *cert;
  char *key;
  uint32_t cert_len;
  uint32_t key_len;
} vppcom_cert_key_pair_t;

/**
 * One word of a bitmap over session indices.
 */
typedef unsigned long vcl_si_set;

/**
 * The worker's index in the top 8 bits, and the session's in the rest.
 */
typedef uint32_t vcl_session_handle_t;

typedef struct vcl_poll_t {
  /**
   * For the caller's own use.
   */
  uint32_t fds_ndx;
  vcl_session_handle_t sh;
  short events;
  short revents;
} vcl_poll_t;

/**
 * An option for `vppcom_session_sendto`.
 */
typedef struct vppcom_endpt_tlv_t {
  uint32_t data_type;
  uint32_t data_len;
  uint8_t data[0];
} vppcom_endpt_tlv_t;

/**
 * An address and a port, both in network order.
 */
typedef struct vppcom_endpt_t {
  uint8_t unused;
  uint8_t is_ip4;
  /**
   * The caller's 4 or 16 bytes, also where the endpoint is a result.
   */
  uint8_t *ip;
  uint16_t port;
  uint64_t unused2;
  /**
   * In bytes. Only `vppcom_session_sendto` reads this and `app_tlvs`, which may be null.
   */
  uint32_t app_tlv_len;
  struct vppcom_endpt_tlv_t *app_tlvs;
} vppcom_endpt_t;

typedef struct vppcom_data_segment_t {
  unsigned char *data;
  uint32_t len;
} vppcom_data_segment_t;

typedef struct vppcom_data_segment_t vppcom_data_segments_t[2];

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Reads vcl.conf and the environment, attaches to the daemon, and makes this thread worker 0.
 * Returns -1 if there is no daemon to attach to.
 */
int vppcom_app_create(const char *_app_name);

/**
 * The same with `config`, which may be null, in place of vcl.conf and VCL's variables.
 */
int vppcom_app_create_with_config(struct vppcom_cfg_t *config);

/**
 * Closes every worker's sessions and detaches. No other thread may be inside a call.
 */
void vppcom_app_destroy(void);

/**
 * Makes this thread a new worker. Every failure is `VPPCOM_EEXIST`.
 */
int vppcom_worker_register(void);

/**
 * Ends this thread's worker, and closes its sessions.
 */
void vppcom_worker_unregister(void);

/**
 * This thread's worker, or -1.
 */
int vppcom_worker_index(void);

/**
 * Lets this thread act as a worker that exists. Only one thread may do so at a time.
 */
void vppcom_worker_index_set(int index);

/**
 * A kernel descriptor that is readable when the worker has news, until its next wait.
 * Returns -1 without `use-mq-eventfd`.
 */
int vppcom_worker_mqs_epfd(void);

/**
 * Another name for `vppcom_worker_mqs_epfd`.
 */
int vppcom_mq_epoll_fd(void);

/**
 * Returns 1 from the daemon's end until a wait finds a new one, and otherwise 0.
 * It needs `use-mq-eventfd`.
 */
int vppcom_worker_is_detached(void);

/**
 * Checks a certificate chain and its key, and returns an index for `VPPCOM_ATTR_SET_CKPAIR`.
 */
int vppcom_add_cert_key_pair(struct vppcom_cert_key_pair_t *pair);

/**
 * Sessions that already listen or connect with the pair keep it.
 */
int vppcom_del_cert_key_pair(uint32_t index);

/**
 * Carries out a `vppcom_attr_op_t`. A setter needs `*len` to be its value's size; a getter needs
 * at least that, and stores it. `GET_NREAD` and `GET_NWRITE` take no buffer and return a count.
 */
int vppcom_session_attr(uint32_t handle, uint32_t operation, void *buffer, uint32_t *len);

/**
 * Returns the handle of a new set, which is no kernel descriptor.
 */
int vppcom_epoll_create(void);

/**
 * As `epoll_ctl`. A session can be in one set, and a set in none.
 */
int vppcom_epoll_ctl(uint32_t set, int operation, uint32_t handle, struct epoll_event *event);

/**
 * Returns how many events there are. `milliseconds` is -1 to wait for ever, and 0 or -2 not to
 * wait. A session's end is reported once, after its data.
 */
int vppcom_epoll_wait(uint32_t set,
                      struct epoll_event *events,
                      int max_events,
                      double milliseconds);

/**
 * As `select`, over session indices. `except_map` reports peers that have closed or reset.
 * `timeout` is in seconds, but with `use-mq-eventfd` in milliseconds; -1 is for ever.
 */
int vppcom_select(int bits,
                  vcl_si_set *read_map,
                  vcl_si_set *write_map,
                  vcl_si_set *except_map,
                  double timeout);

/**
 * As `poll`, but an entry that is both readable and writable counts twice. `seconds` is -1 to
 * wait for ever.
 */
int vppcom_poll(struct vcl_poll_t *entries, uint32_t count, double seconds);

/**
 * Returns a handle, or `VPPCOM_ENOTSUP` for a protocol other than TCP, UDP and TLS.
 */
int vppcom_session_create(uint8_t protocol, uint8_t is_nonblocking);

/**
 * A UDP session is bound at once. For others a conflict shows when they listen or connect.
 */
int vppcom_session_bind(uint32_t handle, struct vppcom_endpt_t *local);

/**
 * The backlog is always the stack's largest.
 */
int vppcom_session_listen(uint32_t handle, uint32_t _backlog);

/**
 * Returns the new session's handle. `peer` may be null, and `flags` may hold `O_NONBLOCK`.
 */
int vppcom_session_accept(uint32_t handle, struct vppcom_endpt_t *peer, uint32_t flags);

/**
 * A session that does not block gets `VPPCOM_EINPROGRESS`, and is writable once the outcome is
 * known. For TLS that includes the handshake.
 */
int vppcom_session_connect(uint32_t handle, struct vppcom_endpt_t *server);

/**
 * Streams are QUIC's, so this gives `VPPCOM_ENOTSUP`.
 */
int vppcom_session_stream_connect(uint32_t handle, uint32_t parent);

/**
 * Why a connect or listen failed: `VPPCOM_EADDRINUSE`, `VPPCOM_ECONNREFUSED`, or for any other
 * cause `VPPCOM_EFAULT`. `VPPCOM_ATTR_GET_ERROR` has the errno.
 */
int vppcom_session_get_error(uint32_t handle);

/**
 * `how` is `SHUT_RD`, `SHUT_WR` or `SHUT_RDWR`.
 */
int vppcom_session_shutdown(uint32_t handle, int how);

/**
 * Closes a session or an epoll set. What has been written is still sent.
 */
int vppcom_session_close(uint32_t handle);

/**
 * Closes a session and resets its peer.
 */
int vppcom_session_terminate(uint32_t handle);

/**
 * The session's bit in the maps of `vppcom_select`.
 */
int vppcom_session_index(vcl_session_handle_t handle);

/**
 * The only worker in which the handle is good.
 */
int vppcom_session_worker(vcl_session_handle_t handle);

/**
 * The handle of the listener that accepted the session, while that is open.
 */
int vppcom_session_listener(uint32_t handle);

/**
 * How many of the sessions that a listener accepted are still open.
 */
int vppcom_session_n_accepted(uint32_t handle);

/**
 * Whether the session is a stream within a QUIC connection. None is.
 */
int vppcom_session_is_stream(uint32_t _handle);

/**
 * Whether the session is a QUIC connection, which accepts streams. None is.
 */
int vppcom_session_is_connectable_listener(uint32_t handle);

/**
 * Stores the `vppcom_proto_t` that has this name. Returns 1, and not an errno, if none has.
 */
int vppcom_unformat_proto(uint8_t *protocol, char *name);

/**
 * The name of a `vppcom_proto_t`, in capitals.
 */
const char *vppcom_proto_str(unsigned int protocol);

/**
 * The name of a `vppcom_error_t`.
 */
const char *vppcom_retval_str(int result);

/**
 * Returns the bytes read, or 0 at the end of the stream. UDP gives one datagram, cut to fit.
 */
int vppcom_session_read(uint32_t handle, void *buffer, size_t len);

/**
 * Reads, and names the sender unless `sender` is null. `flags` may hold `MSG_PEEK` and
 * `MSG_DONTWAIT`.
 */
int vppcom_session_recvfrom(uint32_t handle,
                            void *buffer,
                            uint32_t len,
                            int flags,
                            struct vppcom_endpt_t *sender);

/**
 * Returns the bytes queued. It blocks only while there is no room at all, so the count may be
 * short. A datagram goes whole.
 */
int vppcom_session_write(uint32_t handle, void *buffer, size_t len);

/**
 * The same as `vppcom_session_write`, since every write is pushed.
 */
int vppcom_session_write_msg(uint32_t handle, void *buffer, size_t len);

/**
 * Writes. `to` must be null unless the session is UDP and not connected.
 */
int vppcom_session_sendto(uint32_t handle,
                          void *buffer,
                          uint32_t len,
                          int _flags,
                          struct vppcom_endpt_t *to);

/**
 * Points `segments` at received bytes that follow those already lent, and returns how many bytes
 * that is. Segments that are left over get length 0.
 */
int vppcom_session_read_segments(uint32_t handle,
                                 struct vppcom_data_segment_t *segments,
                                 uint32_t count,
                                 uint32_t max_bytes);

/**
 * Gives back the oldest `bytes` that were lent.
 */
void vppcom_session_free_segments(uint32_t handle, uint32_t bytes);

/**
 * Writes all of the segments, up to 16 MiB, or none. For UDP they make one datagram.
 */
int vppcom_session_write_segments(uint32_t handle,
                                  struct vppcom_data_segment_t *segments,
                                  uint32_t count);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* included_vppcom_h */
