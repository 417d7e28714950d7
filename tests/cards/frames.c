/* A test card's data path: its offloads, its filters, RSS, and its receive rings. */
#include "card.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/eventfd.h>

enum { IP = RTE_ETHER_HDR_LEN, LONGEST_FRAME = 9728, LONGEST_CHAIN = 1 << 17 };

static unsigned get16(const uint8_t *at) { return at[0] << 8 | at[1]; }

static void put16(uint8_t *at, unsigned value) { at[0] = value >> 8, at[1] = value; }

static unsigned sum(unsigned total, const uint8_t *bytes, unsigned length)
{
    for (unsigned at = 0; at < length; at++)
        total += at % 2 ? bytes[at] : bytes[at] << 8;
    while (total >> 16)
        total = (total & 0xffff) + (total >> 16);
    return total;
}

/* Where a received frame's fields are. `addresses` is NULL unless it is IP. */
struct layout {
    const uint8_t *addresses, *transport;
    unsigned addresses_length, transport_length, protocol;
    bool is_ipv6, has_ports;
};

static struct layout parse(const uint8_t *frame)
{
    const uint8_t *ip = frame + IP;
    struct layout it = {0};
    if (get16(frame + 12) == RTE_ETHER_TYPE_IPV4) {
        unsigned header = (ip[0] & 0xf) * 4, is_fragment = get16(ip + 6) & 0x3fff;
        it = (struct layout){ip + 12, ip + header, 8, get16(ip + 2) - header, is_fragment ? 0 : ip[9], false, false};
    } else if (get16(frame + 12) == RTE_ETHER_TYPE_IPV6) {
        it = (struct layout){ip + 8, ip + 40, 32, get16(ip + 4), ip[6], true, false};
    }
    it.has_ports = it.protocol == IPPROTO_TCP || it.protocol == IPPROTO_UDP;
    return it;
}

static uint64_t checksum_flags(const uint8_t *frame, struct layout it)
{
    uint64_t flags = 0;
    if (it.addresses && !it.is_ipv6) {
        bool is_good = sum(0, frame + IP, it.transport - frame - IP) == 0xffff;
        flags = is_good ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : RTE_MBUF_F_RX_IP_CKSUM_BAD;
    }
    if (!it.has_ports)
        return flags | (model->trusts_extension_headers ? RTE_MBUF_F_RX_L4_CKSUM_GOOD : 0);
    unsigned pseudo_header = sum(it.protocol + it.transport_length, it.addresses, it.addresses_length);
    bool is_good = sum(pseudo_header, it.transport, it.transport_length) == 0xffff;
    return flags | (is_good ? RTE_MBUF_F_RX_L4_CKSUM_GOOD : RTE_MBUF_F_RX_L4_CKSUM_BAD);
}

/* The Toeplitz hash: each set bit of the input adds the 32 key bits that start there. */
static unsigned queue_for(const struct card *card, struct layout it)
{
    if (!it.addresses || card->conf.rxmode.mq_mode != RTE_ETH_MQ_RX_RSS)
        return 0;
    uint32_t hash = 0, window = get16(card->key) << 16 | get16(card->key + 2);
    for (unsigned at = 0; at < it.addresses_length + (it.has_ports ? 4 : 0); at++) {
        uint8_t byte = at < it.addresses_length ? it.addresses[at] : it.transport[at - it.addresses_length];
        for (int bit = 7; bit >= 0; bit--) {
            hash ^= byte >> bit & 1 ? window : 0;
            window = window << 1 | (card->key[at + 4] >> bit & 1);
        }
    }
    return card->table[hash % model->table_size];
}

static bool passes_filters(const struct card *card, const uint8_t *frame)
{
    struct rte_ether_addr to, own = own_mac(port_of(card));
    memcpy(&to, frame, sizeof(to));
    if (card->promiscuous || rte_is_broadcast_ether_addr(&to))
        return true;
    if (rte_is_unicast_ether_addr(&to))
        return rte_is_same_ether_addr(&to, &own) || rte_is_same_ether_addr(&to, &card->extra_mac);
    bool is_listed = false;
    for (unsigned at = 0; at < card->group_count; at++)
        is_listed |= rte_is_same_ether_addr(&to, &card->groups[at]);
    return is_listed || card->all_multicast || model->has_no_filters;
}

