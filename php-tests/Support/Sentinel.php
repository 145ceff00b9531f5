<?php

namespace BatonTests\Support;

/** A primary, a replica and three Sentinels. */
final class Sentinel
{
    public readonly array $servers;
    public readonly array $sentinels;

    public function __construct($downAfter = 5000)
    {
        $primary = new Redis();
        $this->servers = [$primary, $primary->replica()];
        $config = "sentinel monitor shop 127.0.0.1 $primary->port 2\n"
            . "sentinel down-after-milliseconds shop $downAfter\nsentinel failover-timeout shop 2000";
        $this->sentinels = array_map(fn () => new Redis($config, isSentinel: true), range(1, 3));
        // One that is starved of CPU for 2 s would do nothing for 30, and then find the replica too stale.
        // Before Redis 7 it cannot be told not to.
        array_map(fn ($it) => $it->call('SENTINEL', 'DEBUG', 'tilt-trigger', 600_000), $this->sentinels);
    }

    /** Until the Sentinels know each other and a replica that they could promote. */
    public function awaitQuorum()
    {
        foreach ($this->sentinels as $sentinel) {
            until(fn () => count($sentinel->call('SENTINEL', 'SENTINELS', 'shop')) === 2, 'the Sentinels');
            until(function () use ($sentinel) {
                $replica = $sentinel->call('SENTINEL', 'REPLICAS', 'shop')[0] ?? [];
                return in_array('ok', $replica, true) && in_array('slave', $replica, true);
            }, 'a replica', 60);
        }
        return $this;
    }

    public function url()
    {
        $hosts = array_map(fn ($sentinel) => "127.0.0.1:$sentinel->port", $this->sentinels);
        return 'redis+sentinel://' . implode(',', $hosts) . '/shop';
    }

    public function primary()
    {
        $port = (int) $this->sentinels[0]->call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', 'shop')[1];
        return current(array_filter($this->servers, fn ($server) => $server->port === $port));
    }
}
