<?php

declare(strict_types=1);

namespace Baton\Testing;

use Baton\Lock;
use Baton\Locks;
use Baton\Support\Text;
use Baton\TimeoutException;

/** Locks for an application's tests: they exclude nobody, never wait, and need no extension. */
final class FakeLocks extends Locks
{
    /** @var array<array-key, string> */
    private array $busy = [];
    /** @var list<array{name: string, shared: bool, wide: bool}> */
    private array $taken = [];

    public function lock(string $name, ?float $timeout = null, int $permits = 1, ?int $maxWaiters = null): FakeLock
    {
        if ($name === '' || strlen($name) > 1024) {
            throw new \ValueError('A lock name must be 1 to 1,024 bytes long.');
        }
        return new FakeLock($this, [['name' => $name, 'shared' => false, 'wide' => false]]);
    }

    public function wide(string $name, ?float $timeout = null): FakeLock
    {
        return $this->lock($name)->wide();
    }

    public function all(Lock ...$locks): FakeLock
    {
        $claims = [];
        foreach ($locks as $lock) {
            if (!$lock instanceof FakeLock) {
                throw new \InvalidArgumentException('A fake cannot take a real lock. Make all locks through Locks.');
            }
            $claims = [...$claims, ...$lock->claims];
        }
        return $claims === [] ? throw new \ValueError('all() needs at least one lock.') : new FakeLock($this, $claims);
    }

    public function statuses(): array
    {
        return [];
    }

    /** From now on somebody else holds these names, and every wait for them times out at once. */
    public function busy(string ...$names): self
    {
        $this->busy += array_combine($names, $names);
        return $this;
    }

    public function free(string ...$names): self
    {
        $this->busy = array_diff($this->busy, $names);
        return $this;
    }

    /** @return list<string> The names that were taken, in order, once for each time. */
    public function locked(): array
    {
        return array_column($this->taken, 'name');
    }

    /** Null stands for any number of times but 0, and for either mode. */
    public function assertLocked(string $name, ?int $times = null, ?bool $shared = null, ?bool $wide = null): void
    {
        $count = 0;
        foreach ($this->taken as $claim) {
            $wanted = ['name' => $name, 'shared' => $shared ?? $claim['shared'], 'wide' => $wide ?? $claim['wide']];
            $count += (int) ($claim === $wanted);
        }
        $this->assert($times === null ? $count > 0 : $count === $times, sprintf(
            'Expected %s to be locked%s %s, but that happened %d times.',
            Text::quote($name),
            ($shared ?? $wide) === null ? '' : ' in that mode',
            $times === null ? 'at least once' : "$times times",
            $count,
        ));
    }

    public function assertNotLocked(string $name): void
    {
        $this->assertLocked($name, 0);
    }

    public function assertNothingLocked(): void
    {
        $this->assert($this->taken === [], 'Expected nothing to be locked.');
    }

    /**
     * @internal For FakeLock.
     * @param list<array{name: string, shared: bool, wide: bool}> $claims
     */
    public function enter(array $claims): void
    {
        foreach ($claims as ['name' => $name, 'wide' => $wide]) {
            foreach ($this->busy as $busy) {
                if ($busy === $name || ($wide && str_starts_with($busy, "$name:"))) {
                    $quoted = Text::quote($busy);
                    throw new TimeoutException("Timed out waiting for $quoted: the test made it busy.");
                }
            }
        }
        array_push($this->taken, ...$claims);
    }

    /** Through PHPUnit where there is one, so that it counts as an assertion. */
    private function assert(bool $holds, string $message): void
    {
        $message .= ' Locked: ' . Text::quoteAll($this->locked()) . '.';
        if (class_exists(\PHPUnit\Framework\Assert::class)) {
            \PHPUnit\Framework\Assert::assertTrue($holds, $message);
        } elseif (!$holds) {
            throw new \AssertionError($message);
        }
    }
}
