<?php

declare(strict_types=1);

namespace Baton\Testing;

use Baton\Fallback\PlainLock;
use Baton\Monitor;
use Baton\Mutex;
use Baton\Status;
use Baton\Support\Decorator;
use Baton\Support\Spec;

/**
 * A lock from FakeLocks. It is free unless the test has made one of its names busy.
 *
 * @phpstan-import-type Shape from Spec
 */
final class FakeLock extends Decorator
{
    private readonly Mutex|PlainLock $hold;

    /** @param list<Shape> $claims */
    public function __construct(
        private readonly FakeLocks $locks,
        private readonly array $claims,
        private readonly bool $isSingle = true,
    ) {
        // Only the extension can make its Guard, so it gets a name that nobody else has.
        $name = 'fake:' . bin2hex(random_bytes(16));
        $this->hold = extension_loaded('baton') ? new Mutex($name) : PlainLock::inDirectory(null, $name);
        parent::__construct($this->hold, $claims);
    }

    public function shared(): self
    {
        return $this->make('shared');
    }

    public function wide(): self
    {
        return $this->isSingle ? $this->make('wide') : throw self::notSingle('wide');
    }

    public function status(): Status
    {
        return $this->isSingle ? $this->locks->status($this->claims[0]) : throw self::notSingle('status');
    }

    /** @internal */
    public function takenBy(string $taker): self
    {
        return $this;
    }

    /** @internal */
    public function isHeldByCaller(): bool
    {
        return Monitor::holds($this->hold);
    }

    /** @internal By any Fiber. */
    public function isHeld(): bool
    {
        $hold = $this->hold;
        return $hold instanceof PlainLock
            ? $hold->isHeldHere()
            : Monitor::holds($hold) || $hold->status()->holders !== [];
    }

    protected function enter(?float $timeout): void
    {
        $this->locks->enter($this, $this->hold);
    }

    /** @param 'shared'|'wide' $mode */
    private function make(string $mode): self
    {
        if (max([1, ...array_column($this->claims, 'permits')]) > 1) {
            throw new \LogicException("$mode() cannot be used with several permits.");
        }
        return new self($this->locks, Spec::make($this->claims, $mode), $this->isSingle);
    }
}
