<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\DatabaseMutex;
use Baton\Fallback\PlainLock;
use Baton\FlockMutex;
use Baton\Lock;
use Baton\Monitor;
use Baton\Mutex;
use Baton\RedisMutex;
use Baton\Status;

/**
 * A bridge's lock. It refuses a transaction that would read old rows, and lasts until any other ends.
 *
 * @phpstan-import-type Shape from Spec
 */
final class TransactionalLock extends Decorator
{
    /**
     * @param list<Shape>|null $specs
     * @param bool $lasts Whether it is held until the transaction ends.
     */
    public function __construct(
        Lock $lock,
        ?array $specs,
        private readonly Transactions $transactions,
        private readonly bool $lasts,
    ) {
        parent::__construct($lock, $specs);
    }

    public static function unwrap(Lock $lock): Lock
    {
        return $lock instanceof self ? $lock->lock : $lock;
    }

    public function shared(): self
    {
        return $this->with($this->lock->shared(), $this->specs === null ? null : Spec::make($this->specs, 'shared'));
    }

    public function wide(): self
    {
        return $this->with($this->single('wide')->wide(), Spec::make($this->specs ?? [], 'wide'));
    }

    public function status(): Status
    {
        return $this->single('status')->status();
    }

    /** @internal */
    public function takenBy(string $taker): self
    {
        return $this->with(Monitor::takenBy($this->lock, $taker), $this->specs);
    }

    /** The caller then re-enters the hold that the transaction keeps. */
    protected function enter(?float $timeout): void
    {
        $this->transactions->releaseEnded();
        $open = $this->transactions->open();
        if ($open === []) {
            return;
        }
        $unsure = $this->transactions->refuseOldSnapshot($open, $this->specs, Monitor::holds($this->lock));
        if ($this->lasts) {
            $guard = $this->lock->acquire($timeout);
            $this->transactions->refuseStoredReads($unsure, $this->specs);
            $this->transactions->keep($open, $guard);
        }
    }

    /** @param list<Shape>|null $specs */
    private function with(Lock $lock, ?array $specs): self
    {
        return new self($lock, $specs, $this->transactions, $this->lasts);
    }

    private function single(string $method): Mutex|RedisMutex|FlockMutex|DatabaseMutex|PlainLock
    {
        /** @var Mutex|RedisMutex|FlockMutex|DatabaseMutex|PlainLock */
        return method_exists($this->lock, 'status') ? $this->lock : throw self::notSingle($method);
    }
}
