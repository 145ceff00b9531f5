<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Guard;
use Baton\Lock;
use Baton\LockLostException;

/** @internal Keeps locks until the database transactions in which they were taken have ended. */
abstract class Transactions
{
    /** @var array<string, list<Guard>> Grouped by the connections that were open, so that a look is cheap. */
    private array $guards = [];
    /** @var array<string, list<object>> The connections that each group still waits for. */
    private array $awaited = [];

    /**
     * Runs $code in a transaction.
     *
     * @template T
     * @param \Closure(): T $code
     * @return T
     */
    abstract public function run(\Closure $code, ?string $connection): mixed;

    /** @return array<object> The connections that the application has made. */
    abstract protected function connections(): array;

    abstract protected function isOpen(object $connection): bool;

    /** @return list<object> The connections that are in a transaction. */
    public function open(): array
    {
        return array_values(array_filter($this->connections(), $this->isOpen(...)));
    }

    public function holdIfOpen(Lock $lock, ?float $timeout): void
    {
        $this->releaseEnded();
        $open = $this->open();
        if ($open !== []) {
            $guard = $lock->acquire($timeout);
            $group = '#' . implode(',', array_map(spl_object_id(...), $open));
            $this->guards[$group][] = $guard;
            $this->awaited[$group] = $open;
        }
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
}
