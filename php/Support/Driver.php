<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\DatabaseMutex;
use Baton\Fallback\MissingExtension;
use Baton\Fallback\PlainLock;
use Baton\FlockMutex;
use Baton\Lock;
use Baton\Monitor;
use Baton\Mutex;
use Baton\RedisMutex;
use Baton\Status;

/** @internal Turns a name into a lock of the configured driver. */
final class Driver
{
    public function __construct(private readonly Config $config)
    {
        if ($config->driver !== 'flock') {
            MissingExtension::check();
        }
    }

    public function lock(
        string $name,
        ?float $timeout,
        int $permits,
        ?int $maxWaiters,
        ?float $maxHold = null,
    ): Mutex|RedisMutex|FlockMutex|DatabaseMutex|PlainLock {
        $config = $this->config;
        if ($name === '' || strlen($config->namespace . $name) > 1024) {
            throw new \ValueError('A lock name must be 1 to 1,024 bytes long, with its namespace.');
        }
        $name = $config->namespace . $name;
        $timeout ??= $config->timeout;
        $maxWaiters ??= $config->maxWaiters;

        $fair = $config->fair;
        $retries = $config->retries;
        $url = $config->driver === 'redis' ? $config->url->reveal() : '';
        $lock = match ($config->driver) {
            'local' => new Mutex($name, $timeout, $fair, $permits, $maxWaiters, $retries),
            'flock' => extension_loaded('baton')
                ? FlockMutex::inDirectory($this->directory(), $name, $timeout, $permits)
                : PlainLock::inDirectory($this->directory(), $name, $timeout, $permits),
            'database' => new DatabaseMutex($this->connection(), $name, $timeout, $maxWaiters),
            default => new RedisMutex(
                $url,
                $name,
                $timeout,
                $config->ttl,
                $permits,
                $maxWaiters,
                $retries,
                $config->prefix,
                $fair,
                $maxHold ?? $config->maxHold,
            ),
        };
        if ($permits !== 1) {
            $this->need($lock, 'permits', 'permits');
        }
        // On a laptop, an application must run with the settings that it has for its servers.
        if (($maxWaiters !== null || $fair || $retries !== 0) && !$lock instanceof PlainLock) {
            $this->need($lock, 'queue', 'max_waiters, fair or retries');
        }
        if ($retries !== 0 && $lock instanceof DatabaseMutex) {
            throw $this->lacks('retries');
        }
        return $lock;
    }

    /** @return list<Status> */
    public function statuses(): array
    {
        $config = $this->config;
        $this->need($this->lock('*', null, 1, null), 'listing', 'listing');
        $statuses = Monitor::locks($config->driver === 'redis' ? $config->url->reveal() : null, $config->prefix);
        $isOurs = static fn (Status $status): bool => str_starts_with($status->name, $config->namespace);
        return array_values(array_filter($statuses, $isOurs));
    }

    /** @return \PDO|(\Closure(): \PDO) */
    private function connection(): \PDO|\Closure
    {
        return $this->config->connection?->reveal() ?? throw new \LogicException('The driver has no connection.');
    }

    private function directory(): string
    {
        $directory = $this->config->directory;
        if (!is_dir($directory)) {
            // Another process may be first. If it cannot be made, taking the lock says so.
            @mkdir($directory, 0777, true);
        }
        return $directory;
    }

    /** @param 'permits'|'queue'|'listing' $feature */
    private function need(Lock $lock, string $feature, string $what): void
    {
        if (!Monitor::supports($lock, $feature)) {
            throw $this->lacks($what);
        }
    }

    private function lacks(string $what): \LogicException
    {
        $driver = $this->config->driver;
        return new \LogicException("The $driver driver has no $what. Use the local or the redis driver.");
    }
}
