/* A test card's control calls. */
#include "card.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#define CHECKSUMS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
/* The card's own NUMA node has no memory. */
enum { NODE = 1 };

/* On a real card each of these calls may wait for its firmware, and only one may run at a time. */
static struct card *enter(uint16_t port, const char *call)
{
    char thread[16];
    prctl(PR_GET_NAME, thread);
    /* The last lcore to end closes the port, when it has no frames left to keep waiting. */
    bool is_lcore = strcmp(thread, "lcore") == 0 || strcmp(thread, "generator") == 0;
    if (is_lcore && strcmp(call, "rte_eth_dev_stop") != 0)
        FAULT(port, "%s on an lcore", call);
    if (atomic_exchange(&cards[port].in_control_call, true))
        FAULT(port, "%s during another control call", call);
    pthread_mutex_lock(&cards[port].lock);
    return &cards[port];
}

static void leave(struct card **card)
{
    pthread_mutex_unlock(&(*card)->lock);
    (*card)->in_control_call = false;
}

#define CONTROL_CALL __attribute__((cleanup(leave))) struct card *card = enter(port, __func__)

/* Makes all the ports at once, so that net_nullN is port N in whatever order they are opened. */
int rte_dev_probe(const char *device __rte_unused)
{
    int (*probe)(const char *) = dlsym(RTLD_NEXT, __func__);
    for (uint16_t port = rte_eth_dev_count_avail(); port < PORTS; port++) {
        char name[RTE_ETH_NAME_MAX_LEN];
        snprintf(name, sizeof(name), "net_null%u", port);
        if (probe(name) < 0)
            return -ENODEV;
    }
    return 0;
}

static uint64_t tx_capabilities(void)
{
    return CHECKSUMS | RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS |
           (model->has_fast_free ? RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE : 0);
}

int rte_eth_dev_info_get(uint16_t port __rte_unused, struct rte_eth_dev_info *info)
{
    *info = (struct rte_eth_dev_info){
        .driver_name = model->driver,
        .max_rx_pktlen = 9728,
        .max_mtu = 9702,
        .max_rx_queues = model->reported_queues,
        .max_tx_queues = model->reported_queues,
        .rx_offload_capa = RTE_ETH_RX_OFFLOAD_CHECKSUM,
        .tx_offload_capa = tx_capabilities(),
        .tx_desc_lim.nb_seg_max = model->max_segments,
        .flow_type_rss_offloads = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP,
        .hash_key_size = model->key_size,
        .reta_size = model->table_size,
    };
    return 0;
}

int rte_eth_dev_socket_id(uint16_t port __rte_unused) { return setting("CARD_FAR_NODE", 0) ? NODE : -1; }

int rte_eth_macaddr_get(uint16_t port, struct rte_ether_addr *mac)
{
    *mac = own_mac(port);
    return 0;
}

int rte_eth_dev_configure(uint16_t port, uint16_t queues, uint16_t tx_queues __rte_unused,
                          const struct rte_eth_conf *conf)
{
    CONTROL_CALL;
    const struct rte_eth_rss_conf *rss = &conf->rx_adv_conf.rss_conf;
    if (card->is_started)
        return -EBUSY;
    if (queues > setting("CARD_QUEUES", QUEUES) || conf->txmode.offloads & ~tx_capabilities() ||
        (rss->rss_key && rss->rss_key_len != model->key_size))
        return -EINVAL;
    card->conf = *conf;
    card->queue_count = queues;
    card->mtu = model->needs_mtu_call ? RTE_ETHER_MTU : conf->rxmode.mtu;
    bool takes_key = rss->rss_key && !model->hides_rss && !setting("CARD_OWN_KEY", 0);
    for (unsigned at = 0; at < model->key_size; at++)
        card->key[at] = takes_key ? rss->rss_key[at] : at * at * 37 + at * 11 + 101;
    /* The table differs from fastsock's, so that a test can tell whether that was set. */
    for (unsigned entry = 0; entry < model->table_size; entry++)
        card->table[entry] = (entry + 1) % queues;
    if (model->resets_to_add_queues && queues > 1 && card->on_reset)
        card->on_reset(port, RTE_ETH_EVENT_INTR_RESET, card->reset_argument, NULL);
    if (conf->txmode.offloads & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) {
        FACT(port, "frees fast");
        if (conf->txmode.offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS)
            FAULT(port, "chains would be freed as single buffers");
    }
    uint64_t slow = conf->txmode.offloads & ~RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
    FACT(port, "transmits with %s", slow ? "offloads" : "no offloads");
    return 0;
}

