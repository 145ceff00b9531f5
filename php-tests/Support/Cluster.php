<?php

namespace BatonTests\Support;

/** Three primaries, and a replica for each if asked. */
final class Cluster
{
    public readonly array $nodes;

    public function __construct($replicas = false, $timeout = 15000)
    {
        $config = "cluster-enabled yes\ncluster-node-timeout $timeout\ncluster-replica-validity-factor 0";
        $this->nodes = $nodes = array_map(fn () => new Redis($config), range(1, $replicas ? 6 : 3));
        foreach ($nodes as $at => $node) {
            $at < 3 && $node->call('CLUSTER', 'ADDSLOTS', ...range($at * 5462, min(16383, $at * 5462 + 5461)));
            $node->call('CLUSTER', 'SET-CONFIG-EPOCH', $at + 1);
        }
        foreach ($nodes as $at => $node) {
            foreach (array_slice($nodes, 0, $at) as $other) {
                $node->call('CLUSTER', 'MEET', '127.0.0.1', $other->port);
            }
        }
        foreach (array_slice($nodes, 3) as $at => $replica) {
            $id = $nodes[$at]->call('CLUSTER', 'MYID');
            until(fn () => $replica->call('CLUSTER', 'REPLICATE', $id) === 'OK', 'a replica');
        }
        $this->awaitHealth();
    }

    public function awaitHealth()
    {
        $replicas = count($this->nodes) - 3;
        foreach ($this->nodes as $node) {
            until(fn () => str_contains($node->call('CLUSTER', 'INFO'), 'cluster_state:ok')
                && substr_count($table = $node->call('CLUSTER', 'NODES'), 'slave') === $replicas
                && !str_contains($table, 'fail')
                && (!$replicas || preg_match('/link_status:up|state=online/', $node->call('INFO', 'replication'))));
        }
    }

    public function url()
    {
        return 'redis://' . implode(',', array_map(fn ($node) => "127.0.0.1:$node->port", $this->nodes));
    }

    public function primaryOf($key)
    {
        $hasIt = fn ($node) => $node->isPrimary() && is_int($node->call('EXISTS', $key));
        return until(fn () => current(array_filter($this->nodes, $hasIt)), 'a primary');
    }

    /** Moves the slot of $key to another primary, key by key, calling $between after each. */
    public function reshard($key, ?callable $between = null)
    {
        $source = $this->primaryOf($key);
        $target = current(array_filter($this->nodes, fn ($node) => $node !== $source && $node->isPrimary()));
        $slot = $source->call('CLUSTER', 'KEYSLOT', $key);
        $id = $target->call('CLUSTER', 'MYID');
        $target->call('CLUSTER', 'SETSLOT', $slot, 'IMPORTING', $source->call('CLUSTER', 'MYID'));
        $source->call('CLUSTER', 'SETSLOT', $slot, 'MIGRATING', $id);
        while ($keys = $source->call('CLUSTER', 'GETKEYSINSLOT', $slot, 1)) {
            $source->call('MIGRATE', '127.0.0.1', $target->port, $keys[0], 0, 5000);
            $between && $between();
        }
        foreach ([$target, ...$this->nodes] as $node) {
            $node->call('CLUSTER', 'SETSLOT', $slot, 'NODE', $id);
        }
    }
}
