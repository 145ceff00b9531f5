<?php

declare(strict_types=1);

namespace Baton\Fallback;

use Baton\ConflictException;
use Baton\DeadlockException;
use Baton\DoubleCheck;
use Baton\Guard;
use Baton\Lock;
use Baton\Support\Text;
use Baton\TimeoutException;

/** @internal The lock of the flock driver and of the fake where there is no extension. */
final class PlainLock implements Lock
{
    /** Seconds. flock() has no timeout, so a waiter polls, and the more seldom the longer it has waited. */
    private const SHORTEST_PAUSE = 0.0005;
    private const LONGEST_PAUSE = 0.02;
    private const DEFAULT_TIMEOUT = 30.0;
    private const MOST_PERMITS = 1_000_000;

    /** @var (\Closure(float): mixed)|null From suspendWith(). */
    public static ?\Closure $sleep = null;

    /** @param list<PlainClaim> $claims */
    private function __construct(
        private readonly array $claims,
        private readonly float $timeout,
        private readonly bool $isReentrant = true,
    ) {
        // A type check loads no class, and these names are aliases that have to be loaded.
        if (!class_exists(Guard::class) || !class_exists(DoubleCheck::class)) {
            throw MissingExtension::error();
        }
    }

    /** @param string|null $directory With null it excludes nobody. */
    public static function inDirectory(?string $directory, string $name, ?float $timeout = null, int $permits = 1): self
    {
        if ($permits < 1 || $permits > self::MOST_PERMITS) {
            throw new \ValueError('A lock has 1 to 1,000,000 permits.');
        }
        $directory = $directory === null ? null : (realpath($directory) ?: $directory);
        $claim = new PlainClaim($directory, $name, $permits);
        return new self([$claim], self::seconds($timeout ?? self::DEFAULT_TIMEOUT));
    }

    public static function all(self ...$locks): self
    {
        $claims = array_merge(...array_map(static fn (self $lock): array => $lock->claims, array_values($locks)));
        return new self($claims, min([INF, ...array_map(static fn (self $lock): float => $lock->timeout, $locks)]));
    }

    /** @return \Closure(PlainGuard): mixed It passes the Guard on if $code requires an argument. */
    public static function callback(callable $code): \Closure
    {
        $function = new \ReflectionFunction($code(...));
        if ($function->isGenerator()) {
            throw new \ValueError('The body of a generator would run after the release.');
        }
        $wantsGuard = $function->getNumberOfRequiredParameters() > 0;
        return static fn (PlainGuard $guard): mixed => $wantsGuard ? $code($guard) : $code();
    }

    /**
     * @template T
     * @param (callable(): T)|(callable(Guard): T) $code
     * @return T
     */
    public function synchronized(callable $code, ?float $timeout = null): mixed
    {
        /** @var T */
        return self::run(self::callback($code), $this->take($timeout) ?? throw $this->timedOut($timeout));
    }

    public function trySynchronized(callable $code, ?callable $otherwise = null): mixed
    {
        [$run, $guard] = [self::callback($code), $this->take(0.0)];
        // @mago-expect analysis:mixed-return-statement It is what $code returns.
        return $guard === null ? ($otherwise === null ? null : $otherwise()) : self::run($run, $guard);
    }

    public function acquire(?float $timeout = null): Guard
    {
        // @mago-expect analysis:invalid-return-statement Guard is an alias of it here.
        return ($this->take($timeout) ?? throw $this->timedOut($timeout))->mustBeKept();
    }

    public function check(callable $check): DoubleCheck
    {
        // @mago-expect analysis:invalid-return-statement DoubleCheck is an alias of it here.
        return new PlainCheck($this, $check(...));
    }

    public function optimistic(callable $attempt, int $tries = 3): mixed
    {
        for (; $tries > 0; $tries--) {
            try {
                return $attempt();
            } catch (ConflictException) {
                continue;
            }
        }
        $start = self::now();
        return $this->synchronized(function () use ($attempt, $start): mixed {
            while (true) {
                try {
                    return $attempt();
                } catch (ConflictException $conflict) {
                    // A fake must not keep a test waiting.
                    $timeout = ($this->claims[0] ?? null)?->directory === null ? 0.1 : $this->timeout;
                    if (!self::pause($start, $timeout)) {
                        throw new TimeoutException('Timed out: every attempt ended in a conflict.', 0, $conflict);
                    }
                }
            }
        });
    }

    public function shared(): self
    {
        return $this->change('shared', static fn (PlainClaim $it): PlainClaim
            => new PlainClaim($it->directory, $it->name, PlainClaim::SHARED, $it->isWide));
    }

