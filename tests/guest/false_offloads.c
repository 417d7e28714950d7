/* Preloaded into fastsock, this makes a virtual device claim what it does not do. FALSE_CLAIM names
 * that: tx-checksum, tso, rx-checksum, rss or interrupts. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <rte_ethdev.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static bool claims(const char *what) { return strcmp(getenv("FALSE_CLAIM"), what) == 0; }

int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
    int result = REAL(rte_eth_dev_info_get)(port, info);
    if (claims("tx-checksum") || claims("tso"))
        info->tx_offload_capa |= RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    if (claims("tso"))
        info->tx_offload_capa |= RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    if (claims("rx-checksum"))
        info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_CHECKSUM;
    if (claims("rss"))
        info->flow_type_rss_offloads = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP;
    return result;
}

int rte_eth_dev_configure(uint16_t port, uint16_t rx, uint16_t tx, const struct rte_eth_conf *asked)
{
    struct rte_eth_conf plain = {.rxmode.mtu = asked->rxmode.mtu};
    return REAL(rte_eth_dev_configure)(port, rx, tx, &plain);
}

static uint16_t call_all_good(uint16_t port __rte_unused, uint16_t queue __rte_unused,
                              struct rte_mbuf **frames, uint16_t count, uint16_t room __rte_unused,
                              void *context __rte_unused)
{
    for (uint16_t at = 0; at < count; at++)
        frames[at]->ol_flags |= RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;
    return count;
}

int rte_eth_dev_start(uint16_t port)
{
    if (claims("rx-checksum"))
        rte_eth_add_rx_callback(port, 0, call_all_good, NULL);
    return REAL(rte_eth_dev_start)(port);
}

int rte_eth_dev_rx_intr_ctl_q(uint16_t port __rte_unused, uint16_t queue __rte_unused,
                              int epoll __rte_unused, int operation __rte_unused,
                              void *data __rte_unused)
{
    return claims("interrupts") ? 0 : -ENOTSUP;
}
