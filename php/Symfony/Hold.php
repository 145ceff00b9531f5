<?php

declare(strict_types=1);

namespace Baton\Symfony;

use Baton\AcquireException;
use Baton\Guard;
use Baton\Lock;
use Baton\LockLostException;
use Baton\Locks;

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

    public function __construct(private readonly Locks $locks, private readonly string $name)
    {
    }

    /** @param float $timeout Seconds. */
    public function write(float $timeout): void
    {
        $wasReading = $this->isHeld();
        if ($this->gate !== null) {
            return;
        }
        $start = hrtime(true);
        // Whoever has the gate waits for the readers, so a reader must not wait for the gate.
        $gate = self::acquire($this->locks->lock("$this->name#writer"), $wasReading ? 0.0 : $timeout);
        $this->release();
        try {
            $left = max(0.0, $timeout - (hrtime(true) - $start) / 1e9);
            $this->resource = self::acquire($this->locks->lock($this->name), $left);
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
            $this->resource = self::acquire($this->locks->lock($this->name)->shared(), $timeout);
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
        [$resource, $gate, $this->resource, $this->gate] = [$this->resource, $this->gate, null, null];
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
            $this->resource = self::acquire($this->locks->lock($this->name)->shared(), 0.0);
        } catch (AcquireException $cause) {
            throw new LockLostException("The lock was lost while it changed mode. {$cause->getMessage()}", 0, $cause);
        }
    }

    /** In a Fiber of its own, which makes it a new owner that re-enters nothing. */
    private static function acquire(Lock $lock, float $timeout): Guard
    {
        $owner = new \Fiber(static fn (): Guard => $lock->acquire($timeout));
        $owner->start();
        if (!$owner->isTerminated()) {
            $owner->throw(new \LogicException(
                'A blocking Symfony lock cannot wait through Baton\suspendWith(). Use Baton\Locks in Fibers.',
            ));
        }
        /** @var Guard */
        return $owner->getReturn();
    }
}
