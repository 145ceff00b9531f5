<?php

declare(strict_types=1);

namespace Baton\Fallback;

use Baton\LockLostException;

/** @internal Baton\Guard where there is no extension. */
final class FreeGuard
{
    private static int $lastFence = 0;
    private ?int $fence;

    public function __construct()
    {
        $this->fence = ++self::$lastFence;
    }

    public function release(): void
    {
        $this->fence = null;
    }

    public function isHeld(): bool
    {
        return $this->fence !== null;
    }

    public function assertHeld(): void
    {
        if (!$this->isHeld()) {
            throw new LockLostException('The Guard has ended.');
        }
    }

    public function fence(): int
    {
        return $this->fence ?? throw new \LogicException('The Guard has ended.');
    }
}
