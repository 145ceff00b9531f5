<?php

namespace BatonTests\Support;

/** Locks on a Redis of the test's own, with a TTL that outlasts the test. Another table is another host. */
abstract class HostsCase extends TestCase
{
    protected Redis $redis;
    protected Place $at;
    /** Keeps the servers of `useServers()` running. */
    private $servers;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->at = new Place('redis', $this->redis->url(), ['ttl' => 600.0]);
    }

    public static function servers()
    {
        $kinds = ['one server', 'evicting', 'Sentinel', 'Cluster', 'TLS'];
        return array_combine($kinds, array_chunk($kinds, 1));
    }

    protected function useServers($kind)
    {
        [$port, $keys] = [freePort(), scratch()];
        $this->servers = match ($kind) {
            'one server' => $this->redis,
            'evicting' => new Redis("maxmemory 1gb\nmaxmemory-policy volatile-lru"),
            'Sentinel' => new Sentinel(),
            'Cluster' => new Cluster(),
            'TLS' => Redis::withTls($port, $keys),
        };
        $tls = "rediss://localhost:$port?cafile=$keys/ca.crt&local_cert=$keys/client.crt&local_pk=$keys/client.key";
        $this->at = $this->at->via($kind === 'TLS' ? $tls : $this->servers->url());
    }

    /** The settings of a process on that host. The test's own process is on none of them. */
    protected function host($name = 'here')
    {
        return ['baton.table' => $this->at->file($name)];
    }

    /** A contender for the lock of that name, once it has queued. */
    protected function waiterOn($host, $name = 'a', array $wrapper = [])
    {
        [$at, $before] = [$this->at, count($this->at->lock($name)->status()->waiters)];
        $waiter = $this->contender(fn () => $at->lock($name), $this->host($host), $wrapper);
        until(fn () => count($at->lock($name)->status()->waiters) > $before, 'a waiter to queue');
        return $waiter;
    }

    protected function isFreeOn($host, $name = 'a', array $wrapper = [])
    {
        $at = $this->at;
        return $this->spawn(fn () => say(isFree($at->lock($name))), $this->host($host), $wrapper)->next();
    }
}