    public function wide(): self
    {
        return $this->change('wide', static fn (PlainClaim $it): PlainClaim
            => new PlainClaim($it->directory, $it->name, $it->mode, true));
    }

    public function status(): never
    {
        throw new \LogicException('The flock driver has no status(). Use the local or the redis driver.');
    }

    public function nonReentrant(): self
    {
        return new self($this->claims, $this->timeout, false);
    }

    public function isHeldByCaller(): bool
    {
        try {
            $isLacking = static fn (PlainClaim $claim): bool => Hold::covering($claim, Hold::caller()) === null;
            return array_filter($this->claims, $isLacking) === [];
        } catch (DeadlockException) {
            return false;
        }
    }

    /** Whether a holder in this process, in any Fiber, is in its way. */
    public function isHeldHere(): bool
    {
        return array_filter($this->claims, Hold::block(...)) !== [];
    }

    /** Null if time runs out. */
    private function take(?float $timeout): ?PlainGuard
    {
        [$start, $timeout] = [self::now(), self::seconds($timeout ?? $this->timeout)];
        [$owner, $holds, $lacking] = [$this->isReentrant ? Hold::caller() : new \stdClass(), [], []];
        foreach ($this->claims as $claim) {
            $hold = Hold::covering($claim, $owner);
            $hold === null ? $lacking[] = $claim : $holds[] = $hold;
        }
        // Other code may release what it re-enters while it waits for the rest.
        $meanwhile = new PlainGuard($holds);
        try {
            $files = $this->wait($lacking, $start, $timeout);
            return $files === null ? null : new PlainGuard([...$holds, new Hold($lacking, $owner, $files)]);
        } finally {
            $meanwhile->release();
        }
    }

    /** @param list<PlainClaim> $lacking */
    private function wait(array $lacking, float $start, float $timeout): ?Files
    {
        $blocked = '';
        while (true) {
            $files = Files::tryToTake($lacking, $blocked);
            if ($files !== null) {
                return $files;
            }
            if ($timeout > 0 && !self::canSuspend() && array_filter($lacking, Hold::block(...)) !== []) {
                throw new DeadlockException(
                    "Cannot lock {$this->label()}: another Fiber or call of this thread holds it, and cannot go on "
                    . 'while this one blocks. With Baton\suspendWith(), Fibers take turns.',
                );
            }
            if (!self::pause($start, $timeout)) {
                return null;
            }
        }
    }

    /** @param \Closure(PlainGuard): mixed $code */
    private static function run(\Closure $code, PlainGuard $guard): mixed
    {
        [$results, $thrown] = [[], null];
        try {
            $results[] = $code($guard);
            return $results[0];
        } catch (\Throwable $thrown) {
            throw $thrown;
        } finally {
            $guard->finish($results[0] ?? null, $thrown);
        }
    }

    /** False if time is up. */
    private static function pause(float $start, float $timeout): bool
    {
        $waited = self::now() - $start;
        $seconds = min($timeout - $waited, self::LONGEST_PAUSE, max(self::SHORTEST_PAUSE, $waited / 16));
        if ($seconds <= 0) {
            return false;
        }
        $sleep = self::canSuspend() ? self::$sleep : null;
        $sleep === null ? usleep(max(1, (int) ($seconds * 1e6))) : $sleep($seconds);
        return true;
    }

    private static function canSuspend(): bool
    {
        return self::$sleep !== null && \Fiber::getCurrent() !== null;
    }

    private static function now(): float
    {
        return hrtime(true) / 1e9;
    }

    private static function seconds(float $timeout): float
    {
        return $timeout >= 0 ? $timeout : throw new \ValueError('The argument ($timeout) must be 0 or more seconds.');
    }

    /** @param \Closure(PlainClaim): PlainClaim $change */
    private function change(string $method, \Closure $change): self
    {
        if (max([1, ...array_column($this->claims, 'mode')]) > 1) {
            throw new \LogicException("$method() cannot be used with several permits.");
        }
        return new self(array_map($change, $this->claims), $this->timeout, $this->isReentrant);
    }

    private function label(): string
    {
        $shown = array_slice($this->claims, 0, 5);
        return Text::quoteAll(array_map(static fn (PlainClaim $claim): string => $claim->name, $shown));
    }

    private function timedOut(?float $timeout): TimeoutException
    {
        $timeout ??= $this->timeout;
        return new TimeoutException("Timed out after $timeout s waiting for {$this->label()}.");
    }
}
