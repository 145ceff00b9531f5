<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Support\Cluster;
use BatonTests\Support\Redis;
use BatonTests\Support\Sentinel;

use function BatonTests\Support\until;

/** A Sentinel set or a Cluster, with a replica for each primary, behind one face. */
final class Servers
{
    private const DOWN_AFTER = 1000;
    private const RECOVERY = 120;

    /** Those that hold data. */
    private readonly array $nodes;
    private readonly Sentinel|Cluster $set;

    /** @param 'Sentinel'|'Cluster' $kind */
    public function __construct(string $kind, ?Network $network)
    {
        $this->set = $kind === 'Cluster' ? new Cluster(true, self::DOWN_AFTER) : new Sentinel(self::DOWN_AFTER);
        $this->nodes = $this->set->nodes ?? $this->set->servers;
        foreach ($network ? [...$this->nodes, ...$this->set->sentinels ?? []] : [] as $server) {
            $network->join($server, !in_array($server, $this->nodes, true));
        }
        $this->awaitHealth();
    }

    public function url(): string
    {
        return $this->set->url();
    }

    public function primaryOf(string $key): Redis
    {
        return $this->set instanceof Cluster ? $this->set->primaryOf($key) : $this->set->primary();
    }

    public function replicaOf(Redis $primary): Redis
    {
        $follows = fn ($node) => str_contains(self::role($node), "master_port:$primary->port\r");
        return until(fn () => current(array_filter($this->nodes, $follows)), 'a replica', self::RECOVERY);
    }

    /** Waits until the replica has taken over, or until it is clear that it will not soon. */
    public function awaitPromotion(Redis $replica): bool
    {
        for ($looks = 0; $looks < 200 && !self::isPrimary($replica); $looks++) {
            usleep(50_000);
        }
        return self::isPrimary($replica);
    }

    /** As an operator would, with the primary alive. */
    public function failOverTo(Redis $replica)
    {
        $this->set instanceof Cluster
            ? $replica->call('CLUSTER', 'FAILOVER')
            : $this->set->sentinels[mt_rand(0, 2)]->call('SENTINEL', 'FAILOVER', 'shop');
    }

    /** Moves a Cluster's slot, or restarts a Sentinel. */
    public function rearrange(string $key)
    {
        if ($this->set instanceof Cluster) {
            $this->set->reshard($key, fn () => usleep(mt_rand(0, 100_000)));
        } else {
            $this->set->sentinels[mt_rand(0, 2)]->restart();
        }
    }

    public function closeConnections(Redis $node)
    {
        $type = mt_rand(0, 1) ? 'normal' : 'pubsub';
        // A Cluster's own connection is spared only if it gives the command.
        $this->set instanceof Cluster
            ? $node->call('CLIENT', 'KILL', 'TYPE', $type)
            : self::ask($node, "CLIENT KILL TYPE $type");
    }

    /** Whether every key that is left will expire within $seconds. */
    public function areEmptyWithin(int $seconds): bool
    {
        $script = "for _, key in ipairs(redis.call('KEYS', '*')) do local left = redis.call('TTL', key) "
            . "if left == -1 or left > $seconds then return 0 end end return 1";
        $lingers = fn ($node) => !str_starts_with(self::ask($node, "EVAL \"$script\" 0"), ':1');
        return !array_filter(array_filter($this->nodes, self::isPrimary(...)), $lingers);
    }

    /** Until every primary has its replica, and all agree on who is which. */
    public function awaitHealth()
    {
        // Sentinels take 20 s over a recovery at their usual pace. Those before Redis 7 keep to it.
        foreach ($this->set->sentinels ?? [] as $sentinel) {
            $sentinel->call('SENTINEL', 'DEBUG', 'info-period', 1000, 'publish-period', 500);
        }
        until(function () {
            usleep(50_000);
            $roles = array_map(self::role(...), $this->nodes);
            return count(preg_grep('/state=online|master_link_status:up/', $roles)) === count($roles)
                && ($this->set instanceof Cluster || $this->sentinelsAgree());
        }, 'the servers to recover', self::RECOVERY);
        $this->set instanceof Cluster ? $this->set->awaitHealth() : $this->set->awaitQuorum();
    }

    private function sentinelsAgree(): bool
    {
        foreach ($this->set->sentinels as $sentinel) {
            $state = array_column(array_chunk($sentinel->call('SENTINEL', 'MASTER', 'shop'), 2), 1, 0);
            if ($state['flags'] !== 'master' || (int) $state['port'] !== $this->set->primary()->port) {
                return false;
            }
        }
        return self::isPrimary($this->set->primary());
    }

    private static function isPrimary(Redis $node): bool
    {
        return str_contains(self::role($node), 'role:master');
    }

    private static function role(Redis $node): string
    {
        return self::ask($node, 'INFO replication');
    }

    /** The raw reply, on a new connection: Sentinels close all those of a server whose role they change. */
    private static function ask(Redis $node, string $command): string
    {
        $connection = stream_socket_client("unix://$node->directory/redis.sock");
        @fwrite($connection, "$command\r\nQUIT\r\n");
        return (string) @stream_get_contents($connection);
    }
}
