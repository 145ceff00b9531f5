<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Monitor;
use Baton\Support\Snapshot;
use Baton\Support\Text;
use Baton\Support\Transactions;
use think\Container;
use think\db\exception\PDOException;
use think\db\PDOConnection;

/** @internal Asks PDO about ThinkPHP's transactions, so that it sees those of any connector. */
final class DatabaseTransactions extends Transactions
{
    /** A deadlock or a failure to serialize; MySQL's lock wait timeout and changed record; a locked SQLite. */
    private const DEADLOCK = '/^SQLSTATE\[(40001|40P01)\]|^SQLSTATE\[HY000\]: General error: (1205|1020|5|6) /';

    /** Null in an application without the service. */
    public static function current(): ?self
    {
        $app = Container::getInstance();
        return $app->exists(self::class) ? $app->get(self::class) : null;
    }

    public function run(\Closure $code, ?string $connection, int $attempts): mixed
    {
        $database = Container::getInstance()->make('db')->connect($connection);
        // A deadlock ends the outer transaction too, which only its own code can repeat.
        for ($left = $this->isOpen($database) ? 1 : $attempts; true; $left--) {
            try {
                return $database->transaction($code);
            } catch (\PDOException | PDOException $failure) {
                if ($left === 1 || preg_match(self::DEADLOCK, $failure->getMessage()) !== 1) {
                    throw $failure;
                }
            }
        }
    }

    protected function connect(string $connection): \PDO
    {
        $database = Container::getInstance()->make('db')->connect($connection);
        $config = $database->getConfig();
        if (!$database instanceof PDOConnection || self::hasSeveralPrimaries($config)) {
            throw new \LogicException(sprintf(
                'The connection %s does not write to one SQL server, so it cannot hold locks. Use the redis driver.',
                Text::quote($connection),
            ));
        }
        // Only a protected method picks the link that writes.
        return (function (): \PDO {
            $this->initConnect(true);
            if ($this->transTimes === 0 && Monitor::isCut($this->linkID)) {
                $this->close()->initConnect(true);
            }
            return $this->linkID;
        })->call($database);
    }

    /** @param array<array-key, mixed> $config */
    private static function hasSeveralPrimaries(#[\SensitiveParameter] array $config): bool
    {
        $hosts = is_array($config['hostname'] ?? '') ? $config['hostname'] : explode(',', $config['hostname'] ?? '');
        return !empty($config['deploy']) && (empty($config['rw_separate']) ? count($hosts) : $config['master_num']) > 1;
    }

    protected function connections(): array
    {
        $app = Container::getInstance();
        return $app->exists('db') ? $app->make('db')->getInstance() : [];
    }

    protected function isOpen(object $connection): bool
    {
        return $this->isInTransaction($connection) && !Snapshot::of($connection)->isLost;
    }

    protected function pdo(object $connection): ?\PDO
    {
        return ($connection instanceof PDOConnection ? $connection->getPdo() : null) ?: null;
    }
}
