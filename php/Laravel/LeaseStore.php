<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Fallback\MissingExtension;
use Baton\Monitor;
use Baton\RedisMutex;
use Baton\Status;
use Baton\Support\Secret;
use Illuminate\Cache\RedisLock;
use Illuminate\Contracts\Cache\Lock;
use Illuminate\Redis\Connections\Connection;

/** Laravel's Redis store, with locks that wait in Baton's queue on Laravel's own connection, key and value. */
final class LeaseStore extends SparingStore
{
    /** As Laravel's own locks, these expire, may be evicted, and are never refused for want of a replica. */
    private const OPTIONS = ['allow_eviction' => 1, 'replicas' => 'optional'];

    /** @var array<string, Secret> By the name of the connection. */
    private array $urls = [];

    /**
     * @param string|int|\Stringable $name
     * @param int $seconds
     * @param string|int|null $owner
     */
    public function lock($name, $seconds = 0, $owner = null): Lock
    {
        MissingExtension::check();
        [$name, $owner] = [(string) $name, $owner === null ? null : (string) $owner];
        /** @var RedisLock $own */
        $own = parent::lock($name, $seconds, $owner);
        $connection = $this->lockConnection();
        $mutex = $this->mutex($connection, $name, $owner);
        return $mutex === null ? $own : new LeaseLock($mutex, $own, $connection, $this->prefix . $name, (int) $seconds);
    }

    /** Null where Baton cannot follow the connection's settings, or spell the key and the value alike. */
    private function mutex(Connection $connection, string $name, ?string $owner): ?RedisMutex
    {
        try {
            [$url, $prefix] = [$this->url($connection), $this->keyPrefix($connection)];
            $isSpeltAlike = !str_contains($prefix . $name, '#baton#') && $owner !== '' && strlen($owner ?? '') <= 512;
            return $isSpeltAlike ? new RedisMutex($url->reveal(), $name, prefix: $prefix) : null;
            // @mago-expect analysis:avoid-catching-error It is for a name or a URL that Baton does not take.
        } catch (\InvalidArgumentException | \ValueError) {
            return null;
        }
    }

    /** @return list<Status> */
    public function statuses(): array
    {
        MissingExtension::check();
        $connection = $this->lockConnection();
        return Monitor::locks($this->url($connection)->reveal(), $this->keyPrefix($connection));
    }

    private function url(Connection $connection): Secret
    {
        $name = $connection->getName() ?? 'default';
        return $this->urls[$name] ??= (new RedisConnection($name))->url(self::OPTIONS);
    }
}