void deliver(struct card *card, const uint8_t *frame, unsigned length)
{
    struct layout layout = parse(frame);
    pthread_mutex_lock(&card->lock);
    if (card->is_started && !card->is_dead && length - IP <= card->mtu && passes_filters(card, frame)) {
        struct queue *queue = &card->queues[queue_for(card, layout)];
        struct rte_mbuf *mbuf = queue->length < queue->size ? rte_pktmbuf_alloc(queue->pool) : NULL;
        if (mbuf) {
            memcpy(rte_pktmbuf_append(mbuf, length), frame, length);
            mbuf->ol_flags = card->conf.rxmode.offloads ? checksum_flags(frame, layout) : 0;
            queue->ring[(queue->head + queue->length++) % MAX_RING] = mbuf;
            queue->received++;
        }
        card->missed += !mbuf;
        if (queue->is_armed)
            eventfd_write(queue->interrupt, 1);
        queue->is_armed = false;
    }
    pthread_mutex_unlock(&card->lock);
}

static bool is_usable(const struct card *card)
{
    if (!card->is_started)
        FAULT(port_of(card), "a queue was used while its ring was freed");
    return card->is_started && !card->is_dead;
}

static uint16_t receive(void *pointer, struct rte_mbuf **mbufs, uint16_t wanted)
{
    struct queue *queue = pointer;
    struct card *card = queue->card;
    if (model->refill && wanted > model->refill)
        FAULT(port_of(card), "a burst of %u would empty the ring faster than it is refilled", wanted);
    if (!is_usable(card))
        return 0;
    uint16_t count = 0;
    pthread_mutex_lock(&card->lock);
    bool is_stalled = queue->length && (long)card->missed < setting("CARD_STALL", 0);
    for (; count < wanted && queue->length; queue->head++, queue->length--) {
        struct rte_mbuf *mbuf = queue->ring[queue->head % MAX_RING];
        if (is_stalled && parse(rte_pktmbuf_mtod(mbuf, uint8_t *)).protocol == IPPROTO_UDP)
            break;
        mbufs[count++] = mbuf;
    }
    pthread_mutex_unlock(&card->lock);
    return count;
}

static bool is_refused(const struct rte_mbuf *mbuf)
{
    bool is_tso = mbuf->ol_flags & RTE_MBUF_F_TX_TCP_SEG;
    return (is_tso && mbuf->tso_segsz < model->min_tso) || mbuf->nb_segs > model->max_segments ||
           (model->refuses_ipv6_offloads && mbuf->ol_flags & RTE_MBUF_F_TX_IPV6);
}

static uint16_t prepare(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    is_usable(((struct queue *)queue)->card);
    uint16_t good = 0;
    while (good < count && !is_refused(mbufs[good]))
        good++;
    return good;
}