int rte_eth_dev_set_mtu(uint16_t port, uint16_t mtu)
{
    CONTROL_CALL;
    if (card->is_started)
        return -EBUSY;
    card->mtu = mtu;
    return 0;
}

int rte_eth_dev_adjust_nb_rx_tx_desc(uint16_t port __rte_unused, uint16_t *rx, uint16_t *tx)
{
    *rx = RTE_MIN(RTE_ALIGN_CEIL(*rx, model->descriptor_align), model->max_descriptors);
    *tx = RTE_MIN(RTE_ALIGN_CEIL(*tx, model->descriptor_align), model->max_descriptors);
    return 0;
}

static int check_ring(uint16_t size, unsigned node)
{
    bool fits = model->descriptor_multiple ? size % model->descriptor_multiple == 0 : rte_is_power_of_2(size);
    return !fits ? -EINVAL : node == NODE ? -ENOMEM : 0;
}

int rte_eth_rx_queue_setup(uint16_t port, uint16_t index, uint16_t size, unsigned node,
                           const struct rte_eth_rxconf *conf, struct rte_mempool *pool)
{
    CONTROL_CALL;
    if (model->shares_rx_fifo && card->queue_count > 1 && !(conf && conf->rx_drop_en))
        FAULT(port, "a full queue would hold up the others");
    struct queue *queue = &card->queues[index];
    queue->card = card, queue->pool = pool, queue->size = size;
    return check_ring(size, node);
}

int rte_eth_tx_queue_setup(uint16_t port __rte_unused, uint16_t index __rte_unused, uint16_t size,
                           unsigned node, const struct rte_eth_txconf *conf __rte_unused)
{
    return check_ring(size, node);
}

static void tell_of_death(struct card *card)
{
    if (card->is_dead && !card->has_told_of_death && card->on_reset) {
        card->has_told_of_death = true;
        card->on_reset(port_of(card), RTE_ETH_EVENT_INTR_RESET, card->reset_argument, NULL);
    }
}

static void on_watchdog(struct rte_timer *timer __rte_unused, void *card) { tell_of_death(card); }

int rte_eth_dev_start(uint16_t port)
{
    CONTROL_CALL;
    for (unsigned index = 0; index < card->queue_count; index++)
        card->queues[index].interrupt = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (model->has_watchdog) {
        rte_timer_subsystem_init();
        rte_timer_init(&card->watchdog);
        rte_timer_reset(&card->watchdog, rte_get_timer_hz() / 10, PERIODICAL, rte_lcore_id(), on_watchdog, card);
    }
    install_bursts(card);
    card->is_started = true;
    return 0;
}

static void unwatch(struct queue *queue)
{
    if (queue->is_watched)
        rte_epoll_ctl(queue->epoll, EPOLL_CTL_DEL, queue->event.fd, &queue->event);
    queue->is_watched = false;
}

static void stop(struct card *card)
{
    if (!atomic_exchange(&card->is_started, false))
        return;
    if (model->has_watchdog)
        rte_timer_stop_sync(&card->watchdog);
    for (struct queue *queue = card->queues; queue < card->queues + card->queue_count; queue++) {
        FACT(port_of(card), "queue %u received %u", (unsigned)(queue - card->queues), queue->received);
        for (; queue->length; queue->length--)
            rte_pktmbuf_free(queue->ring[queue->head++ % MAX_RING]);
        queue->is_armed = false;
        if (card->is_dead && model->keeps_stale_interrupts)
            continue;
        unwatch(queue);
        close(queue->interrupt);
    }
}

