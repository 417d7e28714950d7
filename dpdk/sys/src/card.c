/* Control calls that only cards need. */
#include "glue.h"

#include <stdatomic.h>
#include <string.h>

#define MAX_RSS_TABLE 2048
#define GROUP RTE_ETH_RETA_GROUP_SIZE

static atomic_bool wants_reset[RTE_MAX_ETHPORTS];

int fs_rx_queue_setup(uint16_t port, uint16_t queue, uint16_t descriptors, int node,
                      struct rte_mempool *pool, bool drops_when_full)
{
    struct rte_eth_dev_info device;
    int result = rte_eth_dev_info_get(port, &device);
    if (result < 0)
        return result;
    device.default_rxconf.rx_drop_en |= drops_when_full;
    return rte_eth_rx_queue_setup(port, queue, descriptors, node, &device.default_rxconf, pool);
}

int fs_port_set_rss_table(uint16_t port, const uint16_t *table, uint16_t size)
{
    struct rte_eth_rss_reta_entry64 groups[MAX_RSS_TABLE / GROUP] = {0};
    if (size == 0 || size > MAX_RSS_TABLE)
        return -ENOTSUP;
    for (unsigned entry = 0; entry < size; entry++) {
        groups[entry / GROUP].mask = UINT64_MAX;
        groups[entry / GROUP].reta[entry % GROUP] = table[entry];
    }
    return rte_eth_dev_rss_reta_update(port, groups, size);
}

int fs_port_get_rss_table(uint16_t port, uint16_t *table, uint16_t size)
{
    struct rte_eth_rss_reta_entry64 groups[MAX_RSS_TABLE / GROUP] = {0};
    if (size == 0 || size > MAX_RSS_TABLE)
        return -ENOTSUP;
    for (unsigned entry = 0; entry < size; entry += GROUP)
        groups[entry / GROUP].mask = UINT64_MAX;
    int result = rte_eth_dev_rss_reta_query(port, groups, size);
    for (unsigned entry = 0; result == 0 && entry < size; entry++)
        table[entry] = groups[entry / GROUP].reta[entry % GROUP];
    return result;
}

void fs_port_get_rss_key(uint16_t port, uint8_t *key)
{
    struct rte_eth_dev_info device;
    if (rte_eth_dev_info_get(port, &device) < 0)
        return;
    uint8_t copy[FS_RSS_KEY_ROOM];
    memcpy(copy, key, sizeof(copy));
    struct rte_eth_rss_conf conf = {.rss_key = copy, .rss_key_len = device.hash_key_size};
    if (rte_eth_dev_rss_hash_conf_get(port, &conf) == 0)
        memcpy(key, copy, sizeof(copy));
}

uint64_t fs_port_xstat(uint16_t port, const char *name)
{
    uint64_t id, value;
    bool is_read = rte_eth_xstats_get_id_by_name(port, name, &id) == 0 &&
                   rte_eth_xstats_get_by_id(port, &id, &value, 1) == 1;
    return is_read ? value : 0;
}

int fs_port_swap_flow_control(uint16_t port, int mode)
{
    struct rte_eth_fc_conf conf = {0};
    int result = rte_eth_dev_flow_ctrl_get(port, &conf);
    if (result != 0)
        return -ENOTSUP;
    int old = conf.mode | (conf.autoneg ? FS_FLOW_CONTROL_NEGOTIATED : 0);
    /* With no direction enabled there is nothing to negotiate, and a change may restart the link. */
    if (conf.mode == RTE_ETH_FC_NONE && mode == FS_FLOW_CONTROL_OFF)
        return FS_FLOW_CONTROL_OFF;
    conf.mode = mode & ~FS_FLOW_CONTROL_NEGOTIATED;
    conf.autoneg = (mode & FS_FLOW_CONTROL_NEGOTIATED) != 0;
    return rte_eth_dev_flow_ctrl_set(port, &conf) == 0 ? old : -EIO;
}

static int on_reset(uint16_t port, enum rte_eth_event_type event __rte_unused,
                    void *argument __rte_unused, void *result __rte_unused)
{
    wants_reset[port] = true;
    return 0;
}

int fs_port_watch_resets(uint16_t port)
{
    return rte_eth_dev_callback_register(port, RTE_ETH_EVENT_INTR_RESET, on_reset, NULL);
}

bool fs_port_take_reset(uint16_t port) { return atomic_exchange(&wants_reset[port], false); }
