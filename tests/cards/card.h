/* Test cards that obey the rules of real drivers.
 *
 * Preloaded into fastsock, this library takes the place of DPDK's ethdev calls. The config names
 * net_null devices only so that the ports exist. Ports 0 and 1 are joined by a cable, as are 2 and 3.
 *
 * CARD          the model
 * CARD_FOLDER   where the files below are
 * CARD_QUEUES   the number of queues that a VF's PF grants
 * CARD_OWN_KEY  if set, the card keeps an RSS key of its own, and tells it
 * CARD_FAR_NODE if set, the card is on a NUMA node that has no memory
 * CARD_STALL    a port hides its UDP frames until it has had to drop this many
 *
 * faults        gets a line for each rule that is broken
 * facts         gets a line for each setting, as "PORT TEXT"
 * resetPORT     makes that card fail and ask for a reset
 * pf-down       makes resets fail
 * injectPORT    holds a frame for that port to receive
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <rte_epoll.h>
#include <rte_ethdev.h>
#include <rte_timer.h>

enum { PORTS = 4, QUEUES = 4, MAX_RING = 8192, MAX_TABLE = 512, MAX_KEY = 52, MAX_GROUPS = 30 };

struct model {
    const char *name, *driver;
    uint16_t reported_queues, max_descriptors, max_segments, table_size, key_size;
    uint16_t descriptor_align;      /* What its limits say. */
    uint16_t descriptor_multiple;   /* What it needs, or 0 for a power of two. */
    uint16_t refill;                /* The descriptors refilled in one receive call, if limited. */
    uint16_t min_tso;               /* The smallest segment size. */
    uint16_t max_groups;            /* It refuses a longer list. If 0, it ignores all after MAX_GROUPS. */
    bool has_fast_free;
    bool refuses_ipv6_offloads;
    bool is_untrusted_vf;           /* It passes only listed groups, whatever it reports. */
    bool has_no_filters;
    bool hides_rss;                 /* Its PF owns the key and the table. */
    bool needs_mtu_call;
    bool pauses;
    bool shares_interrupt_mask;
    bool needs_interrupts_enabled;
    bool shares_rx_fifo;            /* Its queues must drop, and count that in an xstat. */
    bool hides_missed;
    bool trusts_extension_headers;  /* It calls their checksum good without looking. */
    bool has_watchdog;
    bool resets_to_add_queues;      /* It recovers from that reset itself, and reports it too. */
    bool keeps_stale_interrupts;    /* Once it has failed, stopping leaves its fds in their epoll sets. */
};

struct queue {
    struct card *card;
    struct rte_mempool *pool;
    struct rte_mbuf *ring[MAX_RING];
    unsigned size, head, length, received;
    int interrupt, epoll;
    bool is_watched, is_armed;
    struct rte_epoll_event event;
};

struct card {
    /* Guards what the cable's other end reads, and the rings. */
    pthread_mutex_t lock;
    atomic_bool is_started, is_dead, in_control_call, in_mask_call;
    struct rte_eth_conf conf;
    uint16_t queue_count, mtu, table[MAX_TABLE];
    uint8_t key[MAX_KEY];
    struct rte_ether_addr extra_mac, groups[MAX_GROUPS];
    unsigned group_count;
    bool all_multicast, promiscuous, has_told_of_death, has_flow_control;
    uint64_t missed;
    rte_eth_dev_cb_fn on_reset;
    void *reset_argument;
    struct rte_timer watchdog;
    struct queue queues[QUEUES];
    void *queue_pointers[QUEUES], *no_callbacks[QUEUES];
};

extern const struct model *model;
extern struct card cards[PORTS];

static inline uint16_t port_of(const struct card *card) { return card - cards; }
static inline struct rte_ether_addr own_mac(uint16_t port)
{
    return (struct rte_ether_addr){{2, 0, 0, 0, 0xca, port}};
}

long setting(const char *name, long otherwise);
const char *path_of(const char *name, int port);
__attribute__((format(printf, 3, 4))) void note(const char *file, uint16_t port, const char *format, ...);
#define FAULT(port, ...) note("faults", port, __VA_ARGS__)
#define FACT(port, ...) note("facts", port, __VA_ARGS__)

void install_bursts(struct card *card);
/* A frame arrives from the cable. */
void deliver(struct card *card, const uint8_t *frame, unsigned length);