int rte_eth_dev_stop(uint16_t port)
{
    CONTROL_CALL;
    stop(card);
    return 0;
}

int rte_eth_dev_close(uint16_t port) { return rte_eth_dev_stop(port); }

int rte_eth_dev_reset(uint16_t port)
{
    CONTROL_CALL;
    stop(card);
    if (access(path_of("pf-down", -1), F_OK) == 0) {
        FACT(port, "could not be reset");
        return -EAGAIN;
    }
    card->is_dead = card->has_told_of_death = card->all_multicast = false;
    card->queue_count = card->group_count = card->missed = 0;
    card->extra_mac = (struct rte_ether_addr){0};
    return 0;
}

int rte_eth_dev_callback_register(uint16_t port, enum rte_eth_event_type event,
                                  rte_eth_dev_cb_fn callback, void *argument)
{
    if (event == RTE_ETH_EVENT_INTR_RESET)
        cards[port].on_reset = callback, cards[port].reset_argument = argument;
    return 0;
}

/* The link is polled, so this is also where the card looks for the test's files. */
int rte_eth_link_get_nowait(uint16_t port, struct rte_eth_link *link)
{
    FILE *file = fopen(path_of("inject", port), "r");
    if (file && unlink(path_of("inject", port)) == 0) {
        uint8_t frame[2048];
        deliver(&cards[port], frame, fread(frame, 1, sizeof(frame), file));
    }
    if (file)
        fclose(file);
    CONTROL_CALL;
    if (unlink(path_of("reset", port)) == 0)
        card->is_dead = true;
    if (!model->has_watchdog)
        tell_of_death(card);
    *link = (struct rte_eth_link){.link_speed = RTE_ETH_SPEED_NUM_10G, .link_status = card->is_started};
    return 0;
}

int rte_eth_stats_get(uint16_t port, struct rte_eth_stats *stats)
{
    CONTROL_CALL;
    bool is_elsewhere = model->hides_missed || (model->shares_rx_fifo && card->queue_count > 1);
    *stats = (struct rte_eth_stats){.imissed = is_elsewhere ? 0 : card->missed};
    return 0;
}

int rte_eth_xstats_get_id_by_name(uint16_t port __rte_unused, const char *name, uint64_t *id)
{
    *id = 0;
    return model->shares_rx_fifo && strcmp(name, "rx_q0_errors") == 0 ? 0 : -EINVAL;
}

int rte_eth_xstats_get_by_id(uint16_t port, const uint64_t *ids __rte_unused, uint64_t *values, unsigned count)
{
    CONTROL_CALL;
    *values = card->queue_count > 1 ? card->missed : 0;
    return count;
}

int rte_eth_dev_rss_reta_update(uint16_t port, struct rte_eth_rss_reta_entry64 *groups, uint16_t size)
{
    CONTROL_CALL;
    if (model->hides_rss || size != model->table_size)
        return -ENOTSUP;
    for (unsigned entry = 0; entry < size; entry++)
        card->table[entry] = groups[entry / RTE_ETH_RETA_GROUP_SIZE].reta[entry % RTE_ETH_RETA_GROUP_SIZE];
    return 0;
}

int rte_eth_dev_rss_reta_query(uint16_t port __rte_unused, struct rte_eth_rss_reta_entry64 *groups __rte_unused,
                               uint16_t size __rte_unused)
{
    return -ENOTSUP;
}

int rte_eth_dev_rss_hash_conf_get(uint16_t port, struct rte_eth_rss_conf *conf)
{
    CONTROL_CALL;
    if (model->hides_rss)
        return -ENOTSUP;
    memcpy(conf->rss_key, card->key, model->key_size);
    return 0;
}

int rte_eth_allmulticast_enable(uint16_t port)
{
    CONTROL_CALL;
    card->all_multicast = !model->is_untrusted_vf;
    return model->has_no_filters ? -ENOTSUP : 0;
}

int rte_eth_promiscuous_enable(uint16_t port)
{
    CONTROL_CALL;
    card->promiscuous = !model->is_untrusted_vf && !model->has_no_filters;
    return model->has_no_filters ? -ENOTSUP : 0;
}

