<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Support\Process;
use BatonTests\Support\Redis;

/**
 * Partitions on loopback, by routing rules in a network namespace of this process's own.
 * All servers listen on 127.0.0.1, but each calls from an address that tells it from the others and from clients.
 */
final class Network
{
    /** Runs a command in a new namespace. */
    public const WRAPPER = ['unshare', '--map-root-user', '--net'];

    private const CLIENTS = '127.0.0.1';
    private const SERVERS = '127.0.1.0/24';

    private array $addresses = [];
    private array $rules = [];

    public static function isPossible(): bool
    {
        $probe = new Process([...self::WRAPPER, 'ip', 'rule', 'add', 'ipproto', 'tcp', 'dport', 1, 'blackhole']);
        return $probe->wait() === 0 && (new Redis())->call('CONFIG', 'GET', 'bind-source-addr');
    }

    public function __construct()
    {
        // Only in a new namespace is loopback down.
        if (!str_contains(self::ip('link show lo'), 'state DOWN')) {
            throw new \LogicException('Partitions need a network namespace of their own');
        }
        self::ip('link set lo up');
        self::ip('rule add priority 100 lookup local');
        self::ip('rule delete priority 0');
    }

    /** Restarts $server with an address of its own. */
    public function join(Redis $server, bool $isSentinel)
    {
        $address = $this->addresses[$server->port] = '127.0.1.' . (count($this->addresses) + 1);
        $announce = $isSentinel ? ['sentinel announce-ip'] : ['replica-announce-ip', 'cluster-announce-ip'];
        // Protected mode takes only 127.0.0.1 for loopback.
        $lines = ["\nprotected-mode no\nbind-source-addr $address\n"];
        array_push($lines, ...array_map(fn ($setting) => "$setting 127.0.0.1\n", $announce));
        $server->process->kill();
        file_put_contents("$server->directory/redis.conf", $lines, FILE_APPEND);
        $server->start();
    }

    public function cutFromServers(Redis $server)
    {
        $this->drop("from {$this->addresses[$server->port]}");
        $this->drop("to {$this->addresses[$server->port]}");
        $this->cut(self::SERVERS, $server->port);
        $this->cut(self::SERVERS, $server->port + 10000);
    }

    public function cutFromClients(Redis $server)
    {
        $this->cut(self::CLIENTS, $server->port);
    }

    /** Clients' commands arrive, and their replies do not. */
    public function loseReplies(Redis $server)
    {
        $this->drop('to ' . self::CLIENTS . " ipproto tcp sport $server->port");
    }

    public function heal()
    {
        array_map(fn ($rule) => self::ip("rule delete $rule"), array_splice($this->rules, 0));
    }

    private function cut(string $callers, int $port)
    {
        $this->drop("from $callers ipproto tcp dport $port");
        $this->drop("to $callers ipproto tcp sport $port");
    }

    private function drop(string $packets)
    {
        self::ip('rule add ' . $this->rules[] = "priority 10 $packets blackhole");
    }

    private static function ip(string $arguments): string
    {
        $ip = new Process(['ip', ...explode(' ', $arguments)]);
        return $ip->wait() === 0 ? $ip->log() : throw new \RuntimeException("ip $arguments: " . $ip->log());
    }
}
