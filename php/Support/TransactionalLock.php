<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Lock;
use Baton\Mutex;
use Baton\RedisMutex;
use Baton\Status;

/** A bridge's lock. Taken inside a database transaction, it stays held until that transaction ends. */
final class TransactionalLock extends Decorator
{
    public function __construct(Lock $lock, private readonly Transactions $transactions)
    {
        parent::__construct($lock);
    }

    public static function unwrap(Lock $lock): Lock
    {
        return $lock instanceof self ? $lock->lock : $lock;
    }

    public function shared(): self
    {
        return new self($this->lock->shared(), $this->transactions);
    }

    public function wide(): self
    {
        return new self($this->named('wide')->wide(), $this->transactions);
    }

    public function status(): Status
    {
        return $this->named('status')->status();
    }

    /** The caller then re-enters the hold that the transaction keeps. */
    protected function enter(?float $timeout): void
    {
        $this->transactions->holdIfOpen($this->lock, $timeout);
    }

    private function named(string $method): Mutex|RedisMutex
    {
        return $this->lock instanceof Mutex || $this->lock instanceof RedisMutex
            ? $this->lock
            : throw new \LogicException("Only a single lock of the local or the redis driver has $method().");
    }
}