int rte_eth_dev_mac_addr_add(uint16_t port, struct rte_ether_addr *mac, uint32_t pool __rte_unused)
{
    CONTROL_CALL;
    if (model->has_no_filters)
        return -ENOTSUP;
    card->extra_mac = *mac;
    return 0;
}

int rte_eth_dev_set_mc_addr_list(uint16_t port, struct rte_ether_addr *groups, uint32_t count)
{
    CONTROL_CALL;
    if (model->has_no_filters || (model->max_groups && count > model->max_groups))
        return model->has_no_filters ? -ENOTSUP : -EINVAL;
    card->group_count = RTE_MIN(count, (uint32_t)MAX_GROUPS);
    for (unsigned at = 0; at < card->group_count; at++) {
        char text[RTE_ETHER_ADDR_FMT_SIZE];
        card->groups[at] = groups[at];
        rte_ether_format_addr(text, sizeof(text), &groups[at]);
        FACT(port, "takes %s", text);
    }
    return 0;
}

int rte_eth_dev_flow_ctrl_get(uint16_t port, struct rte_eth_fc_conf *conf)
{
    CONTROL_CALL;
    *conf = (struct rte_eth_fc_conf){.mode = card->has_flow_control ? RTE_ETH_FC_FULL : RTE_ETH_FC_NONE};
    return model->is_untrusted_vf || model->has_no_filters ? -ENOTSUP : 0;
}

int rte_eth_dev_flow_ctrl_set(uint16_t port, struct rte_eth_fc_conf *conf)
{
    CONTROL_CALL;
    card->has_flow_control = conf->mode != RTE_ETH_FC_NONE;
    FACT(port, "flow control is %s", card->has_flow_control ? "on" : "off");
    return 0;
}

static void clear_interrupt(int fd, void *argument __rte_unused)
{
    eventfd_t count;
    eventfd_read(fd, &count);
}

int rte_eth_dev_rx_intr_ctl_q(uint16_t port, uint16_t index, int epoll, int operation, void *data __rte_unused)
{
    struct queue *queue = &cards[port].queues[index];
    if (operation == RTE_INTR_EVENT_DEL) {
        unwatch(queue);
        return 0;
    }
    /* DPDK takes a queue that is in an epoll set to need nothing more. */
    if (queue->is_watched) {
        if (queue->event.fd != queue->interrupt)
            FAULT(port, "an lcore waits for an interrupt from before the reset");
        return 0;
    }
    queue->event = (struct rte_epoll_event){.epdata = {.event = EPOLLIN | EPOLLET, .cb_fun = clear_interrupt}};
    queue->epoll = epoll;
    queue->is_watched = rte_epoll_ctl(epoll, EPOLL_CTL_ADD, queue->interrupt, &queue->event) == 0;
    return queue->is_watched ? 0 : -EIO;
}

static int switch_interrupt(uint16_t port, uint16_t index, bool is_armed)
{
    struct card *card = &cards[port];
    if (!card->is_started || (is_armed && !card->queues[index].is_watched))
        FAULT(port, "an interrupt that nobody waits for was switched");
    if (model->needs_interrupts_enabled && !is_armed)
        FAULT(port, "a disabled interrupt would hide lone frames");
    if (model->shares_interrupt_mask) {
        if (atomic_exchange(&card->in_mask_call, true))
            FAULT(port, "two lcores changed the interrupt mask at once");
        /* The registers are slow, which gives another lcore time to come. */
        usleep(50);
        card->in_mask_call = false;
    }
    pthread_mutex_lock(&card->lock);
    card->queues[index].is_armed = is_armed;
    pthread_mutex_unlock(&card->lock);
    return 0;
}

int rte_eth_dev_rx_intr_enable(uint16_t port, uint16_t queue) { return switch_interrupt(port, queue, true); }

int rte_eth_dev_rx_intr_disable(uint16_t port, uint16_t queue) { return switch_interrupt(port, queue, false); }
