<?php

declare(strict_types=1);

namespace BatonBench;

use Closure;

/** Other lock libraries, each set up as its own docs advise, as functions that run code under a lock. */
final class Peers
{
    /** php-lock's timeout is also its lease, so it must outlast any wait. */
    private const SECONDS = 60;

    public static function load(): void
    {
        foreach (['Malkusch/Lock', 'Symfony/Component/Lock'] as $library) {
            require_once "/usr/share/php/$library/autoload.php";
        }
    }

    public static function redis(string $peer, int $port, string $name, int $ttl = self::SECONDS): Closure
    {
        self::load();
        $redis = new \Redis();
        PHP_SAPI === 'cli' ? $redis->connect('127.0.0.1', $port) : $redis->pconnect('127.0.0.1', $port);
        return match ($peer) {
            'php-lock' => ( new \malkusch\lock\mutex\PHPRedisMutex([$redis], $name, $ttl) )->synchronized(...),
            'Symfony' => self::symfony(new \Symfony\Component\Lock\Store\RedisStore($redis), $name),
            'Laravel' => self::laravel($port, $name, ttl: $ttl),
            default => self::setNx($redis, $name),
        };
    }

    public static function database(string $peer, \PDO $pdo, string $name): Closure
    {
        $isMySql = $pdo->getAttribute(\PDO::ATTR_DRIVER_NAME) === 'mysql';
        if (str_starts_with($peer, 'php-lock')) {
            return $isMySql
                ? (new \malkusch\lock\mutex\MySQLMutex($pdo, $name, self::SECONDS))->synchronized(...)
                : (new \malkusch\lock\mutex\PgAdvisoryLockMutex($pdo, $name))->synchronized(...);
        }
        require_once '/usr/share/php/Illuminate/autoload.php';
        $class = 'Illuminate\Database\\' . ($isMySql ? 'MySql' : 'Postgres') . 'Connection';
        $connection = new $class($pdo);
        return static fn (callable $code): mixed => (new PatientLock($connection, 'cache_locks', $name, self::SECONDS))
            ->block(self::SECONDS, $code);
    }

    public static function local(string $peer, string $path): Closure
    {
        self::load();
        $file = fopen($path, 'c') ?: throw new \RuntimeException("Cannot open $path");
        return match ($peer) {
            'php-lock' => ( new \malkusch\lock\mutex\FlockMutex($file) )->synchronized(...),
            'php-lock, timed' => ( new \malkusch\lock\mutex\FlockMutex($file, self::SECONDS) )->synchronized(...),
            'Symfony' => self::symfony(new \Symfony\Component\Lock\Store\FlockStore(dirname($path)), basename($path)),
            'sysvsem' => self::semaphore($path),
            'sync' => self::around(new \SyncMutex('baton-bench')),
            default => static function (callable $code) use ($file): void {
                flock($file, LOCK_EX);
                $code();
                flock($file, LOCK_UN);
            },
        };
    }

    public static function symfony(\Symfony\Component\Lock\PersistingStoreInterface $store, string $name): Closure
    {
        $lock = ( new \Symfony\Component\Lock\LockFactory($store) )->createLock($name);
        return static function (callable $code) use ($lock): void {
            $lock->acquire(true);
            try {
                $code();
            } finally {
                $lock->release();
            }
        };
    }

    /** Cache::lock() on as little of an application as it needs. */
    public static function laravel(int $port, string $name, bool $bridged = false, int $ttl = self::SECONDS): Closure
    {
        require_once '/usr/share/php/Illuminate/autoload.php';
        $connections = ['default' => ['host' => '127.0.0.1', 'port' => $port]];
        $app = \Illuminate\Container\Container::getInstance();
        $app->instance('config', new \Illuminate\Config\Repository(['database' => ['redis' => $connections]]));
        $redis = new \Illuminate\Redis\RedisManager($app, 'phpredis', $connections);
        $store = $bridged ? new \Baton\Laravel\LeaseStore($redis) : new \Illuminate\Cache\RedisStore($redis);
        return static fn (callable $code): mixed => $store->lock($name, $ttl)->block(self::SECONDS, $code);
    }

    /** A session in Redis, under Baton's lock or under that of phpredis, which polls every so many milliseconds. */
    public static function session(int $port, \Baton\Locks|int $locking): Closure
    {
        ini_set('session.save_handler', 'redis');
        ini_set('session.save_path', "tcp://127.0.0.1:$port?persistent=1");
        if (is_int($locking)) {
            // By default it soon gives up, and goes on without the lock.
            $settings = ['locking_enabled' => 1, 'lock_retries' => -1, 'lock_expire' => self::SECONDS];
            foreach ($settings + ['lock_wait_time' => 1000 * $locking] as $name => $value) {
                ini_set("redis.session.$name", $value);
            }
        } else {
            session_set_save_handler(new \Baton\Session\LockingHandler(new \SessionHandler(), $locking));
        }
        return static function (callable $code): void {
            session_id('buyer');
            session_start();
            $code();
            $_SESSION['count'] = ($_SESSION['count'] ?? 0) + 1;
            session_write_close();
        };
    }

    public static function swoole(): Closure
    {
        return self::around(new \Swoole\Lock(SWOOLE_MUTEX));
    }

    private static function around(\Swoole\Lock|\SyncMutex $lock): Closure
    {
        return static function (callable $code) use ($lock): void {
            $lock->lock();
            $code();
            $lock->unlock();
        };
    }

    private static function setNx(\Redis $redis, string $name): Closure
    {
        $release = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
        return static function (callable $code) use ($redis, $name, $release): void {
            for ($token = bin2hex(random_bytes(16)); !$redis->set($name, $token, ['nx', 'ex' => self::SECONDS]);) {
                usleep(1000);
            }
            $code();
            $redis->eval($release, [$name, $token], 1);
        };
    }

    private static function semaphore(string $path): Closure
    {
        $semaphore = sem_get(ftok($path, 'b')) ?: throw new \RuntimeException('No semaphore');
        return static function (callable $code) use ($semaphore): void {
            sem_acquire($semaphore);
            $code();
            sem_release($semaphore);
        };
    }
}
