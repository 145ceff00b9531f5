<?php

declare(strict_types=1);

namespace Baton\Fallback;

use Baton\LockLostException;

/** @internal Baton\Guard where there is no extension. */
final class FreeGuard
{
    private static int $lastFence = 0;
    private ?int $fence;
    /** @var list<string> The calls of acquire() that made it. */
    private array $origins = [];

    public function __construct()
    {
        $this->fence = ++self::$lastFence;
    }

    /** PHP code cannot see statements, so this goes by lines. */
    public function mustBeKept(): self
    {
        $trace = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS);
        for ($at = 1; ($trace[$at]['function'] ?? null) === 'acquire'; $at++) {
            $this->origins[] = self::place(array_slice($trace, $at));
        }
        return $this;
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

    public function __destruct()
    {
        // Only the newest, since a loop that assigns a Guard destroys the one before on that line.
        $isWatched = $this->fence === self::$lastFence;
        if ($isWatched && in_array(self::place(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS)), $this->origins, true)) {
            throw new \LogicException(
                'The Guard that acquire() returns must be kept in a variable, or the lock is released at once.',
            );
        }
    }

    /** @param array<mixed> $trace */
    private static function place(array $trace): string
    {
        /** @var array{file?: string, line?: int} $call */
        $call = $trace[0] ?? [];
        return serialize([$call['file'] ?? null, $call['line'] ?? null, count($trace)]);
    }
}
