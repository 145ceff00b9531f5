<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Guard;
use Baton\LockLostException;
use Baton\Monitor;

/**
 * @internal A framework's database: keeps locks until the transactions in which they were taken have ended.
 *
 * @phpstan-import-type Shape from Spec
 */
abstract class Transactions
{
    /** The connection that the application has chosen for its locks, and so for their transactions. */
    public ?string $chosen = null;
    /** @var array<string, list<Guard>> Grouped by the connections that were open, so that a look is cheap. */
    private array $guards = [];
    /** @var array<string, list<object>> The connections that each group still waits for. */
    private array $awaited = [];

    /**
     * Runs $code in a transaction, again after a deadlock, up to $attempts times.
     *
     * @template T
     * @param \Closure(): T $code
     * @return T
     */
    abstract public function run(\Closure $code, ?string $connection, int $attempts): mixed;

    /** The PDO on which that connection writes. It connects, also anew if no transaction is lost by that. */
    abstract protected function connect(string $connection): \PDO;

    /** @return array<object> The connections that the application has made. */
    abstract protected function connections(): array;

    abstract protected function isOpen(object $connection): bool;

    /** The one that writes, if it is connected. */
    abstract protected function pdo(object $connection): ?\PDO;

    /**
     * The setting `connection` of the database driver.
     *
     * @return \Closure(): \PDO
     */
    public function lockOn(?string $chosen, string $otherwise): \Closure
    {
        $this->chosen = $chosen;
        return fn (): \PDO => $this->connect($chosen ?? $otherwise);
    }

    /** @return list<object> The connections that are in a transaction. */
    public function open(): array
    {
        return array_values(array_filter($this->connections(), $this->isOpen(...)));
    }

    /**
     * For a lock that is about to be taken.
     *
     * @param list<object> $open
     * @param list<Shape>|null $specs
     * @param bool $isReentry The caller holds all of it, so nobody else has changed its rows.
     * @return list<object> Those connections that are yet to be checked for stored code.
     */
    public function refuseOldSnapshot(#[\SensitiveParameter] array $open, ?array $specs, bool $isReentry): array
    {
        $guardsRows = $specs === null || in_array(true, array_column($specs, 'guardsRows'), true);
        $passed = [];
        foreach ($open as $connection) {
            [$snapshot, $pdo] = [Snapshot::of($connection), $this->pdo($connection)];
            if (!$guardsRows) {
                $snapshot->exempt($isReentry ? [] : $specs);
            } elseif ($pdo !== null && (!$isReentry || $snapshot->hasExempted($specs))) {
                $why = $snapshot->level === 0 ? 'Baton does not follow, so it may have read' : 'has already read';
                $passed[] = $snapshot->isFixed($pdo) ? throw self::tooLate($specs, $why) : $connection;
            }
        }
        return $passed;
    }

    /**
     * For a lock that has just been taken.
     *
     * @param list<object> $connections
     * @param list<Shape>|null $specs
     */
    public function refuseStoredReads(#[\SensitiveParameter] array $connections, ?array $specs): void
    {
        foreach ($connections as $connection) {
            $pdo = $this->pdo($connection);
            if ($pdo !== null && Snapshot::of($connection)->isFixedByStoredCode($pdo)) {
                throw self::tooLate($specs, 'has written, and may have read through a trigger or a function');
            }
        }
    }

    /** @param list<object> $open */
    public function keep(#[\SensitiveParameter] array $open, Guard $guard): void
    {
        $group = '#' . implode(',', array_map(spl_object_id(...), $open));
        $this->guards[$group][] = $guard;
        $this->awaited[$group] = $open;
    }

    /** @return list<Guard> Those that wait for this connection. */
    public function guardsOf(object $connection): array
    {
        $guards = [];
        foreach ($this->awaited as $group => $connections) {
            if (in_array($connection, $connections, true)) {
                $guards = [...$guards, ...$this->guards[$group]];
            }
        }
        return $guards;
    }

    /**
     * For the moment before a commit.
     *
     * @throws LockLostException
     */
    public function assertHeld(object $connection): void
    {
        foreach ($this->guardsOf($connection) as $guard) {
            $guard->assertHeld();
        }
    }

    /**
     * Releases the locks whose transactions have all ended.
     *
     * @param bool $committed Only a commit makes a loss an exception. It is an alert in any case.
     * @throws LockLostException
     */
    public function releaseEnded(bool $committed = false): void
    {
        $ended = [];
        foreach ($this->awaited as $group => $connections) {
            $this->awaited[$group] = array_values(array_filter($connections, $this->isOpen(...)));
            if ($this->awaited[$group] === []) {
                $ended = [...$ended, ...$this->guards[$group]];
                unset($this->awaited[$group], $this->guards[$group]);
            }
        }
        // Apart from the loop above, since a release can alert, and a logger can query.
        $loss = null;
        foreach ($ended as $guard) {
            try {
                $guard->release();
            } catch (LockLostException $lost) {
                $loss ??= $lost;
            }
        }
        if ($loss !== null && $committed) {
            throw $loss;
        }
    }

    /** A PDO goes on reporting the transaction of a connection that it has lost. On PostgreSQL it invents one. */
    protected function isInTransaction(object $connection): bool
    {
        $pdo = $this->pdo($connection);
        return $pdo?->inTransaction() === true && !(extension_loaded('baton') && Monitor::isCut($pdo));
    }

    /** @return array{} The connections have passwords. */
    public function __debugInfo(): array
    {
        return [];
    }

    /** @param list<Shape>|null $specs */
    private static function tooLate(?array $specs, string $why): \LogicException
    {
        return new \LogicException(sprintf(
            'Cannot lock %s: a database transaction is open that %s, and it would go on seeing the rows as they were '
            . 'before the lock. Take the lock first, as Baton::transaction() does. For a lock that guards no rows, '
            . 'pass guardsRows: false.',
            $specs === null ? 'here' : Text::quoteAll(array_column(array_slice($specs, 0, 5), 'name')),
            $why,
        ));
    }
}
