<?php

declare(strict_types=1);

namespace BatonBench;

use Baton\DatabaseMutex;
use Baton\FlockMutex;
use Baton\Guard;
use Baton\Laravel\Baton;
use Baton\Lock;
use Baton\Locks;
use Baton\Mutex;
use Baton\RedisMutex;
use Baton\Symfony\BatonStore;
use Baton\Symfony\LeaseStore;
use Closure;

/** A lock to measure, as plain data that each process makes its own lock from. */
final class Contender
{
    private const LOCAL_PEERS = ['flock()', 'sysvsem', 'php-lock', 'php-lock, timed', 'Symfony', 'sync'];

    /**
     * @param int $port Of the Redis; 0 for a local lock.
     * @param string $url Baton's way to that Redis, if not the plain one; or the DSN of a database.
     * @param int $hosts How many lock tables its processes are spread over.
     */
    public function __construct(
        public readonly string $label,
        private readonly int $port = 0,
        private readonly string $url = '',
        private readonly string $name = 'goods:1',
        public readonly int $hosts = 1,
    ) {
    }

    /** @return list<self> A RedisMutex for each number of hosts. */
    public static function onHosts(int $port, int ...$counts): array
    {
        return array_map(static fn (int $it): self => new self("RedisMutex, $it hosts", $port, hosts: $it), $counts);
    }

    /** @return list<self> */
    public static function each(int $port, string ...$labels): array
    {
        return array_map(static fn (string $label): self => new self($label, $port), array_values($labels));
    }

    /**
     * Swoole's and PECL sync's locks, where they are loaded. Neither is freed by a SIGKILL.
     *
     * @return list<self>
     */
    public static function optional(): array
    {
        $loaded = array_filter(['Swoole' => extension_loaded('swoole'), 'sync' => extension_loaded('sync')]);
        return self::each(0, ...array_keys($loaded));
    }

    /**
     * A function that takes the lock around an empty closure so many times. The two that are
     * compared in nanoseconds are written out, without a call in between.
     */
    public function loop(): Closure
    {
        $code = static function (): void {
        };
        [$mutex, $file] = [new Mutex($this->name), fopen(getenv('BATON_SCRATCH') . "/$this->name.lock", 'c')];
        return match ($this->label) {
            'Mutex' => static function (int $count) use ($mutex, $code): void {
                for ($i = 0; $i < $count; $i++) {
                    $mutex->synchronized($code);
                }
            },
            'flock()' => static function (int $count) use ($file, $code): void {
                for ($i = 0; $i < $count; $i++) {
                    flock($file, LOCK_EX);
                    $code();
                    flock($file, LOCK_UN);
                }
            },
            default => Measure::repeat($this->synchronizer()),
        };
    }

    /** A function that runs code under the lock. */
    public function synchronizer(): Closure
    {
        Peers::load();
        $path = getenv('BATON_SCRATCH') . "/$this->name.lock";
        $url = $this->url ?: "redis://127.0.0.1:$this->port";
        return match (true) {
            preg_match('/^(my|pg)sql:/', $url) === 1 => $this->onDatabase(),
            $this->label === 'Mutex' => (new Mutex($this->name))->synchronized(...),
            $this->label === 'Mutex, fair' => (new Mutex($this->name, fair: true))->synchronized(...),
            $this->label === 'FlockMutex' => (new FlockMutex($path))->synchronized(...),
            $this->label === 'FlockMutex, stream' => (new FlockMutex(fopen($path, 'c')))->synchronized(...),
            $this->label === 'Baton\Locks' => $this->eachTime((new Locks())->lock(...)),
            $this->label === 'Baton::lock()' => $this->eachTime(static fn (string $name): Lock => Baton::lock($name)),
            $this->label === 'RedisMutex, fair' => (new RedisMutex($url, $this->name, fair: true))->synchronized(...),
            $this->label === 'LeaseStore' => Peers::symfony(new LeaseStore($url), $this->name),
            $this->label === 'BatonStore' => Peers::symfony(new BatonStore($this->onRedis($url)), $this->name),
            $this->label === 'LockingHandler' => Peers::session($this->port, $this->onRedis($url)),
            str_starts_with($this->label, 'phpredis') => Peers::session($this->port, (int) substr($this->label, 10)),
            $this->label === 'Laravel on Baton' => Peers::laravel($this->port, $this->name, bridged: true),
            $this->label === 'Swoole' => Peers::swoole(),
            str_starts_with($this->label, 'RedisMutex') => (new RedisMutex($url, $this->name))->synchronized(...),
            $this->port === 0 && in_array($this->label, self::LOCAL_PEERS, true) => Peers::local($this->label, $path),
            default => Peers::redis($this->label, $this->port, $this->name),
        };
    }

    private function onRedis(string $url): Locks
    {
        return new Locks(['driver' => 'redis', 'url' => $url]);
    }

    private function onDatabase(): Closure
    {
        $pdo = new \PDO($this->url, options: [\PDO::ATTR_PERSISTENT => PHP_SAPI !== 'cli']);
        $lock = new DatabaseMutex(str_contains($this->label, 'Closure') ? fn (): \PDO => $pdo : $pdo, $this->name);
        return match (true) {
            str_contains($this->label, 'shared') => $lock->shared()->synchronized(...),
            str_contains($this->label, 'isHeld') => static fn (callable $code): mixed => $lock->synchronized(
                static fn (Guard $guard): mixed => $guard->isHeld() ? $code() : null,
            ),
            str_starts_with($this->label, 'DatabaseMutex') => $lock->synchronized(...),
            default => Peers::database($this->label, $pdo, $this->name),
        };
    }

    private function eachTime(Closure $make): Closure
    {
        return fn (callable $code): mixed => $make($this->name)->synchronized($code);
    }
}
