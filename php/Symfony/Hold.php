<?php

declare(strict_types=1);

namespace Baton\Symfony;

use Baton\AcquireException;
use Baton\Guard;
use Baton\Lock;
use Baton\LockLostException;

/**
 * @internal What one Key holds.
 *
 * Symfony turns a read lock into a write lock and back, and Baton can only release one and take
 * the other. So a writer holds a second lock, the gate, which keeps other writers out of that gap.
 */
final class Hold
{
    private ?Guard $resource = null;
    private ?Guard $gate = null;

    public function __construct(private readonly Lock $lock, private readonly Lock $gateLock)
    {
    }

    /** @param float $timeout Seconds. */
    public function write(float $timeout): void
    {
        $wasReading = $this->resource !== null && $this->isHeld();
        if ($this->gate !== null) {
            return;
        }
        $start = hrtime(true);
        // Whoever has the gate waits for the readers, so a reader must not wait for the gate.
        $gate = $this->gateLock->acquire($wasReading ? 0.0 : $timeout);
        if ($wasReading) {
            $this->release();
        }
        try {
            $left = max(0.0, $timeout - (hrtime(true) - $start) / 1e9);
            $this->resource = $this->lock->acquire($left);
        } catch (AcquireException $refusal) {
            if ($wasReading) {
                $this->readAgain();
            }
            throw $refusal;
        }
        // Until here, an exception releases the gate by destroying its Guard.
        $this->gate = $gate;
    }

    /** @param float $timeout Seconds. */
    public function read(float $timeout): void
    {
        if (!$this->isHeld()) {
            $this->resource = $this->lock->shared()->acquire($timeout);
        } elseif ($this->gate !== null) {
            [$gate, $this->gate] = [$this->gate, null];
            try {
                $this->release();
                $this->readAgain();
            } finally {
                $gate->release();
            }
        }
    }

    /** Forgets a hold that is lost, since this answer has told of it. */
    public function isHeld(): bool
    {
        if ($this->resource?->isHeld() === true) {
            return true;
        }
        try {
            $this->release();
        } catch (LockLostException) {
            return false;
        }
        return false;
    }

    /** @throws LockLostException */
    public function release(): void
    {
        $resource = $this->resource;
        $gate = $this->gate;
        $this->resource = $this->gate = null;
        try {
            $resource?->release();
        } finally {
            $gate?->release();
        }
    }

    /** Behind the gate, this fails only in an outage or for a writer that does not use the store. */
    private function readAgain(): void
    {
        try {
            $this->resource = $this->lock->shared()->acquire(0.0);
        } catch (AcquireException $cause) {
            throw new LockLostException("The lock was lost while it changed mode. {$cause->getMessage()}", 0, $cause);
        }
    }
}
