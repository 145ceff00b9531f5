<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Fallback\MissingExtension;
use Baton\FlockMutex;
use Baton\Monitor;
use Baton\Mutex;
use Baton\RedisMutex;
use Baton\Status;

/** @internal Turns a name into the extension's lock for the configured driver. */
final class Driver
{
    /** File systems allow 255 bytes. */
    private const LONGEST_FILE_NAME = 240;

    public function __construct(private readonly Config $config)
    {
        MissingExtension::check();
    }

    public function lock(string $name, ?float $timeout, int $permits, ?int $maxWaiters): Mutex|RedisMutex|FlockMutex
    {
        $config = $this->config;
        if ($name === '' || strlen($config->namespace . $name) > 1024) {
            throw new \ValueError('A lock name must be 1 to 1,024 bytes long, with its namespace.');
        }
        $name = $config->namespace . $name;
        $timeout ??= $config->timeout;
        $maxWaiters ??= $config->maxWaiters;

        if ($config->driver === 'local') {
            return new Mutex($name, $timeout, $config->fair, $permits, $maxWaiters, $config->retries);
        }
        if ($config->driver === 'redis') {
            [$url, $ttl, $prefix] = [$config->url->reveal(), $config->ttl, $config->prefix];
            return new RedisMutex($url, $name, $timeout, $ttl, $permits, $maxWaiters, $config->retries, $prefix);
        }
        if ($permits !== 1 || $maxWaiters !== null || $config->fair || $config->retries !== 0) {
            throw self::notOnFiles('permits, max_waiters, fair or retries');
        }
        return new FlockMutex($this->file($name), $timeout);
    }

    /** @return list<Status> */
    public function statuses(): array
    {
        $config = $this->config;
        $statuses = match ($config->driver) {
            'local' => Monitor::locks(),
            'redis' => Monitor::locks($config->url->reveal(), $config->prefix),
            default => throw self::notOnFiles('listing'),
        };
        $isOurs = static fn (Status $status): bool => str_starts_with($status->name, $config->namespace);
        return array_values(array_filter($statuses, $isOurs));
    }

    /** One file for each name, directly in the directory. No encoded name has an `=`, so no hash collides. */
    private function file(string $name): string
    {
        $directory = $this->config->directory;
        if (!is_dir($directory)) {
            // Another process may be first. If it cannot be made, taking the lock says so.
            @mkdir($directory, 0777, true);
        }
        $file = rawurlencode($name);
        if (strlen($file) > self::LONGEST_FILE_NAME) {
            $file = substr($file, 0, 100) . '=' . hash('sha256', $name);
        }
        return "$directory/$file.lock";
    }

    private static function notOnFiles(string $what): \LogicException
    {
        return new \LogicException("The flock driver has no $what. Use the local or the redis driver.");
    }
}
