<?php

declare(strict_types=1);

namespace Baton\Fallback;

use Baton\LockLostException;

/** @internal Baton\Guard where there is no extension. */
final class PlainGuard
{
    private const LOST = 'The lock was lost: its file was deleted or replaced, so another process could lock it too.';

    private static int $lastFence = 0;
    private readonly int $fence;
    private readonly int $pid;
    /** @var list<string> The calls of acquire() that made it. */
    private array $origins = [];

    /** @param list<Hold>|null $holds Null once it is released. */
    public function __construct(private ?array $holds)
    {
        $this->fence = self::$lastFence = max(self::$lastFence + 1, (int) (microtime(true) * 1e6));
        $this->pid = (int) getmypid();
        foreach ($holds ?? [] as $hold) {
            $hold->attach($this);
        }
    }

    /** PHP code cannot see statements, so this goes by lines. */
    public function mustBeKept(): self
    {
        $trace = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS);
        // A result that nobody uses is freed inside acquire().
        for ($at = 0; $at === 0 || ($trace[$at]['function'] ?? null) === 'acquire'; $at++) {
            $this->origins[] = self::place(array_slice($trace, $at));
        }
        return $this;
    }

    public function release(): void
    {
        $this->finish(null, null);
    }

    /** Releases, after code that has returned $result or thrown $thrown. */
    public function finish(mixed $result, ?\Throwable $thrown): void
    {
        $isLost = $this->isOwn() && !$this->isHeld();
        foreach ($this->isOwn() ? $this->holds ?? [] : [] as $hold) {
            $hold->detach($this);
        }
        $this->holds = null;
        if ($isLost) {
            throw new class (self::LOST, $thrown, $result) extends LockLostException {
                public function __construct(string $message, ?\Throwable $thrown, private readonly mixed $result)
                {
                    parent::__construct($message, 0, $thrown);
                }

                public function getResult(): mixed
                {
                    return $this->result;
                }
            };
        }
    }

    public function isHeld(): bool
    {
        $isLost = static fn (Hold $hold): bool => !$hold->files->areInPlace();
        return $this->isOwn() && array_filter($this->holds ?? [], $isLost) === [];
    }

    public function assertHeld(): void
    {
        if (!$this->isHeld()) {
            throw new LockLostException($this->isOwn() ? self::LOST : 'The Guard was released.');
        }
    }

    public function fence(): int
    {
        return $this->isOwn() ? $this->fence : throw new \LogicException('The Guard was released.');
    }

    public function __destruct()
    {
        // Only the newest, since a loop that assigns a Guard destroys the one before on that line.
        $isWatched = $this->holds !== null && $this->fence === self::$lastFence;
        if ($isWatched && in_array(self::place(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS)), $this->origins, true)) {
            throw new \LogicException(
                'The Guard that acquire() returns must be kept in a variable, or the lock is released at once.',
            );
        }
    }

    /** Neither released, nor a forked child's copy. */
    private function isOwn(): bool
    {
        return $this->holds !== null && $this->pid === getmypid();
    }

    /** @param array<mixed> $trace */
    private static function place(array $trace): string
    {
        /** @var array{file?: string, line?: int} $call */
        $call = $trace[0] ?? [];
        return serialize([$call['file'] ?? null, $call['line'] ?? null, count($trace)]);
    }
}
