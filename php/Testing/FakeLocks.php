<?php

declare(strict_types=1);

namespace Baton\Testing;

use Baton\Claim;
use Baton\DeadlockException;
use Baton\Lock;
use Baton\Locks;
use Baton\Status;
use Baton\Support\Secret;
use Baton\Support\Spec;
use Baton\Support\Text;
use Baton\Support\Transactions;
use Baton\TimeoutException;

/**
 * Locks for an application's tests: they exclude nobody, never wait, and need no extension.
 *
 * @phpstan-import-type Shape from Spec
 */
final class FakeLocks extends Locks
{
    /** @var array<array-key, string> */
    private array $busy = [];
    /** @var list<Shape> */
    private array $taken = [];
    /** @var array<int, FakeLock> Those that may still be held. */
    private array $entered = [];
    /** @var list<int> The ids of the connections whose transaction wraps the test. */
    private readonly array $wrapped;

    /** @param array<array-key, mixed> $config */
    public function __construct(#[\SensitiveParameter] array $config = [], ?Transactions $transactions = null)
    {
        // Replaced in the argument itself, which PHP 8.1 would show in a trace.
        $config['url'] = Secret::of($config['url'] ?? null);
        parent::__construct($config, $transactions);
        $this->wrapped = array_map(spl_object_id(...), $transactions?->open() ?? []);
    }

    public function lock(
        string $name,
        ?float $timeout = null,
        int $permits = 1,
        ?int $maxWaiters = null,
        bool $guardsRows = true,
        ?float $maxHold = null,
    ): FakeLock {
        if ($name === '' || strlen($name) > 1024) {
            throw new \ValueError('A lock name must be 1 to 1,024 bytes long.');
        }
        return new FakeLock($this, [Spec::of($name, $timeout, $permits, $maxWaiters, $guardsRows, $maxHold)]);
    }

    public function wide(string $name, ?float $timeout = null, bool $guardsRows = true): FakeLock
    {
        return $this->lock($name, $timeout, guardsRows: $guardsRows)->wide();
    }

    public function all(Lock ...$locks): FakeLock
    {
        foreach ($locks as $lock) {
            if (!$lock instanceof FakeLock) {
                throw new \InvalidArgumentException('A fake cannot take a real lock. Make all locks through Locks.');
            }
        }
        return new FakeLock($this, Spec::join($locks) ?? [], isSingle: false);
    }

    public function statuses(): array
    {
        $names = array_unique(array_column($this->holders(), 'name'));
        sort($names, SORT_STRING);
        return array_map(fn (string $name): Status => $this->lock($name)->status(), $names);
    }

    /** From now on somebody else holds these names, and every wait for them times out at once. */
    public function busy(string ...$names): self
    {
        array_map($this->refuseRule(...), $names);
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
        $this->refuseRule($name);
        $count = 0;
        foreach ($this->taken as $claim) {
            $wanted = [$name, $shared ?? $claim['shared'], $wide ?? $claim['wide']];
            $count += (int) ([$claim['name'], $claim['shared'], $claim['wide']] === $wanted);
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

    /** @internal Refuses what a real lock would, and records the rest. $inner stands for the hold. */
    public function enter(FakeLock $lock, Lock $inner): void
    {
        $this->transactions?->releaseEnded();
        $specs = $lock->specs ?? [];
        $own = Spec::join(array_filter($this->held(), static fn (FakeLock $it): bool => $it->isHeldByCaller())) ?? [];
        $lacking = array_filter($specs, static fn (array $spec): bool => !self::reenters($spec, $own));
        $isOwn = fn (object $connection): bool => !in_array(spl_object_id($connection), $this->wrapped, true);
        $open = array_values(array_filter($this->transactions?->open() ?? [], $isOwn));
        $this->transactions?->refuseOldSnapshot($open, $specs, $lacking === []);
        foreach ($specs as $spec) {
            foreach ($this->busy as $busy) {
                if (Spec::spans($spec, Spec::of($busy))) {
                    $quoted = Text::quote($busy);
                    throw new TimeoutException("Timed out waiting for $quoted: the test made it busy.");
                }
            }
        }
        if ($open !== [] && $this->config->holdInTransactions) {
            $this->transactions?->keep($open, $inner->acquire());
        }
        $this->entered[spl_object_id($lock)] = $lock;
        array_push($this->taken, ...$specs);
    }

    /**
     * @internal For FakeLock.
     * @param Shape $wanted
     */
    public function status(array $wanted): Status
    {
        $status = new Status();
        [$status->name, $status->holders, $status->waiters] = [$wanted['name'], [], []];
        foreach ($this->holders() as $key => $spec) {
            if (Spec::overlap($spec, $wanted)) {
                $status->holders[] = $claim = new Claim();
                [$claim->name, $claim->wide, $claim->permits] = [$spec['name'], $spec['wide'], $spec['permits']];
                $claim->mode = $spec['shared'] ? 'shared' : ($spec['permits'] > 1 ? 'permit' : 'exclusive');
                // What the test made busy is another program's.
                $claim->pid = is_int($key) ? (int) getmypid() : null;
            }
        }
        return $status;
    }

    /** @return array<int, FakeLock> */
    private function held(): array
    {
        return $this->entered = array_filter($this->entered, static fn (FakeLock $it): bool => $it->isHeld());
    }

    /** @return array<array-key, Shape> Those of this process have integer keys. */
    private function holders(): array
    {
        $holders = [];
        foreach (Spec::join($this->held()) ?? [] as $it) {
            // A re-entry is no further holder.
            $holders[serialize([$it['name'], $it['wide']])] ??= $it;
        }
        $holders = array_values($holders);
        foreach ($this->busy as $name) {
            $holders["busy $name"] = Spec::of($name);
        }
        return $holders;
    }

    /**
     * @param Shape $spec
     * @param list<Shape> $own What the caller holds.
     * @throws DeadlockException For an upgrade.
     */
    private static function reenters(array $spec, array $own): bool
    {
        $weaker = null;
        foreach ($own as $held) {
            $isExclusive = !$held['shared'] && $held['permits'] === 1;
            $isAlike = [$held['shared'], $held['permits']] === [$spec['shared'], $spec['permits']];
            if (Spec::spans($held, $spec) && ($isExclusive || $isAlike)) {
                return true;
            }
            $weaker = Spec::overlap($held, $spec) ? $held['name'] : $weaker;
        }
        return $weaker === null ? false : throw new DeadlockException(sprintf(
            'Cannot lock %s: the caller holds %s in a weaker mode, and an upgrade could wait for itself.',
            Text::quote($spec['name']),
            Text::quote($weaker),
        ));
    }

    /** A rule's name is never locked, so a test that names it would prove nothing. */
    private function refuseRule(string $name): void
    {
        if (($this->config->rules[$name] ?? null)?->has($name) === false && !in_array($name, $this->locked(), true)) {
            throw new \InvalidArgumentException(Text::quote($name) . ' is a rule. Name one of its locks instead.');
        }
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