/* As hardware does, this sums from the transport header on, with what the field already holds. */
static void finish_checksum(const struct rte_mbuf *mbuf, uint8_t *frame, unsigned length, unsigned extra)
{
    unsigned start = mbuf->l2_len + mbuf->l3_len;
    bool is_udp = (mbuf->ol_flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_UDP_CKSUM;
    unsigned checksum = ~sum(extra, frame + start, length - start) & 0xffff;
    put16(frame + start + (is_udp ? 6 : 16), is_udp && !checksum ? 0xffff : checksum);
}

static void send_segments(struct card *peer, const struct rte_mbuf *mbuf, const uint8_t *whole)
{
    unsigned tcp = mbuf->l2_len + mbuf->l3_len, headers = tcp + mbuf->l4_len;
    for (unsigned at = headers; at < mbuf->pkt_len; at += mbuf->tso_segsz) {
        uint8_t frame[LONGEST_FRAME], *ip = frame + mbuf->l2_len;
        unsigned payload = RTE_MIN(mbuf->pkt_len - at, (unsigned)mbuf->tso_segsz);
        memcpy(frame, whole, headers);
        memcpy(frame + headers, whole + at, payload);
        if (mbuf->ol_flags & RTE_MBUF_F_TX_IPV6) {
            put16(ip + 4, mbuf->l4_len + payload);
        } else {
            put16(ip + 2, mbuf->l3_len + mbuf->l4_len + payload);
            put16(ip + 10, ~sum(0, ip, mbuf->l3_len));
        }
        uint32_t sequence = (get16(frame + tcp + 4) << 16 | get16(frame + tcp + 6)) + at - headers;
        put16(frame + tcp + 4, sequence >> 16);
        put16(frame + tcp + 6, sequence);
        /* FIN and PSH go on the last segment. */
        frame[tcp + 13] &= at + payload < mbuf->pkt_len ? ~0x09 : 0xff;
        finish_checksum(mbuf, frame, headers + payload, mbuf->l4_len + payload);
        deliver(peer, frame, headers + payload);
    }
}

static void note_mld_report(const struct card *card, const uint8_t *frame)
{
    enum { HOP_BY_HOP_LENGTH = 8, MLD2_REPORT = 143, RECORDS = 8, RECORD = 20 };
    struct layout it = parse(frame);
    if (!it.is_ipv6 || it.protocol != IPPROTO_HOPOPTS || it.transport[HOP_BY_HOP_LENGTH] != MLD2_REPORT)
        return;
    /* The tests' groups have no sources, so the records are all of one length. */
    for (unsigned at = HOP_BY_HOP_LENGTH + RECORDS; at < it.transport_length; at += RECORD) {
        char group[INET6_ADDRSTRLEN];
        FACT(port_of(card), "reports %s", inet_ntop(AF_INET6, it.transport + at + 4, group, sizeof(group)));
    }
}

static void send_frame(struct card *card, const struct rte_mbuf *mbuf)
{
    static _Thread_local uint8_t whole[LONGEST_CHAIN];
    struct card *peer = &cards[port_of(card) ^ 1];
    bool is_tso = mbuf->ol_flags & RTE_MBUF_F_TX_TCP_SEG, is_summed = mbuf->ol_flags & RTE_MBUF_F_TX_L4_MASK;
    uint64_t needed = (is_tso ? RTE_ETH_TX_OFFLOAD_TCP_TSO : 0) | (is_summed ? RTE_ETH_TX_OFFLOAD_TCP_CKSUM : 0) |
                      (mbuf->nb_segs > 1 ? RTE_ETH_TX_OFFLOAD_MULTI_SEGS : 0);
    if (is_refused(mbuf) || needed & ~card->conf.txmode.offloads) {
        FAULT(port_of(card), "a frame needs an offload that is refused or off");
        return;
    }
    if (rte_pktmbuf_mtod(mbuf, uint8_t *)[0] & 1)
        note_mld_report(card, rte_pktmbuf_mtod(mbuf, uint8_t *));
    const void *bytes = rte_pktmbuf_read(mbuf, 0, mbuf->pkt_len, whole);
    memmove(whole, bytes, mbuf->pkt_len);
    if (is_tso) {
        send_segments(peer, mbuf, whole);
        return;
    }
    if (is_summed)
        finish_checksum(mbuf, whole, mbuf->pkt_len, 0);
    deliver(peer, whole, mbuf->pkt_len);
}

static uint16_t transmit(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    struct card *card = ((struct queue *)queue)->card;
    if (!is_usable(card))
        return 0;
    for (uint16_t at = 0; at < count; at++) {
        send_frame(card, mbufs[at]);
        rte_pktmbuf_free(mbufs[at]);
    }
    return count;
}

void install_bursts(struct card *card)
{
    for (unsigned index = 0; index < QUEUES; index++)
        card->queue_pointers[index] = &card->queues[index];
    struct rte_eth_fp_ops *ops = &rte_eth_fp_ops[port_of(card)];
    ops->rxq.data = ops->txq.data = card->queue_pointers;
    ops->rxq.clbk = ops->txq.clbk = (void *)card->no_callbacks;
    ops->rx_pkt_burst = receive, ops->tx_pkt_prepare = prepare, ops->tx_pkt_burst = transmit;
}
